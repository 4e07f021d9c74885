"""Finds out what is at an address, and at which addresses an object is."""

import contextlib
from dataclasses import replace
from ipaddress import ip_address

from k8s_neutron.cli.cloud_view import FLOATING_IP, PORT, Resource
from k8s_neutron.cli.kinds import NODE, SERVICE, LoadBalanced, title_of
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.cli.trace.model import End
from k8s_neutron.cli.unreadable import OPENSTACK
from k8s_neutron.cloud.neutron import ports
from k8s_neutron.kube.node import Node
from k8s_neutron.kube.pod import Pod
from k8s_neutron.kube.service import Service
from k8s_neutron.runtime.outcome import NotFound, UsageError


def parse_address(text: str) -> str | None:
    """Return the address in its usual spelling, or None if the text is no address."""
    with contextlib.suppress(ValueError):
        return str(ip_address(text.strip("[]").partition("%")[0]))
    return None


def of_object(snapshot: Snapshot, obj: Pod | Node | LoadBalanced) -> list[End]:
    """Return an end for each address of the object. A pod on the host's network is its node."""
    if isinstance(obj, Pod) and obj.host_network and obj.node:
        if hidden := snapshot.cluster.hidden(NODE.source):
            return [End(f"node/{obj.node}", "", hidden=hidden)]
        obj = snapshot.cluster.require(NODE, obj.node, "")
    if isinstance(obj, Service):
        if not obj.is_proxied:
            message = f"{title_of(obj)} has no cluster IP that k8s-neutron serves."
            raise UsageError(f"{message} Name one of its pods.")
        return [End(title_of(obj), address, front_of=obj) for address in obj.addresses]
    ends = [at_address(snapshot, address) for address in _addresses_of(snapshot, obj)]
    if not ends or (isinstance(obj, Pod) and not obj.needs_port):
        command = "k8s-neutron status" if snapshot.has_cloud else "kubectl describe"
        raise NotFound(f"{title_of(obj)} has no address. See why with: {command}")
    return ends


def at_address(snapshot: Snapshot, address: str) -> End:
    cluster = snapshot.cluster
    for floating_ip in snapshot.cloud.all(FLOATING_IP) if snapshot.has_cloud else ():
        if address in floating_ip.addresses:
            return _at_floating_ip(snapshot, floating_ip, address)
    for service in cluster.services.values():
        if address in service.addresses and service.is_proxied:
            return End(title_of(service), address, front_of=service)
    if snapshot.has_cloud and (port := snapshot.port_at.get(address)):
        return on_port(snapshot, port, address)
    if pod := cluster.pod_at.get(address):
        return End(title_of(pod), address, pod=pod)
    hidden = "" if snapshot.has_cloud else OPENSTACK
    if node := cluster.node_at.get(address):
        return End(title_of(node), address, node=node, hidden=hidden)
    hidden = " or ".join(filter(None, (cluster.hidden(SERVICE.source), hidden)))
    return End(address, address, hidden=hidden)


def at_floating_ips(snapshot: Snapshot, front: End) -> list[End]:
    """Return the ends at which clients outside the cloud reach a Service's load balancer."""
    front = with_load_balancer(snapshot, front)
    if not (isinstance(front.front_of, Service) and front.load_balancer):
        return []
    return [
        replace(front, address=floating_ip.addresses[0], floating_ip=floating_ip)
        for floating_ip in snapshot.floating_ips_of(front.load_balancer)
    ]


def with_load_balancer(snapshot: Snapshot, front: End) -> End:
    """Add the load balancer to the end at a cluster IP. Most connections need no Octavia."""
    if front.load_balancer or not isinstance(front.front_of, Service):
        return front
    # The load balancer may be someone else's, as that of the API server often is.
    own = snapshot.load_balancer_of(front.front_of)
    return replace(front, load_balancer=own or snapshot.load_balancer_at(front.address))


def behind(snapshot: Snapshot, floating_ip: Resource) -> End | None:
    """Return the end that a floating IP stands for, or None if it is on no port."""
    port = snapshot.cloud.get(PORT, floating_ip.raw.get("port_id"))
    if port is None:
        return None
    return on_port(snapshot, port, floating_ip.raw.get("fixed_ip_address") or port.addresses[0])


def on_port(snapshot: Snapshot, port: Resource, address: str) -> End:
    """Return the end at one of a port's addresses, named after whatever uses the port."""
    obj = snapshot.object_of(port)
    if isinstance(obj, Pod):
        return End(title_of(obj), address, port, pod=None if port.purpose == ports.EXTRA else obj)
    if isinstance(obj, Node) and port.purpose == ports.NODE:
        return End(title_of(obj), address, port, node=obj)
    if isinstance(obj, LoadBalanced):
        load_balancer = snapshot.load_balancer_of(obj)
        return End(title_of(obj), address, load_balancer=load_balancer, front_of=obj)
    if pod := snapshot.cluster.pod_at.get(address):  # The pod runs on a port without the mark.
        return End(title_of(pod), address, port, pod=pod)
    if port.is_of_instance:
        return End(f"{'port' if port.mark else 'vm'}/{port.title}", address, port)
    if load_balancer := snapshot.load_balancer_on(port):
        return End(f"load balancer {load_balancer.title}", address, load_balancer=load_balancer)
    return End(f"port/{port.title}", address, port)


def _addresses_of(snapshot: Snapshot, obj: Pod | Node | LoadBalanced) -> list[str]:
    port = snapshot.port_of(obj) if snapshot.has_cloud and isinstance(obj, Pod | Node) else None
    if isinstance(obj, Pod):
        return list(obj.addresses or (port.addresses if port else ()))
    if isinstance(obj, Node):
        return port.node_addresses if port else list(obj.addresses)
    parsed = (parse_address(text) for text in obj.addresses)  # A status may also have host names.
    return [address for address in parsed if address]


def _at_floating_ip(snapshot: Snapshot, floating_ip: Resource, address: str) -> End:
    inside = behind(snapshot, floating_ip)
    if inside and inside.load_balancer:
        return replace(inside, address=address, floating_ip=floating_ip)
    if snapshot.cloud.octavia_failure:  # Only Octavia knows whose VIP port it is on.
        for obj in snapshot.cluster.load_balanced():
            if address in (obj.ingress if isinstance(obj, Service) else obj.addresses):
                return End(title_of(obj), address, front_of=obj, floating_ip=floating_ip)
    return End(inside.title if inside else address, address, floating_ip=floating_ip)
