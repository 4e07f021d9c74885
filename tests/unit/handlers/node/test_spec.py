import unittest
from dataclasses import replace

from k8s_neutron.cloud.neutron.networks import Placement
from k8s_neutron.cloud.neutron.port_binder import Binding
from k8s_neutron.cloud.neutron.ports import Port
from k8s_neutron.handlers.node import spec

PLACEMENT = Placement("nodes", subnet_ids=("v4", "v6"), group_ids=("open",))
V4, V6 = ("v4", "10.0.0.5"), ("v6", "fd00::5")
PORT = Port(
    id="port",
    owner="uid",
    name="k8s-neutron-node-n1",
    network_id="nodes",
    mac="fa:16:3e:00:00:01",
    addresses=(V4, V6),
    active=True,
    binding=Binding("host", "ovs"),
    group_ids=frozenset({"open"}),
)


class NameTest(unittest.TestCase):
    def test_the_name_of_a_port_leads_back_to_its_node(self):
        self.assertEqual(PORT.name, spec.port_name("n1"))
        self.assertEqual("n1", spec.node_name(PORT))

    def test_a_name_that_no_node_can_have_leads_nowhere(self):
        for name in ("", "My port", "k8s-neutron-node-a/b"):
            with self.subTest(name):
                self.assertIsNone(spec.node_name(replace(PORT, name=name)))


class ChoiceTest(unittest.TestCase):
    def test_the_active_port_is_kept_and_otherwise_the_oldest(self):
        old, new = replace(PORT, id="old", active=False), replace(PORT, id="new", active=False)
        self.assertEqual(PORT, spec.choose_port([old, PORT], PLACEMENT))
        self.assertEqual(old, spec.choose_port([old, new], PLACEMENT))

    def test_a_port_needs_just_one_address_on_each_subnet_in_any_order(self):
        self.assertIsNotNone(spec.choose_port([replace(PORT, addresses=(V6, V4))], PLACEMENT))
        for addresses in ((V4,), (V4, V6, ("v4", "10.0.0.6")), (V4, ("other", "fd01::5"))):
            with self.subTest(addresses):
                self.assertIsNone(spec.choose_port([replace(PORT, addresses=addresses)], PLACEMENT))


class ChangesTest(unittest.TestCase):
    def test_a_port_as_wanted_needs_nothing(self):
        self.assertEqual({}, spec.port_changes(PORT, PLACEMENT))
        self.assertFalse(spec.needs_binding(PORT, "host"))
        self.assertTrue(spec.is_settled([PORT], PLACEMENT, "host"))

    def test_only_the_fields_that_differ_are_changed(self):
        for fields, expected in (
            ({"group_ids": frozenset({"open", "more"})}, {"security_groups": ["open"]}),
            ({"is_enabled": False}, {"admin_state_up": True}),
        ):
            with self.subTest(fields):
                port = replace(PORT, **fields)
                self.assertEqual(expected, spec.port_changes(port, PLACEMENT))
                self.assertFalse(spec.is_settled([port], PLACEMENT, "host"))

    def test_a_port_is_bound_again_after_a_failure_or_on_another_host(self):
        for binding in (
            Binding("host", "unbound"),
            Binding("host", "binding_failed"),
            Binding("other", "ovs"),
        ):
            with self.subTest(binding):
                port = replace(PORT, binding=binding)
                self.assertTrue(spec.needs_binding(port, "host"))
                self.assertFalse(spec.is_settled([port], PLACEMENT, "host"))

    def test_a_node_is_settled_only_with_just_one_port_on_its_subnets(self):
        for ports in ([], [PORT, replace(PORT, id="second")], [replace(PORT, addresses=(V4,))]):
            with self.subTest(ports):
                self.assertFalse(spec.is_settled(ports, PLACEMENT, "host"))
