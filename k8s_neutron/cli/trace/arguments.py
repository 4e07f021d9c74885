"""Turns what the user types into the ends and the traffic of a connection."""

import itertools
import re

from k8s_neutron.cli import names
from k8s_neutron.cli.cloud_view import PORT, Resource
from k8s_neutron.cli.kinds import POD, LoadBalanced, Object, kind_called, title_of
from k8s_neutron.cli.report import some
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.cli.trace import ends, service_table
from k8s_neutron.cli.trace.model import ICMP, End, Traffic
from k8s_neutron.cli.unreadable import OPENSTACK, Unreadable, unknown
from k8s_neutron.kube.node import Node
from k8s_neutron.kube.pod import Pod
from k8s_neutron.kube.service import Service
from k8s_neutron.runtime.addresses import family_of
from k8s_neutron.runtime.outcome import NotFound, UsageError

_FORMS = (
    "Write a DNS name, an address, node/NAME, vm/NAME, or KIND/NS/NAME with pod, deployment, "
    "statefulset, service or ingress as the kind."
)
_PROTOCOLS = "tcp", "udp", "sctp"
_WITH_PORT = re.compile(r"(\[[^\]]*\]|[^:]*):([^:]*)")

_Candidates = list[End]  # These are the same pod, VM or Service, at each of its addresses.


def split_port(text: str) -> tuple[str, str | None]:
    """Split NAME:PORT. An IPv6 address has a port only if the address is in brackets."""
    match = _WITH_PORT.fullmatch(text.strip())
    return (match[1], match[2]) if match else (text.strip(), None)


def is_address(text: str) -> bool:
    return ends.parse_address(text) is not None


def receivers(snapshot: Snapshot, text: str, namespace: str) -> list[_Candidates]:
    """Return the candidates of each receiver. A workload or a headless Service has several."""
    if address := ends.parse_address(text):
        return [[ends.at_address(snapshot, address)]]
    try:
        return _named(snapshot, text, namespace)
    except Unreadable as error:
        word, _, name = text.partition("/")
        is_of_pods = kind_called(word) is POD or names.is_workload(word)
        own = (name.rpartition("/")[0] or namespace) if is_of_pods else ""
        return [[End(text, "", hidden=error.hidden, namespace=own)]]


def senders(snapshot: Snapshot, text: str, namespace: str) -> list[_Candidates]:
    """Return the candidates of each sender. A Service stands for all of its endpoints."""
    found = receivers(snapshot, text, namespace)
    first = found[0][0]
    if isinstance(first.front_of, Service):
        return _endpoints_of(snapshot, first.front_of)
    if first.is_front:
        raise UsageError(f"{first.title} opens no connection. Name a pod, a VM or an address.")
    return [_as_sender(snapshot, candidates) for candidates in found]


def pair(senders: _Candidates, receivers: _Candidates, family: int | None) -> tuple[End, End]:
    """Return the first sender and receiver that have the same family, and the given one if any."""
    for receiver, sender in itertools.product(receivers, senders):
        versions = {family_of(end.address) for end in (sender, receiver) if end.address}
        if len(versions | ({family} if family else set())) <= 1:
            return sender, receiver
    lack = f"IPv{family} address each" if family else "address family in common"
    message = f"{senders[0].title} and {receivers[0].title} have no {lack}."
    raise UsageError(f"{message} Name other ends.")


def traffics_to(
    snapshot: Snapshot, sender: End, end: End, port: str | None, protocol: str | None
) -> list[Traffic]:
    """Return the traffic to a port's number or name, in each protocol that the end has there.

    Without a port, return the traffic to a Service's only port number, or else a ping.
    """
    if protocol == ICMP and port:
        raise UsageError("ICMP has no ports. Leave out the port, or choose another --protocol.")
    named = {
        name: traffic
        for name, traffic in _named_ports(end, is_port_given=bool(port)).items()
        if protocol in (None, traffic.protocol)
    }
    if port and re.fullmatch(r"[0-9]{1,5}", port) and 0 < int(port) < 65536:
        if protocol:
            return [Traffic(protocol, int(port))]
        possible = [Traffic(each, int(port)) for each in _PROTOCOLS]
        served = [each for each in possible if _is_served(snapshot, sender, end, each)]
        return served or possible[:1]
    if port in named:
        return [named[str(port)]]
    if port is None and len({traffic.number for traffic in named.values()}) == 1:
        return sorted(named.values(), key=lambda traffic: _PROTOCOLS.index(traffic.protocol))
    may_be_service = not (end.address or end.namespace)
    if port is None and not named and (protocol == ICMP or not (protocol or may_be_service)):
        return [Traffic(ICMP, None)]
    fix = "End the destination with a colon and a number from 1 to 65535"
    if end.hidden and not end.address:
        fix = f"{unknown('That', end.hidden)}. {fix}"
    if named:
        choices = [f"{name} ({traffic})".strip() for name, traffic in named.items()]
        fix += f", or one of: {some(choices, 10)}"
    raise UsageError(f"Which port of {end.title}? {fix}.")


def _is_served(snapshot: Snapshot, sender: End, end: End, traffic: Traffic) -> bool:
    if end.pod:
        return traffic in [Traffic(port.protocol.lower(), port.number) for port in end.pod.ports]
    addresses = end.address, *(end.node.addresses if end.node else ())
    is_translated = any(service_table.look_up(snapshot, sender, at, traffic) for at in addresses)
    return is_translated or traffic in _named_ports(end, is_port_given=True).values()


def _named_ports(end: End, is_port_given: bool) -> dict[str, Traffic]:
    """Return the end's ports by name. If no port is given, return only the possible defaults."""
    if isinstance(end.front_of, Service):
        return {port.name: Traffic.to(port) for port in end.front_of.ports}
    if end.front_of and is_port_given:
        return {"http": Traffic("tcp", 80), "https": Traffic("tcp", 443)}
    if end.front_of:
        return {"http": Traffic("tcp", 80)}
    if end.pod and is_port_given:
        declared = end.pod.named_ports.items()
        return {name: Traffic(protocol, number) for (protocol, name), number in declared}
    return {}


def _named(snapshot: Snapshot, text: str, namespace: str) -> list[_Candidates]:
    cluster, (word, _, name) = snapshot.cluster, text.partition("/")
    if word.lower() in ("vm", "server", "port") and name:
        port = _port_of_vm(snapshot, name)
        return [[ends.on_port(snapshot, port, address) for address in port.addresses]]
    if names.is_workload(word) and name:
        pods = names.pods_of_workload(cluster, word, name, namespace)
        running = [pod for pod in pods if pod.addresses] or pods
        return [ends.of_object(snapshot, pod) for pod in running]
    obj: Object
    if names.is_dns_name(text):
        obj = names.resolve(cluster, text, namespace)
    elif (kind := kind_called(word)) and name:
        obj = cluster.require(kind, name, namespace)
    else:
        raise UsageError(f"{text[:80]!r} is no source or destination. {_FORMS}")
    if isinstance(obj, Service) and obj.is_headless:
        return _endpoints_of(snapshot, obj, must_be_ready=True)
    if not isinstance(obj, Pod | Node | LoadBalanced):
        raise UsageError(f"{title_of(obj)} is no end of a connection. {_FORMS}")
    return [ends.of_object(snapshot, obj)]


def _as_sender(snapshot: Snapshot, candidates: _Candidates) -> _Candidates:
    first = candidates[0]
    if first.node and not first.port:  # A node reaches pods from its Neutron port.
        return ends.of_object(snapshot, first.node)
    if first.floating_ip:
        return [ends.behind(snapshot, first.floating_ip) or first]
    return candidates


def _endpoints_of(
    snapshot: Snapshot, service: Service, must_be_ready: bool = False
) -> list[_Candidates]:
    by_title: dict[str, _Candidates] = {}
    for endpoint_slice in snapshot.cluster.slices_of(service):
        for endpoint in endpoint_slice.endpoints:
            if endpoint.ready or not must_be_ready:
                end = ends.at_address(snapshot, endpoint.address)
                by_title.setdefault(end.title, []).append(end)
    if not by_title and must_be_ready:
        lack = "is headless and has no ready endpoint, so its DNS name has no address"
        raise NotFound(f"{title_of(service)} {lack}. Check its selector and its pods.")
    if not by_title:
        raise UsageError(f"{title_of(service)} has no endpoint to send from. Name a pod.")
    return list(by_title.values())


def _port_of_vm(snapshot: Snapshot, name: str) -> Resource:
    """Find the port without Nova, which puts a server's name in dns_name if Neutron has DNS."""

    def has_name(port: Resource) -> bool:
        return name in (port.id, port.name, port.raw["device_id"], port.raw.get("dns_name"))

    if not snapshot.has_cloud:
        raise Unreadable(f"vm/{name[:80]}", OPENSTACK)
    matches = [port for port in snapshot.ports if has_name(port)]
    if not matches:
        matches = [port for port in snapshot.cloud.all(PORT) if has_name(port)]
    if len(matches) > 1:
        fix = f"Write an address, or vm/ and one of: {some([port.id for port in matches])}"
        raise UsageError(f"Several ports go by {name[:80]!r}. {fix}")
    if not (matches and matches[0].addresses):
        fix = "Write the server's id, its port's name or id, or its address."
        raise NotFound(f"No port with an address goes by {name[:80]!r}. {fix}")
    return matches[0]
