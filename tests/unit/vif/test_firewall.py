"""What a node can tell of the firewall of Neutron's OVS agent."""

from types import SimpleNamespace
from unittest import mock

from k8s_neutron.runtime.outcome import Outage
from k8s_neutron.vif import firewall
from k8s_neutron.vif.drivers.ovs_bridge import Bridge
from tests.unit import samples
from tests.unit.vif.test_openflow import HELLO, BridgeCase, count_of


class FirewallTest(BridgeCase):
    def setUp(self):
        super().setUp()
        self.enterContext(mock.patch.object(firewall, "_BRIDGE_SYSCTLS", self.folder))
        self.bridge = Bridge(SimpleNamespace(), f"unix:{self.folder}/db.sock")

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
