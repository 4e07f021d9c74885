"""Checks of what the configuration names in the cloud, against the cluster."""

from collections.abc import Iterator
from ipaddress import ip_network

from k8s_neutron.cli.bootstrap.ranges import NamedRange, overlaps
from k8s_neutron.cli.cloud_view import NETWORK, PORT, ROUTER, SUBNET
from k8s_neutron.cli.connections import Connections
from k8s_neutron.cli.doctor.findings import FAIL, OK, SKIP, WARN, Chart, Finding, Findings
from k8s_neutron.cli.report import counted, some
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.cloud.neutron import topology
from k8s_neutron.cloud.neutron.namespace_networks import NAMESPACE_PURPOSE
from k8s_neutron.cloud.neutron.networks import mtu_of
from k8s_neutron.cloud.neutron.port_binder import SUBPORT_OWNER
from k8s_neutron.cloud.session import CloudError
from k8s_neutron.config.nested import WORKERS_OPTION
from k8s_neutron.config.topology import SERVICE_OPTION
from k8s_neutron.kube.node import Node
from k8s_neutron.runtime.outcome import Problem

_SMALLEST_FOR_IPV6 = 1280
_SERVICES = "services"  # Their subnet holds their range.


def examine(chart: Chart, connections: Connections, lacking: str | None) -> None:
    is_resolved = chart.check("settings", lambda: _settings(connections), lacking)
    unresolved = lacking or (None if is_resolved and _names_pods_place(connections) else "settings")
    chart.check("ranges", lambda: _ranges(connections.snapshot), unresolved)
    chart.check("network-mtu", lambda: _mtu(connections.snapshot), unresolved)
    chart.check("hosts", lambda: _hosts(connections.snapshot), lacking)


def _names_pods_place(connections: Connections) -> bool:
    return bool(connections.settings.pods.subnets or connections.settings.topology.per_namespace)


def _settings(connections: Connections) -> Findings:
    if not _names_pods_place(connections):
        yield Finding(WARN, "No network is named for pods yet. Run: k8s-neutron bootstrap")
        return
    found = connections.snapshot.topology
    yield from (Finding(WARN, each) for each in (*connections.config.warnings, *found.warnings))
    topology.require_way_out(found)
    for subnet in (one for each in found.configured for one in each.subnets):
        if not found.is_routed(subnet):
            yield Finding(WARN, f"{subnet.cidr} is not on the router. Run: k8s-neutron bootstrap")
    yield Finding(OK, "All that the configuration names is there.")


def _ranges(snapshot: Snapshot) -> Findings:
    if not snapshot.topology.service_ranges:
        yield Finding(WARN, f"The Service range is unknown. Set {SERVICE_OPTION}.")
    for one, other in overlaps(claims := list(_claims(snapshot))):
        clash = f"{one.range} ({one.holder}) overlaps {other.range} ({other.holder})."
        # With no router, nothing of ours leads from one to the other.
        yield Finding(
            FAIL if snapshot.topology.router_id else WARN, f"{clash} Renumber one of them."
        )
    yield Finding(OK, f"No two of {counted(len(claims), 'range')} overlap.")


def _claims(snapshot: Snapshot) -> Iterator[NamedRange]:
    found = snapshot.topology
    for pool in found.pools:
        yield from (
            NamedRange(ip_network(e), "the pods' pool", "ours", pool.id) for e in pool.prefixes
        )
    for each in found.service_ranges:
        yield NamedRange(ip_network(each), "the Service range", "ours", _SERVICES)
    named = {one.id: one for each in found.configured for one in each.subnets}
    for subnet in named.values():
        family = _SERVICES if subnet in found.services.subnets else subnet.pool_id
        yield NamedRange(
            ip_network(subnet.cidr), f"the subnet {subnet.name or subnet.id}", "ours", family
        )
    router = snapshot.cloud.get(ROUTER, found.router_id)
    gateway = (router.raw.get("external_gateway_info") if router else None) or {}
    at_router = [each["subnet_id"] for each in gateway.get("external_fixed_ips", ())]
    ports = (each for each in snapshot.router_ports if each.router_id == found.router_id)
    at_router += [subnet_id for each in ports for subnet_id, _ in each.addresses]
    for other in filter(None, (snapshot.cloud.get(SUBNET, e) for e in at_router if e not in named)):
        if (pool_id := other.raw.get("subnetpool_id")) not in {each.id for each in found.pools}:
            yield NamedRange(
                ip_network(other.ranges[0]), f"the subnet {other.title}", family=pool_id
            )
    for node in snapshot.cluster.nodes.values():
        if not snapshot.hosts.is_nested(node.name):  # A VM may well be on a subnet of the router.
            yield from (
                NamedRange(ip_network(each), f"the node {node.name}") for each in node.addresses
            )


def _mtu(snapshot: Snapshot) -> Findings:
    largest, found = snapshot.settings.pods.largest_mtu, snapshot.topology
    ids = {e.network.id for e in (found.shared, *found.offers, found.nodes) if e}
    ids |= {each.id for each in snapshot.cloud.marked(NETWORK, NAMESPACE_PURPOSE)}
    networks = list(filter(None, (snapshot.cloud.get(NETWORK, each) for each in sorted(ids))))
    mtus = {each: min(mtu_of(each.raw), largest or mtu_of(each.raw)) for each in networks}
    if not mtus:
        yield Finding(SKIP, "Pods have no network yet.")
        return
    low, high = min(mtus, key=mtus.__getitem__), max(mtus, key=mtus.__getitem__)
    if mtus[low] < _SMALLEST_FOR_IPV6 and 6 in found.pod_families:
        fix = "Raise that of the network, or network_device_mtu."
        yield Finding(
            FAIL, f"Pods on {low.title} get the MTU {mtus[low]}, too small for IPv6. {fix}"
        )
    elif mtus[low] != mtus[high]:
        flaw = f"{low.title} has the MTU {mtus[low]} and {high.title} {mtus[high]}, "
        flaw += "so large packets between them depend on ICMP."
        yield Finding(WARN, f"{flaw} Set [neutron_defaults] network_device_mtu = {mtus[low]}")
    for name in snapshot.settings.pods.nested.subnets:
        subnet = snapshot.cloud.neutron.named("subnet", name, WORKERS_OPTION)
        trunks = snapshot.cloud.get(NETWORK, subnet["network_id"]) if subnet else None
        if trunks and (wide := [e.title for e in networks if mtu_of(e.raw) > mtu_of(trunks.raw)]):
            flaw = f"The MTU of {some(wide)} is larger than that of the trunks on {trunks.title}."
            yield Finding(
                FAIL, f"{flaw} Lower it: openstack network set --mtu {mtu_of(trunks.raw)}"
            )
    yield Finding(OK, f"Pods get the MTU {mtus[low]}.")


def _hosts(snapshot: Snapshot) -> Findings:
    """Only an administrator sees agents. For others, a port's binding tells."""
    hosts, agents = snapshot.hosts, _agents(snapshot)
    bindings: dict[str, set[str | None]] = {}
    for port in (e for e in snapshot.cloud.all(PORT) if e.raw["device_owner"] != SUBPORT_OWNER):
        bindings.setdefault(port.host, set()).add(port.raw.get("binding:vif_type"))
    unknown = []
    nodes = [node for node in snapshot.cluster.nodes.values() if snapshot.cluster.needs_port(node)]
    for node in sorted(nodes, key=lambda each: each.name):
        try:
            host = hosts.require(node.name)
        except Problem as problem:
            yield Finding(FAIL, str(problem))
            continue
        seen = bindings.get(host, set())
        is_known = agents.get(host, False) if agents else "ovs" in seen
        if not (is_known or hosts.is_nested(node.name)):
            if agents or "binding_failed" in seen:
                yield _no_host(node, host, sorted(each for each in agents if agents[each]))
            else:
                unknown.append(node.name)
    if unknown:
        fix = "Run k8s-neutron doctor node there, or this as the cloud's administrator."
        yield Finding(SKIP, f"Nothing shows yet whether Neutron knows {some(unknown)}. {fix}")
    yield Finding(OK, f"Neutron knows each of {counted(len(nodes), 'node')} that can run pods.")


def _agents(snapshot: Snapshot) -> dict[str, bool]:
    """Whether each host has one that lives."""
    try:
        found = snapshot.cloud.neutron.search("agent")
    except CloudError:
        return {}
    return {each["host"]: each["alive"] for each in sorted(found, key=lambda each: each["alive"])}


def _no_host(node: Node, host: str, known: list[str]) -> Finding:
    flaw = f"Neutron has no live agent on {host}, the host of the node {node.name}."
    choice = f"It has: {some(known, 10)}." if known else "See: openstack network agent list."
    fix = f"Start the agent, or set [neutron_defaults] host_map = {node.name}:HOST"
    return Finding(FAIL, f"{flaw} {choice} {fix}")
