"""Decides what pods may reach on a Node. No I/O.

A node may be a hypervisor, so nothing opens one of its ports unless that takes the right to run a
hostNetwork pod, or to write Services beside one.
"""

import contextlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from ipaddress import ip_address
from typing import NamedTuple

from k8s_neutron.config.node_access import MOST_OPEN_PORTS, NodeAccessSettings
from k8s_neutron.kube.endpoints import EndpointSlice
from k8s_neutron.kube.node import Node
from k8s_neutron.kube.node_access import HostPort, NodeAccess, OpenPort
from k8s_neutron.kube.pod import ContainerPort, Pod
from k8s_neutron.kube.service import Service
from k8s_neutron.runtime.addresses import family_of, unicast_addresses
from k8s_neutron.runtime.protocols import DNS_PORT, PORT_PROTOCOLS

API_SERVICE = "default/kubernetes"
MOST_HOST_PORTS = 64  # Of one node. Every pod of the cluster has an entry for each.

_API_SLICE = "kubernetes"  # The API server writes this one. Anyone may label another.


class LeftOut(NamedTuple):
    """The ports of one pod that are past a limit of its node."""

    pod: Pod
    ports: tuple[OpenPort, ...]


class WantedAccess(NamedTuple):
    """What pods are to reach on a Node, whatever Neutron admits so far."""

    open_ports: tuple[OpenPort, ...]  # The most important comes first.
    host_ports: tuple[HostPort, ...]
    left_out: tuple[LeftOut, ...]


def plan(
    node: Node,
    pods: Iterable[Pod],
    services_in: Callable[[str], Iterable[Service]],
    api_slices: Iterable[EndpointSlice],
    settings: NodeAccessSettings,
) -> WantedAccess:
    """Take the node's pods, and a function that returns the Services of a namespace."""
    essential = [OpenPort("TCP", node.kubelet_port), *_api_ports(node, api_slices)]
    essential += (OpenPort(*port) for port in settings.open_ports)
    first = list(dict.fromkeys(filter(_is_valid, essential)))[:MOST_OPEN_PORTS]
    listening, mapping = [], []
    for pod in pods:
        if pod.host_network and not pod.finished:
            ports = _listening_ports(pod, node, services_in(pod.namespace))
            listening.append((pod, sorted(set(filter(_is_valid, ports)))))
        elif pod.needs_port:
            mapping.append((pod, _host_ports(pod, node)))
    open_ports, closed = _share(listening, first, MOST_OPEN_PORTS)
    _, unmapped = _share(mapping, (), MOST_HOST_PORTS)
    return WantedAccess(tuple(open_ports), _merged(mapping, unmapped), (*closed, *unmapped))


def build_access(
    node: Node,
    port_addresses: Iterable[str],
    open_ports: Iterable[OpenPort],
    host_ports: tuple[HostPort, ...],
    settings: NodeAccessSettings,
) -> NodeAccess:
    """Take all addresses of the node's Neutron port, and the open ports that it admits."""
    addresses = sorted(map(ip_address, port_addresses), key=lambda ip: (ip.version, ip))
    open_ports = tuple(sorted(open_ports))
    return NodeAccess(
        node=node.name,
        zone=node.zone,
        internal_addresses=unicast_addresses(node.addresses),
        external_addresses=unicast_addresses(node.external_addresses),
        port_addresses=tuple(map(str, addresses[::2])),
        forwarding_addresses=tuple(map(str, addresses[1::2])),
        open_ports=open_ports,
        host_ports=host_ports,
        dns_addresses=settings.dns_addresses if ("UDP", DNS_PORT) in open_ports else (),
    )


def describe(ports: Sequence[OpenPort]) -> str:
    """Return a text such as "TCP 80, UDP 53", which is cut after a few ports."""
    named = ", ".join(f"{protocol} {number}" for protocol, number in ports[:5])
    return f"{named} and {len(ports) - 5} more" if len(ports) > 5 else named


def _is_valid(port: OpenPort) -> bool:
    return port.protocol in PORT_PROTOCOLS and 0 < port.port < 65536


def _api_ports(node: Node, slices: Iterable[EndpointSlice]) -> Iterator[OpenPort]:
    for listed in slices:
        is_here = any(endpoint.address in node.addresses for endpoint in listed.endpoints)
        if is_here and (listed.service, listed.name) == (API_SERVICE, _API_SLICE):
            yield from (OpenPort(port.protocol, port.number) for port in listed.ports)


def _listening_ports(pod: Pod, node: Node, services: Iterable[Service]) -> Iterator[OpenPort]:
    """Yield the ports of a hostNetwork pod. A targetPort that is a name is among the declared."""
    for declared in pod.ports:
        if _addresses_for(declared, node):  # A port at 127.0.0.1 is meant for the node alone.
            yield OpenPort(declared.protocol, declared.number)
    for service in services:
        has_selector = service.selector and service.type != "ExternalName"
        if has_selector and service.selector.items() <= pod.labels.items():
            for port in service.ports:
                if isinstance(port.target, int):
                    yield OpenPort(port.protocol, port.target)


def _host_ports(pod: Pod, node: Node) -> dict[OpenPort, list[HostPort]]:
    """Return the mappings of each hostPort of a pod that has addresses."""
    pod_addresses = {family_of(address): address for address in unicast_addresses(pod.addresses)}
    mappings: dict[OpenPort, list[HostPort]] = {}
    for declared in pod.ports:
        port = OpenPort(declared.protocol, declared.host_port)
        if _is_valid(port) and _is_valid(port._replace(port=declared.number)):
            for address in _addresses_for(declared, node):
                if pod_address := pod_addresses.get(family_of(address)):
                    mapping = HostPort(address, *port, pod_address, declared.number)
                    mappings.setdefault(port, []).append(mapping)
    return mappings


def _addresses_for(declared: ContainerPort, node: Node) -> list[str]:
    """Return the Node's addresses at which a port answers. A hostIP may be anyone's address."""
    addresses = unicast_addresses((*node.addresses, *node.external_addresses))
    if not declared.host_address:
        return list(addresses)
    if _is_any(declared):
        family = family_of(declared.host_address)
        return [address for address in addresses if family_of(address) == family]
    return [
        address for address in unicast_addresses([declared.host_address]) if address in addresses
    ]


def _is_any(declared: ContainerPort) -> bool:
    with contextlib.suppress(ValueError):
        return ip_address(declared.host_address).is_unspecified
    return False


def _share(
    demands: Sequence[tuple[Pod, Collection[OpenPort]]], first: Iterable[OpenPort], most: int
) -> tuple[list[OpenPort], list[LeftOut]]:
    """Add the pods' ports to the first, up to the limit. Who asks for the least is served first."""
    by_namespace: Counter[str] = Counter()
    for pod, ports in demands:
        by_namespace[pod.namespace] += len(ports)

    def rank(demand: tuple[Pod, Collection[OpenPort]]) -> tuple[int, int, str]:
        pod, ports = demand
        return by_namespace[pod.namespace], len(ports), pod.full_name

    taken, left_out = dict.fromkeys(first), []
    for pod, ports in sorted(demands, key=rank):
        for port in ports:
            if len(taken) < most:
                taken[port] = None
        if refused := tuple(port for port in ports if port not in taken):
            left_out.append(LeftOut(pod, refused))
    return list(taken), left_out


def _merged(
    mappings: Sequence[tuple[Pod, Mapping[OpenPort, list[HostPort]]]], left_out: Iterable[LeftOut]
) -> tuple[HostPort, ...]:
    """Return one mapping for each address and port. A terminating pod yields to its successor."""
    refused = {port for _, ports in left_out for port in ports}
    chosen: dict[tuple[str, OpenPort], HostPort] = {}
    for _, by_port in sorted(mappings, key=lambda pair: (pair[0].terminating, pair[0].full_name)):
        for port in by_port.keys() - refused:
            for mapping in by_port[port]:
                chosen.setdefault((mapping.address, port), mapping)
    return tuple(sorted(chosen.values()))
