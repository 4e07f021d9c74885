"""From a Service and its endpoints to its load balancer."""

from collections import Counter
from collections.abc import Iterator, Sequence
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
from k8s_neutron.kube.endpoint_choice import MOST_MEMBERS, MOST_MEMBERS_IN_ALL, choose_members
from k8s_neutron.kube.endpoints import EndpointSlice
from k8s_neutron.kube.service import DEFAULT_AFFINITY_SECONDS, MOST_PORTS, Service, ServicePort
from k8s_neutron.runtime.addresses import family_of
from k8s_neutron.runtime.outcome import BadSetting, Problem
from k8s_neutron.runtime.reasons import Reason

MOST_OPENED_TARGETS = 512  # Each is a rule in the security group of an exposed Service.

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


def plan_balancer(
    service: Service,
    slices: Sequence[EndpointSlice],
    annotations: Annotations,
    sources: Sequence[str],
    defaults: Defaults,
    topology: Topology,
) -> LoadBalancerSpec:
    """With sources, it admits just those and the cluster, since the VIP is the cluster IP too."""
    network = topology.services
    vips = _vips(service, network, defaults.provider)
    subnets = {family_of(vip.address): vip.subnet_id for vip in vips if vip.address}
    ranges = map(ip_network, (*sources, *topology.ranges) if sources else ())
    allowed = sorted({str(each) for each in ranges if each.version in subnets})
    served = service.ports[:MOST_PORTS]
    chosen = choose_members(served, slices, subnets)
    ports = (
        ListenerSpec(
            "HTTP" if annotations.forwards_for and port.protocol == "TCP" else port.protocol,
            port.number,
            _balancing(service, port, annotations, defaults),
            frozenset(map(Member._make, members)),
            _options(port, annotations, defaults) | ({ALLOWED: allowed} if allowed else {}),
        )
        for port, members in zip(served, chosen.pools, strict=True)
    )
    assert network.selection  # It has VIPs.
    return LoadBalancerSpec(
        name=service.full_name,
        provider=defaults.provider,
        network_id=network.selection.network.id,
        vips=vips,
        listeners=tuple(ports),
        member_subnets=subnets,
        omits_members=chosen.omits_members,
    )


def shortfalls(service: Service, plan: LoadBalancerSpec) -> Iterator[str]:
    """A sentence for each field that the plan does not honour."""
    provider = plan.provider
    if service.affinity_seconds is not None:
        protocols = {port.protocol for port in service.ports}
        if lacking := sorted(protocols - set(provider.affinity_protocols)):
            yield f"sessionAffinity: {provider.name} has none for {', '.join(lacking)}."
        elif "TCP" in protocols and service.affinity_seconds != DEFAULT_AFFINITY_SECONDS:
            yield "sessionAffinityConfig: TCP clients stay with their pod without a time limit."
    if service.is_local_inside:
        yield "internalTrafficPolicy: a load balancer knows no nodes, and uses the pods of all."
    if service.is_local_outside and (provider.is_proxy or service.type == "NodePort"):
        hider = "the node" if service.type == "NodePort" else f"the provider {provider.name}"
        yield f"externalTrafficPolicy: pods see the address of {hider}, and not the client's."
    if service.has_external_ips:
        yield "externalIPs: the cloud does not serve these. Use the type LoadBalancer."
    if len(service.ports) > MOST_PORTS:
        yield f"ports: only the first {MOST_PORTS} are served."
    counts = Counter(
        (n, family_of(e.address)) for n, port in enumerate(plan.listeners) for e in port.members
    )
    if MOST_MEMBERS in counts.values():
        yield f"endpoints: each port uses no more than {MOST_MEMBERS} of a family."
    if plan.omits_members:
        limit = f"all ports together use no more than {MOST_MEMBERS_IN_ALL} of a family"
        yield f"endpoints: {limit}, so each has an equal share. Split the Service."
    if service.type == "LoadBalancer" and not provider.is_proxy:
        targets = {
            (port.protocol, member.port) for port in plan.listeners for member in port.members
        }
        if len(targets) > MOST_OPENED_TARGETS:
            yield f"targetPort: only {MOST_OPENED_TARGETS} numbers are opened to the outside."
    for address in set(service.addresses) - {vip.address for vip in plan.vips}:
        cause = f"{SUBNET_OPTION} has no subnet on which it can be a VIP"
        yield f"clusterIPs: {address} is not served, since {cause}."


def subnet_conflict(service: Service, topology: Topology) -> str | None:
    """What is wrong with a subnet that its load balancer can be on all the same."""
    for address in service.addresses:
        subnet = topology.services.subnet_of(address)
        if flaw := _gateway_conflict(address, topology.services):
            return flaw
        if subnet and subnet.can_allocate(address):
            flaw = f"{address} is in the allocation pool of {subnet.cidr}, so Neutron may take"
            return f"{SUBNET_OPTION}: {flaw} the addresses of later Services. {LAYOUT_FIX}"
        if subnet and not topology.is_routed(subnet):
            fix = f"Connect it: openstack router add subnet {topology.router_id} {subnet.id}"
            return f"{SUBNET_OPTION}: {subnet.cidr} is not on the pods' router. {fix}"
    return None


def _vips(service: Service, network: ServiceNetwork, provider: Provider) -> tuple[Vip, ...]:
    """IPv4 comes first, since a floating IP leads to the first."""
    if network.error:
        raise Problem(Reason.BAD_SETTING, network.error)
    vips, conflicts = [], []
    for address in sorted(service.addresses, key=family_of):
        if conflict := _gateway_conflict(address, network):
            conflicts.append(conflict)
        elif subnet := network.subnet_of(address):
            vips.append(Vip(subnet.id, address))
    # A Service that gains a gateway's address as its second goes on being served on its first.
    if conflicts and not vips:
        raise Problem(Reason.SERVICE_SUBNET_CONFLICT, conflicts[0])
    if not vips:
        flaw = f"none of its subnets has {' or '.join(service.addresses)}."
        raise Problem(Reason.SERVICE_SUBNET_CONFLICT, f"{SUBNET_OPTION}: {flaw} {LAYOUT_FIX}")
    spare = [each for each in network.subnets if each.version == 4 and each.allocation_pools]
    if provider.needs_ipv4_vip and spare and family_of(str(vips[0].address)) == 6:
        vips.insert(0, Vip(spare[0].id, None))
    return tuple(vips)


def _gateway_conflict(address: str, network: ServiceNetwork) -> str | None:
    subnet = network.subnet_of(address)
    if subnet and subnet.gateway and ip_address(subnet.gateway) == ip_address(address):
        flaw = f"{address} is the gateway of {subnet.cidr}, and so cannot be a cluster IP."
        return f"{SUBNET_OPTION}: {flaw} {LAYOUT_FIX}"
    return None


def _balancing(
    service: Service, port: ServicePort, annotations: Annotations, defaults: Defaults
) -> Balancing:
    protocol, affinity = port.protocol, None
    if service.affinity_seconds and protocol in defaults.provider.affinity_protocols:
        # Octavia takes no time limit for TCP.
        affinity = 0 if protocol == "TCP" else min(service.affinity_seconds, _LONGEST_AFFINITY)
    if protocol == "TCP":
        protocol = annotations.proxy_protocol or ("HTTP" if annotations.forwards_for else protocol)
    return Balancing(protocol, annotations.algorithm or defaults.algorithm, affinity)


def _options(port: ServicePort, annotations: Annotations, defaults: Defaults) -> dict[str, Any]:
    options: dict[str, Any] = defaults.listener_options | annotations.listener_options
    if port.protocol != "TCP":
        return {name: value for name, value in options.items() if not name.startswith("timeout")}
    if annotations.forwards_for:
        options["insert_headers"] = {"X-Forwarded-For": "true"}
    return options
