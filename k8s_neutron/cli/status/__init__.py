"""k8s-neutron status: shows the cluster at a glance, and all that is waiting.

If the cloud cannot be read, the report says so and shows the rest.
"""

import argparse
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from k8s_neutron.cli import kept_ports
from k8s_neutron.cli.cloud_view import RESOURCE_KINDS
from k8s_neutron.cli.connections import Connections
from k8s_neutron.cli.kinds import KINDS, Object, title_of
from k8s_neutron.cli.leader import is_waiting_for_cloud, live_leader
from k8s_neutron.cli.report import Report, Row, counted
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.cli.status import capacity, projects, waiting
from k8s_neutron.cli.status.kept_floating_ips import kept_floating_ips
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
    errors: list[str] = []

    def from_cloud(read: Callable[[Snapshot], Iterable[T]]) -> list[T]:
        """Read nothing after a failure: each try of a cloud that hangs takes a whole timeout."""
        try:
            return [] if errors else list(read(snapshot))
        except Problem as problem:
            errors.append(str(problem))
            return []

    waits = [*waiting.new_pods(snapshot.cluster), *waiting.in_service_table(snapshot)]
    waits += from_cloud(waiting.in_neutron)
    sections = {
        "nodes": from_cloud(capacity.nodes),
        "warm_pools": from_cloud(capacity.warm_pools),
        "subnet_pools": from_cloud(capacity.subnet_pools),
        "quotas": from_cloud(capacity.project_quotas),
        "projects": from_cloud(projects.tenant_projects),
        "kept_floating_ips": from_cloud(kept_floating_ips),
        "kept_ports": from_cloud(kept_ports.rows),
    }
    waits += from_cloud(waiting.in_octavia)
    sections["waiting"] = [
        {"object": title_of(obj), "for": lack, "why": _cause_of_wait(snapshot, obj)}
        for obj, lack in waits
    ]
    sections["warnings"] = list(_warnings(snapshot, {obj.uid for obj, _ in waits}))

    # The halt may still name an owner whose resources someone has deleted by hand.
    halted = gc_map.read(snapshot.cluster.kube).held
    owners = from_cloud(_owners_with_resources) if halted else []
    held = len(halted if errors else halted.intersection(owners))
    sections["unreadable"] = [{"message": error} for error in errors]

    summary = f"The leader is {leader}." if leader else "No controller is running: start one."
    is_offline = leader is not None and is_waiting_for_cloud(snapshot.cluster.kube, leader)
    if is_offline:
        summary += " It waits for the cloud, and at most hands out warm ports: see its log."
    summary += f" Waiting: {counted(len(waits), 'object')}."
    if held:
        summary += (
            f" Garbage collection is halted for {counted(held, 'object')}: see k8s-neutron gc."
        )
    if unreadable := sum(bool(row["problem"]) for row in sections["projects"]):
        summary += f" Unavailable: {counted(unreadable, 'project')}."
    is_good = bool(leader) and not (unreadable or waits or errors or held or is_offline)
    facts = {"leader": leader, "leader_waits_for_cloud": is_offline, "held_orphans": held}
    return Report(sections, summary, is_good, facts)


def _owners_with_resources(snapshot: Snapshot) -> Iterator[str]:
    for kind in RESOURCE_KINDS:
        if kind != SECRET:
            yield from (resource.owner for resource in snapshot.cloud.marked(kind))


def _cause_of_wait(snapshot: Snapshot, obj: Object) -> str:
    """Return the latest warning that best explains the wait.

    The warnings of k8s-neutron say more than kubelet's, which follow from them. An unknown
    annotation is never the cause.
    """
    if isinstance(obj, NetworkPolicy) and obj.uid in snapshot.policies_not_in_force:
        return snapshot.policies_not_in_force[obj.uid]
    events = sorted(
        snapshot.cluster.warnings_of(obj),
        key=lambda event: (event.reason != Reason.ANNOTATION_UNKNOWN, event.is_from_k8s_neutron),
    )
    return str(events[-1]) if events else ""


def _warnings(snapshot: Snapshot, waiting_uids: set[str]) -> Iterator[Row]:
    """Yield the other objects' warnings. An Event stays for an hour, so its cause may be over."""
    for kind in KINDS:
        for obj in snapshot.cluster.all(kind).values():
            if obj.uid in waiting_uids:
                continue
            for event in snapshot.cluster.warnings_of(obj):
                if event.is_from_k8s_neutron:
                    yield {"object": title_of(obj), "time": event.time, "message": str(event)}
