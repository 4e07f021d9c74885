"""What a large policy and a pod's start cost, counted in requests and calls."""

import unittest
from unittest import mock

from k8s_neutron.cloud.session import CloudError
from k8s_neutron.handlers.network_policy import state
from k8s_neutron.handlers.network_policy.progress import PolicyProgress
from k8s_neutron.handlers.network_policy.step_planner import StepPlanner
from k8s_neutron.kube.network_policy import POLICIES_BY_UID
from k8s_neutron.kube.selector import Selector
from tests.unit.harness import Harness
from tests.unit.harness.events import policy_event
from tests.unit.harness.pods import add_labelled_pod, interface_of, port_of, start_labelled_pods
from tests.unit.harness.policies import admitting, put_policy
from tests.unit.harness.requests import neutron_writes
from tests.unit.harness.security_groups import INGRESS, passes

POST_RULES = "POST", "security-group-rules"


def on_ports(count):
    return admitting("a", "b", ports=[{"port": 2 * n + 1} for n in range(count)])


class LargePolicyTest(unittest.TestCase):
    def setUp(self):
        self.harness = Harness(services=True, policies=True)
        _, self.peer = start_labelled_pods(self.harness, "a", "b")
        put_policy(self.harness, "p", **on_ports(1))
        self.harness.run()
        self.harness.cloud.requests.clear()

    def rules(self):
        (group,) = self.harness.cloud.all("security_group", name="k8s-neutron-policy-default/p")
        return group["security_group_rules"]

    def test_its_rules_are_created_in_bulk(self):
        put_policy(self.harness, "p", **on_ports(101))
        self.harness.run()
        self.assertEqual(202, len(self.rules()))
        self.assertTrue(passes(self.harness, "a", INGRESS, self.peer, 201))
        self.assertEqual(4, self.harness.cloud.requests.count(POST_RULES))

    def test_neither_adding_nor_removing_plans_once_for_each_rule(self):
        for count in (101, 1):
            with mock.patch.object(StepPlanner, "step_for", autospec=True) as planned:
                planned.side_effect = _STEP_FOR
                put_policy(self.harness, "p", **on_ports(count))
                self.harness.run()
            self.assertEqual(2 * count, len(self.rules()))
            self.assertLess(planned.call_count, 20)

    def test_at_the_quota_it_gets_every_rule_that_fits(self):
        cloud = self.harness.cloud
        cloud.quotas["security_group_rule"] = len(cloud.all("security_group_rule")) + 30
        put_policy(self.harness, "p", **on_ports(101))
        self.harness.run(1)
        self.assertEqual(32, len(self.rules()))
        self.assertLess(cloud.requests.count(POST_RULES), 6)

    def test_a_rule_that_neutron_rejects_does_not_keep_out_the_rest_of_its_request(self):
        add = self.harness.cloud.add

        def reject_one(kind, /, **fields):
            if fields.get("port_range_min") == 5:
                raise CloudError(400, "BadRequest", "not this port")
            return add(kind, **fields)

        self.harness.cloud.add = reject_one
        put_policy(self.harness, "p", **on_ports(10))
        self.harness.run(5)
        self.assertEqual(18, len(self.rules()))
        self.assertIn("not this port", policy_event(self.harness, "p", "NeutronRefused"))

    def test_a_rule_that_is_wanted_again_during_a_removal_stays(self):
        harness = self.harness
        put_policy(harness, "p", **on_ports(10))
        harness.run()

        def undo_the_edit(method, path):
            if method == "DELETE":
                put_policy(harness, "p", **on_ports(10))
                harness.context.informer(POLICIES_BY_UID).catch_up()

        harness.cloud.after_request = undo_the_edit
        harness.cloud.requests.clear()
        put_policy(harness, "p", **on_ports(1))
        harness.run()
        self.assertEqual(["DELETE", "POST"], [method for method, _ in neutron_writes(harness)])


_STEP_FOR = StepPlanner.step_for


class PodStartTest(unittest.TestCase):
    def setUp(self):
        self.harness = harness = Harness(services=True, policies=True)
        harness.kube.page = 500
        for number in range(10):
            put_policy(harness, f"p{number}", **admitting(f"app{number}", "b"))
        harness.run(5)  # The policies get their status.
        start_labelled_pods(harness, "app0")
        self.lists = 0
        harness.kube.before_request = self.count

    def count(self, method, path, query):
        self.lists += (method, path.endswith("/default/networkpolicies")) == ("GET", True)

    def test_pods_that_start_together_list_the_policies_once_each_and_once_for_all(self):
        start_labelled_pods(self.harness, "app1", "app2", "app3")
        self.assertEqual(4, self.lists)

    def test_policies_that_have_not_changed_are_not_parsed_again(self):
        with mock.patch.object(Selector, "parse", wraps=Selector.parse) as parse:
            start_labelled_pods(self.harness, "app1")
        self.assertEqual(0, parse.call_count)

    def test_a_policy_that_comes_while_the_port_is_made_holds_back_the_annotation(self):
        harness = self.harness

        def edit_a_policy(method, path):
            if (method, path) == ("POST", "ports"):
                put_policy(harness, "p1", **admitting("late", "b"))

        harness.cloud.after_request = edit_a_policy
        add_labelled_pod(harness, "late")
        harness.run(1)
        self.assertEqual(
            (True, None), (bool(port_of(harness, "late")), interface_of(harness, "late"))
        )
        harness.run(5)
        self.assertTrue(interface_of(harness, "late"))
        self.assertFalse(passes(harness, "late", INGRESS, "10.0.0.200"))


class ReportCostTest(unittest.TestCase):
    def test_more_policies_make_the_reports_rarer(self):
        self.enterContext(mock.patch.object(state, "_REPORTED_IN_A_SECOND", 1))
        harness = Harness(services=True, policies=True)
        for number in range(10):
            put_policy(harness, f"bad-{number}", ingress=[{"from": [{"ipBlock": {"cidr": "x"}}]}])
        harness.run(15)
        with mock.patch.object(PolicyProgress, "judge", return_value={}) as judged:
            harness.run(30)
        self.assertEqual(3, judged.call_count)
