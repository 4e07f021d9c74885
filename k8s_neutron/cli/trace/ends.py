"""From what the operator types to the ends of a connection."""

import contextlib
import itertools
import re
from dataclasses import replace
from ipaddress import ip_address

from k8s_neutron.cli.cloud_view import FLOATING_IP, PORT, Resource
from k8s_neutron.cli.kinds import NODE, LoadBalanced, Object, kind_called, title_of
from k8s_neutron.cli.report import some
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.cli.trace.model import ICMP, End, Traffic
from k8s_neutron.cloud.neutron import ports
from k8s_neutron.kube.node import Node
from k8s_neutron.kube.pod import Pod
from k8s_neutron.kube.service import Service
from k8s_neutron.runtime.addresses import family_of
from k8s_neutron.runtime.outcome import NotFound, UsageError

_FORMS = "Write pod/NS/NAME, service/NS/NAME, ingress/NS/NAME, node/NAME, vm/NAME or an address."
_WITH_PORT = re.compile(r"(\[[^\]]*\]|[^:]*):([^:]*)")
_Choices = list[End]  # One end, at each of its addresses.


def split_port(text: str) -> tuple[str, str | None]:
    found = _WITH_PORT.fullmatch(text.strip())
    return (found[1], found[2]) if found else (text.strip(), None)


def destination(snapshot: Snapshot, text: str, namespace: str) -> _Choices:
    if address := _address(text):
        return [at_address(snapshot, address)]
    word, _, name = text.partition("/")
    if word.lower() in ("vm", "server", "port") and name:
        port = _port_of_vm(snapshot, name)
        return [_on_port(snapshot, port, each) for each in port.addresses]
    if not (kind := kind_called(word)) or not name:
        raise UsageError(f"{text[:80]!r} will not do. {_FORMS}")
    return _of_object(snapshot, snapshot.cluster.require(kind, name, namespace))


def sources(snapshot: Snapshot, text: str, namespace: str) -> list[_Choices]:
    """A Service stands for each of its endpoints."""
    choices = destination(snapshot, text, namespace)
    first = choices[0]
    if isinstance(first.front_of, Service):
        slices = snapshot.cluster.slices_of(first.front_of)
        ends = (at_address(snapshot, e.address) for each in slices for e in each.endpoints)
        by_title: dict[str, _Choices] = {}
        for end in ends:
            by_title.setdefault(end.title, []).append(end)
        if not by_title:
            raise UsageError(f"{first.title} has no endpoint to send from. Name a pod.")
        return list(by_title.values())
    if first.front_of or first.load_balancer:
        raise UsageError(f"{first.title} opens no connection. Name a pod, a VM or an address.")
    if first.node and not first.port:  # At another of its addresses.
        return [_of_object(snapshot, first.node)]
    if first.floating_ip:
        return [[behind(snapshot, first.floating_ip) or first]]
    return [choices]


def pair(senders: _Choices, receivers: _Choices, family: int | None) -> tuple[End, End]:
    for receiver, sender in itertools.product(receivers, senders):
        theirs = family_of(receiver.address)
        if theirs == family_of(sender.address) and family in (None, theirs):
            return sender, receiver
    what = f"IPv{family} address each" if family else "address family in common"
    raise UsageError(
        f"{senders[0].title} and {receivers[0].title} have no {what}. Name other ends."
    )


def traffic_to(end: End, port: str | None, protocol: str | None) -> Traffic:
    """A port may go by its name. With none, it is a Service's only one, or else a ping."""
    if protocol == ICMP and port:
        raise UsageError("ICMP has no ports. Leave out the port, or choose another --protocol.")
    known: dict[str, Traffic] = {}
    if isinstance(end.front_of, Service):
        known = {e.name: Traffic(e.protocol.lower(), e.number) for e in end.front_of.ports}
    elif end.front_of:
        known = {"http": Traffic("tcp", 80)} | ({"https": Traffic("tcp", 443)} if port else {})
    elif end.pod and port:
        known = {name: Traffic(p, number) for (p, name), number in end.pod.named_ports.items()}
    known = {name: each for name, each in known.items() if protocol in (None, each.protocol)}
    if port and re.fullmatch(r"[0-9]{1,5}", port) and 0 < int(port) < 65536:
        served = sorted(e.protocol for e in known.values() if e.number == int(port))
        is_usual = "tcp" in served or not served
        return Traffic(protocol or ("tcp" if is_usual else served[0]), int(port))
    if port in known:
        return known[str(port)]
    if port is None and len(known) == 1:
        return next(iter(known.values()))
    if port is None and not known and protocol in (None, ICMP):
        return Traffic(ICMP, None)
    choice = some([f"{name} ({each})".strip() for name, each in known.items()], 10)
    fix = "End it with a colon and a number from 1 to 65535"
    raise UsageError(
        f"Which port of {end.title}? {fix}{f', or one of: {choice}' if choice else ''}."
    )


def at_address(snapshot: Snapshot, address: str) -> End:
    cluster = snapshot.cluster
    for floating in (each for each in snapshot.cloud.all(FLOATING_IP) if address in each.addresses):
        inside = behind(snapshot, floating)
        if inside and inside.load_balancer:
            return replace(inside, address=address, floating_ip=floating)
        return End(inside.title if inside else address, address, floating_ip=floating)
    for service in cluster.services.values():
        if address in service.addresses and service.needs_load_balancer:
            return _front(snapshot, service, address)
    if port := snapshot.port_at.get(address):
        return _on_port(snapshot, port, address)
    if pod := cluster.pod_at.get(address):
        return End(title_of(pod), address, pod=pod)
    node = next((each for each in cluster.nodes.values() if address in each.addresses), None)
    return End(title_of(node) if node else address, address, node=node)


def behind(snapshot: Snapshot, floating: Resource) -> End | None:
    if (port := snapshot.cloud.get(PORT, floating.raw.get("port_id"))) is None:
        return None
    return _on_port(snapshot, port, floating.raw.get("fixed_ip_address") or port.addresses[0])


def _address(text: str) -> str | None:
    with contextlib.suppress(ValueError):
        return str(ip_address(text.strip("[]").partition("%")[0]))
    return None


def _of_object(snapshot: Snapshot, found: Object) -> _Choices:
    if isinstance(found, Pod) and found.host_network and found.node:
        found = snapshot.cluster.require(NODE, found.node, "")
    ends = []
    if isinstance(found, Service):
        if found.needs_load_balancer:
            return [_front(snapshot, found, each) for each in found.addresses]
        raise UsageError(f"{title_of(found)} has no cluster IP of ours. Name one of its pods.")
    if isinstance(found, LoadBalanced):
        ends = [at_address(snapshot, e) for e in filter(None, map(_address, found.addresses))]
    elif isinstance(found, Pod):
        port = snapshot.port_of(found)
        ends = [
            at_address(snapshot, e) for e in found.addresses or (port.addresses if port else ())
        ]
    elif isinstance(found, Node):
        port = snapshot.port_of(found)
        ends = [at_address(snapshot, e) for e in (port.addresses[::2] if port else found.addresses)]
    else:
        raise UsageError(f"{title_of(found)} is no end of a connection. {_FORMS}")
    if not ends or (isinstance(found, Pod) and not found.needs_port):
        raise NotFound(f"{title_of(found)} has no address. See why with: k8s-neutron status")
    return ends


def _front(snapshot: Snapshot, service: Service, address: str) -> End:
    """Its load balancer may be someone else's, as that of the API server often is."""
    load_balancer = snapshot.load_balancer_of(service) or snapshot.load_balancer_at(address)
    return End(title_of(service), address, load_balancer=load_balancer, front_of=service)


def _on_port(snapshot: Snapshot, port: Resource, address: str) -> End:
    found = snapshot.object_of(port)
    if isinstance(found, Pod):
        first = None if port.purpose == ports.EXTRA else found
        return End(title_of(found), address, port, pod=first)
    if isinstance(found, Node) and port.purpose == ports.NODE:
        return End(title_of(found), address, port, node=found)
    if isinstance(found, LoadBalanced):
        return End(
            title_of(found), address, load_balancer=snapshot.load_balancer_of(found), front_of=found
        )
    if pod := snapshot.cluster.pod_at.get(address):  # On a port that is not ours.
        return End(title_of(pod), address, port, pod=pod)
    if port.is_of_instance:
        return End(f"{'port' if port.mark else 'vm'}/{port.title}", address, port)
    if load_balancer := snapshot.load_balancer_on(port):
        return End(f"load balancer {load_balancer.title}", address, load_balancer=load_balancer)
    return End(f"port/{port.title}", address, port)


def _port_of_vm(snapshot: Snapshot, name: str) -> Resource:
    """Nova is not asked, but it puts a server's name in dns_name where Neutron has DNS."""

    def is_called(port: Resource) -> bool:
        return name in (port.id, port.name, port.raw["device_id"], port.raw.get("dns_name"))

    found = list(filter(is_called, snapshot.ports)) or list(
        filter(is_called, snapshot.cloud.all(PORT))
    )
    if len(found) > 1:
        ids = some([each.id for each in found])
        raise UsageError(
            f"Several ports go by {name[:80]!r}. Write an address, or vm/ and one of: {ids}"
        )
    if not (found and found[0].addresses):
        fix = "Write the server's id, its port's name or id, or its address."
        raise NotFound(f"No port with an address goes by {name[:80]!r}. {fix}")
    return found[0]
