"""Policies under quotas, outages, drift and bad input."""

import random
import unittest

from k8s_neutron.cloud.session import CloudError
from k8s_neutron.runtime.outcome import Outage
from tests.unit.handlers.network_policy.world import EGRESS, INGRESS, PolicyWorld, admitting, to

VM = "10.0.0.200"


def down(*_):
    raise Outage("NeutronUnavailable", "It is down.")


class FaultsTest(unittest.TestCase):
    def setUp(self):
        self.world = PolicyWorld()
        self.a, self.b, self.c = self.world.start("a", "b", "c")

    def admitted(self, name):
        sources = {"a": self.a, "b": self.b, "c": self.c, "vm": VM}
        return {
            each for each, address in sources.items() if self.world.passes(name, INGRESS, address)
        }

    def exhaust(self, kind):
        self.world.cloud.quotas[kind] = len(self.world.cloud.all(kind))

    def test_without_quota_old_and_new_pods_fail_closed_and_recover(self):
        for kind, reason in (
            ("security_group", "SecurityGroup"),
            ("security_group_rule", "SecurityGroupRule"),
        ):
            self.setUp()
            world = self.world
            world.cloud.first_rules = []
            self.exhaust(kind)
            world.put_policy("p", **admitting("a", "b"))
            world.add_pod("new", {"app": "a"})
            world.run(5)
            self.assertIn("Raise it", world.told_policy("p", f"{reason}QuotaExceeded"))
            self.assertTrue(world.interface("new"))
            self.assertEqual([set(), set()], [self.admitted("a"), self.admitted("new")])
            world.cloud.quotas.clear()
            world.run(20)
            self.assertEqual([{"b"}, {"b"}], [self.admitted("a"), self.admitted("new")])
            self.assertTrue(world.passes("new", EGRESS, VM))

    def test_an_edit_at_the_quota_frees_its_own_rules_and_leaves_other_policies_in_force(self):
        world = self.world
        world.put_policy("p", **admitting("a", "b"))
        world.put_policy("q", **admitting("a", "a"))
        world.run()
        self.exhaust("security_group_rule")
        world.put_policy("p", **admitting("a", "c"))
        seen = []
        world.cloud.after_request = lambda *_: seen.append("".join(sorted(self.admitted("a"))))
        world.run()
        self.assertEqual(["ab", "a", "ac"], list(dict.fromkeys(seen)))

    def test_an_outage_is_told_and_starts_no_pod(self):
        world = self.world
        world.cloud.before_request = down
        world.put_policy("p", **admitting("a", "b"))
        world.add_pod("new", {"app": "a"})
        world.run(10)
        self.assertIn("It is down.", world.told_policy("p", "NeutronUnavailable"))
        self.assertIsNone(world.interface("new"))
        world.cloud.before_request = lambda *_: None
        world.run(40)
        self.assertEqual([{"b"}, {"b"}], [self.admitted("a"), self.admitted("new")])

    def test_a_port_that_neutron_will_not_change_holds_up_no_other_pod(self):
        world, path = self.world, f"ports/{self.world.port('a')['id']}"
        world.put_policy("p", **admitting("a", "d"))
        world.put_policy("q", **admitting("b", "d"))
        world.run()

        def refuse(*request):
            if request == ("PUT", path):
                raise CloudError(409, "Conflict", "no")

        world.cloud.before_request = refuse
        world.delete_policy("p")
        (address,) = world.start("d")
        self.assertTrue(world.passes("b", INGRESS, address))

    def test_what_someone_has_changed_is_put_right_by_the_sweep(self):
        world, cloud = self.world, self.world.cloud
        world.put_policy("p", **admitting("a", "b"))
        world.run()
        (group,) = (each for each in world.ours() if "policy-default/p" in each["name"])
        twin = world.add_group("twin", description=group["description"])
        foreign = world.add_group("copy", description=group["description"], project_id="theirs")
        for damage in (
            lambda: world.add_rule(group["id"], direction=INGRESS, ethertype="IPv4"),
            lambda: cloud.delete("security_group_rule", group["security_group_rules"][0]),
            lambda: world.ours("address_group")[0]["addresses"].append(f"{VM}/32"),
            lambda: world.port("a")["security_groups"].append(world.operator["pods"]),
            lambda: (
                world.port("a").update(security_groups=[]),
                cloud.delete("security_group", group),
            ),
        ):
            damage()
            self.assertNotEqual({"b"}, self.admitted("a"))
            world.resync()
            self.assertEqual({"b"}, self.admitted("a"))
        self.assertEqual(
            [foreign], [e for e in (twin, foreign) if e in cloud.store["security_group"]]
        )

    def test_a_policy_that_cannot_be_read_or_is_too_large_allows_nothing(self):
        world = self.world
        odd = {"matchExpressions": [{"key": "app", "operator": "Gt", "values": ["1"]}]}
        for words, spec in (
            ("10.0.0.0/33", {"ingress": [{"from": [{"ipBlock": {"cidr": "10.0.0.0/33"}}]}]}),
            ("no selector", {"ingress": [{"from": [{}]}]}),
            ("'Gt'", {"podSelector": odd, "ingress": [{}]}),
            ("over 100 peers", admitting("a", *map(str, range(101)))),
            ("over 2000", admitting("a", "b", "c", ports=[{"port": n + 1} for n in range(1001)])),
        ):
            world.put_policy("p", **spec)
            world.run()
            self.assertIn(words, world.told_policy("p", "PolicyInvalid"))
            self.assertEqual(set(), self.admitted("a"))
        self.assertEqual("networking.k8s.io/v1", world.events()[-1]["involvedObject"]["apiVersion"])

    def test_changes_that_a_lost_watch_has_missed_count_as_one(self):
        world = self.world
        world.put_policy("p", **admitting("a", "b"))
        world.run()
        world.delete_policy("p")
        world.put_policy("q", **admitting("a", "b", "c"))
        world.kube.forget_history()
        seen = []
        world.cloud.after_request = lambda *_: seen.append(self.admitted("a"))
        world.run(5)
        self.assertEqual(({"b"}, {"b", "c"}), (set.intersection(*seen), set.union(*seen)))

    def test_a_pod_left_with_no_group_recovers_even_if_the_controller_was_away(self):
        world = self.world
        self.exhaust("security_group")
        world.put_policy("p", **admitting("a", "b"))
        world.run(5)
        self.assertEqual(set(), world.group_names("a"))
        world.delete_policy("p")
        world.restart()
        world.run()
        self.assertEqual({"pods"}, world.group_names("a"))
        self.assertCountEqual(world.port("b")["tags"], world.port("a")["tags"])

    def test_the_end_of_an_outage_cuts_nothing(self):
        world, seen = self.world, []
        for seed in range(10):
            random.seed(seed)
            world.cloud.before_request = down
            world.put_policy("p", **admitting("a", "b"))
            world.run(60)
            world.cloud.before_request = lambda *_: None
            world.cloud.after_request = lambda *_: seen.append(self.admitted("a"))
            world.run(20)
            self.assertEqual({"b"}, self.admitted("a"))
            world.delete_policy("p")
            world.run()
        self.assertEqual({"b"}, set.intersection(*seen))

    def test_a_new_pod_waits_until_a_revoked_rule_is_gone_and_is_told_so(self):
        world = self.world
        world.put_policy("p", **to(app="a"), ingress=[{}])
        world.run()
        world.put_policy("p", **admitting("a", "b"))
        world.add_pod("new", {"app": "a"})
        keeper = world.controller.manager.controllers.pop("policy")
        world.run(25)
        self.assertIsNone(world.interface("new"))
        self.assertIn("not ready", world.said("Pod", "new", "PolicyPending"))
        world.controller.manager.controllers["policy"] = keeper
        world.run()
        self.assertEqual((True, {"b"}), (bool(world.interface("new")), self.admitted("new")))

    def test_a_block_may_be_written_as_kubernetes_accepts_it(self):
        block = {"cidr": "010.000.0.9/16", "except": ["10.0.001.0/24"]}
        self.world.put_policy("p", ingress=[{"from": [{"ipBlock": block}]}])
        self.world.run()
        self.assertEqual(
            [True, False], [self.world.passes("a", INGRESS, e) for e in (VM, "10.0.1.1")]
        )
