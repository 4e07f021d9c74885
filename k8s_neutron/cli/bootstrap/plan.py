"""Decides what should exist, from the flags, the configuration and what earlier runs have made."""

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

PODS, NODES, ROUTER = "pods", "nodes", "router"  # These are purposes in marks.

_DEFAULT_RANGE = ip_network("10.244.0.0/16")
_DEFAULT_LENGTHS = {4: 24, 6: 64}


@dataclass(frozen=True)
class BootstrapFlags:
    """The flags of `bootstrap`, and at the end what only the installers ask for."""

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
    is_routed: bool = False  # A first run then gives each namespace a network, with no flag.
    is_result_final: bool = False  # No one will run it again, so an outage must not leave gaps.

    @property
    def has_shared_subnet(self) -> bool:
        return bool(self.network or self.subnets or self.ranges)

    @property
    def needs_router(self) -> bool:
        routing = self.pools, self.offers, self.node_ranges, self.router, self.external_network
        return self.is_routed or any(routing)


@dataclass
class Subnets:
    """The subnets for pods or for nodes: either the operator's, or the cluster's own."""

    option: str  # This flag or option has chosen them.
    existing: Selection | None = None  # The operator's subnets.
    own_ranges: Sequence[Range] = ()  # The ranges of subnets that bootstrap creates and marks.

    @property
    def ranges(self) -> list[Range]:
        if self.existing:
            return [ip_network(subnet.cidr) for subnet in self.existing.subnets]
        return list(self.own_ranges)


@dataclass(frozen=True)
class BootstrapPlan:
    """The networks, subnet pools, router and security groups that the cluster is to have."""

    shared: Subnets | None = None  # None means that each namespace gets a network.
    pools: Sequence[SubnetPool] = ()  # A pool that is yet to be made has no id.
    former: Selection | None = None  # Pods used this shared subnet before there were pools.
    offers: Sequence[Selection] = ()
    nodes: Subnets | None = None  # None means that the cluster has no router.
    router: Json | None = None  # None means that any router is yet to be made.
    external: Json | None = None  # This network is to become the router's external gateway.
    pod_groups: Sequence[str] = ()
    node_groups: Sequence[str] = ()


def make(
    owned: OwnedResources, flags: BootstrapFlags, pods: PodSettings, settings: TopologySettings
) -> BootstrapPlan:
    neutron = owned.neutron
    if settings.is_flat and not flags.needs_router:
        settings = TopologySettings()  # A kuryr.conf may name a router that it never used.
    router = _router(owned, flags, settings)
    is_routed = bool(flags.needs_router or router or not settings.is_flat)
    shared, former = None, None
    pools: Sequence[SubnetPool] = ()
    if _is_per_namespace(owned, flags, pods, settings, is_routed):
        pools = _pools(owned, flags, settings)
        is_routed = True
        if pods.subnets and not settings.per_namespace:
            former = networks.select(neutron, pods.subnets)
    elif flags.prefix_length:
        raise BadSetting("--prefix-length", "this flag is for the subnets of a pool. Add --pool.")
    else:
        shared = _shared(owned, flags, pods)
    pod_groups = networks.group_ids(neutron, pods.security_groups, networks.GROUPS_OPTION)
    if shared and shared.existing:
        shared.existing.placement(pod_groups)  # This raises if port security is off.
    plan = BootstrapPlan(shared, pools, former, router=router, pod_groups=pod_groups)
    return _with_routing(owned, flags, settings, plan) if is_routed else plan


def _with_routing(
    owned: OwnedResources, flags: BootstrapFlags, settings: TopologySettings, plan: BootstrapPlan
) -> BootstrapPlan:
    """Return the plan with the offered subnets, the nodes' subnets and the external network."""
    neutron = owned.neutron
    named = [(name, OFFER_OPTION) for name in settings.offered]
    named += [(name, "--offer") for name in flags.offers]
    offers = networks.merged(networks.select(neutron, [name], option) for name, option in named)
    for offer in offers:
        offer.placement(["any"], "--offer")  # This raises if port security is off.
    families = {pool.version for pool in plan.pools}
    if plan.shared:
        families |= {cidr.version for cidr in plan.shared.ranges}
    families |= {subnet.version for offer in offers for subnet in offer.subnets}
    return replace(
        plan,
        offers=offers,
        nodes=_nodes(owned, flags, settings, families),
        node_groups=networks.group_ids(neutron, settings.node_groups, NODE_GROUPS_OPTION),
        external=_external(owned, flags, plan.router),
    )


def _is_per_namespace(
    owned: OwnedResources,
    flags: BootstrapFlags,
    pods: PodSettings,
    settings: TopologySettings,
    is_routed: bool,
) -> bool:
    """Return True for a network for each namespace. Flags win over settings and earlier runs."""
    if flags.pools or flags.has_shared_subnet:
        return bool(flags.pools)
    if settings.per_namespace or pods.subnets:
        return settings.per_namespace
    return is_routed and bool(
        owned.fetch("subnetpool", POOL_PURPOSE) or not owned.fetch("subnet", PODS)
    )


def _shared(owned: OwnedResources, flags: BootstrapFlags, pods: PodSettings) -> Subnets:
    neutron = owned.neutron
    if flags.network:
        network = neutron.require("network", flags.network, "--network")
        return Subnets("--network", networks.select_network(neutron, network, "--network"))
    if flags.subnets:
        return Subnets("--subnet", networks.select(neutron, flags.subnets, "--subnet"))
    if pods.subnets and not flags.ranges:
        return Subnets(networks.SUBNET_OPTION, networks.select(neutron, pods.subnets))
    by_family = _kept_and_new(owned, PODS, "--cidr", flags.ranges)
    return Subnets("--cidr", own_ranges=list(by_family.values()) or [_DEFAULT_RANGE])


def _nodes(
    owned: OwnedResources, flags: BootstrapFlags, settings: TopologySettings, families: set[int]
) -> Subnets:
    if settings.node_subnets and not flags.node_ranges:
        selection = topology.select_for_nodes(owned.neutron, settings.node_subnets)
        if selection.network.id not in (network["id"] for network in owned.fetch("network", NODES)):
            return Subnets("node_subnet", selection)
    defaults = {version: default_for_nodes(version, owned.cluster) for version in sorted(families)}
    by_family = defaults | _kept_and_new(owned, NODES, "--node-cidr", flags.node_ranges)
    return Subnets("--node-cidr", own_ranges=list(by_family.values()))


def _kept_and_new(
    owned: OwnedResources, purpose: str, flag: str, new: Sequence[Range]
) -> dict[int, Range]:
    """Return a range for each family: that of an earlier run's subnet, or else the new one."""
    present = {subnet["ip_version"]: subnet for subnet in reversed(owned.fetch("subnet", purpose))}
    if len({cidr.version for cidr in new}) < len(new):
        raise BadSetting(flag, "give at most one IPv4 and one IPv6 range.")
    for wanted in new:
        kept = present.get(wanted.version)
        if kept and ip_network(kept["cidr"]) != wanted:
            fix = f"Keep that, or first delete the subnet {kept['id']}."
            raise BadSetting(flag, f"this cluster's {purpose} have {kept['cidr']}. {fix}")
    ranges = [*(ip_network(subnet["cidr"]) for subnet in present.values()), *new]
    return {cidr.version: cidr for cidr in ranges}


def _pools(
    owned: OwnedResources, flags: BootstrapFlags, settings: TopologySettings
) -> list[SubnetPool]:
    """Return a subnet pool for each family. The cluster's own pools only ever grow."""
    configured = topology.select_pools(owned, settings.pools)
    marked = [
        SubnetPool.parse(raw, True) for raw in reversed(owned.fetch("subnetpool", POOL_PURPOSE))
    ]
    pools = {pool.version: pool for pool in (*marked, *configured)}
    added = flags.pools if flags.pools or pools else [_DEFAULT_RANGE]
    for wanted in added:
        version = wanted.version
        name = f"k8s-neutron-pods-v{version}"
        new = SubnetPool("", name, version, (), _DEFAULT_LENGTHS[version], True)
        pool = _require_marked(pools.get(version, new), "--pool")
        pools[version] = replace(pool, prefixes=joined([*pool.prefixes, str(wanted)]))
    if flags.prefix_length:
        pools[4] = _with_prefix_length(pools.get(4), flags.prefix_length)
    for wanted in flags.pools:
        length = pools[wanted.version].prefix_length
        if wanted.prefixlen > length:
            fix = "Give a larger range" + (", or --prefix-length." if wanted.version == 4 else ".")
            raise BadSetting("--pool", f"{wanted} cannot hold a namespace's /{length}. {fix}")
    return [pools[version] for version in sorted(pools)]


def _with_prefix_length(pool: SubnetPool | None, length: int) -> SubnetPool:
    flag = "--prefix-length"
    if pool is None:
        raise BadSetting(flag, "this flag is for IPv4 subnets. Add an IPv4 --pool.")
    _require_marked(pool, flag)
    if all(ip_network(prefix).prefixlen > length for prefix in pool.prefixes):
        message = f"the pool's {', '.join(pool.prefixes)} cannot hold a /{length}."
        raise BadSetting(flag, f"{message} Write a higher number.")
    return replace(pool, prefix_length=length)


def _require_marked(pool: SubnetPool, flag: str) -> SubnetPool:
    if not pool.is_ours:
        fix = "Change it with: openstack subnet pool set"
        raise BadSetting(flag, f"the configured pool {pool.name} is not this cluster's own. {fix}")
    return pool


def _router(
    owned: OwnedResources, flags: BootstrapFlags, settings: TopologySettings
) -> Json | None:
    if flags.router:
        return owned.neutron.require("router", flags.router, "--router")
    if settings.router:
        return owned.neutron.require("router", settings.router, ROUTER_OPTION)
    return next(iter(owned.fetch("router", ROUTER)), None)


def _external(owned: OwnedResources, flags: BootstrapFlags, router: Json | None) -> Json | None:
    """Return the network that is to become the router's gateway, or None to change nothing."""
    flag, neutron = "--external-network", owned.neutron
    present = ((router or {}).get("external_gateway_info") or {}).get("network_id")
    if flags.external_network:
        wanted = neutron.require("network", flags.external_network, flag)
        if not wanted.get("router:external"):
            fix = "Choose from: openstack network list --external"
            raise BadSetting(flag, f"{wanted['name']!r} is not an external network. {fix}")
        if present not in (None, wanted["id"]):
            fix = "Keep that, or first: openstack router unset --external-gateway"
            raise BadSetting(flag, f"the router's way out is the network {present}. {fix}")
        return None if present else wanted
    if router:
        return None
    externals = neutron.search("network", **{"router:external": True})
    candidates = [network for network in externals if network.get("is_default")] or externals
    if len(candidates) > 1:
        names = ", ".join(sorted(network["name"] or network["id"] for network in candidates)[:10])
        raise BadSetting(flag, f"this cloud has several. Name the pods' way out: {names}")
    return candidates[0] if candidates else None
