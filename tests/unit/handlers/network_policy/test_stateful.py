"""The controller's security groups on a cloud whose new groups are stateless."""

import unittest

from k8s_neutron.cloud.session import CloudError
from tests.unit.harness import Harness
from tests.unit.harness.pods import port_of, start_labelled_pods
from tests.unit.harness.policies import admitting, policy_groups, put_cluster_policy, put_policy
from tests.unit.harness.security_groups import INGRESS, group_names, passes
from tests.unit.harness.services import add_service
from tests.unit.policy.random_cluster import OPERATORS

VM = "10.0.0.200"


def kinds(harness):
    groups = harness.cloud.all("security_group")
    return {group["stateful"] for group in groups if group["description"]}


class StatefulTest(unittest.TestCase):
    def test_the_groups_of_policies_and_services_are_stateful(self):
        harness = Harness(services=True, policies=True)
        harness.cloud.is_stateful = False
        _, address = start_labelled_pods(harness, "a", "b")
        put_policy(harness, "p", **admitting("a", "b"))
        add_service(harness, "web", [address], type="LoadBalancer")
        harness.run(30)
        self.assertEqual({True}, kinds(harness))
        self.assertIn("service-default/web", group_names(harness, "b"))

    def test_stateless_groups_of_policies_are_replaced_without_a_gap(self):
        harness, seen = Harness(services=True, policies=True), set()
        _, address = start_labelled_pods(harness, "a", "b")
        put_policy(harness, "p", **admitting("a", "b"))
        harness.run()
        names = group_names(harness, "a")
        for group in policy_groups(harness):
            group["stateful"] = False
        harness.restart()
        harness.cloud.after_request = lambda *_: seen.add(
            (passes(harness, "a", INGRESS, address), passes(harness, "a", INGRESS, VM))
        )
        harness.run(5)
        self.assertEqual(({True}, {(True, False)}), (kinds(harness), seen))
        self.assertEqual(names, group_names(harness, "a"))

    def test_a_services_stateless_group_that_no_port_could_take_is_repaired(self):
        harness = Harness(services=True, policies=True)
        add_service(harness, "web", start_labelled_pods(harness, "a"), type="LoadBalancer")
        harness.run(30)
        (group,) = harness.cloud.all("security_group", name="k8s-neutron-service-default/web")
        port_of(harness, "a")["security_groups"].remove(group["id"])
        group["stateful"] = False
        harness.restart()
        harness.run(10)
        self.assertEqual({True}, kinds(harness))
        self.assertIn("service-default/web", group_names(harness, "a"))

    def test_a_cloud_without_the_extension_gets_groups_all_the_same(self):
        harness = Harness(services=True, policies=True)
        add = harness.cloud.add

        def reject_the_field(kind, /, **fields):
            if "stateful" in fields:
                raise CloudError(400, "HTTPBadRequest", "Unrecognized attribute(s) 'stateful'")
            return add(kind, **fields)

        harness.cloud.add = reject_the_field
        put_policy(harness, "p", **admitting("a", "b"))
        _, address = start_labelled_pods(harness, "a", "b")
        self.assertTrue(passes(harness, "a", INGRESS, address))

    def test_an_accept_rule_holds_although_the_operators_group_is_stateless(self):
        only_tcp = {"operator": OPERATORS[2]}
        harness = Harness(services=True, policies=only_tcp)
        for group_id in harness.operator_groups.values():
            harness.cloud.store["security_group"][group_id]["stateful"] = False
        harness.restart()
        put_cluster_policy(
            harness, "p", ingress=[{"action": "Accept", "from": [{"namespaces": {}}]}]
        )
        _, address = start_labelled_pods(harness, "a", "b")
        packets = (address, "UDP"), (VM, "UDP"), (VM, "TCP")
        passing = [passes(harness, "a", INGRESS, sender, protocol=name) for sender, name in packets]
        self.assertEqual([True, False, True], passing)

    def test_pods_start_although_the_operators_group_is_stateless_and_admits_its_members(self):
        harness = Harness(services=True, policies={"operator": OPERATORS[3]})
        harness.cloud.store["security_group"][harness.operator_groups["pods"]]["stateful"] = False
        harness.restart()
        put_policy(harness, "p", **admitting("a", "b"))
        _, address = start_labelled_pods(harness, "a", "b")
        self.assertEqual({"pods"}, group_names(harness, "b"))
        self.assertTrue(passes(harness, "a", INGRESS, address))
