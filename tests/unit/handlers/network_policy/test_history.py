import os
import random
import unittest
import uuid
from unittest import mock

from k8s_neutron.handlers.network_policy.observed_state import ObservedState
from tests.unit.handlers.network_policy.history import ClusterHistory, History
from tests.unit.harness.pods import interface_of, port_of
from tests.unit.harness.policies import policy_groups
from tests.unit.harness.requests import neutron_writes

HISTORIES = int(os.environ.get("K8S_NEUTRON_POLICY_HISTORIES", 12))


class HistoryTest(unittest.TestCase):
    kind, count = History, HISTORIES

    def new_history(self, seed):
        """Ids and pauses decide the order of work, so they follow the seed too."""
        ids = random.Random(seed)
        self.enterContext(mock.patch("uuid.uuid4", lambda: uuid.UUID(int=ids.getrandbits(128))))
        random.seed(seed)
        return self.kind(seed)

    def assert_exact(self, history, note):
        packets = tuple(history.cluster.packets())
        self.assertEqual(
            (set(), set()), history.breaches(packets, history.expectations(packets)), note
        )
        self.assertTrue(
            all(
                interface_of(history.harness, pod.name, pod.namespace)
                for pod in history.cluster.pods
            ),
            note,
        )

    def assert_leaves_nothing(self, history, note):
        history.remove_all_policies()
        history.rest(20)
        history.harness.resync()  # For a group whose creation has had no answer.
        self.assertEqual(
            [],
            policy_groups(history.harness) + policy_groups(history.harness, "address_group"),
            note,
        )
        for pod in history.cluster.pods:
            groups = port_of(history.harness, pod.name, pod.namespace)["security_groups"]
            self.assertCountEqual(history.harness.operator_groups.values(), groups, note)

    def take_one_change(self, history, note):
        cluster, packets = history.cluster, tuple(history.cluster.packets())
        before, known = history.expectations(packets), set(cluster.pods)
        note = f"{note}, {history.change()}"
        after = history.expectations(packets)
        departed = {address for pod in known - set(cluster.pods) for address in pod.addresses}
        breaches = []

        def look():
            opened, cut = history.breaches(packets, before, after)
            breaches.extend(("opened", *packet) for packet in opened)
            breaches.extend(("cut", *packet) for packet in cut if packet[2] not in departed)

        history.workers.after_write = look
        history.rest()
        history.workers.after_write = lambda: None
        self.assertEqual([], breaches[:5], note)
        self.assert_exact(history, note)

    def test_no_change_opens_what_both_states_forbid_or_cuts_what_both_allow(self):
        for seed in range(self.count):
            with self.subTest(seed), self.assertNoLogs(level="WARNING"):
                history = self.new_history(seed)
                for number in range(14):
                    self.take_one_change(history, f"change {number}")
                writes = len(neutron_writes(history.harness))
                history.harness.restart()
                history.harness.resync()
                self.assertEqual([], neutron_writes(history.harness)[writes:])
                self.assert_leaves_nothing(history, seed)

    def test_overlapping_changes_lost_requests_and_restarts_converge(self):
        for seed in range(-self.count, 0):
            with self.subTest(seed):
                history = self.new_history(seed)
                for number in range(4):
                    for _ in range(6):
                        history.workers.failure_rate = history.chance.choice((0, 0.1, 0.3))
                        history.change()
                        history.harness.run(history.chance.randint(0, 2))
                        history.workers.failure_rate = 0
                        if history.chance.random() < 0.15:
                            history.harness.restart()
                    history.rest(45)
                    self.assert_exact(history, number)
                self.assert_leaves_nothing(history, seed)

    def test_diffs_that_are_kept_a_change_at_a_time_are_what_a_full_comparison_gives(self):
        def review_twice(observed, key, only=None):
            review(observed, key, only)
            kept = observed.diffs.pop(key, None)
            review(observed, key)
            if kept != observed.diffs.get(key):
                mismatches.append(f"{key}: {kept}, and not {observed.diffs.get(key)}")

        mismatches, review = [], ObservedState.review_group
        self.enterContext(mock.patch.object(ObservedState, "review_group", review_twice))
        for seed in range(1 + HISTORIES // 2):
            history = self.new_history(seed)
            for _ in range(4):
                history.workers.failure_rate = 0.1
                for _ in range(5):
                    history.change()
                    history.harness.run(1)
                history.workers.failure_rate = 0
                history.rest(60)
        self.assertEqual([], mismatches[:1])


class ClusterHistoryTest(HistoryTest):
    kind, count = ClusterHistory, HISTORIES // 6
    test_diffs_that_are_kept_a_change_at_a_time_are_what_a_full_comparison_gives = None
