"""The table of drivers, and the drivers above their privileged calls."""

import unittest
from types import SimpleNamespace
from unittest import mock

from k8s_neutron.config.nested import ON_HOST
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.vif.drivers import table
from k8s_neutron.vif.drivers.ovs import OvsVifDriver
from k8s_neutron.vif.drivers.protocol import DriverInputs, Plug, SandboxDevice, VifDriver
from k8s_neutron.vif.drivers.vlan import VlanVifDriver
from k8s_neutron.vif.sandbox import Sandbox
from tests.unit import samples

VLAN = samples.interface(kind="vlan", vlan=7, parent_mac="fa:16:3e:00:00:02")
EMPTY_OVSDB = SimpleNamespace(rows=list, row={}.get)


def drivers_of(is_nested, devices=(), open_ovsdb=lambda: EMPTY_OVSDB):
    settings = SimpleNamespace(is_nested=is_nested, ovsdb="unix:/missing", trunk_device=None)
    return table.VifDrivers(DriverInputs(settings, lambda: devices, open_ovsdb))


class NewDriver(VifDriver):
    """Has only what a driver must have."""

    kinds = ("new",)

    def __init__(self, inputs):
        self.connected = {}

    def prepare(self, interface):
        return ""

    def connect(self, interface, sandbox, attachment, prepared):
        self.connected[interface.port] = Plug(attachment, interface.port, "new0")
        return ""

    def has_device(self, port):
        return port in self.connected

    def plugs(self):
        return list(self.connected.values())

    def plug_of(self, interface):
        return self.connected.get(interface.port)

    def delete_devices(self, port):
        self.connected.pop(port, None)


class TableTest(unittest.TestCase):
    def test_a_compute_node_has_the_ovs_driver_and_its_bridge(self):
        drivers = drivers_of(is_nested=False)
        for kind in ("ovs", "hybrid"):
            self.assertIsInstance(drivers.of(samples.interface(kind=kind)), OvsVifDriver)
        self.assertIsNotNone(drivers.bridge)

    def test_a_nested_node_never_opens_ovsdb(self):
        drivers = drivers_of(is_nested=True, open_ovsdb=self.fail)
        self.assertIsInstance(drivers.of(VLAN), VlanVifDriver)
        self.assertIsNone(drivers.bridge)

    def test_a_kind_without_a_driver_on_this_node_is_refused_with_the_remedy(self):
        for is_nested, interface, words in (
            (False, VLAN, "pod_vif_driver = nested-vlan"),
            (True, samples.interface(), "pod_vif_driver = neutron-vif"),
            (False, samples.interface(kind="new"), "no interface of kind new. Upgrade"),
        ):
            self.assertRaisesRegex(Problem, words, drivers_of(is_nested).of, interface)

    def test_an_entry_in_the_table_puts_a_new_driver_beside_ovs(self):
        self.enterContext(mock.patch.dict(table.DRIVERS, {ON_HOST: (OvsVifDriver, NewDriver)}))
        self.enterContext(mock.patch("k8s_neutron.vif.drivers.ovs.links", autospec=True))
        drivers, interface = drivers_of(is_nested=False), samples.interface(kind="new")
        drivers.of(interface).connect(interface, Sandbox("/run/netns/c1", "net1"), "id", "")
        self.assertTrue(drivers.has_device(interface.port))
        self.assertEqual([drivers.plug_of(interface)], drivers.plugs())
        drivers.delete_devices(interface.port)
        self.assertEqual([], drivers.plugs())


class VlanDriverTest(unittest.TestCase):
    def test_the_records_tell_which_ports_are_plugged(self):
        drivers = drivers_of(is_nested=True, devices=[SandboxDevice("id", VLAN, "/run/netns/c1")])
        plug = Plug("id", VLAN.port, VLAN.host_device, installed=True)
        self.assertEqual(([plug], plug), (drivers.plugs(), drivers.plug_of(VLAN)))
        self.assertIsNone(drivers_of(is_nested=True).plug_of(VLAN))
