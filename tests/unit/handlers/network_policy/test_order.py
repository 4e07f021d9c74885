"""The changes in which the order of steps matters, each in many interleavings."""

import random
import unittest

from k8s_neutron.kube.pod import pod_path
from tests.unit.handlers.network_policy.shuffled import ShuffledWorld
from tests.unit.handlers.network_policy.world import EGRESS, INGRESS, admitting, to


class OrderTest(unittest.TestCase):
    def check(self, policies, change, always=(), never=()):
        """A flow is a pod, a direction, and the pod at the other end."""
        for seed in range(8):
            world, seen = ShuffledWorld(random.Random(seed), address_groups=seed % 2 == 0), set()
            addresses = dict(zip("abcd", world.start(*"abcd"), strict=True))
            for name, spec in policies.items():
                world.put_policy(name, **spec)
            world.run()

            def look(world=world, seen=seen, addresses=addresses):
                flows = (*always, *never)
                seen.update((e, world.passes(e[0], e[1], addresses[e[2]])) for e in flows)

            world.look = look
            change(world)
            world.run()
            self.assertEqual({*((e, True) for e in always), *((e, False) for e in never)}, seen)

    def test_a_policy_gets_other_pods_and_other_peers_at_once(self):
        self.check(
            {"p": admitting("a", "b"), "all": {"podSelector": {}}},
            lambda world: world.put_policy("p", **admitting("d", "c")),
            never=[("a", INGRESS, "c"), ("d", INGRESS, "b")],
        )

    def test_a_peer_moves_from_one_policy_to_another(self):
        self.check(
            {"p": admitting("a", "b"), "q": admitting("a", "c")},
            lambda world: world.label(pod_path("default", "b"), {"app": "c"}),
            always=[("a", INGRESS, "b")],
        )

    def test_a_policy_stops_isolating_a_direction(self):
        self.check(
            {"p": admitting("a", "b") | {"egress": [{"to": [to(app="c")]}]}},
            lambda world: world.put_policy("p", **admitting("a", "b")),
            always=[("a", EGRESS, "c"), ("a", INGRESS, "b")],
        )

    def test_a_set_gains_a_pod_just_after_a_policy_has_let_go_of_it(self):
        def change(world):
            world.delete_policy("p")
            world.label(pod_path("default", "c"), {"app": "b"})

        policies = {"p": admitting("a", "b"), "q": admitting("d", "b"), "all": {"podSelector": {}}}
        self.check(policies, change, never=[("a", INGRESS, "c")])

    def test_a_policy_takes_up_a_set_just_after_that_has_lost_a_pod(self):
        def change(world):
            world.label(pod_path("default", "b"), {})
            world.put_policy("p", **admitting("a", "b"))
            world.put_policy("r", **admitting("c", "b"))

        policies = {"p": admitting("a", "d"), "q": admitting("d", "b"), "all": {"podSelector": {}}}
        self.check(policies, change, never=[("a", INGRESS, "b"), ("c", INGRESS, "b")])

    def test_a_set_gains_a_pod_just_after_a_rule_has_let_go_of_it(self):
        def change(world):
            world.put_policy("p", **admitting("a", "d"))
            world.label(pod_path("default", "c"), {"app": "b"})

        policies = {"p": admitting("a", "b"), "q": admitting("d", "b")}
        self.check(policies, change, never=[("a", INGRESS, "c")])

    def test_a_policy_gets_more_pods_and_fewer_peers_at_once(self):
        self.check(
            {"p": admitting("a", "b", "c"), "all": {"podSelector": {}}},
            lambda world: world.put_policy("p", **admitting("a", "c") | {"podSelector": {}}),
            always=[("a", INGRESS, "c")],
            never=[("d", INGRESS, "b")],
        )
