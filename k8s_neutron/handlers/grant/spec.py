"""Decides whether a subnet can be granted, and what a grant's status is to say. No I/O."""

from collections.abc import Iterable, Iterator
from ipaddress import ip_network

from k8s_neutron.cloud.neutron.networks import Subnet
from k8s_neutron.cloud.neutron.offered_resources import OfferedResources
from k8s_neutron.cloud.neutron.topology import Topology
from k8s_neutron.controller.node_addresses import own_addresses
from k8s_neutron.kube.client import Json
from k8s_neutron.kube.conditions import Readiness
from k8s_neutron.kube.grant import GrantSpec, InvalidGrant
from k8s_neutron.kube.network_grant import NetworkGrant
from k8s_neutron.kube.node import Node

# These are the reasons why the condition Ready is false.
REFUSED, PENDING, INCOMPLETE = "Refused", "Pending", "Incomplete"


def require_distinct(
    subnet: Subnet, topology: Topology, others: Iterable[Subnet], nodes: Iterable[Node]
) -> None:
    """Raise InvalidGrant if the subnet overlaps a range of the cluster, or one of the others."""
    cidr = ip_network(subnet.cidr)
    for taken, holder in _taken_ranges(subnet, topology, others, nodes):
        other = ip_network(taken)
        if other.version == cidr.version and cidr.overlaps(other):
            message = f"{subnet.cidr} overlaps {taken} ({holder}). Name another subnet."
            raise InvalidGrant("subnets", message)


def missing_names(grant: GrantSpec, found: OfferedResources) -> list[str]:
    """Return the grant's subnets and groups that the last read of the topology has not found."""
    return [
        *(name for name in grant.subnets if name not in found.subnets),
        *(name for name in grant.extra_subnets if name not in found.extra_subnets),
        *(name for name in (*grant.groups, *grant.floating_groups) if name not in found.groups),
    ]


def status(listed: NetworkGrant, verdict: Readiness, namespaces: int, now: float) -> Json:
    """Return the status. It equals the present one unless something has changed."""
    condition = verdict.condition(listed.condition, listed.generation, now)
    return {
        "observedGeneration": listed.generation,
        "namespaces": namespaces,
        "conditions": [condition],
    }


def _taken_ranges(
    subnet: Subnet, topology: Topology, others: Iterable[Subnet], nodes: Iterable[Node]
) -> Iterator[tuple[str, str]]:
    for selection, whose in (
        (topology.nodes, "nodes'"),
        (topology.services.selection, "Services'"),
    ):
        for own in selection.subnets if selection else ():
            yield own.cidr, f"the {whose} subnet"
    if topology.router_id is None:
        return  # Without a router, the cluster routes nothing between its ranges.
    yield from ((cidr, "the Service range") for cidr in topology.service_ranges)
    for pool in topology.pools:
        if pool.id != subnet.pool_id:
            yield from ((prefix, "the pods' pool") for prefix in pool.prefixes)
    routed = [each for selection in topology.configured for each in selection.subnets]
    for other in (*filter(topology.is_routed, routed), *others):
        if other.id != subnet.id:
            yield other.cidr, f"the subnet {other.name or other.id}"
    if not topology.is_routed(subnet):
        for node in nodes:
            for address in own_addresses(node.addresses, topology):
                yield address, f"the node {node.name}"
