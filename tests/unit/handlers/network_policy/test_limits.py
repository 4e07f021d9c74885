"""One namespace's policies take neither the whole quota nor other pods' time."""

import unittest

from k8s_neutron.cloud.session import CloudError
from tests.unit.harness import Harness
from tests.unit.harness.events import policy_event
from tests.unit.harness.pods import add_labelled_pod, interface_of, start_labelled_pods
from tests.unit.harness.policies import admitting, policy_groups, put_policy, to
from tests.unit.harness.requests import neutron_writes
from tests.unit.harness.security_groups import INGRESS, group_names, passes

RULES = "security_group_rule"
VM = "10.0.0.200"


def ports(count):
    return [{"port": number} for number in range(1, count + 1)]


def everyone_but(count):
    """Return peers that differ, and that each match every pod."""
    absent = ({"key": f"k{n}", "operator": "DoesNotExist"} for n in range(count))
    return [
        {"namespaceSelector": {}, "podSelector": {"matchExpressions": [expression]}}
        for expression in absent
    ]


class LimitsTest(unittest.TestCase):
    def harness_with(self, address_groups=True, **quotas):
        harness = Harness(services=True, policies={"address_groups": address_groups})
        harness.kube.add("namespaces", "other")
        harness.cloud.quotas |= quotas
        harness.restart()
        self.a, self.b = start_labelled_pods(harness, "a", "b")
        return harness

    def rules_of(self, harness, name):
        groups = (group for group in policy_groups(harness) if group["name"].endswith(f"/{name}"))
        return [rule for group in groups for rule in group["security_group_rules"]]

    def writes_for_a_pod(self, harness, name):
        before = len(neutron_writes(harness))
        add_labelled_pod(harness, name, namespace="other")
        harness.run(5)
        self.assertTrue(interface_of(harness, name, "other"))
        paths = (request[1] for request in neutron_writes(harness)[before:])
        return sum(path.startswith(("address-group", "security-group")) for path in paths)

    def test_a_policy_without_pods_has_an_empty_group_and_costs_other_pods_no_write(self):
        for address_groups in (True, False):
            harness = self.harness_with(address_groups)
            put_policy(harness, "p", **to(app="job"), ingress=[{"from": everyone_but(5)}])
            harness.run(5)
            self.assertEqual(0, self.writes_for_a_pod(harness, "first"))
            self.assertEqual(
                ([], []), (self.rules_of(harness, "p"), policy_groups(harness, "address_group"))
            )
            (group,) = policy_groups(harness)

            start_labelled_pods(harness, "job")
            self.assertTrue(passes(harness, "job", INGRESS, self.a))
            self.assertFalse(passes(harness, "job", INGRESS, VM))
            harness.kube.delete("/api/v1/namespaces/default/pods/job")
            harness.run(20)
            self.assertEqual(
                ([], []), (self.rules_of(harness, "p"), policy_groups(harness, "address_group"))
            )
            self.assertIn(
                group["id"], [group["id"] for group in policy_groups(harness)]
            )  # For warm ports.

    def test_peers_that_would_cost_every_pod_many_writes_are_refused(self):
        for address_groups, count, words in (
            (True, 1, "20 address groups"),
            (False, 2, "100 rules"),
        ):
            harness = self.harness_with(address_groups)
            rule = {"from": everyone_but(100), "ports": ports(count)}
            put_policy(harness, "p", **to(app="a"), ingress=[rule])
            harness.run(5)
            self.assertIn(f"over {words}", policy_event(harness, "p", "PolicyTooLarge"))
            self.assertFalse(passes(harness, "a", INGRESS, self.b, 1))
            self.assertEqual(0, self.writes_for_a_pod(harness, "stranger"))

    def test_a_policy_past_its_share_of_the_rules_leaves_them_to_other_namespaces(self):
        harness = self.harness_with(security_group_rule=120)
        put_policy(harness, "p", **admitting("a", "b", ports=ports(60)))
        harness.run(5)
        self.assertIn("over 60 security group rules", policy_event(harness, "p", "PolicyTooLarge"))
        self.assertFalse(passes(harness, "a", INGRESS, self.b, 1))
        put_policy(harness, "q", "other", **to(app="c"), ingress=[{"ports": ports(20)}])
        add_labelled_pod(harness, "c", namespace="other")
        harness.run(5)
        self.assertEqual(40, len(self.rules_of(harness, "q")))

        harness.cloud.quotas[RULES] = 240
        harness.resync()
        self.assertTrue(passes(harness, "a", INGRESS, self.b, 60))

    def test_a_quota_that_was_just_raised_counts_before_the_next_resync(self):
        harness = self.harness_with(security_group_rule=100)
        harness.cloud.quotas[RULES] = 1000
        put_policy(harness, "p", **admitting("a", "b", ports=ports(30)))
        harness.run(5)
        self.assertTrue(passes(harness, "a", INGRESS, self.b, 30))
        self.assertEqual("", policy_event(harness, "p", "PolicyTooLarge"))

    def test_a_refusal_to_tell_the_quota_lifts_no_limit(self):
        def refuse(method, path, *_):
            if path.startswith("quotas/"):
                raise CloudError(403, "Forbidden", "no")

        harness = self.harness_with(security_group_rule=100)
        harness.cloud.before_request = refuse
        put_policy(harness, "p", **admitting("a", "b", ports=ports(30)))
        with self.assertLogs(level="WARNING"):
            harness.resync()
        self.assertEqual([], self.rules_of(harness, "p"))

    def test_a_rule_for_each_peer_stops_at_the_share_and_small_peers_come_first(self):
        harness = self.harness_with(address_groups=False, security_group_rule=100)
        for number in range(3):
            add_labelled_pod(harness, f"many{number}", {"app": "many"})
        put_policy(harness, "p", **admitting("a", "many", "b", ports=ports(10)))
        harness.run(10)
        self.assertEqual(50, len(self.rules_of(harness, "p")))
        self.assertTrue(all(passes(harness, "a", INGRESS, self.b, n) for n in range(1, 11)))
        message = policy_event(harness, "p", "PolicyTooLarge")
        self.assertIn("over 50 security group rules", message)
        self.assertIn("use_address_groups", message)

    def test_the_numberings_of_a_named_port_cannot_take_the_groups(self):
        harness = self.harness_with(security_group=10)
        for number in range(1, 7):
            add_labelled_pod(
                harness,
                f"p{number}",
                {"app": "p"},
                ports=[{"name": "web", "containerPort": number}],
            )
        put_policy(harness, "p", **admitting("p", "b", ports=[{"port": "web"}]))
        harness.run(10)
        self.assertIn("in over 5 ways", policy_event(harness, "p", "PolicyTooLarge"))
        self.assertEqual({"from-node-n1", "default-egress"}, group_names(harness, "p1"))
        harness.kube.delete("/api/v1/namespaces/default/pods/p6")
        harness.run(10)
        self.assertEqual([2], [n for n in range(1, 7) if passes(harness, "p2", INGRESS, self.b, n)])
