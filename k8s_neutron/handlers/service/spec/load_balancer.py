"""Turns a Service and its endpoints into the spec of its load balancer. No I/O."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from ipaddress import ip_address, ip_network
from typing import Any

from k8s_neutron.cloud.neutron.service_network import LAYOUT_FIX, ServiceNetwork
from k8s_neutron.cloud.neutron.topology import Topology
from k8s_neutron.cloud.octavia import providers
from k8s_neutron.cloud.octavia.model import (
    ALLOWED,
    Balancing,
    ListenerSpec,
    LoadBalancerSpec,
    Member,
    Vip,
)
from k8s_neutron.cloud.octavia.providers import Provider
from k8s_neutron.config.services import ALGORITHM_OPTION, SUBNET_OPTION, ServiceSettings
from k8s_neutron.handlers.service.spec.annotations import Annotations
from k8s_neutron.handlers.service.spec.drain_listener import with_drain_listener
from k8s_neutron.handlers.service.spec.exposure import asks_for_exposure
from k8s_neutron.kube.endpoint_choice import choose_members
from k8s_neutron.kube.endpoints import EndpointSlice
from k8s_neutron.kube.service import MOST_PORTS, Service, ServicePort
from k8s_neutron.runtime.addresses import family_of
from k8s_neutron.runtime.outcome import BadSetting, Problem
from k8s_neutron.runtime.reasons import Reason

_LONGEST_AFFINITY = 65535  # OVN's limit.


@dataclass(frozen=True)
class Defaults:
    """What the operator has chosen for all load balancers."""

    provider: Provider
    algorithm: str
    listener_options: dict[str, int]

    @classmethod
    def read(cls, settings: ServiceSettings) -> "Defaults":
        provider = providers.named(settings.provider)
        algorithm = settings.algorithm or provider.algorithms[0]
        if algorithm not in provider.algorithms:
            fix = f"Write one of: {', '.join(provider.algorithms)}."
            raise BadSetting(ALGORITHM_OPTION, f"{provider.name} has no {algorithm[:40]}. {fix}")
        timeouts = {
            "timeout_client_data": settings.client_timeout,
            "timeout_member_data": settings.member_timeout,
        }
        options = {name: ms for name, ms in timeouts.items() if ms > 0 and provider.is_proxy}
        return cls(provider, algorithm, options)


def load_balancer_spec(
    service: Service,
    slices: Sequence[EndpointSlice],
    annotations: Annotations,
    source_ranges: Sequence[str],
    defaults: Defaults,
    topology: Topology,
) -> LoadBalancerSpec:
    """Return the spec. Raise a Problem if none of the cluster IPs can be a VIP."""
    network = topology.services
    vips = _vips(service, network, defaults.provider)
    subnet_ids = {family_of(vip.address): vip.subnet_id for vip in vips if vip.address}
    filtered = source_ranges if defaults.provider.filters_sources else ()
    allowed_cidrs = _allowed_cidrs(filtered, topology, families=subnet_ids)
    ports = service.ports[:MOST_PORTS]
    chosen = choose_members(ports, slices, subnet_ids, topology.member_reach.includes)
    listeners = tuple(
        ListenerSpec(
            _listener_protocol(port, annotations),
            port.number,
            _balancing(service, port, annotations, defaults),
            frozenset({Member(*member) for member in members}),
            _listener_options(port, annotations, defaults, allowed_cidrs),
        )
        for port, members in zip(ports, chosen.pools, strict=True)
    )
    assert network.selection  # Otherwise there would be no VIP.
    spec = LoadBalancerSpec(
        name=service.full_name,
        provider=defaults.provider,
        network_id=network.selection.network.id,
        vips=vips,
        listeners=listeners,
        member_subnets=subnet_ids,
        omits_members=chosen.omits_members,
    )
    may_have_floating_ip = asks_for_exposure(service) and not annotations.is_internal
    if may_have_floating_ip and defaults.provider.needs_drain_listener:
        return with_drain_listener(spec, ports, slices)
    return spec


def gateway_conflict(address: str, network: ServiceNetwork) -> str | None:
    """Return a message if this cluster IP is the gateway of its subnet."""
    subnet = network.subnet_of(address)
    if subnet and subnet.gateway and ip_address(subnet.gateway) == ip_address(address):
        cause = f"{address} is the gateway of {subnet.cidr}, and so cannot be a cluster IP."
        return f"{SUBNET_OPTION}: {cause} {LAYOUT_FIX}"
    return None


def _vips(service: Service, network: ServiceNetwork, provider: Provider) -> tuple[Vip, ...]:
    """Return the VIPs with IPv4 first, since a floating IP leads to the first VIP."""
    if network.error:
        raise Problem(Reason.BAD_SETTING, network.error)
    vips, conflicts = [], []
    for address in sorted(service.addresses, key=family_of):
        if conflict := gateway_conflict(address, network):
            conflicts.append(conflict)
        elif subnet := network.subnet_of(address):
            vips.append(Vip(subnet.id, address))
    # A Service that gains a gateway's address as its second goes on being served on its first.
    if conflicts and not vips:
        raise Problem(Reason.SERVICE_SUBNET_CONFLICT, conflicts[0])
    if not vips:
        cause = f"none of its subnets has {' or '.join(service.addresses)}."
        raise Problem(Reason.SERVICE_SUBNET_CONFLICT, f"{SUBNET_OPTION}: {cause} {LAYOUT_FIX}")
    if provider.needs_ipv4_vip and family_of(str(vips[0].address)) == 6:
        for subnet in network.subnets:
            if subnet.version == 4 and subnet.allocation_pools:
                return (Vip(subnet.id, None), *vips)  # Neutron chooses the address.
    return tuple(vips)


def _allowed_cidrs(
    source_ranges: Sequence[str], topology: Topology, families: Container[int]
) -> list[str]:
    """Add the cluster's own ranges to the source ranges, since the VIP is the cluster IP too."""
    if not source_ranges:
        return []
    ranges = [ip_network(cidr) for cidr in (*source_ranges, *topology.ranges)]
    return sorted({str(cidr) for cidr in ranges if cidr.version in families})


def _listener_protocol(port: ServicePort, annotations: Annotations) -> str:
    return "HTTP" if annotations.adds_forwarded_for and port.protocol == "TCP" else port.protocol


def _balancing(
    service: Service, port: ServicePort, annotations: Annotations, defaults: Defaults
) -> Balancing:
    is_tcp = port.protocol == "TCP"
    affinity = None
    if service.affinity_seconds and port.protocol in defaults.provider.affinity_protocols:
        # Octavia takes no time limit for TCP.
        affinity = 0 if is_tcp else min(service.affinity_seconds, _LONGEST_AFFINITY)
    protocol = _listener_protocol(port, annotations)
    if is_tcp and annotations.proxy_protocol:
        protocol = annotations.proxy_protocol
    return Balancing(protocol, annotations.algorithm or defaults.algorithm, affinity)


def _listener_options(
    port: ServicePort, annotations: Annotations, defaults: Defaults, allowed_cidrs: list[str]
) -> dict[str, Any]:
    options: dict[str, Any] = defaults.listener_options | annotations.listener_options
    if port.protocol != "TCP":
        options = {name: value for name, value in options.items() if not name.startswith("timeout")}
    elif annotations.adds_forwarded_for:
        options["insert_headers"] = {"X-Forwarded-For": "true"}
    if allowed_cidrs:
        options[ALLOWED] = allowed_cidrs
    return options
