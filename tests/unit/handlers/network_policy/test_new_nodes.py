"""What new nodes cost when many policies have an ipBlock that covers them."""

import unittest
from unittest import mock

from k8s_neutron.policy.policy_group import PolicyRules
from tests.unit.harness import Harness
from tests.unit.harness.nodes import node_addresses, report_node
from tests.unit.harness.pods import start_labelled_pods
from tests.unit.harness.policies import put_policy, to
from tests.unit.harness.security_groups import EGRESS, passes

POLICIES = 10


class NewNodesTest(unittest.TestCase):
    def setUp(self):
        self.harness = harness = Harness(services=True, policies={"address_groups": True})
        start_labelled_pods(harness, "a")
        self.add_nodes(1, 2)
        rule = {"to": [{"ipBlock": {"cidr": "172.30.0.0/24"}}]}
        for number in range(POLICIES):
            put_policy(harness, f"p{number}", **to(app="a"), policyTypes=["Egress"], egress=[rule])
        harness.run(10)

    def add_nodes(self, *numbers):
        for number in numbers:
            self.harness.kube.add("nodes", f"new-{number}")
            report_node(self.harness, f"new-{number}", [f"172.30.0.{number}"])
        self.harness.run(5)

    def test_nodes_that_come_together_compile_each_policy_once(self):
        spy = {"autospec": True, "side_effect": PolicyRules.compile_group}
        with mock.patch.object(PolicyRules, "compile_group", **spy) as compile_group:
            self.add_nodes(3, 4, 5)
        self.assertEqual(POLICIES, compile_group.call_count)

    def test_a_node_is_reached_and_lost_without_a_change_of_any_rule(self):
        harness = self.harness
        rules = set(harness.cloud.store["security_group_rule"])
        self.add_nodes(3)
        (lower, _), _ = node_addresses(harness, "new-3")
        self.assertTrue(passes(harness, "a", EGRESS, lower))
        harness.kube.delete("/api/v1/nodes/new-3")
        harness.run(5)
        self.assertFalse(passes(harness, "a", EGRESS, lower))
        self.assertEqual(rules, set(harness.cloud.store["security_group_rule"]))
