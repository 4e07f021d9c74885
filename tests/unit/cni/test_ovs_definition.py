import unittest
from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from k8s_neutron.cni.executable import CniError
from k8s_neutron.cni.ovs import definition
from k8s_neutron.cni.request import CniRequest
from k8s_neutron.config.extra_interfaces import OvsOffer
from tests.unit.cni.node import variables

OFFER = OvsOffer(["br1", "br2"], [(None, range(100, 200)), ("br2", range(4096))], ["host-local"])
IPAM = {"type": "host-local", "subnet": "10.7.0.0/24"}
SPANS = st.lists(st.tuples(st.integers(1, 12), st.integers(0, 4)), min_size=1, max_size=4)


def parse(offer=OFFER, arguments="", **config):
    given = {"cniVersion": "1.0.0", "name": "net", "bridge": "br1", "vlan": 100, **config}
    return definition.parse(CniRequest(variables("ADD") | {"CNI_ARGS": arguments}, given), offer)


class DefinitionTest(unittest.TestCase):
    @given(SPANS, SPANS)
    def test_a_trunk_has_just_its_vlans_and_only_if_all_are_on_offer(self, asked, offered):
        def covers(spans, vlan):
            return any(first <= vlan <= first + more for first, more in spans)

        trunk = [{"minID": a, "maxID": a + n} if n else {"id": a} for a, n in asked]
        offer = replace(OFFER, vlans=[("br1", range(a, a + n + 1)) for a, n in offered])
        vlans = tuple(vlan for vlan in range(20) if covers(asked, vlan))
        if all(covers(offered, vlan) for vlan in vlans):
            port_spec = parse(offer, trunk=trunk, vlan=None).port_spec
            self.assertEqual((None, vlans), (port_spec.tag, port_spec.trunks))
        else:
            self.assertRaisesRegex(CniError, "not on offer", parse, offer, trunk=trunk, vlan=None)

    def test_no_way_of_writing_it_gets_past_the_offer(self):
        for words, config in (
            ("The bridge 'br-int' is not", {"bridge": "br-int"}),
            ("The bridge 'br-int' is not", {"BRIDGE": "br-int"}),
            ("The VLAN 200 is not", {"vlan": 200}),
            ("The VLAN 0 is not", {"vlan": 0}),
            ("it has them all", {"vlan": None}),
            ("it has them all", {"vlan": None, "trunk": []}),
            ("must be a number", {"vlan": "100"}),
            ("must be a number", {"vlan": True}),
            ("above its maxID", {"trunk": [{"minID": 150, "maxID": 120}]}),
            ("must be a list such as", {"trunk": [{"minID": 150}]}),
            ("The interface_type 'internal' is not", {"interface_type": "internal"}),
            ('"ovnPort" is off', {"args": {"cni": {"OvnPort": "vm"}}}),
            ('"ovnPort" is off', {"arguments": "OvnPort=vm"}),
            ("min_mtu", {"mtu": 1279}),
            ("The IPAM type 'dhcp' is not", {"ipam": {"type": "dhcp"}}),
            ("The IPAM type '../sh' is not", {"ipam": IPAM, "IPAM": {"Type": "../sh"}}),
            ("would name a path", {"socket_file": "unix:/tmp/x"}),
            ("would name a path", {"configuration_path": "x"}),
            ("would name a path", {"ipam": IPAM | {"dataDir": "x"}}),
            ("would name a path", {"ipam": IPAM | {"RESOLVCONF": "x"}}),
            ("would name a path", {"ipam": IPAM | {"more": [{"of": "/etc/shadow"}]}}),
            ('there is no "ipam"', {"runtimeConfig": {"ips": ["10.7.0.9"]}}),
        ):
            with self.subTest(config), self.assertRaisesRegex(CniError, words):
                parse(**config)

    def test_the_ipam_plugin_reads_its_part_and_the_addresses_that_are_asked_for(self):
        asked = {"ips": ["10.7.0.9/24"]}
        expected = {"name": "net", "type": "ovs", "ipam": IPAM, "runtimeConfig": asked}
        self.assertEqual(expected, parse(ipam=IPAM, runtimeConfig=asked, other=1).ipam_config)

    def test_a_mac_comes_by_any_of_the_three_ways(self):
        mac = "02:00:00:00:00:0A"
        ways = {"runtimeConfig": {"mac": mac}, "args": {"cni": {"mac": mac}}}
        for key, value in (ways | {"arguments": f"MAC={mac}"}).items():
            self.assertEqual(mac.lower(), parse(**{key: value}).mac)

    def test_an_ovn_port_opens_no_vlan_of_another_bridge(self):
        offer = replace(OFFER, allows_ovn_port=True)
        self.assertRaisesRegex(CniError, "it has them all", parse, offer, "OvnPort=x", vlan=None)

    def test_what_the_operator_has_opened_is_accepted(self):
        self.assertEqual(definition.BridgePortSpec("br2"), parse(bridge="br2", vlan=None).port_spec)
        offer = replace(OFFER, bridges=["br-int"], allows_ovn_port=True)
        port_spec = parse(offer, "OvnPort=vm", bridge="", vlan=None).port_spec
        self.assertEqual(definition.BridgePortSpec("br-int", ovn_port="vm"), port_spec)
