import unittest
from dataclasses import replace
from ipaddress import ip_address, ip_network

from hypothesis import given
from hypothesis import strategies as st

from k8s_neutron.cloud.neutron.networks import Network, Subnet
from k8s_neutron.cloud.neutron.port_binder import Binding
from k8s_neutron.cloud.neutron.ports import Port
from k8s_neutron.cloud.neutron.topology import Topology
from k8s_neutron.config.pods import PodSettings
from k8s_neutron.controller.interface_spec import build_interface, build_routes
from k8s_neutron.runtime.outcome import Problem

NETWORK = Network(
    "net", 1442, (Subnet("v4", "10.0.0.0/24", "10.0.0.1"), Subnet("v6", "fd00::/64", None))
)
PORT = Port(
    "id",
    "owner",
    "a/b",
    "net",
    "mac",
    (("v6", "fd00::5"), ("v4", "10.0.0.5")),
    False,
    Binding("n1", "ovs"),
)
RANGES = st.sampled_from(["0.0.0.0/0", "10.0.0.0/8", "10.0.0.0/24", "10.0.0.0/25", "11.0.0.0/8"])
HOPS = st.sampled_from(["0.0.0.0", "10.0.0.2", "10.0.0.3"])


def interface_for(port=PORT, network=NETWORK, topology=None, **settings):
    return build_interface(port, network, topology or Topology(), PodSettings(**settings))


def next_hop(table, address):
    """The longest match wins, and of those the first."""
    matching = [route for route in table if ip_address(address) in ip_network(route[0])]
    return max(matching, key=lambda route: ip_network(route[0]).prefixlen, default=(0, "none"))[1]


class InterfaceSpecTest(unittest.TestCase):
    @given(st.lists(st.tuples(RANGES, HOPS), max_size=5), st.sampled_from([None, "10.0.0.1"]))
    def test_packets_go_where_the_subnet_says(self, host_routes, gateway):
        routes = build_routes([Subnet("s", "10.0.0.0/24", gateway, tuple(host_routes))])
        connected = [("10.0.0.0/24", "0.0.0.0")]
        all_routes = connected + [
            (route.destination, route.gateway or "0.0.0.0") for route in routes
        ]
        meant = connected + host_routes + ([("0.0.0.0/0", gateway)] if gateway else [])
        self.assertEqual(len(all_routes), len(dict(all_routes)))
        for address in ("10.0.0.9", "10.0.0.200", "10.1.0.1", "11.0.0.1", "12.0.0.1"):
            self.assertEqual(next_hop(meant, address), next_hop(all_routes, address))

    def test_a_route_through_the_pods_own_address_is_left_out(self):
        v4 = Subnet("v4", "10.0.0.0/24", "10.0.0.1", (("11.0.0.0/8", "10.0.0.5"),))
        v6 = Subnet("v6", "fd00::/64", None, (("fd01::/48", "fd00:0::5"),))
        routes = interface_for(network=Network("net", 1442, (v4, v6))).routes
        self.assertEqual(["0.0.0.0/0"], [route.destination for route in routes])

    def test_the_cluster_is_reached_through_our_router_where_the_gateway_is_another(self):
        default = {"0.0.0.0/0": "10.0.0.1"}
        for router_addresses, expected in (
            ({}, default),
            ({"v4": "10.0.0.1"}, default),
            ({"v4": "10.0.0.7"}, {**default, "10.96.0.0/16": "10.0.0.7"}),
            ({"v6": "fd00::7"}, {**default, "fd96::/112": "fd00::7"}),
        ):
            topology = Topology(
                router_addresses=router_addresses, service_ranges=("10.96.0.0/16", "fd96::/112")
            )
            routes = interface_for(topology=topology).routes
            self.assertEqual(expected, {route.destination: route.gateway for route in routes})

    def test_ipv4_comes_first_and_the_mtu_never_exceeds_the_networks(self):
        for limit, mtu in ((0, 1442), (1500, 1442), (1300, 1300)):
            interface = interface_for(largest_mtu=limit)
            self.assertEqual(
                (("10.0.0.5/24", "fd00::5/64"), mtu), (interface.addresses, interface.mtu)
            )

    def test_the_binding_overrides_the_configured_bridge(self):
        for named, expected in ((None, "br-ours"), ("br-theirs", "br-theirs")):
            port = replace(PORT, binding=Binding("n1", "ovs", bridge=named))
            self.assertEqual(expected, interface_for(port, bridge="br-ours").bridge)

    def test_a_port_that_cannot_be_plugged_is_explained(self):
        for change, reason in (
            ({"binding": Binding("n1", None)}, "PortForbidden"),
            ({"binding": Binding("n1", "unbound")}, "PortBindingFailed"),
            ({"binding": Binding("n1", "vhostuser")}, "UnsupportedBinding"),
            ({"addresses": ()}, "PortHasNoAddress"),
        ):
            with self.assertRaises(Problem) as refusal:
                interface_for(replace(PORT, **change))
            self.assertEqual(reason, refusal.exception.reason)
