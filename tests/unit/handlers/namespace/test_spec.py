import unittest
from dataclasses import replace

from k8s_neutron.cloud.neutron.namespace_network_model import NamespaceNetwork
from k8s_neutron.cloud.neutron.networks import Network, Selection, Subnet
from k8s_neutron.cloud.neutron.topology import SubnetPool, Topology
from k8s_neutron.controller.namespace_offers import NamespaceOffers
from k8s_neutron.handlers.namespace import spec
from k8s_neutron.handlers.namespace.spec import NamespaceSpec
from k8s_neutron.kube.namespace import Namespace
from k8s_neutron.runtime.outcome import Problem


def offer(name, cidr):
    subnet = Subnet(name, cidr, None, name=name)
    return Selection(Network(f"{name}-network", 1500, (subnet,)), is_whole=False)


POOL_4 = SubnetPool("pool4", "pool4", 4, ("10.128.0.0/16",), 24)
POOL_6 = SubnetPool("pool6", "pool6", 6, ("fd00::/48",), 64)
TOPOLOGY = Topology(
    per_namespace=True,
    shared=offer("shared", "10.0.0.0/24"),
    offers=(offer("near", "10.1.0.0/24"), offer("far", "10.2.0.0/24")),
    pools=(POOL_4, POOL_6),
    router_id="router",
    router_addresses={"near": "10.1.0.1"},
)


def desired(topology=TOPOLOGY, **fields):
    return spec.namespace_spec(
        Namespace("shop", "uid", **fields), topology, NamespaceOffers(subnets=topology.offers)
    )


def network_with(*cidrs):
    subnets = tuple(Subnet(cidr, cidr, None) for cidr in cidrs)
    return NamespaceNetwork("network", "uid", "k8s-neutron-ns-shop", subnets=subnets)


class NamespaceSpecTest(unittest.TestCase):
    def test_a_namespace_without_the_annotation_needs_its_own_network(self):
        self.assertEqual(NamespaceSpec(needs_own_network=True), desired())

    def test_a_shared_subnet_as_the_default_leaves_existing_networks_in_place(self):
        self.assertEqual(NamespaceSpec(), desired(replace(TOPOLOGY, per_namespace=False)))

    def test_the_annotation_makes_a_namespace_give_up_its_network(self):
        self.assertEqual(NamespaceSpec(gives_up_own_network=True), desired(subnet="near"))

    def test_a_subnet_that_is_not_on_the_router_is_used_with_a_warning(self):
        result = desired(subnet="far")
        self.assertTrue(result.gives_up_own_network)
        self.assertEqual("SubnetNotRouted", result.warning.reason)
        self.assertIn("10.2.0.0/24", str(result.warning))

    def test_without_a_router_the_routing_is_left_to_the_operator(self):
        self.assertIsNone(desired(replace(TOPOLOGY, router_id=None), subnet="far").warning)

    def test_a_subnet_that_is_not_on_offer_is_refused(self):
        with self.assertRaises(Problem) as caught:
            desired(subnet="unknown")
        self.assertEqual("SubnetNotOffered", caught.exception.reason)

    def test_a_terminating_namespace_keeps_what_it_has_whatever_it_names(self):
        for subnet in ("", "near", "unknown"):
            with self.subTest(subnet):
                self.assertEqual(NamespaceSpec(), desired(subnet=subnet, terminating=True))


class NetworkTest(unittest.TestCase):
    def test_a_subnet_is_added_for_each_family_that_is_missing_or_full(self):
        for cidrs, full_families, expected in (
            ((), set(), [POOL_4, POOL_6]),
            (("10.128.0.0/24",), set(), [POOL_6]),
            (("10.128.0.0/24", "fd00::/64"), set(), []),
            (("10.128.0.0/24", "fd00::/64"), {4}, [POOL_4]),
        ):
            with self.subTest(cidrs=cidrs, full_families=full_families):
                pools = spec.pools_for_new_subnets(network_with(*cidrs), TOPOLOGY, full_families)
                self.assertEqual(expected, pools)

    def test_a_network_without_its_subnets_or_its_router_interfaces_is_not_complete(self):
        self.assertFalse(spec.is_complete(network_with(), TOPOLOGY))
        self.assertFalse(spec.is_complete(network_with("10.128.0.0/24", "fd00::/64"), TOPOLOGY))
