"""Turns a Service or a Node into the frontends that it claims, each with its translation."""

import contextlib
import enum
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from ipaddress import ip_network
from typing import NamedTuple

from k8s_neutron.kube.endpoint_choice import EndpointTarget
from k8s_neutron.kube.endpoints import EndpointSlice
from k8s_neutron.kube.external_ips import ExternalIpOffer
from k8s_neutron.kube.node_access import NodeAccess
from k8s_neutron.kube.service import MOST_PORTS, Service, ServicePort
from k8s_neutron.proxy.backends import Place, cluster_backends, local_backends
from k8s_neutron.runtime.addresses import family_of
from k8s_neutron.runtime.protocols import DNS_PORT
from k8s_neutron.vif.service_table import ANY_NODE, Affinity, Backend, Frontend, Translation

MOST_SOURCE_RANGES = 100


class FrontendKind(enum.IntEnum):
    """The reasons to claim a frontend. Of two claims, the one that is listed first wins."""

    CLUSTER_IP = enum.auto()
    OPEN_PORT = enum.auto()
    HOST_PORT = enum.auto()
    NODE_LOCAL_DNS = enum.auto()
    NODE_PORT = enum.auto()
    LOAD_BALANCER = enum.auto()
    EXTERNAL_IP = enum.auto()


class Claim(NamedTuple):
    """A frontend, with the translation that one object wants for it."""

    kind: FrontendKind
    frontend: Frontend
    translation: Translation


def service_claims(
    service: Service,
    slices: Sequence[EndpointSlice],
    place: Place,
    offer: ExternalIpOffer,
    way_to: Callable[[Frontend], Backend],
) -> Iterator[Claim]:
    """Yield a Service's claims. way_to turns an endpoint into the backend that leads to it."""
    ports = service.ports[:MOST_PORTS]

    def translations(pools: Iterable[frozenset[EndpointTarget]]) -> Iterator[Translation]:
        for port, pool in zip(ports, pools, strict=True):
            endpoints = (Frontend(address, port.protocol, number) for address, number in pool)
            backends = tuple(sorted(set(map(way_to, endpoints))))
            yield Translation(backends, _affinity(service, port))

    for cluster_ip in service.addresses if service.is_proxied else ():
        family = family_of(cluster_ip)
        # externalTrafficPolicy does not apply to pods, whichever address they call.
        outside = inside = list(translations(cluster_backends(ports, slices, family, place)))
        if service.is_local_inside:
            inside = list(translations(local_backends(ports, slices, family, place)))
        for port, translation in zip(ports, inside, strict=True):
            yield Claim(FrontendKind.CLUSTER_IP, _frontend(cluster_ip, port), translation)
        yield from _external_claims(service, family, offer, list(zip(ports, outside, strict=True)))


def _external_claims(
    service: Service,
    family: int,
    offer: ExternalIpOffer,
    translations: Sequence[tuple[ServicePort, Translation]],
) -> Iterator[Claim]:
    vips = _in_family(service.ingress_vips, family) if service.type == "LoadBalancer" else []
    ranges = _source_ranges(service, family)
    # Without an offer, one tenant could take every pod's traffic to any address.
    external_ips = list(filter(offer.includes, _in_family(service.external_ips, family)))
    for port, translation in translations:
        if port.node_port:
            frontend = Frontend(ANY_NODE[family], port.protocol, port.node_port)
            yield Claim(FrontendKind.NODE_PORT, frontend, translation)
        for address in vips:
            restricted = translation._replace(source_ranges=ranges)
            yield Claim(FrontendKind.LOAD_BALANCER, _frontend(address, port), restricted)
        for address in external_ips:
            yield Claim(FrontendKind.EXTERNAL_IP, _frontend(address, port), translation)


def node_claims(access: NodeAccess, is_own_node: bool) -> Iterator[Claim]:
    """Yield the claims that lead to a Node's open ports, its hostPorts and its DNS cache."""
    for port_address in access.port_addresses:
        for address in _in_family(access.internal_addresses, family_of(port_address))[:1]:
            for protocol, port in access.open_ports:
                frontend = Frontend(address, protocol, port)
                yield Claim(FrontendKind.OPEN_PORT, frontend, _to(port_address, port))
    # A hostPort leads straight to its pod, so that no tenant opens a port of the node itself.
    for address, protocol, port, pod_address, pod_port in access.host_ports:
        frontend = Frontend(address, protocol, port)
        yield Claim(FrontendKind.HOST_PORT, frontend, _to(pod_address, pod_port))
    for port_address in access.forwarding_addresses if is_own_node else ():
        for address in _in_family(access.dns_addresses, family_of(port_address)):
            for protocol in ("TCP", "UDP"):
                frontend = Frontend(address, protocol, DNS_PORT)
                yield Claim(FrontendKind.NODE_LOCAL_DNS, frontend, _to(port_address, DNS_PORT))


def _to(address: str, port: int) -> Translation:
    return Translation((Backend(address, port),))


def _frontend(address: str, port: ServicePort) -> Frontend:
    return Frontend(address, port.protocol, port.number)


def _in_family(addresses: Iterable[str], family: int) -> list[str]:
    return [address for address in addresses if family_of(address) == family]


def _affinity(service: Service, port: ServicePort) -> Affinity | None:
    if service.affinity_seconds is None:
        return None
    return Affinity(zlib.crc32(f"{service.uid}/{port.name}".encode()), service.affinity_seconds)


def _source_ranges(service: Service, family: int) -> tuple[str, ...]:
    ranges = set()
    for text in service.source_ranges[:MOST_SOURCE_RANGES]:
        with contextlib.suppress(ValueError):  # Older API servers have accepted padded numbers.
            ranges.add(str(ip_network(text.strip(), strict=False)))
    return tuple(sorted(_in_family(ranges, family)))
