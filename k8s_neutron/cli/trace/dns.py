"""Works out whether a pod can ask the cluster's DNS servers."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from k8s_neutron.cli.kinds import SERVICE, title_of
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.cli.trace import ends, intent, service_table, walk
from k8s_neutron.cli.trace.model import BLOCKED, PARTLY, UNKNOWN, End, Hop, TracePath, Traffic
from k8s_neutron.cli.trace.packet import Packet
from k8s_neutron.cli.unreadable import OPENSTACK, unknown
from k8s_neutron.kube.network_policy import EGRESS
from k8s_neutron.kube.pod import Pod
from k8s_neutron.runtime.addresses import family_of
from k8s_neutron.runtime.protocols import DNS_PORT

QUERY = Traffic("udp", DNS_PORT)

_NAMESPACE, _USUAL_NAME = "kube-system", "kube-dns"


class DnsPath(NamedTuple):
    """A DNS server that kubelet may have given to a pod, and the way of a query to it."""

    server: End
    path: TracePath


class Lookup(NamedTuple):
    """The hop at which a pod fails to look a name up, if it does, and notes on its queries."""

    hops: Sequence[Hop] = ()
    notes: Sequence[str] = ()


def look_up(snapshot: Snapshot, sender: End, name: str | None) -> Lookup:
    """Without a name, the connection needs no DNS, and so there are only notes."""
    if sender.pod is None:
        return Lookup()
    if hidden := snapshot.cluster.hidden(SERVICE.source, _NAMESPACE):
        return _at_hidden_servers(snapshot, sender.pod, name, hidden)
    paths = _paths_from(snapshot, sender, sender.pod)
    return Lookup(_resolving(sender, name, paths) if name else (), list(_notes(sender, paths)))


def _at_hidden_servers(snapshot: Snapshot, pod: Pod, name: str | None, hidden: str) -> Lookup:
    """The commonest mistake shows without the servers: no rule has their port."""
    servers = End("the usual DNS servers", "", hidden=hidden, namespace=_NAMESPACE)
    packet = Packet(snapshot, pod, EGRESS, servers, QUERY)
    doubt = unknown(f"Whether {title_of(pod)} can look up names", hidden)
    intended = intent.of_policies(packet)
    if intended.allows is not False or intended.may_be_allowed:
        return Lookup(notes=[f"{doubt}."] if name else ())
    why = f"{intended.sentence}, in {_NAMESPACE}. {doubt}"
    return Lookup([Hop("resolve", name, UNKNOWN, why, cause=why)] if name else (), [f"{why}."])


def _paths_from(snapshot: Snapshot, sender: End, pod: Pod) -> list[DnsPath]:
    """Return the ways to the cluster's DNS Service and to the cache on the pod's node."""
    senders = [replace(sender, address=address) for address in pod.addresses] or [sender]
    paths = []
    for addresses in _servers(snapshot, sender):
        for server, client in itertools.product(addresses, senders):
            if family_of(server.address) == family_of(client.address):
                paths.append(DnsPath(server, walk.follow(snapshot, client, server, QUERY)))
                break
    return paths


def _notes(sender: End, paths: list[DnsPath]) -> Iterator[str]:
    for server, path in paths:
        if path.verdict in (BLOCKED, PARTLY):
            share = "All" if path.verdict == BLOCKED else "Some"
            yield f"{share} DNS queries from {sender.title} to {server.title} fail. {path.cause}."


def _resolving(sender: End, name: str, paths: list[DnsPath]) -> list[Hop]:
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
    node, hidden = service_table.translating_node(sender), "" if snapshot.has_cloud else OPENSTACK
    if access := snapshot.cluster.node_access.get(node or ""):
        yield [
            End(f"the DNS cache on node/{node}", address, hidden=hidden)
            for address in access.dns_addresses
        ]
