"""Lists what the pods' Service tables hold for a Service or a Node."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from k8s_neutron.cli import service_faults
from k8s_neutron.cli.kinds import Object, title_of
from k8s_neutron.cli.report import Row
from k8s_neutron.cli.service_tables import KIND_IN_WORDS, ON_NO_NODE
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.cli.unreadable import unknown
from k8s_neutron.kube.node import NODES_BY_UID, Node
from k8s_neutron.kube.node_access import NODE_ACCESS, NodeAccess
from k8s_neutron.kube.service import Service
from k8s_neutron.proxy.backends import Place
from k8s_neutron.proxy.claims import Claim, FrontendKind, node_claims, service_claims
from k8s_neutron.runtime.addresses import family_of
from k8s_neutron.vif.service_table import Frontend


class TableRows(NamedTuple):
    """An object's rows, and a sentence on each thing that the rows lack."""

    rows: Sequence[Row] = ()
    sentences: Sequence[str] = ()


def of_object(snapshot: Snapshot, obj: Object) -> TableRows:
    if isinstance(obj, Service) and obj.is_proxied:
        return _of_service(snapshot, obj)
    return _of_node(snapshot, obj) if isinstance(obj, Node) else TableRows()


def _of_node(snapshot: Snapshot, node: Node) -> TableRows:
    if hidden := snapshot.cluster.hidden(NODE_ACCESS):
        return TableRows(sentences=[f"{unknown('What the node opens to pods', hidden)}."])
    access = snapshot.cluster.node_access.get(node.name) or NodeAccess(node.name)
    rows = [
        _row(claim, [node.name] if claim.kind is FrontendKind.NODE_LOCAL_DNS else [])
        for claim in node_claims(access, is_own_node=True)
    ]
    sentences = [] if access.port_addresses else [f"{service_faults.nothing_open(node)}."]
    return TableRows(rows, sentences)


def _of_service(snapshot: Snapshot, service: Service) -> TableRows:
    cluster, tables = snapshot.cluster, snapshot.tables
    table = tables.of(ON_NO_NODE)
    if service.uid in table.budget.left_out:
        return TableRows(sentences=[f"{service_faults.left_out(service)}."])
    zones = {name: access.zone for name, access in cluster.node_access.items()}
    slices = cluster.slices_of(service)
    names = sorted(node.name for node in cluster.nodes.values()) or [ON_NO_NODE]
    if cluster.hidden(NODES_BY_UID):  # Only a node with an endpoint can differ from the rest.
        with_endpoints = {endpoint.node for each in slices for endpoint in each.endpoints}
        names = [*sorted(filter(None, with_endpoints)), "any other node"]
    nodes_with: dict[Claim, list[str]] = {}
    for name in names:
        place = Place(name, zones.get(name, ""))
        for claim in set(service_claims(service, slices, place, tables.offer, table.way_to)):
            nodes_with.setdefault(claim, []).append(name)

    rows, sentences = [], list(_doubts(snapshot, service))
    for claim, nodes in sorted(nodes_with.items(), key=lambda item: (*item[0][:2], item[1])):
        entry = table.look_up(claim.frontend)
        assert entry
        if entry.owner != service.uid:
            other = cluster.services.get(entry.owner)
            owner = title_of(other) if other else f"node/{entry.owner}"
            sentences.append(f"Pods reach {owner} at {_describe(claim.frontend)}.")
        elif entry.kind is claim.kind:
            rows.append(_row(claim, [] if nodes == names else nodes))
    return TableRows(rows, list(dict.fromkeys(sentences)))


def _doubts(snapshot: Snapshot, service: Service) -> Iterator[str]:
    for port in service.ports:
        for family in map(family_of, service.addresses):
            if lack := service_faults.lack_of_endpoints(snapshot.cluster, service, port, family):
                yield f"{lack}."
    for address in service.external_ips:
        if lack := snapshot.tables.lack_of_offer(service, address):
            yield f"{lack}."
    if doubt := snapshot.tables.doubt_about_zones(service):
        yield f"{doubt}."


def _row(claim: Claim, only_on: list[str]) -> Row:
    frontend, translation = claim.frontend, claim.translation
    details = [f"from {cidr}" for cidr in translation.source_ranges]
    if translation.affinity:
        details.append(f"affinity for {translation.affinity.seconds} s")
    if not translation.backends:
        details.append("refused")
    address = frontend.address
    if claim.kind is FrontendKind.NODE_PORT:
        address = f"each node's IPv{family_of(address)}"
    return {
        "kind": KIND_IN_WORDS[claim.kind],
        "address": address,
        "protocol": frontend.protocol.lower(),
        "port": frontend.port,
        "only_on": only_on,
        "details": details,
        "backends": [_with_port(*backend) for backend in translation.backends],
    }


def _describe(frontend: Frontend) -> str:
    return f"{frontend.protocol.lower()} {_with_port(frontend.address, frontend.port)}"


def _with_port(address: str, port: int) -> str:
    return f"[{address}]:{port}" if family_of(address) == 6 else f"{address}:{port}"
