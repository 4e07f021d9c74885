"""Looks up in Neutron the networks, pools, router and groups that the configuration names."""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from ipaddress import ip_address, ip_network

from k8s_neutron.cloud.mark import OwnedResources
from k8s_neutron.cloud.neutron import (
    networks,
    offered_resources,
    router_reach,
    routers,
    service_network,
    trunk_mtu,
)
from k8s_neutron.cloud.neutron.client import Neutron
from k8s_neutron.cloud.neutron.networks import Placement, Selection, Subnet
from k8s_neutron.cloud.neutron.offered_resources import GrantedNames, OfferedResources
from k8s_neutron.cloud.neutron.router_reach import RouterReach
from k8s_neutron.cloud.neutron.service_network import ServiceNetwork
from k8s_neutron.cloud.session import Json
from k8s_neutron.config import extra_interfaces
from k8s_neutron.config.pods import PodSettings
from k8s_neutron.config.services import ServiceSettings
from k8s_neutron.config.topology import (
    NODE_GROUPS_OPTION,
    NODE_SUBNET_OPTION,
    POOL_OPTION,
    ROUTER_OPTION,
    TopologySettings,
)
from k8s_neutron.runtime.outcome import BadSetting

POOL_PURPOSE = "pool"

_BOOTSTRAP = "k8s-neutron bootstrap --pool RANGE creates it, and prints this option."


@dataclass(frozen=True)
class SubnetPool:
    """A Neutron subnet pool, from which namespaces get their subnets."""

    id: str
    name: str
    version: int
    prefixes: tuple[str, ...]
    prefix_length: int
    is_ours: bool = False

    @classmethod
    def parse(cls, raw: Json, is_ours: bool) -> "SubnetPool":
        prefixes = tuple(sorted(str(ip_network(prefix)) for prefix in raw["prefixes"]))
        length = int(raw["default_prefixlen"])
        return cls(raw["id"], raw["name"], raw["ip_version"], prefixes, length, is_ours)


@dataclass(frozen=True)
class Topology:
    """All that the configuration names, as Neutron had it at the last resync."""

    per_namespace: bool = False
    group_ids: tuple[str, ...] = ()
    shared: Selection | None = None
    # These subnets are on offer to some namespace. controller/offers.py says to which.
    offers: tuple[Selection, ...] = ()
    attachable: tuple[Selection, ...] = ()  # This field and the next are for extra interfaces.
    extra_group_ids: tuple[str, ...] = ()
    by_name: OfferedResources = field(default_factory=OfferedResources)
    pools: tuple[SubnetPool, ...] = ()
    router_id: str | None = None
    # The router's address on each shared, offered, node or Service subnet that it serves.
    router_addresses: dict[str, str] = field(default_factory=dict)
    nodes: Selection | None = None
    node_placement: Placement | None = None
    services: ServiceNetwork = field(default_factory=ServiceNetwork)
    # The addresses that a Service's load balancer can have as members.
    member_reach: RouterReach = field(default_factory=RouterReach)
    service_ranges: tuple[str, ...] = ()
    more_ranges: Sequence[str] = ()
    trunk_mtu: int | None = None  # The cluster's own networks are to have no larger MTU.
    warnings: tuple[str, ...] = ()  # These are no reason to stop the controller.

    def is_routed(self, subnet: Subnet) -> bool:
        """Return True if the subnet is on the router, or the operator does the routing."""
        return self.router_id is None or subnet.id in self.router_addresses

    @property
    def pod_families(self) -> frozenset[int]:
        """The IP versions in which a pod can get an address."""
        versions = {pool.version for pool in self.pools}
        for selection in (self.shared, *self.offers):
            if selection:
                versions.update(subnet.version for subnet in selection.subnets)
        return frozenset(versions)

    @property
    def configured(self) -> list[Selection]:
        """The selections of the shared, offered, node and Service subnets."""
        return list(filter(None, (self.shared, *self.offers, self.nodes, self.services.selection)))

    @property
    def ids_for_ports(self) -> set[str]:
        """The ids of the configured networks, subnets and groups that a pod's port may name."""
        selections = [selection for selection in (self.shared, *self.offers) if selection]
        network_ids = {selection.network.id for selection in selections}
        subnet_ids = {subnet.id for selection in selections for subnet in selection.subnets}
        return {*network_ids, *subnet_ids, *self.group_ids, *self.by_name.group_ids}

    @property
    def ranges(self) -> list[str]:
        """The ranges of the cluster that lie behind the router."""
        subnets = (
            subnet.cidr
            for selection in self.configured
            for subnet in selection.subnets
            if self.is_routed(subnet)
        )
        prefixes = (prefix for pool in self.pools for prefix in pool.prefixes)
        return sorted({*subnets, *prefixes, *self.service_ranges, *self.more_ranges})


def resolve(
    owned: OwnedResources,
    pods: PodSettings,
    layout: TopologySettings,
    service_settings: ServiceSettings,
    service_ranges: Sequence[str],
    granted: GrantedNames,
) -> Topology:
    """Look up the options. A wrong one raises a BadSetting if no pod could start with it."""
    neutron = owned.neutron
    shared = _shared(neutron, pods, layout)
    group_ids = networks.group_ids(neutron, pods.security_groups, networks.GROUPS_OPTION)
    if shared and not layout.per_namespace:
        shared.placement(group_ids)  # This raises if the network cannot have security groups.
    offered = offered_resources.resolve(neutron, pods, layout, group_ids, granted)
    offers, warnings = networks.merged(offered.subnets.values()), list(offered.warnings)
    extra_groups = networks.group_ids(
        neutron, pods.extra_interfaces.security_groups, extra_interfaces.GROUPS_OPTION
    )
    if layout.per_namespace and not (layout.router and layout.pools):
        raise BadSetting(
            POOL_OPTION if layout.router else ROUTER_OPTION, f"is not set. {_BOOTSTRAP}"
        )
    router_id = layout.router and neutron.require("router", layout.router, ROUTER_OPTION)["id"]
    nodes = select_for_nodes(neutron, layout.node_subnets) if layout.node_subnets else None
    services = service_network.resolve(neutron, service_settings)
    warnings += filter(None, (services.error, services.external_error))
    warnings += service_network.conflicts(services.subnets, service_ranges)
    on_router = (shared, *offers, nodes, services.selection)
    router_addresses = _router_addresses(owned, router_id, on_router) if router_id else {}
    found = Topology(
        per_namespace=layout.per_namespace,
        group_ids=group_ids,
        shared=shared,
        offers=offers,
        attachable=networks.merged(offered.extra_subnets.values()),
        extra_group_ids=extra_groups or group_ids,
        by_name=offered,
        pools=select_pools(owned, layout.pools),
        router_id=router_id or None,
        router_addresses=router_addresses,
        nodes=nodes,
        node_placement=_node_placement(neutron, nodes, layout.node_groups) if nodes else None,
        services=services,
        service_ranges=tuple(service_ranges),
        warnings=tuple(warnings),
    )
    found = replace(found, trunk_mtu=trunk_mtu.read(neutron, pods.nested, found.pod_families))
    if services.selection is None or service_settings.allows_members_beyond_gateway:
        return found
    reach = router_reach.resolve(neutron, services.selection.network.id, found.ranges)
    return replace(found, member_reach=reach)


def require_way_out(topology: Topology) -> None:
    """Raise a BadSetting unless the nodes' Neutron ports can reach the pods through the router."""
    for subnet in topology.nodes.subnets if topology.nodes else ():
        _require_way_out(topology, subnet)


def select_pools(owned: OwnedResources, names: Sequence[str]) -> tuple[SubnetPool, ...]:
    by_id = {}
    for name in names:
        raw = owned.neutron.require("subnetpool", name, POOL_OPTION)
        by_id[raw["id"]] = SubnetPool.parse(raw, is_ours=owned.mark_of(raw) is not None)
    pools = by_id.values()
    if len({pool.version for pool in pools}) < len(pools):
        raise BadSetting(POOL_OPTION, "name at most one IPv4 and one IPv6 pool.")
    return tuple(sorted(pools, key=lambda pool: pool.version))


def select_for_nodes(neutron: Neutron, names: Sequence[str]) -> Selection:
    selection = networks.select(neutron, names, NODE_SUBNET_OPTION)
    if not selection.has_one_of_each_family:
        raise BadSetting(NODE_SUBNET_OPTION, "name at most one IPv4 and one IPv6 subnet.")
    return selection.only(subnet.id for subnet in selection.subnets)


def _router_addresses(
    owned: OwnedResources, router_id: str, selections: Iterable[Selection | None]
) -> dict[str, str]:
    network_ids = list({selection.network.id for selection in selections if selection})
    if not network_ids:
        return {}
    raws = owned.neutron.search("port", device_id=router_id, network_id=network_ids)
    return routers.addresses_of(routers.router_ports(owned, raws), router_id)


def _shared(neutron: Neutron, pods: PodSettings, layout: TopologySettings) -> Selection | None:
    """Return the subnet that all pods share, which is optional if namespaces have their own."""
    if not layout.per_namespace:
        return networks.select(neutron, pods.subnets)
    with contextlib.suppress(BadSetting):  # Pods from before a change of mode may still be on it.
        return networks.select(neutron, pods.subnets)
    return None


def _node_placement(neutron: Neutron, nodes: Selection, groups: Sequence[str]) -> Placement:
    if not groups:
        # The project's default group admits its own members, and pods may be among them.
        fix = "Name a group with no ingress rule, or let k8s-neutron bootstrap create one."
        raise BadSetting(NODE_GROUPS_OPTION, f"is not set. {fix}")
    group_ids = networks.group_ids(neutron, groups, NODE_GROUPS_OPTION)
    placement = nodes.placement(group_ids, NODE_SUBNET_OPTION)
    # A node has two addresses on each subnet.
    return Placement(placement.network_id, placement.subnet_ids * 2, placement.group_ids)


def _require_way_out(topology: Topology, subnet: Subnet) -> None:
    hop = topology.router_addresses.get(subnet.id, subnet.gateway)
    if not topology.is_routed(subnet) or hop is None:
        fix = "Let k8s-neutron bootstrap connect it."
        raise BadSetting(NODE_SUBNET_OPTION, f"{subnet.cidr} is not on the pods' router. {fix}")
    if ip_address(hop) == ip_network(subnet.cidr).network_address:
        fix = f"Use a subnet whose gateway is another, such as {ip_address(hop) + 1}."
        cause = f"a node that forwards takes the gateway {hop} for its own address."
        raise BadSetting(NODE_SUBNET_OPTION, f"{cause} {fix}")
