"""Works out whether a pod can ask the cluster's DNS servers."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.cli.trace import ends, service_table, walk
from k8s_neutron.cli.trace.model import BLOCKED, PARTLY, End, Hop, TracePath, Traffic
from k8s_neutron.runtime.addresses import family_of
from k8s_neutron.runtime.protocols import DNS_PORT

QUERY = Traffic("udp", DNS_PORT)

_NAMESPACE, _USUAL_NAME = "kube-system", "kube-dns"


class DnsPath(NamedTuple):
    """A DNS server that kubelet may have given to a pod, and the way of a query to it."""

    server: End
    path: TracePath


def paths_from(snapshot: Snapshot, sender: End) -> list[DnsPath]:
    """Return the ways to the cluster's DNS Service and to the cache on the pod's node."""
    if sender.pod is None:
        return []
    senders = [replace(sender, address=address) for address in sender.pod.addresses] or [sender]
    paths = []
    for addresses in _servers(snapshot, sender):
        for server, client in itertools.product(addresses, senders):
            if family_of(server.address) == family_of(client.address):
                paths.append(DnsPath(server, walk.follow(snapshot, client, server, QUERY)))
                break
    return paths


def notes(sender: End, paths: list[DnsPath]) -> Iterator[str]:
    for server, path in paths:
        if path.verdict in (BLOCKED, PARTLY):
            share = "All" if path.verdict == BLOCKED else "Some"
            yield f"{share} DNS queries from {sender.title} to {server.title} fail. {path.cause}."


def resolving(sender: End, name: str, paths: list[DnsPath]) -> list[Hop]:
    """Return a hop that blocks if no server can tell the sender the name's address."""
    if not paths or any(path.verdict != BLOCKED for _, path in paths):
        return []
    why = f"{sender.title} cannot look up the name. {paths[0].path.cause}"
    return [Hop("resolve", name, BLOCKED, why)]


def _servers(snapshot: Snapshot, sender: End) -> Iterator[list[End]]:
    """Yield each server, at each of its addresses. The API does not tell which one a pod asks."""
    services = [
        service
        for service in snapshot.cluster.services.values()
        if service.namespace == _NAMESPACE
        and service.is_proxied
        and QUERY in map(Traffic.to, service.ports)
    ]
    if services:
        usual = min(services, key=lambda service: (service.name != _USUAL_NAME, service.created))
        yield ends.of_object(snapshot, usual)
    node = service_table.translating_node(sender)
    if access := snapshot.cluster.node_access.get(node or ""):
        yield [End(f"the DNS cache on node/{node}", address) for address in access.dns_addresses]
