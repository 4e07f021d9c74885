"""Works out where a pod's Service table, or a node's kube-proxy, sends a connection."""

from collections.abc import Sequence
from ipaddress import ip_address, ip_network
from typing import NamedTuple

from k8s_neutron.cli import service_faults
from k8s_neutron.cli.kinds import title_of
from k8s_neutron.cli.report import some
from k8s_neutron.cli.service_tables import KIND_IN_WORDS
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.cli.trace.model import BLOCKED, PASSES, End, Hop, Traffic
from k8s_neutron.config.node_access import OPEN_PORTS_OPTION
from k8s_neutron.kube.service import Service, ServicePort
from k8s_neutron.proxy.claims import FrontendKind
from k8s_neutron.proxy.table import TableEntry
from k8s_neutron.runtime.addresses import family_of
from k8s_neutron.vif.service_table import Backend, Frontend

_STEP = "translate"


class Translated(NamedTuple):
    """The hop at which the sender translates a destination, and the backends that it picks from."""

    hop: Hop
    backends: Sequence[Backend] = ()
    service: Service | None = None


def translating_node(sender: End) -> str | None:
    """Return the node whose Service table applies to the sender, or None if none does.

    At a cluster IP, kube-proxy gives a node's own connections the backends that its pods get.
    """
    if sender.pod:
        return None if sender.pod.has_own_network_stack else sender.pod.node
    return sender.node.name if sender.node else None


def look_up(snapshot: Snapshot, sender: End, address: str, traffic: Traffic) -> TableEntry | None:
    node = translating_node(sender)
    if node is None or traffic.number is None:
        return None
    destination = Frontend(address, traffic.protocol.upper(), traffic.number)
    entry = snapshot.tables.of(node).look_up(destination)
    return entry if entry and (sender.pod or entry.kind is FrontendKind.CLUSTER_IP) else None


def at_sender(
    snapshot: Snapshot, sender: End, receiver: End, traffic: Traffic
) -> Translated | None:
    """Return the translation, or None if the connection leaves with the address that it has."""
    entry = look_up(snapshot, sender, receiver.address, traffic)
    if entry is None:
        return _to_no_port(sender, receiver, traffic) or _to_no_cache(snapshot, sender, receiver)
    service = snapshot.cluster.services.get(entry.owner)
    owner = title_of(service) if service else f"node/{entry.owner}"
    where, translation = f"{owner} ({receiver.address})", entry.translation
    ranges = translation.source_ranges
    if ranges and not any(ip_address(sender.address) in ip_network(cidr) for cidr in ranges):
        why = f"The loadBalancerSourceRanges of {owner} admit only {some(ranges)}"
        return Translated(Hop(_STEP, where, BLOCKED, why))
    if service and not translation.backends:
        port, family = _port_at(service, entry.kind, traffic), family_of(receiver.address)
        lack = service_faults.lack_of_backends(snapshot.cluster, service, port, family)
        why = f"The connection is refused, for lack of a backend. {lack}"
        return Translated(Hop(_STEP, where, BLOCKED, why, cause=lack))
    translator = "The pod's Service table" if sender.pod else "The node's kube-proxy"
    why = f"{translator} sends {traffic} at this {KIND_IN_WORDS[entry.kind]} to "
    why += describe_choice([backend.port for backend in translation.backends], "backend")
    if translation.affinity and len(translation.backends) > 1:
        why += f", and stays with it for {translation.affinity.seconds} s"
    if service and (doubt := snapshot.tables.doubt_about_zones(service)):
        why += f". {doubt}"
    return Translated(Hop(_STEP, where, PASSES, why), translation.backends, service)


def describe_choice(ports: Sequence[int], noun: str) -> str:
    """Return words such as: port 8080 of one of 3 backends. ports has the port of each."""
    numbers = some([str(number) for number in sorted(set(ports))], last_joint=" or ")
    choice = f"one of {len(ports)} {noun}s" if len(ports) > 1 else f"its only {noun}"
    return f"port {numbers} of {choice}"


def past_table(snapshot: Snapshot, sender: End, front: End) -> list[Hop]:
    """Return the hop that says why a pod uses the load balancer of a Service, if it does."""
    service = front.front_of
    if not (sender.pod and isinstance(service, Service)):
        return []
    node = translating_node(sender)
    if node is None:
        why = f"The runtime class {sender.pod.runtime_class} bypasses the pod's Service table"
    elif service.uid in snapshot.tables.of(node).budget.left_out:
        why = service_faults.left_out(service)
    else:
        why = "The pod's Service table leaves this address to the load balancer"
    return [Hop(_STEP, front.where, PASSES, why)]


def unoffered(snapshot: Snapshot, sender: End, address: str) -> list[str]:
    """Return a note for each Service that a pod would reach at this address, if it were offered."""
    services = snapshot.cluster.services.values() if sender.pod else ()
    return [
        f"{lack}."
        for service in services
        if address in service.external_ips
        and (lack := snapshot.tables.lack_of_offer(service, address))
    ]


def shut_port(snapshot: Snapshot, sender: End, receiver: End, traffic: Traffic) -> str:
    """Return a note if a pod sends to a port of a node that is not open to pods."""
    node = receiver.node or snapshot.cluster.node_at.get(receiver.address)
    if not (sender.pod and node and traffic.number):
        return ""
    access = snapshot.cluster.node_access.get(node.name)
    if not (access and access.port_addresses):
        return f"{service_faults.nothing_open(node)}."
    open_ports = [Traffic(protocol.lower(), number) for protocol, number in access.open_ports]
    if traffic in open_ports:
        return ""
    others = f"only {some(list(map(str, open_ports)), 10)}" if open_ports else "no port"
    fix = f"Declare the port in its hostNetwork pod, or add it to {OPEN_PORTS_OPTION}"
    return f"{title_of(node)} does not open {traffic} to pods: it opens {others}. {fix}."


def _to_no_port(sender: End, receiver: End, traffic: Traffic) -> Translated | None:
    service = receiver.front_of
    if translating_node(sender) is None or not isinstance(service, Service):
        return None
    served = list(map(Traffic.to, service.ports))
    if traffic in served:
        return None
    why = f"{receiver.title} does not serve {traffic}, but only {some(list(map(str, served)), 10)}"
    return Translated(Hop(_STEP, receiver.where, BLOCKED, why))


def _to_no_cache(snapshot: Snapshot, sender: End, receiver: End) -> Translated | None:
    """No router forwards a link-local address, so only the table leads to a DNS cache at one."""
    is_of_cache = receiver.address in snapshot.settings.node_access.dns_addresses
    if not (
        snapshot.has_cloud
        and sender.pod
        and is_of_cache
        and ip_address(receiver.address).is_link_local
    ):
        return None
    why = f"Pods reach only port 53 of {receiver.address}, and only if their node opens udp 53"
    return Translated(Hop(_STEP, receiver.address, BLOCKED, why))


def _port_at(service: Service, kind: FrontendKind, traffic: Traffic) -> ServicePort:
    def traffic_of(port: ServicePort) -> Traffic:
        number = port.node_port if kind is FrontendKind.NODE_PORT else port.number
        return Traffic(port.protocol.lower(), number)

    return next(port for port in service.ports if traffic_of(port) == traffic)
