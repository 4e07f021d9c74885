import os
import random
import unittest
import uuid
from unittest import mock

from k8s_neutron.handlers.network_policy.observed_state import ObservedState
from tests.unit.handlers.network_policy.history import History
from tests.unit.handlers.network_policy.world import EGRESS

HISTORIES = int(os.environ.get("K8S_NEUTRON_POLICY_HISTORIES", 12))


class HistoryTest(unittest.TestCase):
    def world(self, seed):
        """Ids and pauses decide the order of work, so they follow the seed too."""
        ids = random.Random(seed)
        self.enterContext(mock.patch("uuid.uuid4", lambda: uuid.UUID(int=ids.getrandbits(128))))
        random.seed(seed)
        return History(seed)

    def assert_exact(self, world, note):
        packets = tuple(world.scene.packets())
        self.assertEqual((set(), set()), world.breaches(packets, world.expectations(packets)), note)
        self.assertTrue(all(world.interface(e.name, e.namespace) for e in world.scene.pods), note)

    def assert_leaves_nothing(self, world, note):
        while world.scene.policies:
            world.remove_policy()
        world.rest(20)
        world.resync()  # For a group whose creation has had no answer.
        self.assertEqual([], world.ours() + world.ours("address_group"), note)
        for pod in world.scene.pods:
            groups = world.port(pod.name, pod.namespace)["security_groups"]
            self.assertCountEqual(world.operator.values(), groups, note)

    def take_one_change(self, world, note):
        scene, packets = world.scene, tuple(world.scene.packets())
        targets = [each for each in packets if each[1] == "TCP"]

        def reach():
            return {
                (pod, e)
                for pod in scene.pods
                for e in targets
                if scene.may_send(pod, e[1], e[0], e[2])
            }

        before, known, reached = world.expectations(packets), set(scene.pods), reach()
        note = f"{note}, {world.change()}"
        after, reached = world.expectations(packets), reached | reach()
        departed = {address for pod in known - set(scene.pods) for address in pod.addresses}
        breaches = []

        def look():
            opened, cut = world.breaches(packets, before, after)
            # A cluster IP is judged by where the load balancer sends now.
            breaches.extend(("opened", *e) for e in opened if e[2:] not in scene.services)
            breaches.extend(("cut", *e) for e in cut if e[2] not in departed)
            for front, members in world.octavia.traffic().items():
                for pod in known.intersection(scene.pods):
                    if world.passing(world.port(pod.name, pod.namespace), EGRESS, (front,)):
                        live = ((a, "TCP", n) for a, n in members if a not in departed)
                        breaches.extend(("leak", pod, e) for e in live if (pod, e) not in reached)

        world.look = look
        world.rest()
        world.look = lambda: None
        self.assertEqual([], breaches[:5], note)
        self.assert_exact(world, note)

    def test_no_change_opens_what_both_states_forbid_or_cuts_what_both_allow(self):
        for seed in range(HISTORIES):
            with self.subTest(seed), self.assertNoLogs(level="WARNING"):
                world = self.world(seed)
                for number in range(14):
                    self.take_one_change(world, f"change {number}")
                writes = len(world.cloud_writes())
                world.restart()
                world.resync()
                self.assertEqual([], world.cloud_writes()[writes:])
                self.assert_leaves_nothing(world, seed)

    def test_overlapping_changes_lost_requests_and_restarts_converge(self):
        for seed in range(-HISTORIES, 0):
            with self.subTest(seed):
                world = self.world(seed)
                for number in range(4):
                    for _ in range(6):
                        world.failure_rate = world.chance.choice((0, 0.1, 0.3))
                        world.change()
                        world.run(world.chance.randint(0, 2))
                        world.failure_rate = 0
                        if world.chance.random() < 0.15:
                            world.restart()
                    world.rest(45)
                    self.assert_exact(world, number)
                self.assert_leaves_nothing(world, seed)

    def test_gaps_that_are_kept_a_change_at_a_time_are_what_a_full_comparison_gives(self):
        def review_twice(ledger, key, only=None):
            review(ledger, key, only)
            kept = ledger.gaps.pop(key, None)
            review(ledger, key)
            if kept != ledger.gaps.get(key):
                flaws.append(f"{key}: {kept}, and not {ledger.gaps.get(key)}")

        flaws, review = [], ObservedState.review_unit
        self.enterContext(mock.patch.object(ObservedState, "review_unit", review_twice))
        for seed in range(1 + HISTORIES // 2):
            world = self.world(seed)
            for _ in range(4):
                world.failure_rate = 0.1
                for _ in range(5):
                    world.change()
                    world.run(1)
                world.failure_rate = 0
                world.rest(60)
        self.assertEqual([], flaws[:1])
