"""Refusals that come before anything is created."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from ipaddress import ip_network

from k8s_neutron.cli.bootstrap.plan import PODS, BootstrapPlan
from k8s_neutron.cli.bootstrap.ranges import NamedRange, Range, overlaps
from k8s_neutron.cloud.mark import OwnedResources
from k8s_neutron.cloud.neutron import routers
from k8s_neutron.cloud.neutron.networks import Selection, Subnet
from k8s_neutron.cloud.neutron.topology import POOL_PURPOSE
from k8s_neutron.config.topology import SERVICE_OPTION
from k8s_neutron.runtime.outcome import BadSetting

LOG = logging.getLogger(__name__)

_IDS_IN_A_URL = 50


@dataclass(frozen=True)
class ClusterFacts:
    service_ranges: Sequence[str] = ()
    node_addresses: Mapping[str, Sequence[str]] = field(default_factory=dict)


def require_distinct_ranges(
    owned: OwnedResources, plan: BootstrapPlan, facts: ClusterFacts
) -> None:
    if plan.nodes and not facts.service_ranges:
        LOG.warning("The Service range is unknown, and so not checked. Set %s.", SERVICE_OPTION)
    for choice, other in overlaps([*_choices(plan), *_givens(owned, plan, facts)]):
        clash = f"{choice.range} ({choice.holder}) overlaps {other.range} ({other.holder})."
        if plan.nodes:
            raise BadSetting(str(choice.option), f"{clash} Choose another range.")
        LOG.warning("%s", clash)  # With no router, nothing of ours leads from one to the other.


def holder_of(
    owned: OwnedResources, plan: BootstrapPlan, facts: ClusterFacts, wanted: Range
) -> str | None:
    """What has a part of this range, other than the Service ranges."""
    claims = (*_choices(plan), *_givens(owned, plan, replace(facts, service_ranges=())))
    clashes = overlaps(
        [NamedRange(wanted, "", "wanted"), *(replace(e, option=None) for e in claims)]
    )
    return next((f"{other.range} ({other.holder})" for _, other in clashes), None)


def with_other_gateway(
    owned: OwnedResources, plan: BootstrapPlan, given: Selection, wish: str | None
) -> set[str]:
    """The subnets that the router is to join without becoming their gateway.

    A gateway that has no port may be free, or a physical router. Only the operator can tell.
    """
    raws = owned.neutron.search("port", network_id=given.network.id)
    ports = routers.router_ports(owned, raws)
    served = routers.addresses_of(ports, (plan.router or {}).get("id"))
    ours = {address for port in ports if port.is_ours for _, address in port.addresses}
    held = {each["ip_address"] for raw in raws for each in raw["fixed_ips"]}
    beside = set()
    for subnet in given.subnets:
        if subnet.id in served or subnet.gateway in ours:
            continue
        if subnet.gateway is None or subnet.gateway in held:
            beside.add(subnet.id)
        elif wish == "take" or owned.mark_of(subnet.ownership):
            continue
        elif wish == "leave":
            beside.add(subnet.id)
        else:
            raise BadSetting(
                "--free-gateway",
                f"no Neutron port has {subnet.gateway}, the gateway of {subnet.cidr}. "
                "Write take to make the cluster's router that gateway, "
                "or leave if a physical router has the address.",
            )
    return beside


def _choices(plan: BootstrapPlan) -> Iterator[NamedRange]:
    for pool in plan.pools:
        for prefix in pool.prefixes:
            yield NamedRange(ip_network(prefix), "the pods' pool", "--pool", pool.id or pool.name)
    for subnets, holder in ((plan.shared, "the pods' subnet"), (plan.nodes, "the nodes' subnet")):
        if subnets:
            yield from (NamedRange(each, holder, subnets.option) for each in subnets.ours)
    for subnet, option in _named_subnets(plan).values():
        yield _claim(subnet, option)


def _named_subnets(plan: BootstrapPlan) -> dict[str, tuple[Subnet, str]]:
    selections = [(offer, "--offer") for offer in plan.offers]
    selections += [(e.given, e.option) for e in (plan.shared, plan.nodes) if e and e.given]
    return {one.id: (one, option) for each, option in selections for one in each.subnets}


def _givens(
    owned: OwnedResources, plan: BootstrapPlan, facts: ClusterFacts
) -> Iterator[NamedRange]:
    for each in facts.service_ranges:
        yield NamedRange(ip_network(each), "the Service range")
    for node, addresses in facts.node_addresses.items():
        yield from (NamedRange(ip_network(each), f"the node {node}") for each in addresses)
    named = _named_subnets(plan)
    ours = {each for one in (plan.shared, plan.nodes) if one for each in one.ours}
    # Pods may still run on what the other mode has used.
    if plan.shared:
        for raw in owned.fetch("subnetpool", POOL_PURPOSE):
            yield from (
                NamedRange(ip_network(each), "the pods' pool", family=raw["id"])
                for each in raw["prefixes"]
            )
    earlier = [
        *map(Subnet.parse, owned.fetch("subnet", PODS)),
        *(plan.former.subnets if plan.former else ()),
    ]
    for subnet in (*earlier, *_subnets_at_router(owned, plan)):
        is_planned = ip_network(subnet.cidr) in ours and owned.mark_of(subnet.ownership)
        if subnet.id not in named and not is_planned:
            yield _claim(subnet, None)


def _subnets_at_router(owned: OwnedResources, plan: BootstrapPlan) -> list[Subnet]:
    neutron, router = owned.neutron, plan.router or {}
    ports = neutron.search("port", device_id=router["id"]) if router else []
    attached = {each["subnet_id"] for port in ports for each in port["fixed_ips"]}
    way_out = (plan.external or {}).get("id")
    way_out = way_out or (router.get("external_gateway_info") or {}).get("network_id")
    # For the role service, a list of all subnets can end early, behind other projects' hidden ones.
    ids, raws = sorted(attached), []
    for first in range(0, len(ids), _IDS_IN_A_URL):
        raws += neutron.search("subnet", id=ids[first : first + _IDS_IN_A_URL])
    if way_out:
        external = neutron.search("subnet", network_id=way_out)
        raws += [raw for raw in external if raw["id"] not in attached]
    return [Subnet.parse(raw) for raw in raws]


def _claim(subnet: Subnet, option: str | None) -> NamedRange:
    holder = f"the subnet {subnet.name or subnet.id}"
    return NamedRange(ip_network(subnet.cidr), holder, option, subnet.pool_id)
