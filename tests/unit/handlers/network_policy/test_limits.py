"""One namespace's policies take neither the whole quota nor other pods' time."""

import unittest

from k8s_neutron.cloud.session import CloudError
from tests.unit.handlers.network_policy.world import INGRESS, PolicyWorld, admitting, to

RULES = "security_group_rule"
VM = "10.0.0.200"


def ports(count):
    return [{"port": number} for number in range(1, count + 1)]


def everyone_but(count):
    """Return peers that differ, and that each match every pod."""
    absent = ({"key": f"k{n}", "operator": "DoesNotExist"} for n in range(count))
    return [{"namespaceSelector": {}, "podSelector": {"matchExpressions": [e]}} for e in absent]


class LimitsTest(unittest.TestCase):
    def world_with(self, address_groups=True, **quotas):
        world = PolicyWorld(address_groups=address_groups)
        world.kube.add("namespaces", "other")
        world.cloud.quotas |= quotas
        world.restart()
        self.a, self.b = world.start("a", "b")
        return world

    def rules_of(self, world, name):
        groups = (group for group in world.ours() if group["name"].endswith(f"/{name}"))
        return [rule for group in groups for rule in group["security_group_rules"]]

    def writes_for_a_pod(self, world, name):
        before = len(world.cloud_writes())
        world.add_pod(name, namespace="other")
        world.run(5)
        self.assertTrue(world.interface(name, "other"))
        paths = (request[1] for request in world.cloud_writes()[before:])
        return sum(path.startswith(("address-group", "security-group")) for path in paths)

    def test_a_policy_without_pods_has_an_empty_group_and_costs_other_pods_no_write(self):
        for address_groups in (True, False):
            world = self.world_with(address_groups)
            world.put_policy("p", **to(app="job"), ingress=[{"from": everyone_but(5)}])
            world.run(5)
            self.assertEqual(0, self.writes_for_a_pod(world, "first"))
            self.assertEqual(([], []), (self.rules_of(world, "p"), world.ours("address_group")))
            (group,) = world.ours()

            world.start("job")
            self.assertTrue(world.passes("job", INGRESS, self.a))
            self.assertFalse(world.passes("job", INGRESS, VM))
            world.kube.delete("/api/v1/namespaces/default/pods/job")
            world.run(20)
            self.assertEqual(([], []), (self.rules_of(world, "p"), world.ours("address_group")))
            self.assertIn(group["id"], [each["id"] for each in world.ours()])  # For warm ports.

    def test_peers_that_would_cost_every_pod_many_writes_are_refused(self):
        for address_groups, count, words in (
            (True, 1, "20 address groups"),
            (False, 2, "100 rules"),
        ):
            world = self.world_with(address_groups)
            rule = {"from": everyone_but(100), "ports": ports(count)}
            world.put_policy("p", **to(app="a"), ingress=[rule])
            world.run(5)
            self.assertIn(f"over {words}", world.told_policy("p", "PolicyTooLarge"))
            self.assertFalse(world.passes("a", INGRESS, self.b, 1))
            self.assertEqual(0, self.writes_for_a_pod(world, "stranger"))

    def test_a_policy_past_its_share_of_the_rules_leaves_them_to_other_namespaces(self):
        world = self.world_with(security_group_rule=120)
        world.put_policy("p", **admitting("a", "b", ports=ports(60)))
        world.run(5)
        self.assertIn("over 60 security group rules", world.told_policy("p", "PolicyTooLarge"))
        self.assertFalse(world.passes("a", INGRESS, self.b, 1))
        world.put_policy("q", "other", **to(app="c"), ingress=[{"ports": ports(20)}])
        world.add_pod("c", namespace="other")
        world.run(5)
        self.assertEqual(40, len(self.rules_of(world, "q")))

        world.cloud.quotas[RULES] = 240
        world.resync()
        self.assertTrue(world.passes("a", INGRESS, self.b, 60))

    def test_a_quota_that_was_just_raised_counts_before_the_next_sweep(self):
        world = self.world_with(security_group_rule=100)
        world.cloud.quotas[RULES] = 1000
        world.put_policy("p", **admitting("a", "b", ports=ports(30)))
        world.run(5)
        self.assertTrue(world.passes("a", INGRESS, self.b, 30))
        self.assertEqual("", world.told_policy("p", "PolicyTooLarge"))

    def test_a_refusal_to_tell_the_quota_lifts_no_limit(self):
        def refuse(method, path, *_):
            if path.startswith("quotas/"):
                raise CloudError(403, "Forbidden", "no")

        world = self.world_with(security_group_rule=100)
        world.cloud.before_request = refuse
        world.put_policy("p", **admitting("a", "b", ports=ports(30)))
        with self.assertLogs(level="WARNING"):
            world.resync()
        self.assertEqual([], self.rules_of(world, "p"))

    def test_a_rule_for_each_peer_stops_at_the_share_and_small_peers_come_first(self):
        world = self.world_with(address_groups=False, security_group_rule=100)
        for number in range(3):
            world.add_pod(f"many{number}", {"app": "many"})
        world.put_policy("p", **admitting("a", "many", "b", ports=ports(10)))
        world.run(10)
        self.assertEqual(50, len(self.rules_of(world, "p")))
        self.assertTrue(all(world.passes("a", INGRESS, self.b, n) for n in range(1, 11)))
        said = world.told_policy("p", "PolicyTooLarge")
        self.assertIn("over 50 security group rules", said)
        self.assertIn("use_address_groups", said)

    def test_the_numberings_of_a_named_port_cannot_take_the_groups(self):
        world = self.world_with(security_group=10)
        for number in range(1, 7):
            world.add_pod(
                f"p{number}", {"app": "p"}, ports=[{"name": "web", "containerPort": number}]
            )
        world.put_policy("p", **admitting("p", "b", ports=[{"port": "web"}]))
        world.run(10)
        self.assertIn("in over 5 ways", world.told_policy("p", "PolicyTooLarge"))
        self.assertEqual({"from-node-n1", "default-egress"}, world.group_names("p1"))
        world.kube.delete("/api/v1/namespaces/default/pods/p6")
        world.run(10)
        self.assertEqual([2], [n for n in range(1, 7) if world.passes("p2", INGRESS, self.b, n)])
