"""Collects what the picture shows: routers, the networks behind each, and what is on those.

The field names of these classes are the JSON keys of `topology -f json`.
"""

from collections import Counter
from dataclasses import dataclass, field

from k8s_neutron.cli import egress_ips
from k8s_neutron.cli.cloud_view import NETWORK, ROUTER, SUBNET, Resource
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.cloud.neutron import ports
from k8s_neutron.controller import cloud_resource
from k8s_neutron.kube.service import Service

NODE, POD, VM, LOAD_BALANCER = ORDER = "node", "pod", "vm", "loadbalancer"


@dataclass(frozen=True)
class DrawnResource:
    """A node, a pod, a VM or a load balancer on a network."""

    kind: str
    name: str
    id: str
    addresses: list[str]
    host: str = ""
    floating_ips: list[str] = field(default_factory=list)
    status: str = ""


@dataclass(frozen=True)
class DrawnNetwork:
    """A network with everything that is on it."""

    name: str
    id: str
    ranges: list[str]
    router: str | None  # This is the router's id.
    warm_ports: int
    tenants: list[DrawnResource]
    egress_ip: str | None = None  # The pods leave from this address, and not from the router's.
    project: str | None = None  # The name of the tenant project that has the network.


@dataclass(frozen=True)
class Router:
    """A router with its external gateway."""

    name: str
    id: str
    external_network: str | None
    external_addresses: list[str]


@dataclass(frozen=True)
class Sketch:
    """The content of the picture, without its layout."""

    routers: list[Router]
    networks: list[DrawnNetwork]


def of(snapshot: Snapshot) -> Sketch:
    by_network = _resources_by_network(snapshot)
    warm_counts = Counter(
        port.network_id
        for port in snapshot.ports
        if port.purpose == ports.WARM and not snapshot.pod_on(port)
    )
    router_ids = _router_of_each_network(snapshot)
    networks = []
    for network in snapshot.cloud.get_many(NETWORK, by_network):
        cidrs = [subnet.ranges[0] for subnet in snapshot.subnets_of(network.id)]
        resources = by_network[network.id]
        resources.sort(key=lambda resource: (ORDER.index(resource.kind), resource.name))
        networks.append(
            DrawnNetwork(
                name=network.title,
                id=network.id,
                ranges=_ipv4_first(cidrs),
                router=router_ids.get(network.id),
                warm_ports=warm_counts[network.id],
                tenants=resources,
                egress_ip=egress_ips.address_on(snapshot, network.id),
                project=snapshot.cloud.tenant_name_of(network),
            )
        )
    networks.sort(key=lambda network: (not network.tenants, network.name, network.id))
    in_order = dict.fromkeys([snapshot.topology.router_id, *(net.router for net in networks)])
    return Sketch([_router(snapshot, router_id) for router_id in in_order if router_id], networks)


def _resources_by_network(snapshot: Snapshot) -> dict[str, list[DrawnResource]]:
    by_network: dict[str, list[DrawnResource]] = {key: [] for key in snapshot.network_ids}
    for port in snapshot.ports:
        if resource := _on_port(snapshot, port):
            by_network[port.network_id].append(resource)
    for load_balancer in snapshot.cloud.all(cloud_resource.LOAD_BALANCER):
        subnet = snapshot.cloud.get(SUBNET, load_balancer.raw["vip_subnet_id"])
        if subnet and subnet.network_id in by_network:
            by_network[subnet.network_id].append(_of_load_balancer(snapshot, load_balancer))
    return by_network


def _router_of_each_network(snapshot: Snapshot) -> dict[str, str]:
    """Return a router's id by each network's id. Among several routers, the cluster's own wins."""
    own_id = snapshot.topology.router_id
    own_last = sorted(snapshot.router_ports, key=lambda port: port.router_id == own_id)
    return {
        port.network_id: port.router_id
        for port in own_last
        if port.router_id and not port.is_egress
    }


def _on_port(snapshot: Snapshot, port: Resource) -> DrawnResource | None:
    floating = [floating_ip.addresses[0] for floating_ip in snapshot.floating_ips_on(port.id)]
    if pod := snapshot.pod_on(port):
        kind, name, host, addresses = POD, pod.full_name, pod.node or "", port.addresses
    elif port.purpose == ports.NODE and (node := snapshot.cluster.nodes.get(port.owner)):
        kind, name, host, addresses = NODE, node.name, "", port.node_addresses
    elif port.mark is None and port.is_of_instance:
        name = port.name or port.raw.get("dns_name") or port.raw["device_id"]
        kind, host, addresses = VM, port.host, port.addresses
    else:
        return None
    return DrawnResource(kind, name, port.id, addresses, host, floating, port.status)


def _of_load_balancer(snapshot: Snapshot, load_balancer: Resource) -> DrawnResource:
    owner = snapshot.object_of(load_balancer)
    floating_ips = snapshot.floating_ips_of(load_balancer)
    return DrawnResource(
        kind=LOAD_BALANCER,
        name=owner.full_name if isinstance(owner, Service) else load_balancer.title,
        id=load_balancer.id,
        addresses=load_balancer.addresses,
        floating_ips=[floating_ip.addresses[0] for floating_ip in floating_ips],
        status=load_balancer.status,
    )


def _router(snapshot: Snapshot, router_id: str) -> Router:
    router = snapshot.cloud.get(ROUTER, router_id)
    gateway = router.external_gateway if router else {}
    external = snapshot.cloud.get(NETWORK, gateway.get("network_id"))
    addresses = [fixed_ip["ip_address"] for fixed_ip in gateway.get("external_fixed_ips", ())]
    return Router(
        name=router.title if router else router_id,
        id=router_id,
        external_network=external.title if external else gateway.get("network_id"),
        external_addresses=_ipv4_first(addresses),
    )


def _ipv4_first(texts: list[str]) -> list[str]:
    return sorted(texts, key=lambda text: ":" in text)
