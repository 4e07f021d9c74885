"""From flags, the configuration and what earlier runs have made, to what should exist."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from ipaddress import ip_network

from k8s_neutron.cli.bootstrap.ranges import Range, default_for_nodes, joined
from k8s_neutron.cloud.mark import OwnedResources
from k8s_neutron.cloud.neutron import networks, topology
from k8s_neutron.cloud.neutron.networks import Selection
from k8s_neutron.cloud.neutron.topology import POOL_PURPOSE, SubnetPool
from k8s_neutron.cloud.session import Json
from k8s_neutron.config.pods import PodSettings
from k8s_neutron.config.topology import (
    NODE_GROUPS_OPTION,
    OFFER_OPTION,
    ROUTER_OPTION,
    TopologySettings,
)
from k8s_neutron.runtime.outcome import BadSetting

PODS, NODES, ROUTER = "pods", "nodes", "router"  # Purposes.

_DEFAULT_RANGE = ip_network("10.244.0.0/16")
_DEFAULT_LENGTHS = {4: 24, 6: 64}


@dataclass(frozen=True)
class BootstrapFlags:
    """The flags."""

    network: str | None = None
    subnets: Sequence[str] = ()
    ranges: Sequence[Range] = ()
    pools: Sequence[Range] = ()
    prefix_length: int | None = None
    offers: Sequence[str] = ()
    node_ranges: Sequence[Range] = ()
    router: str | None = None
    external_network: str | None = None
    free_gateway: str | None = None

    @property
    def name_a_shared_subnet(self) -> bool:
        return bool(self.network or self.subnets or self.ranges)

    @property
    def need_a_router(self) -> bool:
        return any((self.pools, self.offers, self.node_ranges, self.router, self.external_network))


@dataclass
class Subnets:
    """Either the operator's, or on a network of ours."""

    option: str
    given: Selection | None = None
    ours: Sequence[Range] = ()

    @property
    def ranges(self) -> list[Range]:
        return (
            [ip_network(each.cidr) for each in self.given.subnets] if self.given else [*self.ours]
        )


@dataclass
class BootstrapPlan:
    shared: Subnets | None = None  # None for a network for each namespace.
    pools: Sequence[SubnetPool] = ()  # One that is yet to be made has no id.
    former: Selection | None = None  # The shared subnet of pods from before the pools.
    offers: Sequence[Selection] = ()
    nodes: Subnets | None = None  # None for a cluster without a router of ours.
    router: Json | None = None  # None if it is yet to be made.
    external: Json | None = None  # The network that is to become the router's way out.
    pod_groups: Sequence[str] = ()
    node_groups: Sequence[str] = ()


def make(
    owned: OwnedResources, wishes: BootstrapFlags, pods: PodSettings, given: TopologySettings
) -> BootstrapPlan:
    neutron, plan = owned.neutron, BootstrapPlan()
    if given.is_flat and not wishes.need_a_router:
        given = TopologySettings()  # A kuryr.conf may name a router that it never used.
    plan.router = _router(owned, wishes, given)
    is_routed = bool(wishes.need_a_router or plan.router or not given.is_flat)
    if _is_per_namespace(owned, wishes, pods, given, is_routed):
        plan.pools = _pools(owned, wishes, given)
        is_routed = True
        if pods.subnets and not given.per_namespace:
            plan.former = networks.select(neutron, pods.subnets)
    elif wishes.prefix_length:
        raise BadSetting("--prefix-length", "it is for the subnets of a pool. Add --pool.")
    else:
        plan.shared = _shared(owned, wishes, pods)
    plan.pod_groups = networks.group_ids(neutron, pods.security_groups, networks.GROUPS_OPTION)
    if plan.shared and plan.shared.given:
        plan.shared.given.placement(plan.pod_groups)
    if not is_routed:
        return plan

    offers = [(name, OFFER_OPTION) for name in given.offered]
    offers += [(name, "--offer") for name in wishes.offers]
    plan.offers = networks.merged(networks.select(neutron, [n], option) for n, option in offers)
    for offer in plan.offers:
        offer.placement(["any"], "--offer")
    families = {pool.version for pool in plan.pools}
    families |= {each.version for each in (plan.shared.ranges if plan.shared else ())}
    families |= {each.version for offer in plan.offers for each in offer.subnets}
    plan.nodes = _nodes(owned, wishes, given, families)
    plan.node_groups = networks.group_ids(neutron, given.node_groups, NODE_GROUPS_OPTION)
    plan.external = _external(owned, wishes, plan.router)
    return plan


def _is_per_namespace(
    owned: OwnedResources,
    wishes: BootstrapFlags,
    pods: PodSettings,
    given: TopologySettings,
    is_routed: bool,
) -> bool:
    if wishes.pools or wishes.name_a_shared_subnet:
        return bool(wishes.pools)
    if given.per_namespace or pods.subnets:
        return given.per_namespace
    return is_routed and bool(
        owned.fetch("subnetpool", POOL_PURPOSE) or not owned.fetch("subnet", PODS)
    )


def _shared(owned: OwnedResources, wishes: BootstrapFlags, pods: PodSettings) -> Subnets:
    neutron = owned.neutron
    if wishes.network:
        network = neutron.require("network", wishes.network, "--network")
        return Subnets("--network", networks.select_network(neutron, network, "--network"))
    if wishes.subnets:
        return Subnets("--subnet", networks.select(neutron, wishes.subnets, "--subnet"))
    if pods.subnets and not wishes.ranges:
        return Subnets(networks.SUBNET_OPTION, networks.select(neutron, pods.subnets))
    ours = _kept_and_new(owned, PODS, "--cidr", wishes.ranges)
    return Subnets("--cidr", ours=list(ours.values()) or [_DEFAULT_RANGE])


def _nodes(
    owned: OwnedResources, wishes: BootstrapFlags, given: TopologySettings, families: set[int]
) -> Subnets:
    if given.node_subnets and not wishes.node_ranges:
        selection = topology.select_for_nodes(owned.neutron, given.node_subnets)
        if selection.network.id not in (each["id"] for each in owned.fetch("network", NODES)):
            return Subnets("node_subnet", selection)
    defaults = {version: default_for_nodes(version, owned.cluster) for version in sorted(families)}
    ours = defaults | _kept_and_new(owned, NODES, "--node-cidr", wishes.node_ranges)
    return Subnets("--node-cidr", ours=list(ours.values()))


def _kept_and_new(
    owned: OwnedResources, purpose: str, flag: str, new: Sequence[Range]
) -> dict[int, Range]:
    present = {each["ip_version"]: each for each in reversed(owned.fetch("subnet", purpose))}
    if len({each.version for each in new}) < len(new):
        raise BadSetting(flag, "give at most one IPv4 and one IPv6 range.")
    for wanted in new:
        if (kept := present.get(wanted.version)) and ip_network(kept["cidr"]) != wanted:
            fix = f"Keep that, or first delete the subnet {kept['id']}."
            raise BadSetting(flag, f"this cluster's {purpose} have {kept['cidr']}. {fix}")
    ranges = [*(ip_network(each["cidr"]) for each in present.values()), *new]
    return {each.version: each for each in ranges}


def _pools(
    owned: OwnedResources, wishes: BootstrapFlags, given: TopologySettings
) -> list[SubnetPool]:
    """Ours only ever grow."""
    configured = topology.select_pools(owned, given.pools)
    ours = [
        SubnetPool.parse(raw, True) for raw in reversed(owned.fetch("subnetpool", POOL_PURPOSE))
    ]
    pools = {each.version: each for each in (*ours, *configured)}
    for wanted in wishes.pools or ([] if pools else [_DEFAULT_RANGE]):
        version = wanted.version
        new = SubnetPool(
            "", f"k8s-neutron-pods-v{version}", version, (), _DEFAULT_LENGTHS[version], True
        )
        pool = _require_ours(pools.get(version, new), "--pool")
        pools[version] = replace(pool, prefixes=joined([*pool.prefixes, str(wanted)]))
    if wishes.prefix_length:
        if 4 not in pools:
            raise BadSetting("--prefix-length", "it is for IPv4 subnets. Add an IPv4 --pool.")
        pool = _require_ours(pools[4], "--prefix-length")
        pools[4] = replace(pool, prefix_length=wishes.prefix_length)
        if all(ip_network(each).prefixlen > wishes.prefix_length for each in pool.prefixes):
            message = (
                f"the pool's {', '.join(pool.prefixes)} cannot hold a /{wishes.prefix_length}."
            )
            raise BadSetting("--prefix-length", f"{message} Write a higher number.")
    for wanted in wishes.pools:
        if wanted.prefixlen > (length := pools[wanted.version].prefix_length):
            fix = "Give a larger range" + (", or --prefix-length." if wanted.version == 4 else ".")
            raise BadSetting("--pool", f"{wanted} cannot hold a namespace's /{length}. {fix}")
    return [pools[version] for version in sorted(pools)]


def _require_ours(pool: SubnetPool, flag: str) -> SubnetPool:
    if not pool.is_ours:
        fix = "Change it with: openstack subnet pool set"
        raise BadSetting(flag, f"the configured pool {pool.name} is not this cluster's own. {fix}")
    return pool


def _router(owned: OwnedResources, wishes: BootstrapFlags, given: TopologySettings) -> Json | None:
    if wishes.router:
        return owned.neutron.require("router", wishes.router, "--router")
    if given.router:
        return owned.neutron.require("router", given.router, ROUTER_OPTION)
    return next(iter(owned.fetch("router", ROUTER)), None)


def _external(owned: OwnedResources, wishes: BootstrapFlags, router: Json | None) -> Json | None:
    flag, neutron = "--external-network", owned.neutron
    present = ((router or {}).get("external_gateway_info") or {}).get("network_id")
    if wishes.external_network:
        wanted = neutron.require("network", wishes.external_network, flag)
        if not wanted.get("router:external"):
            fix = "Choose from: openstack network list --external"
            raise BadSetting(flag, f"{wanted['name']!r} is not an external network. {fix}")
        if present not in (None, wanted["id"]):
            fix = "Keep that, or first: openstack router unset --external-gateway"
            raise BadSetting(flag, f"the router's way out is the network {present}. {fix}")
        return None if present else wanted
    if router:
        return None
    found = neutron.search("network", **{"router:external": True})
    found = [each for each in found if each.get("is_default")] or found
    if len(found) > 1:
        names = ", ".join(sorted(each["name"] or each["id"] for each in found)[:10])
        raise BadSetting(flag, f"this cloud has several. Name the pods' way out: {names}")
    return next(iter(found), None)
