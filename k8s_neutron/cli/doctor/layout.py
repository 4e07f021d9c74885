"""Checks the networks, subnets and router that the configuration names, with ranges and MTUs."""

from collections.abc import Iterator
from functools import partial
from ipaddress import ip_network

from k8s_neutron.cli.bootstrap.ranges import NamedRange, overlaps
from k8s_neutron.cli.cloud_view import NETWORK, ROUTER, SUBNET, Resource
from k8s_neutron.cli.connections import Connections
from k8s_neutron.cli.doctor import egress, gateway_mtu, hosts
from k8s_neutron.cli.doctor.findings import FAIL, OK, SKIP, WARN, Checklist, Finding, Findings
from k8s_neutron.cli.report import counted, some
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.cloud.neutron import topology
from k8s_neutron.cloud.neutron.namespace_network_model import NAMESPACE_PURPOSE
from k8s_neutron.cloud.neutron.networks import Subnet, mtu_of
from k8s_neutron.config.nested import WORKERS_OPTION
from k8s_neutron.config.topology import SERVICE_OPTION
from k8s_neutron.controller.node_addresses import own_addresses

_SMALLEST_FOR_IPV6 = 1280
_SERVICES = "services"  # The Service range and the subnet that holds it are in this group.
_CONFIGURED = "configuration"  # An overlap counts only if the configuration names one of the two.


def examine(checklist: Checklist, connections: Connections, failed_check: str | None) -> None:
    is_resolved = checklist.check("settings", lambda: _settings(connections), failed_check)
    unresolved = failed_check
    if not (unresolved or (is_resolved and _has_pod_network(connections))):
        unresolved = "settings"
    checklist.check("ranges", lambda: _ranges(connections.snapshot), unresolved)
    checklist.check("network-mtu", lambda: _mtu(connections.snapshot), unresolved)
    checklist.check("external-mtu", lambda: _external_mtu(connections.snapshot), unresolved)
    checklist.check("egress-ips", lambda: egress.check(connections.snapshot), unresolved)
    checklist.check("hosts", lambda: hosts.check(connections.snapshot), failed_check)


def _has_pod_network(connections: Connections) -> bool:
    return bool(connections.settings.pods.subnets or connections.settings.topology.per_namespace)


def _settings(connections: Connections) -> Findings:
    fix = "Run: k8s-neutron bootstrap"
    if not _has_pod_network(connections):
        yield Finding(WARN, f"No network is named for pods yet. {fix}")
        return
    resolved = connections.snapshot.topology
    for warning in (*connections.config.warnings, *resolved.warnings):
        yield Finding(WARN, warning)
    topology.require_way_out(resolved)
    for selection in resolved.configured:
        for subnet in selection.subnets:
            if not resolved.is_routed(subnet):
                yield Finding(WARN, f"{subnet.cidr} is not on the router. {fix}")
    yield Finding(OK, "Every resource that the configuration names exists.")


def _ranges(snapshot: Snapshot) -> Findings:
    if not snapshot.topology.service_ranges:
        yield Finding(WARN, f"The Service range is unknown. Set {SERVICE_OPTION}.")
    ranges = [*_configured_ranges(snapshot), *_ranges_at_router(snapshot), *_node_ranges(snapshot)]
    # Without a router, the cluster routes nothing from one range to the other.
    result = FAIL if snapshot.topology.router_id else WARN
    for first, second in overlaps(ranges):
        yield Finding(result, f"{first} overlaps {second}. Renumber one of them.")
    yield from check_node_addresses(snapshot)
    yield Finding(OK, f"No two of {counted(len(ranges), 'range')} overlap.")


def check_node_addresses(snapshot: Snapshot) -> Findings:
    names = sorted(
        node.name
        for node in snapshot.cluster.nodes.values()
        if own_addresses(node.addresses, snapshot.topology) != node.addresses
    )
    if names:
        message = f"The InternalIPs of {some(names)} include addresses in the pods' ranges."
        fix = "Set kubelet's --node-ip, or cloud-provider-openstack's internal-network-name."
        yield Finding(WARN, f"{message} The controller ignores those, but others may not. {fix}")


def _configured_ranges(snapshot: Snapshot) -> Iterator[NamedRange]:
    resolved = snapshot.topology
    for pool in resolved.pools:
        for prefix in pool.prefixes:
            yield NamedRange(ip_network(prefix), "the pods' pool", _CONFIGURED, pool.id)
    for cidr in resolved.service_ranges:
        yield NamedRange(ip_network(cidr), "the Service range", _CONFIGURED, _SERVICES)
    for subnet in _configured_subnets(snapshot).values():
        group = _SERVICES if subnet in resolved.services.subnets else subnet.pool_id
        holder = f"the subnet {subnet.name or subnet.id}"
        yield NamedRange(ip_network(subnet.cidr), holder, _CONFIGURED, group)


def _configured_subnets(snapshot: Snapshot) -> dict[str, Subnet]:
    selections = snapshot.topology.configured
    return {subnet.id: subnet for selection in selections for subnet in selection.subnets}


def _ranges_at_router(snapshot: Snapshot) -> Iterator[NamedRange]:
    """Yield the router's subnets that are neither configured nor from a configured pool."""
    router_id = snapshot.topology.router_id
    router = snapshot.cloud.get(ROUTER, router_id)
    external_ips = router.external_gateway.get("external_fixed_ips", ()) if router else ()
    subnet_ids = [fixed_ip["subnet_id"] for fixed_ip in external_ips]
    for port in snapshot.router_ports:
        if port.router_id == router_id:
            subnet_ids += [subnet_id for subnet_id, _ in port.addresses]
    configured = _configured_subnets(snapshot)
    other_ids = [subnet_id for subnet_id in subnet_ids if subnet_id not in configured]
    pool_ids = {pool.id for pool in snapshot.topology.pools}
    for subnet in snapshot.cloud.get_many(SUBNET, other_ids):
        pool_id = subnet.raw.get("subnetpool_id")
        if pool_id not in pool_ids:
            holder = f"the subnet {subnet.title}"
            yield NamedRange(ip_network(subnet.ranges[0]), holder, group=pool_id)


def _node_ranges(snapshot: Snapshot) -> Iterator[NamedRange]:
    for node in snapshot.cluster.nodes.values():
        if not snapshot.hosts.is_nested(node.name):  # A VM may well be on a subnet of the router.
            for address in node.addresses:
                yield NamedRange(ip_network(address), f"the node {node.name}")


def _mtu(snapshot: Snapshot) -> Findings:
    networks = _networks_of_pods_and_nodes(snapshot)
    if not networks:
        yield Finding(SKIP, "Pods have no network yet.")
        return
    pod_mtu = partial(_pod_mtu, snapshot)
    narrowest, widest = min(networks, key=pod_mtu), max(networks, key=pod_mtu)
    lowest, highest = pod_mtu(narrowest), pod_mtu(widest)
    if lowest < _SMALLEST_FOR_IPV6 and 6 in snapshot.topology.pod_families:
        message = f"Pods on {narrowest.title} get the MTU {lowest}, too small for IPv6."
        yield Finding(FAIL, f"{message} Raise the network's MTU, or network_device_mtu.")
    elif lowest != highest:
        message = f"{narrowest.title} has the MTU {lowest} and {widest.title} {highest}, "
        message += "so large packets between them depend on ICMP."
        yield Finding(WARN, f"{message} Set [neutron_defaults] network_device_mtu = {lowest}")
    yield from _trunk_mtu(snapshot, networks)
    yield Finding(OK, f"Pods get the MTU {lowest}.")


def _pod_mtu(snapshot: Snapshot, network: Resource) -> int:
    limit = snapshot.settings.pods.largest_mtu
    return min(mtu_of(network.raw), limit) if limit else mtu_of(network.raw)


def _external_mtu(snapshot: Snapshot) -> Findings:
    router = snapshot.cloud.get(ROUTER, snapshot.topology.router_id)
    external_id = router.external_gateway.get("network_id") if router else None
    external = snapshot.cloud.get(NETWORK, external_id or snapshot.topology.services.external_id)
    mtus = [_pod_mtu(snapshot, network) for network in _networks_of_pods_and_nodes(snapshot)]
    if external is None or not mtus:
        return [Finding(OK, "Pods have no external network yet.")]
    return gateway_mtu.check_networks(mtu_of(external.raw), min(mtus))


def _networks_of_pods_and_nodes(snapshot: Snapshot) -> list[Resource]:
    resolved = snapshot.topology
    selections = resolved.shared, *resolved.offers, resolved.nodes
    ids = {selection.network.id for selection in selections if selection}
    ids |= {network.id for network in snapshot.cloud.marked(NETWORK, NAMESPACE_PURPOSE)}
    return snapshot.cloud.get_many(NETWORK, sorted(ids))


def _trunk_mtu(snapshot: Snapshot, networks: list[Resource]) -> Findings:
    """Check that no network's MTU is larger than that of the nested nodes' own networks."""
    for name in snapshot.settings.pods.nested.subnets:
        subnet = snapshot.cloud.neutron.named("subnet", name, WORKERS_OPTION)
        workers = snapshot.cloud.get(NETWORK, subnet["network_id"]) if subnet else None
        if workers is None:
            continue
        limit = mtu_of(workers.raw)
        if too_wide := [network.title for network in networks if mtu_of(network.raw) > limit]:
            message = f"The MTU of {some(too_wide)} is larger than that of the trunks on "
            fix = f"Lower it: openstack network set --mtu {limit}"
            yield Finding(FAIL, f"{message}{workers.title}. {fix}")
