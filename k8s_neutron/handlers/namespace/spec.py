"""Decides whether a namespace needs a network of its own, and what a network lacks. No I/O."""

from collections.abc import Set
from dataclasses import dataclass

from k8s_neutron.cloud.neutron import trunk_mtu
from k8s_neutron.cloud.neutron.namespace_network_model import NamespaceNetwork
from k8s_neutron.cloud.neutron.topology import SubnetPool, Topology
from k8s_neutron.controller.namespace_offers import NamespaceOffers
from k8s_neutron.controller.subnet_choice import choose_subnets
from k8s_neutron.kube.namespace import Namespace
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.reasons import Reason


@dataclass(frozen=True)
class NamespaceSpec:
    """What is to become of a namespace's own network, and what its author should be told."""

    needs_own_network: bool = False
    # Only an annotation does this. A change of the operator's default leaves networks in place.
    gives_up_own_network: bool = False
    warning: Problem | None = None


def namespace_spec(
    namespace: Namespace, topology: Topology, offers: NamespaceOffers
) -> NamespaceSpec:
    """Return the desired state. Raise a Problem if the namespace names a subnet not on offer."""
    if namespace.terminating:
        return NamespaceSpec()  # Its pods may run for a long time yet.
    existing = choose_subnets(namespace.subnet, topology, offers.subnets)
    if existing is None:
        return NamespaceSpec(needs_own_network=True)
    if not namespace.subnet:
        return NamespaceSpec()
    unrouted = [subnet for subnet in existing.subnets if not topology.is_routed(subnet)]
    warning = _not_routed(unrouted[0].cidr) if unrouted else None
    return NamespaceSpec(gives_up_own_network=True, warning=warning)


def is_routed(network: NamespaceNetwork, topology: Topology) -> bool:
    """Return True if every subnet of the network is on the cluster's router, with no port to spare.

    A create that arrives late can leave a second port, if Neutron chooses the port's address.
    """
    has_spare_port = any(port.is_ours and not port.router_id for port in network.router_ports)
    return len(network.routed(topology.router_id)) == len(network.subnets) and not has_spare_port


def is_complete(network: NamespaceNetwork, topology: Topology) -> bool:
    """Return True if the network is routed, has a subnet of each family, and fits the trunks."""
    has_subnets = not pools_for_new_subnets(network, topology)
    fits_trunks = not trunk_mtu.exceeds(network.mtu, topology.trunk_mtu)
    return is_routed(network, topology) and has_subnets and fits_trunks


def pools_for_new_subnets(
    network: NamespaceNetwork, topology: Topology, full_families: Set[int] = frozenset()
) -> list[SubnetPool]:
    """Return the subnet pool of each IP version in which the network has no address to give."""
    served = {subnet.version for subnet in network.subnets} - full_families
    return [pool for pool in topology.pools if pool.version not in served]


def _not_routed(cidr: str) -> Problem:
    return Problem(
        Reason.SUBNET_NOT_ROUTED,
        f"The subnet {cidr} is not on the cluster's router, so nodes and other namespaces may not "
        "reach this namespace's pods. The operator can connect the subnet: k8s-neutron bootstrap",
    )
