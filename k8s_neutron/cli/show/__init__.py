"""From an object to its resources in OpenStack, and back."""

import argparse
import contextlib
import re
from collections.abc import Iterable, Iterator
from ipaddress import ip_address, ip_network

from k8s_neutron.cli import kept_ports
from k8s_neutron.cli.cloud_view import FLOATING, KINDS, NETWORK, PORT, QOS, ROUTER, SUBNET, Resource
from k8s_neutron.cli.cluster_view import (
    POD,
    Object,
    kind_called,
    kind_of,
    name_of,
    selects,
    title_of,
)
from k8s_neutron.cli.connections import Connections
from k8s_neutron.cli.report import Report, Row
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.cloud.neutron.policy_groups import ADDRESS_GROUP, GROUP
from k8s_neutron.cloud.neutron.ports import KEPT
from k8s_neutron.config.sections import Config
from k8s_neutron.controller.cloud_resource import LOAD_BALANCER, SECRET
from k8s_neutron.controller.subnet_choice import choose_subnets
from k8s_neutron.kube.ingress import Ingress
from k8s_neutron.kube.namespace import Namespace
from k8s_neutron.kube.network_policy import NetworkPolicy
from k8s_neutron.kube.node import Node
from k8s_neutron.kube.pod import Pod
from k8s_neutron.kube.service import Service
from k8s_neutron.runtime.outcome import NotFound, Problem, UsageError
from k8s_neutron.runtime.reasons import Reason

_MAC = re.compile(r"([0-9a-f]{2}:){5}[0-9a-f]{2}")
_ID = re.compile(r"(?:tap|qvo|qvb|qbr|k8sw)?([0-9a-f]{8}[0-9a-f-]{0,28})")  # Or a device's name.

_Found = Iterable[Resource | None]


def run(config: Config, args: argparse.Namespace) -> Report:
    word, _, name = (args.what, "", args.name) if args.name else args.what.partition("/")
    kind, snapshot = kind_called(word), Connections(config).snapshot
    if kind and name:
        return of_name(snapshot, kind, name, args.namespace)
    if kind or args.name:
        fix = "Write pod, service, ingress, namespace, policy or node, and then its name."
        raise UsageError(f"{word[:80]!r} {'needs a name' if kind else 'is no kind'}. {fix}")
    return of_text(snapshot, args.what)


def of_name(snapshot: Snapshot, kind: str, name: str, namespace: str) -> Report:
    """Report on the object of this name, or on the port that is kept for a pod which has gone."""
    try:
        found = snapshot.cluster.require(kind, name, namespace)
    except NotFound:
        kept = (
            _kept_for(snapshot, name if "/" in name else f"{namespace}/{name}")
            if kind == POD
            else []
        )
        if not kept:
            raise
        resources = list(dict.fromkeys(filter(None, _of_ports(snapshot, kept))))
        said = " ".join(["The cluster has no such pod now.", *_describe_kept(snapshot, kept)])
        return _report(snapshot, [], resources, said)
    return of_object(snapshot, found)


def of_object(snapshot: Snapshot, found: Object) -> Report:
    resources = list(dict.fromkeys(filter(None, _resources_of(snapshot, found))))
    said = [] if resources else [f"OpenStack has nothing for {title_of(found)}."]
    if isinstance(found, Pod):
        said += [*_describe_kept(snapshot, resources), _why_waiting(snapshot, found)]
    return _report(snapshot, [found], resources, " ".join(filter(None, said)))


def of_text(snapshot: Snapshot, text: str) -> Report:
    """The text is an address, a MAC, an id or its beginning, or the name of a node's device."""
    resources, objects = _look_up(snapshot, text.strip().lower())
    objects = [*objects, *filter(None, map(snapshot.object_of, resources))]
    if not (resources or objects):
        project = snapshot.cloud.neutron.project_name
        raise NotFound(f"Nothing in the cluster, or in the project {project}, has {text}.")
    said = " ".join(_describe_kept(snapshot, resources))
    if not (objects or said):
        said = "No object of this cluster stands behind it."
    return _report(snapshot, list({each.uid: each for each in objects}.values()), resources, said)


def _describe_kept(snapshot: Snapshot, resources: Iterable[Resource]) -> Iterator[str]:
    """Yield a sentence for each kept port that is, or whose floating IP is, a given resource."""
    ids = {found.raw.get("port_id") if found.kind == FLOATING else found.id for found in resources}
    for port in kept_ports.all_kept(snapshot):
        if port.id in ids:
            yield kept_ports.describe(snapshot, port)


def _kept_for(snapshot: Snapshot, pod_name: str) -> list[Resource]:
    return [port for port in kept_ports.all_kept(snapshot) if port.name == pod_name]


def _why_waiting(snapshot: Snapshot, pod: Pod) -> str:
    """Return why a pod has no address yet, or nothing if it has one or needs none."""
    if pod.addresses or pod.terminating or pod.finished or pod.host_network:
        return ""
    if pod.node is None:
        return "The pod gets a port once it is scheduled to a node."
    notices = snapshot.cluster.notices.get(pod.subject.uid, [])
    warnings = [notice for notice in notices if notice.reason != Reason.ANNOTATION_UNKNOWN]
    # Ours say more than kubelet's, which follow from them.
    causes = [warning for warning in warnings if warning.is_ours] or warnings
    said = " ".join(f"{cause.reason}: {cause.message}" for cause in causes)
    return f"The pod has no address yet. {said or 'No Event says why: run k8s-neutron status.'}"


def _report(
    snapshot: Snapshot, objects: list[Object], resources: list[Resource], said: str
) -> Report:
    sections: dict[str, list[Row]] = {
        "objects": [{"kind": kind_of(e), "name": name_of(e), "uid": e.uid} for e in objects],
        "resources": [row for each in resources for row in _rows(snapshot, each)],
    }
    return Report(sections, said)


def _rows(snapshot: Snapshot, found: Resource) -> Iterator[Row]:
    def row(kind: str, its_id: str, name: str, status: str, details: list[str]) -> Row:
        named = {"kind": kind, "id": its_id, "name": name}
        return {**named, "ours": found.mark is not None, "status": status, "details": details}

    details = [*found.addresses, *found.ranges]
    if found.kind == PORT:
        details += filter(None, (found.raw["mac_address"], found.host))
        if found.purpose == KEPT:
            details.append("kept")
        if found.status == "DOWN" and not found.is_of_instance and snapshot.balancer_on(found):
            details.append("Octavia's, and never plugged")
    yield row(found.kind, found.id, found.name, found.status, details)
    if found.kind == LOAD_BALANCER:
        parts = snapshot.parts_of(found)
        for door in parts.listeners:
            yield row("listener", door.id, "", door.status, [f"{door.protocol} {door.number}"])
        for pool in parts.pools:
            yield row("pool", pool.id, pool.name, pool.status, [pool.balancing.algorithm])
            for member, state in sorted(pool.members.items()):
                pod = snapshot.cluster.pod_at.get(member.address)
                where = [f"{member.address} {member.port}"]
                yield row("member", state.id, pod.full_name if pod else "", state.status, where)


def _resources_of(snapshot: Snapshot, found: Object) -> _Found:
    match found:
        case Pod():
            return _of_ports(
                snapshot, [*snapshot.ports_of(found), *_kept_for(snapshot, found.full_name)]
            )
        case Node():
            return _of_ports(snapshot, snapshot.ports_of(found))
        case Service() | Ingress():
            return _of_balancer(snapshot, found)
        case Namespace():
            return _of_namespace(snapshot, found)
        case NetworkPolicy():
            return _of_policy(snapshot, found)


def _of_ports(snapshot: Snapshot, ports: list[Resource]) -> _Found:
    for port in ports:
        yield port
        yield from snapshot.floating_ips_on(port.id)
        yield snapshot.cloud.get(NETWORK, port.raw["network_id"])
        yield from (snapshot.cloud.get(SUBNET, each["subnet_id"]) for each in port.raw["fixed_ips"])
        yield from (snapshot.cloud.get(GROUP, each) for each in port.group_ids)
        if policy_id := port.raw.get("qos_policy_id"):
            yield snapshot.cloud.get(QOS, policy_id)


def _of_balancer(snapshot: Snapshot, found: Service | Ingress) -> _Found:
    if balancer := snapshot.balancer_of(found):
        yield balancer
        yield snapshot.cloud.get(PORT, balancer.raw["vip_port_id"])
        yield from snapshot.floating_ips_on(balancer.raw["vip_port_id"])
    for kind in (FLOATING, SECRET if isinstance(found, Ingress) else GROUP):
        yield from (each for each in snapshot.cloud.ours(kind) if each.owner == found.uid)


def _of_namespace(snapshot: Snapshot, namespace: Namespace) -> _Found:
    ids = [each.id for each in snapshot.cloud.ours(NETWORK) if each.owner == namespace.uid]
    with contextlib.suppress(Problem):  # It names what is not on offer.
        chosen = choose_subnets(namespace.subnet, snapshot.topology)
        ids += [chosen.network.id] if chosen else []
    for network_id in ids:
        yield snapshot.cloud.get(NETWORK, network_id)
        yield from snapshot.subnets_of(network_id)
        for each in (e for e in snapshot.router_ports if e.network_id == network_id):
            yield snapshot.cloud.get(PORT, each.id)
            yield snapshot.cloud.get(ROUTER, each.router_id)
    yield from _pods_ports(snapshot, (e for e in _pods(snapshot) if e.namespace == namespace.name))
    yield from (p for p in kept_ports.all_kept(snapshot) if p.name.startswith(f"{namespace.name}/"))


def _of_policy(snapshot: Snapshot, policy: NetworkPolicy) -> _Found:
    for group in (
        each for each in snapshot.cloud.ours(GROUP) if snapshot.object_of(each) is policy
    ):
        yield group
        rules = group.raw["security_group_rules"]
        yield from (
            snapshot.cloud.get(ADDRESS_GROUP, each.get("remote_address_group_id")) for each in rules
        )
    yield from _pods_ports(snapshot, (each for each in _pods(snapshot) if selects(policy, each)))


def _pods(snapshot: Snapshot) -> list[Pod]:
    return sorted(snapshot.cluster.pods.values(), key=name_of)


def _pods_ports(snapshot: Snapshot, pods: Iterable[Pod]) -> _Found:
    return map(snapshot.port_of, pods)


def _look_up(snapshot: Snapshot, text: str) -> tuple[list[Resource], list[Object]]:
    with contextlib.suppress(ValueError):
        return _at_address(snapshot, str(ip_address(text.strip("[]"))))
    if _MAC.fullmatch(text):
        ports = dict.fromkeys([*snapshot.ports, *snapshot.cloud.all(PORT)])
        return [each for each in ports if each.raw["mac_address"].lower() == text], []
    if start := _ID.fullmatch(text):
        return _with_id(snapshot, start[1]), []
    raise UsageError(
        f"{text[:80]!r} is no address and no id. Name an object with its kind, as in: "
        "k8s-neutron show pod shop/web-0",
    )


def _at_address(snapshot: Snapshot, address: str) -> tuple[list[Resource], list[Object]]:
    cloud, cluster = snapshot.cloud, snapshot.cluster
    holders = (*cloud.all(FLOATING), *cloud.all(LOAD_BALANCER), *snapshot.ports, *cloud.all(PORT))
    resources = list(dict.fromkeys(each for each in holders if address in each.addresses))
    objects: list[Object] = [e for e in cluster.services.values() if address in e.addresses]
    objects += [each for each in cluster.nodes.values() if address in each.addresses]
    objects += filter(None, [cluster.pod_at.get(address)])
    if not (resources or objects):  # Then at least whose range it is in.
        subnets = (
            each for each in cloud.all(SUBNET) if each.raw["network_id"] in snapshot.network_ids
        )
        resources = [e for e in subnets if ip_address(address) in ip_network(e.raw["cidr"])]
    return resources, objects


def _with_id(snapshot: Snapshot, start: str) -> list[Resource]:
    def has_it(found: Resource) -> bool:
        fields = "listeners", "pools", "security_group_rules"
        parts = (each["id"] for field in fields for each in found.raw.get(field) or ())
        return any(each.startswith(start) for each in (found.id, *parts))

    for kind in sorted(
        KINDS, key=lambda each: each in (LOAD_BALANCER, SECRET)
    ):  # These may be down.
        if found := list(filter(has_it, snapshot.cloud.all(kind))):
            return found
    return list(filter(has_it, snapshot.ports))
