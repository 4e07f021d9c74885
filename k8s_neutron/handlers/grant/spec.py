"""Decides whether a subnet can be granted, and what a grant's status is to say. No I/O."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from ipaddress import ip_network
from typing import NamedTuple

from k8s_neutron.cloud.neutron.networks import Subnet
from k8s_neutron.cloud.neutron.offered_resources import OfferedResources
from k8s_neutron.cloud.neutron.topology import Topology
from k8s_neutron.controller.node_addresses import own_addresses
from k8s_neutron.kube.client import Json
from k8s_neutron.kube.grant import GrantSpec, InvalidGrant
from k8s_neutron.kube.network_grant import READY, NetworkGrant
from k8s_neutron.kube.node import Node

# These are the reasons of the condition Ready.
IN_FORCE, REFUSED, PENDING, INCOMPLETE = "InForce", "Refused", "Pending", "Incomplete"


class GrantVerdict(NamedTuple):
    """Whether the latest version of a grant is in force, and why not."""

    reason: str
    message: str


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


def status(listed: NetworkGrant, verdict: GrantVerdict, namespaces: int, now: float) -> Json:
    """Return the status. It equals the present one unless something has changed."""
    value = str(verdict.reason == IN_FORCE)
    since = datetime.fromtimestamp(now, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    if listed.condition.get("status") == value:
        since = listed.condition.get("lastTransitionTime", since)
    condition = {
        "type": READY,
        "status": value,
        **verdict._asdict(),
        "observedGeneration": listed.generation,
        "lastTransitionTime": since,
    }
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
