"""Decides which of a tenant project's own resources its namespaces may use. No I/O."""

from collections.abc import Iterable, Sequence
from ipaddress import ip_network

from k8s_neutron.cloud.neutron.networks import Network, Selection
from k8s_neutron.cloud.neutron.offered_resources import OfferedGroup
from k8s_neutron.controller.namespace_offers import NamespaceOffers


def own_offers(
    networks: Iterable[Network], groups: Iterable[OfferedGroup], cluster_ranges: Sequence[str]
) -> NamespaceOffers:
    """Return the offers to a namespace of the project that has these networks and groups.

    A pod on a subnet that overlaps the cluster's ranges could have the address of another pod.
    """
    ranges = list(map(ip_network, cluster_ranges))
    selections = []
    for network in networks:
        apart = [
            subnet.id
            for subnet in network.subnets
            if not any(map(ip_network(subnet.cidr).overlaps, ranges))
        ]
        whole = Selection(network, is_whole=True)
        if apart:
            # Naming the subnets keeps Neutron from choosing one that has been added since.
            selections.append(whole.only(apart))
    return NamespaceOffers(
        subnets=tuple(selections),
        extra_subnets=tuple(selections),
        groups=tuple(groups),
        allows_pod_floating_ips=True,
    )
