"""DEL releases the address of an interface of the type ovs, even if a record cannot be read."""

import json
import os
import unittest
from unittest import mock

from k8s_neutron.cni.executable import CniError
from k8s_neutron.cni.host_files import ROOT_VARIABLE
from k8s_neutron.cni.ovs import ipam
from k8s_neutron.cni.ovs.plugin import OvsPlugin
from k8s_neutron.cni.ovs.switch import Switch
from k8s_neutron.cni.request import CniRequest
from k8s_neutron.config.extra_interfaces import OvsOffer
from k8s_neutron.kube.pod import NETWORKS_ANNOTATION
from tests.unit import samples
from tests.unit.cni import node as nodes
from tests.unit.harness import Harness

DEFINITION = {"type": "ovs", "bridge": "br1", "vlan": 100, "ipam": {"type": "one-address"}}
# An IPAM plugin that keeps a file for each interface that has its address.
PLUGIN = """#!/bin/sh
cd "$(dirname "$0")"
[ -e fails ] && exit 1
if [ "$CNI_COMMAND" = ADD ]; then
    touch "$CNI_CONTAINERID.$CNI_IFNAME.lease"
    echo '{"ips": [{"address": "192.0.2.5/24"}]}'
else
    rm -f "$CNI_CONTAINERID.$CNI_IFNAME.lease"
fi
"""


class IpamTestCase(unittest.TestCase):
    """Has the real plugin, records and IPAM calls, with neither OVS nor devices."""

    def setUp(self):
        self.enterContext(mock.patch.dict(os.environ, {ROOT_VARIABLE: ""}))
        self.state, self.bin = samples.folder(self), samples.folder(self)
        (self.bin / "one-address").write_text(PLUGIN)
        (self.bin / "one-address").chmod(0o755)
        module = "k8s_neutron.cni.ovs.plugin"
        bridged = self.enterContext(mock.patch(f"{module}.bridged", autospec=True))
        macs = {"mac": "02:00:00:00:00:02", "host_mac": "02:00:00:00:00:03"}
        bridged.create_veth.return_value = {**macs, "mtu": 1500}
        self.enterContext(mock.patch(f"{module}.pod", autospec=True))
        self.enterContext(mock.patch(f"{module}.InsidePods.inspect", return_value=None))
        switch = mock.create_autospec(Switch, instance=True)
        switch.datapaths.return_value, switch.rows.return_value = {"br1": "system"}, []
        offer = OvsOffer(["br1"], [(None, range(100, 200))], ["one-address"])
        self.plugin = OvsPlugin(offer, switch, self.state / "ovs")
        usual = nodes.variables
        self.enterContext(
            mock.patch.object(
                nodes, "variables", lambda *args: {**usual(*args), "CNI_PATH": str(self.bin)}
            )
        )

    def spoil(self, *folders):
        for folder in folders:
            (file,) = (self.state / folder).iterdir()
            file.write_text(json.dumps({"version": 2}))

    def left(self):
        """Return how many addresses are allocated, and how many records there are."""
        return len(list(self.bin.glob("*.lease"))), len(list(self.state.rglob("*.json")))


class StandaloneTest(IpamTestCase):
    def setUp(self):
        super().setUp()
        self.plugin.add(self.request("ADD"))
        self.spoil("ovs")
        self.assertEqual((1, 1), self.left())

    def request(self, command):
        config = {"cniVersion": "1.1.0", "name": "vlan", **DEFINITION}
        return CniRequest(nodes.variables(command), config)

    def delete(self):
        self.plugin.delete_as_asked(self.request("DEL"))

    def test_del_releases_the_address_and_removes_the_record(self):
        self.delete()
        self.assertEqual((0, 0), self.left())

    def test_the_record_stays_if_the_ipam_plugin_refuses(self):
        (self.bin / "fails").touch()
        self.delete()
        self.assertEqual((1, 1), self.left())

    def test_del_fails_and_can_be_repeated_while_the_ipam_plugin_does_not_answer(self):
        with mock.patch.object(ipam.subprocess, "run", side_effect=OSError("Too many files")):
            self.assertRaisesRegex(CniError, "does not answer", self.delete)
        self.delete()
        self.assertEqual((0, 0), self.left())


class DaemonTest(IpamTestCase):
    def setUp(self):
        super().setUp()
        harness = Harness()
        harness.kube.define("vlan", DEFINITION)
        self.node = nodes.Node(
            self.state, harness=harness, annotations={NETWORKS_ANNOTATION: "vlan"}
        )
        self.node.ovs = self.plugin
        self.node.restart()

    def add_and_spoil(self, *folders):
        self.node.call("ADD")
        self.assertEqual((1, 3), self.left())
        self.spoil(*folders)
        self.node.restart()

    def test_del_releases_the_address_whichever_record_cannot_be_read(self):
        for folders in (["ovs"], ["extras"], ["records", "extras", "ovs"]):
            with self.subTest(folders=folders):
                self.add_and_spoil(*folders)
                self.node.call("DEL")
                self.assertEqual((0, 0), self.left())

    def test_without_its_pod_del_succeeds_and_keeps_the_record_for_the_operator(self):
        self.add_and_spoil("ovs")
        self.node.harness.kube.delete_pod("a")
        self.node.pods.load()
        self.node.call("DEL")
        self.assertEqual(((1, 1), {}), (self.left(), self.node.drivers.devices))

    def test_the_annotation_of_a_namesake_is_not_used(self):
        self.add_and_spoil("ovs")
        self.node.call("DEL", uid="the-uid-of-an-earlier-pod")
        self.assertEqual((1, 1), self.left())
