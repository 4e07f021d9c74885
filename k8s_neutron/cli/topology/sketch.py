"""What the picture shows: routers, the networks behind each, and who is on them."""

from collections import Counter
from dataclasses import dataclass, field

from k8s_neutron.cli.cloud_view import NETWORK, ROUTER, SUBNET, Resource
from k8s_neutron.cli.kinds import name_of
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.cloud.neutron import ports
from k8s_neutron.kube.service import Service

NODE, POD, VM, LOAD_BALANCER = ORDER = "node", "pod", "vm", "loadbalancer"


@dataclass(frozen=True)
class Tenant:
    kind: str
    name: str
    id: str
    addresses: list[str]
    host: str = ""
    floating_ips: list[str] = field(default_factory=list)
    status: str = ""


@dataclass(frozen=True)
class DrawnNetwork:
    name: str
    id: str
    ranges: list[str]
    router: str | None  # Its id.
    warm_ports: int
    tenants: list[Tenant]


@dataclass(frozen=True)
class Router:
    name: str
    id: str
    external_network: str | None
    external_addresses: list[str]


@dataclass(frozen=True)
class Sketch:
    routers: list[Router]
    networks: list[DrawnNetwork]


def of(snapshot: Snapshot) -> Sketch:
    tenants: dict[str, list[Tenant]] = {each: [] for each in snapshot.network_ids}
    warm: Counter[str] = Counter()
    for port in snapshot.ports:
        if tenant := _on_port(snapshot, port):
            tenants[port.raw["network_id"]].append(tenant)
        elif port.purpose == ports.WARM:
            warm[port.raw["network_id"]] += 1
    for load_balancer in snapshot.cloud.all(LOAD_BALANCER):
        subnet = snapshot.cloud.get(SUBNET, load_balancer.raw["vip_subnet_id"])
        if subnet and subnet.raw["network_id"] in tenants:
            tenants[subnet.raw["network_id"]].append(_of_balancer(snapshot, load_balancer))

    # The cluster's own router wins where a network has several.
    interfaces = sorted(
        snapshot.router_ports, key=lambda e: e.router_id == snapshot.topology.router_id
    )
    router_of = {each.network_id: each.router_id for each in interfaces if each.router_id}
    networks = [
        DrawnNetwork(
            name=found.title,
            id=found.id,
            ranges=sorted(
                (e.ranges[0] for e in snapshot.subnets_of(found.id)), key=lambda e: ":" in e
            ),
            router=router_of.get(found.id),
            warm_ports=warm[found.id],
            tenants=sorted(tenants[found.id], key=lambda e: (ORDER.index(e.kind), e.name)),
        )
        for found in filter(None, (snapshot.cloud.get(NETWORK, each) for each in tenants))
    ]
    networks.sort(key=lambda each: (not each.tenants, each.name, each.id))
    ids = dict.fromkeys(filter(None, (snapshot.topology.router_id, *(e.router for e in networks))))
    return Sketch([_router(snapshot, each) for each in ids], networks)


def _on_port(snapshot: Snapshot, port: Resource) -> Tenant | None:
    floating = [each.addresses[0] for each in snapshot.floating_ips_on(port.id)]
    if pod := snapshot.pod_on(port):
        kind, name, host, addresses = POD, pod.full_name, pod.node or "", port.addresses
    elif port.purpose == ports.NODE and (node := snapshot.cluster.nodes.get(port.owner)):
        kind, name, host, addresses = NODE, node.name, "", port.addresses[::2]
    elif port.mark is None and port.is_of_instance:
        name = port.name or port.raw.get("dns_name") or port.raw["device_id"]
        kind, host, addresses = VM, port.host, port.addresses
    else:
        return None
    return Tenant(kind, name, port.id, addresses, host, floating, port.status)


def _of_balancer(snapshot: Snapshot, load_balancer: Resource) -> Tenant:
    found = snapshot.object_of(load_balancer)
    name = name_of(found) if isinstance(found, Service) else load_balancer.title
    floating = [
        each.addresses[0] for each in snapshot.floating_ips_on(load_balancer.raw["vip_port_id"])
    ]
    return Tenant(
        LOAD_BALANCER,
        name,
        load_balancer.id,
        load_balancer.addresses,
        "",
        floating,
        load_balancer.status,
    )


def _router(snapshot: Snapshot, router_id: str) -> Router:
    router = snapshot.cloud.get(ROUTER, router_id)
    gateway = (router.raw.get("external_gateway_info") if router else None) or {}
    outside = snapshot.cloud.get(NETWORK, gateway.get("network_id"))
    addresses = [each["ip_address"] for each in gateway.get("external_fixed_ips", ())]
    addresses.sort(key=lambda each: ":" in each)
    name = outside.title if outside else gateway.get("network_id")
    return Router(router.title if router else router_id, router_id, name, addresses)
