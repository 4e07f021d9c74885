"""Our security groups on a cloud whose new groups are stateless."""

import unittest

from k8s_neutron.cloud.session import CloudError
from tests.unit.handlers.network_policy.world import INGRESS, PolicyWorld, admitting
from tests.unit.policy.scene import OPERATORS

VM = "10.0.0.200"


def kinds(world):
    groups = world.cloud.all("security_group")
    return {each["stateful"] for each in groups if each["description"]}


class StatefulTest(unittest.TestCase):
    def test_the_groups_of_policies_and_services_are_stateful(self):
        world = PolicyWorld()
        world.cloud.is_stateful = False
        _, address = world.start("a", "b")
        world.put_policy("p", **admitting("a", "b"))
        world.add_service("web", [address], type="LoadBalancer")
        world.run(30)
        self.assertEqual({True}, kinds(world))
        self.assertIn("service-default/web", world.group_names("b"))

    def test_stateless_groups_of_policies_are_replaced_without_a_gap(self):
        world, seen = PolicyWorld(), set()
        _, address = world.start("a", "b")
        world.put_policy("p", **admitting("a", "b"))
        world.run()
        names = world.group_names("a")
        for group in world.ours():
            group["stateful"] = False
        world.restart()
        world.cloud.after_request = lambda *_: seen.add(
            (world.passes("a", INGRESS, address), world.passes("a", INGRESS, VM))
        )
        world.run(5)
        self.assertEqual(({True}, {(True, False)}), (kinds(world), seen))
        self.assertEqual(names, world.group_names("a"))

    def test_a_services_stateless_group_that_no_port_could_take_is_mended(self):
        world = PolicyWorld()
        world.add_service("web", world.start("a"), type="LoadBalancer")
        world.run(30)
        (group,) = world.cloud.all("security_group", name="k8s-neutron-service-default/web")
        world.port("a")["security_groups"].remove(group["id"])
        group["stateful"] = False
        world.restart()
        world.run(10)
        self.assertEqual({True}, kinds(world))
        self.assertIn("service-default/web", world.group_names("a"))

    def test_a_cloud_without_the_extension_gets_groups_all_the_same(self):
        world = PolicyWorld()
        add = world.cloud.add

        def reject_the_field(kind, /, **fields):
            if "stateful" in fields:
                raise CloudError(400, "HTTPBadRequest", "Unrecognized attribute(s) 'stateful'")
            return add(kind, **fields)

        world.cloud.add = reject_the_field
        world.put_policy("p", **admitting("a", "b"))
        _, address = world.start("a", "b")
        self.assertTrue(world.passes("a", INGRESS, address))

    def test_pods_start_although_the_operators_group_is_stateless_and_admits_its_members(self):
        world = PolicyWorld(OPERATORS[3])
        world.cloud.store["security_group"][world.operator["pods"]]["stateful"] = False
        world.restart()
        world.put_policy("p", **admitting("a", "b"))
        _, address = world.start("a", "b")
        self.assertEqual({"pods"}, world.group_names("b"))
        self.assertTrue(world.passes("a", INGRESS, address))
