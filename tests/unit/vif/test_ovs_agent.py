"""The OVS driver on a node that has Neutron's agent."""

import unittest
from types import SimpleNamespace
from unittest import mock

from k8s_neutron.vif.drivers.ovs import OvsVifDriver
from k8s_neutron.vif.drivers.protocol import DriverInputs
from k8s_neutron.vif.model import NodeVif
from k8s_neutron.vif.ovsdb import InterfaceRow
from k8s_neutron.vif.privileged import forwarding
from tests.unit import samples

HYBRID = samples.interface(kind="hybrid", liveness="active")
NODE_MARK = "6b38736e-0001-8000-8000-000000000000"


class OvsAgentTest(unittest.TestCase):
    def setUp(self):
        self.rows, self.vlans = {}, {}
        view = SimpleNamespace(rows=self.rows.values, row=self.rows.get, vlan_of=self.vlans.get)
        settings = SimpleNamespace(ovsdb="unix:/missing")
        self.driver = OvsVifDriver(DriverInputs(settings, list, lambda: view))

    def add_row(self):
        device = HYBRID.ovs_device
        self.rows[device] = InterfaceRow(device, HYBRID.port, NODE_MARK, False, None)

    def test_a_hybrid_port_gets_its_lost_row_although_its_devices_exist(self):
        veths = {HYBRID.port}

        def plug_as_os_vif_does(vif, _):
            if vif.id not in veths:
                veths.add(vif.id)
                self.add_row()

        links = self.enterContext(mock.patch("k8s_neutron.vif.drivers.ovs.links", autospec=True))
        links.delete_ovs_end_if_exists.side_effect = veths.discard
        self.enterContext(mock.patch("os_vif.plug", plug_as_os_vif_does))
        self.driver.plug(HYBRID, "0" * 18, "system")
        self.assertIsNotNone(self.driver.plug_of(HYBRID))

    def test_the_nodes_port_is_wired_while_the_agent_gives_it_a_live_vlan(self):
        self.add_row()
        for vlan, is_wired in ((None, False), (4095, False), (3, True)):
            self.vlans[HYBRID.ovs_device] = vlan
            self.assertEqual(is_wired, self.driver.node_driver().is_wired())

    def test_only_with_hybrid_plug_does_the_nodes_table_exempt_the_linux_bridges_from_nat(self):
        self.enterContext(mock.patch.object(forwarding.CONTEXT, "client_mode", False))
        nft = self.enterContext(mock.patch.object(forwarding, "_nft"))
        nft.return_value.returncode = 0
        for interface in (HYBRID, samples.interface()):
            vif = NodeVif("n1", interface, interface.addresses)
            forwarding.replace_table(vif.to_json(), (), (), ())
            self.assertEqual(interface is HYBRID, "qbr*" in nft.call_args.args[0])
