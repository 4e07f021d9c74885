"""k8s-neutron show: finds an object's resources in OpenStack, or a resource's object.

For a Service or a Node, it also lists the entries of the pods' Service tables.
"""

import argparse
from collections.abc import Iterable, Iterator, Sequence

from k8s_neutron.cli import kept_ports, kinds
from k8s_neutron.cli.cloud_view import FLOATING_IP, Resource
from k8s_neutron.cli.connections import Connections
from k8s_neutron.cli.kinds import Object, kind_called, title_of
from k8s_neutron.cli.report import Report, Row
from k8s_neutron.cli.show import offer_rows, related, reverse_lookup, rows, table_rows
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.config.sections import Config
from k8s_neutron.kube.namespace import Namespace
from k8s_neutron.kube.pod import Pod
from k8s_neutron.runtime.outcome import NotFound, UsageError
from k8s_neutron.runtime.reasons import Reason


def run(config: Config, args: argparse.Namespace) -> Report:
    snapshot = Connections(config).snapshot
    if args.name:
        return of_name(snapshot, args.what, args.name, args.namespace)
    word, _, name = args.what.partition("/")
    if kind_called(word):
        return of_name(snapshot, word, name, args.namespace)
    return of_text(snapshot, args.what)


def of_name(snapshot: Snapshot, kind_word: str, name: str, namespace: str) -> Report:
    """Report on the object of this name, or on the port that is kept for a pod which has gone."""
    kind = kind_called(kind_word)
    if not (kind and name):
        message = f"{kind_word[:80]!r} {'needs a name' if kind else 'is no kind'}."
        known = ", ".join(sorted(known.name for known in kinds.KINDS))
        raise UsageError(f"{message} Write a kind and then a name. The kinds are: {known}")
    snapshot.cloud.go_on_without_octavia()
    try:
        obj = snapshot.cluster.require(kind, name, namespace)
    except NotFound:
        full_name = name if "/" in name else f"{namespace}/{name}"
        ports = kept_ports.kept_for(snapshot, full_name) if kind is kinds.POD else []
        if not ports:
            raise
        sentences = ["The cluster has no such pod now.", *_describe_kept(snapshot, ports)]
        return _report(snapshot, [], related.of_ports(snapshot, ports), sentences)
    return _of_object(snapshot, obj)


def of_text(snapshot: Snapshot, text: str) -> Report:
    """Report on what has this address, MAC address, id, start of an id, or device name."""
    snapshot.cloud.go_on_without_octavia()
    resources, objects = reverse_lookup.look_up(snapshot, text.strip().lower())
    for resource in resources:
        if owner := snapshot.object_of(resource):
            objects.append(owner)
    if not (resources or objects):
        if failure := snapshot.cloud.octavia_failure:  # A load balancer may have it.
            raise failure
        project = snapshot.cloud.neutron.project_name
        raise NotFound(f"Nothing in the cluster, or in the project {project}, has {text}.")
    sentences = list(_describe_kept(snapshot, resources))
    if not (objects or sentences or snapshot.cloud.octavia_failure):
        sentences.append("No object of this cluster stands behind this resource.")
    distinct_objects = {obj.uid: obj for obj in objects}.values()
    return _report(snapshot, distinct_objects, resources, sentences)


def _of_object(snapshot: Snapshot, obj: Object) -> Report:
    resources = related.of_object(snapshot, obj)
    is_nothing = not (resources or snapshot.cloud.octavia_failure)
    sentences = [f"OpenStack has nothing for {title_of(obj)}."] if is_nothing else []
    if isinstance(obj, Namespace) and (obj.project or snapshot.project_records.names):
        sentences.append(f"The namespace is in the project {snapshot.project_name_of(obj)}.")
    if isinstance(obj, Pod):
        sentences += _describe_kept(snapshot, resources)
        if cause := _cause_of_wait(snapshot, obj):
            sentences.append(cause)
    table = table_rows.of_object(snapshot, obj)
    offers = offer_rows.of_namespace(snapshot, obj) if isinstance(obj, Namespace) else []
    return _report(snapshot, [obj], resources, [*sentences, *table.sentences], table.rows, offers)


def _describe_kept(snapshot: Snapshot, resources: Iterable[Resource]) -> Iterator[str]:
    """Yield a sentence for each kept port that is, or whose floating IP is, a given resource."""
    ids = {
        resource.raw.get("port_id") if resource.kind == FLOATING_IP else resource.id
        for resource in resources
    }
    for port in kept_ports.all_kept(snapshot):
        if port.id in ids:
            yield kept_ports.describe(snapshot, port)


def _cause_of_wait(snapshot: Snapshot, pod: Pod) -> str | None:
    """Return why a pod has no address yet, or None if it has one or needs none."""
    if pod.addresses or pod.terminating or pod.finished or pod.host_network:
        return None
    if pod.node is None:
        return "The pod gets a port once it is scheduled to a node."
    events = snapshot.cluster.warnings_of(pod)
    events = [event for event in events if event.reason != Reason.ANNOTATION_UNKNOWN]
    # The warnings of k8s-neutron say more than kubelet's, which follow from them.
    causes = [event for event in events if event.is_from_k8s_neutron] or events
    explanation = " ".join(map(str, causes)) or "No Event says why: run k8s-neutron status."
    return f"The pod has no address yet. {explanation}"


def _report(
    snapshot: Snapshot,
    objects: Iterable[Object],
    resources: list[Resource],
    sentences: list[str],
    translations: Sequence[Row] = (),
    offers: Sequence[Row] = (),
) -> Report:
    sections = {
        "objects": [rows.of_object(obj) for obj in objects],
        "service_table": translations,
        "resources": [
            row for resource in resources for row in rows.of_resource(snapshot, resource)
        ],
    }
    if offers:
        sections["offers"] = offers
    if failure := snapshot.cloud.octavia_failure:
        sentences = [*sentences, f"Load balancers are not shown. {failure}"]
    return Report(sections, " ".join(sentences))
