"""Who gets room at the project's quota, and what users are told meanwhile."""

import random
import re
import unittest

from k8s_neutron.cli import status
from k8s_neutron.cli.trace import walk
from k8s_neutron.cloud.session import CloudError
from tests.unit.cli.views import plug_all, snapshot_of
from tests.unit.handlers.network_policy.shuffled import ShuffledWorld
from tests.unit.handlers.network_policy.world import EGRESS, INGRESS, PolicyWorld, admitting, to
from tests.unit.handlers.port_pool.test_policies import WarmPolicyWorld

GROUP, RULE = "security_group", "security_group_rule"
GROUPS_EXCEEDED, RULES_EXCEEDED = "SecurityGroupQuotaExceeded", "SecurityGroupRuleQuotaExceeded"
VM = "10.0.0.200"


def fill(world, kind, spare=0):
    world.cloud.quotas[kind] = len(world.cloud.all(kind)) + spare


def probes(world, pod, node):
    return all(world.passes(pod, INGRESS, each) for each in world.node_addresses(node)[0])


def with_two_policies(world):
    """The pods old and new run on n1, and each has a policy that admits the pod peer."""
    *_, peer = world.start("old", "new", "peer")
    for name in ("old", "new"):
        world.put_policy(name, **admitting(name, "peer"))
        world.run(3)
    return peer


class ProbesTest(unittest.TestCase):
    def test_a_node_that_joins_at_the_quota_takes_the_room_of_the_newest_policy(self):
        world = PolicyWorld()
        peer = with_two_policies(world)
        fill(world, GROUP)
        world.kube.add("nodes", "n3")
        world.run()
        at_announcement = []
        world.kube.after_write = lambda method, path: (
            "/pods/late" in path and at_announcement.append(probes(world, "late", "n3"))
        )
        world.add_pod("late", {"app": "old"}, node="n3")
        world.run(8)
        self.assertEqual([True], at_announcement)
        self.assertEqual([False, False], [probes(world, "late", "n1"), probes(world, "old", "n3")])
        self.assertTrue(probes(world, "new", "n1"))
        admits = [world.passes(each, INGRESS, peer) for each in ("old", "late", "new")]
        self.assertEqual([True, True, False], admits)
        self.assertFalse(world.passes("new", INGRESS, VM))
        self.assertIn("Raise it", world.told_policy("new", GROUPS_EXCEEDED))
        writes = [each for each in world.cloud_writes() if each[0] != "POST"]
        world.run(40)
        self.assertEqual(writes, [each for each in world.cloud_writes() if each[0] != "POST"])

    def test_no_running_pod_misses_a_probe_in_any_order_of_work(self):
        for seed in range(8):
            with self.subTest(seed):
                kind = (GROUP, RULE)[seed % 2]
                world, seen = ShuffledWorld(random.Random(seed), address_groups=seed < 4), set()
                peer = with_two_policies(world)
                world.put_policy("new", **admitting("new", "peer", ports=_ports(5)))
                world.add_pod("far", node="n2")
                world.run(5)
                fill(world, kind)
                world.look = lambda world=world, seen=seen, peer=peer: seen.add(
                    (
                        probes(world, "far", "n2") and probes(world, "new", "n1"),
                        world.passes("old", INGRESS, peer) and world.passes("far", EGRESS, VM),
                        world.passes("new", INGRESS, VM),
                    )
                )
                world.put_policy("far", **admitting("far", "peer"))
                world.run(10)
                self.assertEqual({(True, True, False)}, seen)
                self.assertFalse(world.passes("far", INGRESS, VM))

    def test_at_the_quota_of_rules_the_largest_group_gives_up_just_enough(self):
        world = PolicyWorld()
        with_two_policies(world)
        world.put_policy("old", **admitting("old", "peer", ports=_ports(10)))
        world.run()
        fill(world, RULE)
        world.add_pod("late", {"app": "new"}, node="n2")
        world.run(10)
        self.assertTrue(probes(world, "late", "n2"))
        sizes = {each["name"]: len(each["security_group_rules"]) for each in world.ours()}
        for_node = sizes["k8s-neutron-from-node-n2"]
        self.assertEqual(20 - for_node, sizes["k8s-neutron-policy-default/old"])
        self.assertEqual(2, sizes["k8s-neutron-policy-default/new"])
        self.assertIn("--secgroup-rules", world.told_policy("old", RULES_EXCEEDED))

    def test_a_services_group_gives_way_too_and_comes_back(self):
        world = PolicyWorld()
        peer = with_two_policies(world)
        world.add_service("web", [peer], type="LoadBalancer")
        world.run(30)
        self.assertIn("service-default/web", world.group_names("peer"))
        fill(world, GROUP)
        world.add_pod("late", {"app": "old"}, node="n2")
        world.run(8)
        world.resync()
        self.assertTrue(probes(world, "late", "n2") and world.passes("new", INGRESS, peer))
        self.assertIn("Raise it", world.said("Service", "web", GROUPS_EXCEEDED))
        world.cloud.quotas.clear()
        world.run(20)
        self.assertIn("service-default/web", world.group_names("peer"))

    def test_warm_ports_do_not_keep_a_group_that_has_to_go(self):
        world = WarmPolicyWorld()
        world.annotate("default", "pods")
        world.put_policy("p", **admitting("db", "friend"))
        world.add_pod("first", {"app": "db"})
        world.run(15)
        fill(world, GROUP)
        world.add_pod("late", {"app": "db"}, node="n2")
        world.run(12)
        self.assertTrue(world.admits("late", world.node_addresses("n2")[0][0]))

    def test_freed_room_goes_to_the_node_first_and_to_a_pod_that_calls_itself_last(self):
        for seed in range(4):
            random.seed(seed)
            world = PolicyWorld()
            (address,) = world.start("a")
            world.add_service("a", [address])
            world.run(15)
            fill(world, GROUP)
            world.put_policy("p", **admitting("a", "b"), egress=[{"to": [to(app="b")]}])
            world.run(10)
            names = set()
            for name in ("from-node-n1", "policy-default/p", "to-itself-default/a"):
                fill(world, GROUP, spare=1)
                world.run(16)
                names.add(name)
                self.assertEqual(names, world.group_names("a"))

    def test_nothing_is_taken_away_if_that_cannot_make_room(self):
        world = PolicyWorld()
        peer = with_two_policies(world)
        fill(world, GROUP, spare=-4)
        world.add_pod("late", {"app": "old"}, node="n2")
        world.run(5)
        self.assertTrue(all(world.passes(each, INGRESS, peer) for each in ("old", "new", "late")))
        self.assertIn("probes", world.said("Pod", "late", GROUPS_EXCEEDED))

    def test_a_port_that_cannot_give_up_its_group_does_not_keep_a_pod_open(self):
        world = PolicyWorld()
        with_two_policies(world)
        world.add_pod("far", node="n2")
        world.run()
        fill(world, GROUP)
        stuck = "PUT", f"ports/{world.port('new')['id']}"

        def refuse(*request):
            if request == stuck:
                raise CloudError(409, "Conflict", "no")

        world.cloud.before_request = refuse
        world.put_policy("far", **to(app="far"))
        world.run(20)
        self.assertFalse(world.passes("far", INGRESS, VM))


class TellingTest(unittest.TestCase):
    def setUp(self):
        self.world = world = PolicyWorld()
        self.peer = with_two_policies(world)
        world.start("x", "y")
        plug_all(world)

    def refuse_two_policies(self, kind):
        fill(self.world, kind)
        for name in "xy":
            self.world.put_policy(name, **admitting(name, "peer"))
        self.world.run(5)

    def waiting(self):
        told = status.report(snapshot_of(self.world), "ctl")
        self.assertEqual(told.is_good, not told.sections["waiting"])
        return {each["object"]: each["why"] for each in told.sections["waiting"]}

    def test_the_quota_in_the_message_is_enough_and_status_fails_until_it_is_set(self):
        for kind, reason, flag in (
            (GROUP, GROUPS_EXCEEDED, "secgroups"),
            (RULE, RULES_EXCEEDED, "secgroup-rules"),
        ):
            self.setUp()
            world = self.world
            self.refuse_two_policies(kind)
            self.assertCountEqual(["policy/default/x", "policy/default/y"], self.waiting())
            self.assertIn(reason, self.waiting()["policy/default/x"])
            said = world.said("Pod", "x", reason)
            self.assertIsNone(world.said("Pod", "old", reason))
            world.cloud.quotas[kind] = int(re.search(rf"--{flag} (\d+) ours", said)[1])
            world.run(20)
            self.assertTrue(all(world.passes(each, INGRESS, self.peer) for each in "xy"))
            self.assertEqual({}, self.waiting())
            spare = world.cloud.quotas[kind] - len(world.cloud.all(kind))
            self.assertEqual(0 if kind == GROUP else 4, spare)  # A new group begins with 2 rules.

    def test_trace_names_the_quota_and_promises_no_repair(self):
        self.refuse_two_policies(GROUP)
        told = walk.report(snapshot_of(self.world), walk.Question("pod/peer", "pod/x:80", "tcp"))
        said = str(told.sections["differences"])
        self.assertIn("--secgroups", said)
        self.assertNotIn("next sweep", said)

    def test_a_pod_that_starts_later_gets_the_event_too(self):
        self.refuse_two_policies(GROUP)
        self.world.add_pod("later", {"app": "x"})
        self.world.run(5)
        self.assertIn("default/x", self.world.said("Pod", "later", GROUPS_EXCEEDED))

    def test_status_keeps_failing_over_a_restart_and_ends_with_the_policies(self):
        world = self.world
        self.refuse_two_policies(GROUP)
        world.restart()
        seen = set()
        world.kube.after_write = lambda *_: seen.add(len(self.waiting()))
        world.run(5)
        self.assertEqual({2}, seen)
        for name in "xy":
            world.delete_policy(name)
        world.restart()
        world.run(5)
        self.assertEqual({}, self.waiting())
        self.assertNotIn("Raise it", str(world.kube.objects[_REPORT]))


_REPORT = "/api/v1/namespaces/k8s-neutron/configmaps/k8s-neutron-policies"


def _ports(count):
    return [{"port": 2 * n + 1} for n in range(count)]
