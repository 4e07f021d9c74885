"""The cluster at a glance. What cannot be read is named, and the rest is shown."""

import argparse
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from ipaddress import ip_network
from typing import TypeVar

from k8s_neutron.cli import kept_ports, quotas
from k8s_neutron.cli.cloud_view import KINDS, NETWORK, PORT, SUBNET
from k8s_neutron.cli.cluster_view import (
    INGRESS,
    NAMESPACE,
    NODE,
    POD,
    POLICY,
    SERVICE,
    Object,
    title_of,
)
from k8s_neutron.cli.connections import Connections
from k8s_neutron.cli.leader import live_leader
from k8s_neutron.cli.report import Report, Row, counted
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.cli.status import waiting
from k8s_neutron.cli.status.kept_floating_ips import kept_floating_ips
from k8s_neutron.cloud.neutron import ports, warm_ports
from k8s_neutron.config.sections import Config
from k8s_neutron.controller.cloud_resource import SECRET
from k8s_neutron.kube import gc_map
from k8s_neutron.kube.network_policy import NetworkPolicy
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.reasons import Reason

T = TypeVar("T")


def run(config: Config, args: argparse.Namespace) -> Report:
    connections = Connections(config)
    return report(connections.snapshot, live_leader(connections.kube))


def report(snapshot: Snapshot, leader: str | None) -> Report:
    troubles: dict[str, None] = {}

    def of_cloud(look: Callable[[Snapshot], Iterable[T]]) -> list[T]:
        """Each try of a cloud that hangs would take a whole timeout."""
        try:
            return [] if troubles else list(look(snapshot))
        except Problem as problem:
            troubles[str(problem)] = None
            return []

    waits = [*waiting.new_pods(snapshot.cluster), *of_cloud(waiting.in_neutron)]
    sections = {
        "nodes": of_cloud(_nodes),
        "warm_pools": of_cloud(_warm_pools),
        "subnet_pools": of_cloud(_subnet_pools),
        "quotas": of_cloud(_quotas),
        "kept_floating_ips": of_cloud(kept_floating_ips),
        "kept_ports": of_cloud(kept_ports.rows),
    }
    waits += of_cloud(waiting.in_octavia)
    sections["waiting"] = [
        {"object": title_of(each), "for": lack, "why": _last_word(snapshot, each)}
        for each, lack in waits
    ]
    sections["warnings"] = list(_warnings(snapshot, {each.uid for each, _ in waits}))
    stored = gc_map.read(snapshot.cluster.kube).held
    present = of_cloud(_owners) if stored else []
    held = len(stored if troubles else stored.intersection(present))
    sections["unreadable"] = [{"message": each} for each in troubles]

    said = f"The leader is {leader}." if leader else "No controller is at work: start one."
    said += f" Waiting: {counted(len(waits), 'object')}."
    if held:
        said += f" Collection is halted for {counted(held, 'object')}: see k8s-neutron gc."
    is_good = bool(leader) and not (waits or troubles or held)
    return Report(sections, said, is_good, {"leader": leader, "held_orphans": held})


def _owners(snapshot: Snapshot) -> Iterator[str]:
    """A halt may still name one whose resources someone has deleted by hand."""
    kinds = (each for each in KINDS if each != SECRET)
    return (each.owner for kind in kinds for each in snapshot.cloud.ours(kind))


def _nodes(snapshot: Snapshot) -> Iterator[Row]:
    pods = Counter(each.node for each in snapshot.cluster.pods.values() if each.needs_port)
    warm = Counter(uid for uid, _ in _free_warm_ports(snapshot))
    for node in sorted(snapshot.cluster.nodes.values(), key=lambda each: each.name):
        port = snapshot.port_of(node)
        yield {
            "name": node.name,
            "host": port and port.host,
            "port": port and port.status,
            "addresses": port.addresses[::2] if port else [],
            "pods": pods[node.name],
            "warm_ports": warm[node.uid],
        }


def _free_warm_ports(snapshot: Snapshot) -> list[tuple[str, str]]:
    """Each one's node and network."""
    free = (each for each in snapshot.cloud.ours(PORT, ports.WARM) if not snapshot.pod_on(each))
    return [(warm_ports.node_of(each.owner), each.raw["network_id"]) for each in free]


def _warm_pools(snapshot: Snapshot) -> list[Row]:
    rows: list[Row] = []
    for (uid, network_id), size in Counter(_free_warm_ports(snapshot)).items():
        node, network = snapshot.cluster.nodes.get(uid), snapshot.cloud.get(NETWORK, network_id)
        names = {"node": node.name if node else uid, "network": network and network.title}
        rows.append({**names, "ports": size})
    return sorted(rows, key=lambda row: (str(row["node"]), str(row["network"])))


def _subnet_pools(snapshot: Snapshot) -> Iterator[Row]:
    for pool in snapshot.topology.pools:
        subnets = [e for e in snapshot.cloud.all(SUBNET) if e.raw.get("subnetpool_id") == pool.id]
        lengths = (ip_network(each).prefixlen for each in pool.prefixes)
        room = sum(2 ** (pool.prefix_length - n) for n in lengths if n <= pool.prefix_length)
        yield {"name": pool.name, "ranges": pool.prefixes, "subnets": len(subnets), "limit": room}


def _quotas(snapshot: Snapshot) -> Iterator[Row]:
    for each in quotas.read(snapshot.cloud):
        yield {"resource": each.resource, "used": each.used, "limit": each.limit}


def _last_word(snapshot: Snapshot, found: Object) -> str:
    """Ours says more than kubelet's, which follows from it. An unknown key is never the cause."""
    if isinstance(found, NetworkPolicy) and found.uid in snapshot.policies_not_in_force:
        return snapshot.policies_not_in_force[found.uid]
    notices = sorted(
        snapshot.cluster.notices.get(found.subject.uid, ()),
        key=lambda notice: (notice.reason != Reason.ANNOTATION_UNKNOWN, notice.is_ours),
    )
    return f"{notices[-1].reason}: {notices[-1].message}" if notices else ""


def _warnings(snapshot: Snapshot, shown: set[str]) -> Iterator[Row]:
    """An Event stays for an hour, so its trouble may be over."""
    for kind in (NODE, NAMESPACE, POLICY, SERVICE, INGRESS, POD):
        for found in (each for each in snapshot.cluster.of_kind(kind) if each.uid not in shown):
            for each in (
                e for e in snapshot.cluster.notices.get(found.subject.uid, ()) if e.is_ours
            ):
                said = f"{each.reason}: {each.message}"
                yield {"object": title_of(found), "time": each.time, "message": said}
