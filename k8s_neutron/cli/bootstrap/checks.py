"""Checks the plan for overlapping ranges and unclear gateways, before anything is created."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from ipaddress import ip_network

from k8s_neutron.cli.bootstrap.plan import PODS, BootstrapPlan
from k8s_neutron.cli.bootstrap.ranges import NamedRange, Range, overlaps
from k8s_neutron.cloud.mark import OwnedResources
from k8s_neutron.cloud.neutron import gateways
from k8s_neutron.cloud.neutron.networks import Selection, Subnet
from k8s_neutron.cloud.neutron.topology import POOL_PURPOSE
from k8s_neutron.cloud.pages import id_batches
from k8s_neutron.config.topology import SERVICE_OPTION
from k8s_neutron.runtime.outcome import BadSetting

LOG = logging.getLogger(__name__)


@dataclass(frozen=True)
class ClusterFacts:
    """The addresses that Kubernetes already uses, which the plan must not overlap."""

    service_ranges: Sequence[str] = ()
    node_addresses: Mapping[str, Sequence[str]] = field(default_factory=dict)


def require_distinct_ranges(
    owned: OwnedResources, plan: BootstrapPlan, facts: ClusterFacts
) -> None:
    if plan.nodes and not facts.service_ranges:
        LOG.warning("The Service range is unknown, and so not checked. Set %s.", SERVICE_OPTION)
    for planned, other in overlaps([*_planned_ranges(plan), *_other_ranges(owned, plan, facts)]):
        message = f"{planned} overlaps {other}."
        if plan.nodes:
            raise BadSetting(str(planned.option), f"{message} Choose another range.")
        LOG.warning("%s", message)  # Without a router, the cluster routes nothing between the two.


def holder_of(
    owned: OwnedResources, plan: BootstrapPlan, facts: ClusterFacts, wanted: Range
) -> str | None:
    """Describe the first range that overlaps this one, apart from the Service ranges."""
    without_services = replace(facts, service_ranges=())
    taken = [*_planned_ranges(plan), *_other_ranges(owned, plan, without_services)]
    # Only the wanted range gets an option, so that overlaps among the others do not count.
    fixed = [replace(named, option=None) for named in taken]
    for _, other in overlaps([NamedRange(wanted, "", "wanted"), *fixed]):
        return str(other)
    return None


def with_other_gateway(
    owned: OwnedResources, plan: BootstrapPlan, selection: Selection, free_gateway: str | None
) -> set[str]:
    """Return the ids of the subnets that the router is to join without becoming their gateway."""
    try:
        return gateways.with_other(owned, (plan.router or {}).get("id"), selection, free_gateway)
    except gateways.FreeGatewayError as error:
        raise BadSetting("--free-gateway", error.advice("take", "leave")) from None


def _planned_ranges(plan: BootstrapPlan) -> Iterator[NamedRange]:
    """Yield the ranges that the operator has chosen, and so can change."""
    for pool in plan.pools:
        for prefix in pool.prefixes:
            yield NamedRange(ip_network(prefix), "the pods' pool", "--pool", pool.id or pool.name)
    for subnets, holder in ((plan.shared, "the pods' subnet"), (plan.nodes, "the nodes' subnet")):
        if subnets:
            yield from (NamedRange(cidr, holder, subnets.option) for cidr in subnets.own_ranges)
    for subnet, option in _named_subnets(plan).values():
        yield _range_of(subnet, option)


def _named_subnets(plan: BootstrapPlan) -> dict[str, tuple[Subnet, str]]:
    """Return the operator's subnets by id, each with the flag or option that names it."""
    selections = [(offer, "--offer") for offer in plan.offers]
    for subnets in (plan.shared, plan.nodes):
        if subnets and subnets.existing:
            selections.append((subnets.existing, subnets.option))
    return {
        subnet.id: (subnet, option)
        for selection, option in selections
        for subnet in selection.subnets
    }


def _other_ranges(
    owned: OwnedResources, plan: BootstrapPlan, facts: ClusterFacts
) -> Iterator[NamedRange]:
    """Yield the ranges that are in use, and that the plan does not name."""
    for cidr in facts.service_ranges:
        yield NamedRange(ip_network(cidr), "the Service range")
    for node, addresses in facts.node_addresses.items():
        yield from (NamedRange(ip_network(address), f"the node {node}") for address in addresses)
    # After a change between pools and a shared subnet, pods may still run on the earlier kind.
    if plan.shared:
        for pool in owned.fetch("subnetpool", POOL_PURPOSE):
            for prefix in pool["prefixes"]:
                yield NamedRange(ip_network(prefix), "the pods' pool", group=pool["id"])
    earlier = [Subnet.parse(raw) for raw in owned.fetch("subnet", PODS)]
    if plan.former:
        earlier += plan.former.subnets
    named = _named_subnets(plan)
    own = {cidr for subnets in (plan.shared, plan.nodes) if subnets for cidr in subnets.own_ranges}
    for subnet in (*earlier, *_subnets_at_router(owned, plan)):
        is_planned = ip_network(subnet.cidr) in own and owned.mark_of(subnet.ownership)
        if subnet.id not in named and not is_planned:
            yield _range_of(subnet, None)


def _subnets_at_router(owned: OwnedResources, plan: BootstrapPlan) -> list[Subnet]:
    neutron, router = owned.neutron, plan.router or {}
    ports = neutron.search("port", device_id=router["id"]) if router else []
    attached = {fixed_ip["subnet_id"] for port in ports for fixed_ip in port["fixed_ips"]}
    external_id = (plan.external or {}).get("id")
    external_id = external_id or (router.get("external_gateway_info") or {}).get("network_id")
    # For the role service, a list of all subnets can end early, behind other projects' hidden ones.
    raws = [raw for ids in id_batches(attached) for raw in neutron.search("subnet", id=ids)]
    if external_id:
        external = neutron.search("subnet", network_id=external_id)
        raws += [raw for raw in external if raw["id"] not in attached]
    return [Subnet.parse(raw) for raw in raws]


def _range_of(subnet: Subnet, option: str | None) -> NamedRange:
    holder = f"the subnet {subnet.name or subnet.id}"
    return NamedRange(ip_network(subnet.cidr), holder, option, subnet.pool_id)
