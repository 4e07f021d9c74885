"""The changes in which the order of steps matters, each in many interleavings."""

import random
import unittest

from k8s_neutron.kube.pod import pod_path
from tests.unit.harness import Harness
from tests.unit.harness.pods import set_labels, start_labelled_pods
from tests.unit.harness.policies import admitting, delete_policy, put_policy, to
from tests.unit.harness.security_groups import EGRESS, INGRESS, passes
from tests.unit.harness.workers import ShuffledWorkers


class OrderTest(unittest.TestCase):
    def check(self, policies, change, always=(), never=()):
        """A flow is a pod, a direction, and the pod at the other end."""
        for seed in range(8):
            workers, seen = ShuffledWorkers(random.Random(seed)), set()
            settings = {"address_groups": seed % 2 == 0}
            harness = Harness(services=True, policies=settings, work=workers.work)
            workers.interleave(harness)
            addresses = dict(zip("abcd", start_labelled_pods(harness, *"abcd"), strict=True))
            for name, spec in policies.items():
                put_policy(harness, name, **spec)
            harness.run()

            def look(harness=harness, seen=seen, addresses=addresses):
                flows = (*always, *never)
                seen.update(
                    (flow, passes(harness, flow[0], flow[1], addresses[flow[2]])) for flow in flows
                )

            workers.after_write = look
            change(harness)
            harness.run()
            self.assertEqual(
                {*((flow, True) for flow in always), *((flow, False) for flow in never)}, seen
            )

    def test_a_policy_gets_other_pods_and_other_peers_at_once(self):
        self.check(
            {"p": admitting("a", "b"), "all": {"podSelector": {}}},
            lambda harness: put_policy(harness, "p", **admitting("d", "c")),
            never=[("a", INGRESS, "c"), ("d", INGRESS, "b")],
        )

    def test_a_peer_moves_from_one_policy_to_another(self):
        self.check(
            {"p": admitting("a", "b"), "q": admitting("a", "c")},
            lambda harness: set_labels(harness, pod_path("default", "b"), {"app": "c"}),
            always=[("a", INGRESS, "b")],
        )

    def test_a_policy_stops_isolating_a_direction(self):
        self.check(
            {"p": admitting("a", "b") | {"egress": [{"to": [to(app="c")]}]}},
            lambda harness: put_policy(harness, "p", **admitting("a", "b")),
            always=[("a", EGRESS, "c"), ("a", INGRESS, "b")],
        )

    def test_an_address_group_gains_a_pod_just_after_a_policy_has_let_go_of_it(self):
        def change(harness):
            delete_policy(harness, "p")
            set_labels(harness, pod_path("default", "c"), {"app": "b"})

        policies = {"p": admitting("a", "b"), "q": admitting("d", "b"), "all": {"podSelector": {}}}
        self.check(policies, change, never=[("a", INGRESS, "c")])

    def test_a_policy_takes_up_an_address_group_just_after_that_has_lost_a_pod(self):
        def change(harness):
            set_labels(harness, pod_path("default", "b"), {})
            put_policy(harness, "p", **admitting("a", "b"))
            put_policy(harness, "r", **admitting("c", "b"))

        policies = {"p": admitting("a", "d"), "q": admitting("d", "b"), "all": {"podSelector": {}}}
        self.check(policies, change, never=[("a", INGRESS, "b"), ("c", INGRESS, "b")])

    def test_an_address_group_gains_a_pod_just_after_a_rule_has_let_go_of_it(self):
        def change(harness):
            put_policy(harness, "p", **admitting("a", "d"))
            set_labels(harness, pod_path("default", "c"), {"app": "b"})

        policies = {"p": admitting("a", "b"), "q": admitting("d", "b")}
        self.check(policies, change, never=[("a", INGRESS, "c")])

    def test_a_policy_gets_more_pods_and_fewer_peers_at_once(self):
        self.check(
            {"p": admitting("a", "b", "c"), "all": {"podSelector": {}}},
            lambda harness: put_policy(harness, "p", **admitting("a", "c") | {"podSelector": {}}),
            always=[("a", INGRESS, "c")],
            never=[("d", INGRESS, "b")],
        )
