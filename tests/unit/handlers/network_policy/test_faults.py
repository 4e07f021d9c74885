"""Policies under quotas, outages, drift and bad input."""

import random
import unittest

from k8s_neutron.cloud.session import CloudError
from k8s_neutron.runtime.outcome import Outage
from tests.unit.harness import Harness
from tests.unit.harness.events import all_events, event_message, policy_event
from tests.unit.harness.pods import add_labelled_pod, interface_of, port_of, start_labelled_pods
from tests.unit.harness.policies import admitting, delete_policy, policy_groups, put_policy, to
from tests.unit.harness.security_groups import (
    EGRESS,
    INGRESS,
    add_group,
    add_rule,
    group_names,
    passes,
)

VM = "10.0.0.200"


def down(*_):
    raise Outage("NeutronUnavailable", "It is down.")


class FaultsTest(unittest.TestCase):
    def setUp(self):
        self.harness = Harness(services=True, policies=True)
        self.a, self.b, self.c = start_labelled_pods(self.harness, "a", "b", "c")

    def admitted(self, name):
        sources = {"a": self.a, "b": self.b, "c": self.c, "vm": VM}
        return {
            source
            for source, address in sources.items()
            if passes(self.harness, name, INGRESS, address)
        }

    def exhaust(self, kind):
        self.harness.cloud.quotas[kind] = len(self.harness.cloud.all(kind))

    def test_without_quota_old_and_new_pods_fail_closed_and_recover(self):
        for kind, reason in (
            ("security_group", "SecurityGroup"),
            ("security_group_rule", "SecurityGroupRule"),
        ):
            self.setUp()
            harness = self.harness
            harness.cloud.first_rules = []
            self.exhaust(kind)
            put_policy(harness, "p", **admitting("a", "b"))
            add_labelled_pod(harness, "new", {"app": "a"})
            harness.run(5)
            self.assertIn("Raise it", policy_event(harness, "p", f"{reason}QuotaExceeded"))
            self.assertTrue(interface_of(harness, "new"))
            self.assertEqual([set(), set()], [self.admitted("a"), self.admitted("new")])
            harness.cloud.quotas.clear()
            harness.run(20)
            self.assertEqual([{"b"}, {"b"}], [self.admitted("a"), self.admitted("new")])
            self.assertTrue(passes(harness, "new", EGRESS, VM))

    def test_an_edit_at_the_quota_frees_its_own_rules_and_leaves_other_policies_in_force(self):
        harness = self.harness
        put_policy(harness, "p", **admitting("a", "b"))
        put_policy(harness, "q", **admitting("a", "a"))
        harness.run()
        self.exhaust("security_group_rule")
        put_policy(harness, "p", **admitting("a", "c"))
        seen = []
        harness.cloud.after_request = lambda *_: seen.append("".join(sorted(self.admitted("a"))))
        harness.run()
        self.assertEqual(["ab", "a", "ac"], list(dict.fromkeys(seen)))

    def test_an_outage_is_reported_and_starts_no_pod(self):
        harness = self.harness
        harness.cloud.before_request = down
        put_policy(harness, "p", **admitting("a", "b"))
        add_labelled_pod(harness, "new", {"app": "a"})
        harness.run(10)
        self.assertIn("It is down.", policy_event(harness, "p", "NeutronUnavailable"))
        self.assertIsNone(interface_of(harness, "new"))
        harness.cloud.before_request = lambda *_: None
        harness.run(40)
        self.assertEqual([{"b"}, {"b"}], [self.admitted("a"), self.admitted("new")])

    def test_a_port_that_neutron_will_not_change_holds_up_no_other_pod(self):
        harness, path = self.harness, f"ports/{port_of(self.harness, 'a')['id']}"
        put_policy(harness, "p", **admitting("a", "d"))
        put_policy(harness, "q", **admitting("b", "d"))
        harness.run()

        def refuse(*request):
            if request == ("PUT", path):
                raise CloudError(409, "Conflict", "no")

        harness.cloud.before_request = refuse
        delete_policy(harness, "p")
        (address,) = start_labelled_pods(harness, "d")
        self.assertTrue(passes(harness, "b", INGRESS, address))

    def test_what_someone_has_changed_is_put_right_by_the_resync(self):
        harness, cloud = self.harness, self.harness.cloud
        put_policy(harness, "p", **admitting("a", "b"))
        harness.run()
        (group,) = (
            found for found in policy_groups(harness) if "policy-default/p" in found["name"]
        )
        twin = add_group(harness, "twin", description=group["description"])
        foreign = add_group(harness, "copy", description=group["description"], project_id="theirs")
        for damage in (
            lambda: add_rule(harness, group["id"], direction=INGRESS, ethertype="IPv4"),
            lambda: cloud.delete("security_group_rule", group["security_group_rules"][0]),
            lambda: policy_groups(harness, "address_group")[0]["addresses"].append(f"{VM}/32"),
            lambda: port_of(harness, "a")["security_groups"].append(
                harness.operator_groups["pods"]
            ),
            lambda: (
                port_of(harness, "a").update(security_groups=[]),
                cloud.delete("security_group", group),
            ),
        ):
            damage()
            self.assertNotEqual({"b"}, self.admitted("a"))
            harness.resync()
            self.assertEqual({"b"}, self.admitted("a"))
        self.assertEqual(
            [foreign],
            [group_id for group_id in (twin, foreign) if group_id in cloud.store["security_group"]],
        )

    def test_a_policy_that_cannot_be_read_or_is_too_large_allows_nothing(self):
        harness = self.harness
        odd = {"matchExpressions": [{"key": "app", "operator": "Gt", "values": ["1"]}]}
        for words, spec in (
            ("10.0.0.0/33", {"ingress": [{"from": [{"ipBlock": {"cidr": "10.0.0.0/33"}}]}]}),
            ("no selector", {"ingress": [{"from": [{}]}]}),
            ("'Gt'", {"podSelector": odd, "ingress": [{}]}),
            ("over 100 peers", admitting("a", *map(str, range(101)))),
            ("over 2000", admitting("a", "b", "c", ports=[{"port": n + 1} for n in range(1001)])),
        ):
            put_policy(harness, "p", **spec)
            harness.run()
            self.assertIn(words, policy_event(harness, "p", "PolicyInvalid"))
            self.assertEqual(set(), self.admitted("a"))
        subjects = (event["involvedObject"] for event in all_events(harness))
        self.assertEqual(
            {("NetworkPolicy", "networking.k8s.io/v1"), ("Pod", "v1")},
            {(subject["kind"], subject["apiVersion"]) for subject in subjects},
        )

    def test_changes_that_a_lost_watch_has_missed_count_as_one(self):
        harness = self.harness
        put_policy(harness, "p", **admitting("a", "b"))
        harness.run()
        delete_policy(harness, "p")
        put_policy(harness, "q", **admitting("a", "b", "c"))
        harness.kube.forget_history()
        seen = []
        harness.cloud.after_request = lambda *_: seen.append(self.admitted("a"))
        harness.run(5)
        self.assertEqual(({"b"}, {"b", "c"}), (set.intersection(*seen), set.union(*seen)))

    def test_a_pod_left_with_no_group_recovers_even_if_the_controller_was_away(self):
        harness = self.harness
        self.exhaust("security_group")
        put_policy(harness, "p", **admitting("a", "b"))
        harness.run(5)
        self.assertEqual(set(), group_names(harness, "a"))
        delete_policy(harness, "p")
        harness.restart()
        harness.run()
        self.assertEqual({"pods"}, group_names(harness, "a"))
        self.assertCountEqual(port_of(harness, "b")["tags"], port_of(harness, "a")["tags"])

    def test_the_end_of_an_outage_cuts_nothing(self):
        harness, seen = self.harness, []
        for seed in range(10):
            random.seed(seed)
            harness.cloud.before_request = down
            put_policy(harness, "p", **admitting("a", "b"))
            harness.run(60)
            harness.cloud.before_request = lambda *_: None
            harness.cloud.after_request = lambda *_: seen.append(self.admitted("a"))
            harness.run(20)
            self.assertEqual({"b"}, self.admitted("a"))
            delete_policy(harness, "p")
            harness.run()
        self.assertEqual({"b"}, set.intersection(*seen))

    def test_a_new_pod_waits_until_a_revoked_rule_is_gone_and_is_told_so(self):
        harness = self.harness
        put_policy(harness, "p", **to(app="a"), ingress=[{}])
        harness.run()
        put_policy(harness, "p", **admitting("a", "b"))
        add_labelled_pod(harness, "new", {"app": "a"})
        controller = harness.controllers.pop("policy")
        harness.run(25)
        self.assertIsNone(interface_of(harness, "new"))
        self.assertIn("not ready", event_message(harness, "Pod", "new", "PolicyPending"))
        harness.controllers["policy"] = controller
        harness.run()
        self.assertEqual((True, {"b"}), (bool(interface_of(harness, "new")), self.admitted("new")))

    def test_a_block_may_be_written_as_kubernetes_accepts_it(self):
        block = {"cidr": "010.000.0.9/16", "except": ["10.0.001.0/24"]}
        put_policy(self.harness, "p", ingress=[{"from": [{"ipBlock": block}]}])
        self.harness.run()
        self.assertEqual(
            [True, False],
            [passes(self.harness, "a", INGRESS, sender) for sender in (VM, "10.0.1.1")],
        )
