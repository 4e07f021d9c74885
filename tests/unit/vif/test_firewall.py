"""What a node can tell of the firewall of Neutron's OVS agent."""

import socket
import struct
import tempfile
import threading
import unittest
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from k8s_neutron.runtime.outcome import Outage
from k8s_neutron.vif import firewall
from k8s_neutron.vif.drivers.ovs_bridge import Bridge
from tests.unit import samples

HELLO = bytes.fromhex("0600000800000001")


def count_of(flows):
    return HELLO + struct.pack("!BBHIHH4xQQI4x", 4, 19, 40, 0, 2, 0, 7, 700, flows)


class FirewallTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.enterContext(mock.patch.object(firewall, "_BRIDGE_SYSCTLS", self.folder))
        self.bridge = Bridge(SimpleNamespace(), f"unix:{self.folder}/db.sock")
        self.requests = []

    def answer_with(self, *replies):
        """Play ovs-vswitchd for one connection after another."""
        listener = self.enterContext(socket.socket(socket.AF_UNIX))
        listener.bind(str(self.folder / "br-int.mgmt"))
        listener.listen()

        def serve():
            for reply in replies:
                with listener.accept()[0] as connection:
                    self.requests.append(connection.recv(1000))
                    connection.sendall(reply)

        threading.Thread(target=serve, daemon=True).start()

    def assert_refused(self, words, interface):
        self.assertRaisesRegex(Outage, words, self.bridge.require_firewall, interface)

    def test_a_port_needs_flows_for_its_mac(self):
        interface = samples.interface()
        self.answer_with(count_of(0), count_of(9))
        self.assert_refused("firewall_driver = openvswitch", interface)
        self.bridge.require_firewall(interface)
        self.assertIn(bytes.fromhex(interface.mac.replace(":", "")), self.requests[0])

    def test_a_switch_that_hangs_up_or_refuses_is_no_firewall(self):
        self.answer_with(HELLO, count_of(9)[:30], HELLO + bytes.fromhex("0401000800000000"))
        for words in ("hung up", "hung up", "refuses OpenFlow 1.3"):
            self.assert_refused(words, samples.interface())

    def test_without_the_bridges_socket_the_pod_starts_with_a_warning(self):
        with self.assertLogs(level="WARNING"):
            self.bridge.require_firewall(samples.interface())

    def test_a_hybrid_port_needs_the_sysctl_of_each_of_its_families(self):
        v4, both = (
            samples.interface(kind="hybrid", addresses=addresses)
            for addresses in (("10.0.0.5/24",), ("10.0.0.5/24", "fd00::5/64"))
        )
        self.assert_refused("br_netfilter.*bridge-nf-call-iptables to 1", v4)
        (self.folder / "bridge-nf-call-iptables").write_text("1\n")
        (self.folder / "bridge-nf-call-ip6tables").write_text("0\n")
        self.bridge.require_firewall(v4)
        self.assert_refused("set net.bridge.bridge-nf-call-ip6tables to 1", both)
