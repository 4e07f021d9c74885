"""k8s-neutron show: finds an object's resources in OpenStack, or a resource's object.

For a Service or a Node, it also lists the entries of the pods' Service tables. For a policy it
lists the rules, and for pods their policies. Those parts need no cloud.
"""

import argparse
from collections.abc import Iterable, Iterator, Mapping, Sequence

from k8s_neutron.cli import kept_ports, kinds, names
from k8s_neutron.cli.cloud_view import FLOATING_IP, Resource
from k8s_neutron.cli.connections import Connections
from k8s_neutron.cli.kinds import Object, Policy, kind_called, title_of
from k8s_neutron.cli.report import Report, Row, some
from k8s_neutron.cli.show import offer_rows, policy_rows, related, reverse_lookup, rows, table_rows
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.cli.unreadable import OPENSTACK, Unreadable, unknown
from k8s_neutron.cli.warning_events import WARNINGS
from k8s_neutron.config.sections import Config
from k8s_neutron.kube.namespace import Namespace
from k8s_neutron.kube.pod import Pod
from k8s_neutron.runtime.outcome import NotFound, UsageError
from k8s_neutron.runtime.reasons import Reason


def run(config: Config, args: argparse.Namespace) -> Report:
    return answer(Connections(config).snapshot, args)


def answer(snapshot: Snapshot, args: argparse.Namespace) -> Report:
    if args.name:
        return of_name(snapshot, args.what, args.name, args.namespace)
    word, _, name = args.what.partition("/")
    if kind_called(word) or names.is_workload(word):
        return of_name(snapshot, word, name, args.namespace)
    if names.is_dns_name(args.what) and not reverse_lookup.is_of_cloud(args.what.lower()):
        return _of_objects(snapshot, [names.resolve(snapshot.cluster, args.what, args.namespace)])
    return of_text(snapshot, args.what)


def of_name(snapshot: Snapshot, kind_word: str, name: str, namespace: str) -> Report:
    """Report on the object of this name, or on the port that is kept for a pod which has gone."""
    kind, is_workload = kind_called(kind_word), names.is_workload(kind_word)
    if is_workload and name:
        pods = names.pods_of_workload(snapshot.cluster, kind_word, name, namespace)
        return _of_objects(snapshot, pods)
    if not (kind and name):
        message = f"{kind_word[:80]!r} {'needs a name' if kind or is_workload else 'is no kind'}."
        known = ", ".join(sorted((*(known.name for known in kinds.KINDS), *names.WORKLOAD_WORDS)))
        raise UsageError(f"{message} Write a kind and then a name. The kinds are: {known}")
    try:
        obj = snapshot.cluster.require(kind, name, namespace)
    except NotFound:
        if not (kind is kinds.POD and snapshot.has_cloud):
            raise
        snapshot.cloud.go_on_without_octavia()
        ports = kept_ports.kept_for(snapshot, name if "/" in name else f"{namespace}/{name}")
        if not ports:
            raise
        sentences = ["The cluster has no such pod now.", *_describe_kept(snapshot, ports)]
        return _report(snapshot, [], related.of_ports(snapshot, ports), sentences)
    return _of_objects(snapshot, [obj])


def of_text(snapshot: Snapshot, text: str) -> Report:
    """Report on what has this address, MAC address, id, start of an id, or device name."""
    if snapshot.has_cloud:
        snapshot.cloud.go_on_without_octavia()
    resources, objects = reverse_lookup.look_up(snapshot, text.strip().lower())
    if not snapshot.has_cloud:
        if not objects:
            hidden = filter(None, (snapshot.cluster.hidden(kinds.SERVICE.source), OPENSTACK))
            raise Unreadable(f"What has {text}", " or ".join(hidden))
        return _report(snapshot, objects, [], [])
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


def _of_objects(snapshot: Snapshot, objects: Sequence[Object]) -> Report:
    """Report on one object, or on the pods of a workload."""
    first, pods = objects[0], [obj for obj in objects if isinstance(obj, Pod)]
    resources, sentences = _in_cloud(snapshot, objects) if snapshot.has_cloud else ([], [])
    causes = (_cause_of_wait(snapshot, pod) for pod in pods)
    sentences += dict.fromkeys(filter(None, causes))
    table = table_rows.of_object(snapshot, first)
    more: dict[str, Sequence[Row]] = {}
    more["policies"], on_policies = policy_rows.of_pods(snapshot, pods)
    if isinstance(first, Policy):
        more["rules"], on_policies = policy_rows.of_policy(snapshot, first)
    if isinstance(first, Namespace) and snapshot.has_cloud:
        more["offers"] = offer_rows.of_namespace(snapshot, first)
    sentences += *table.sentences, *on_policies
    return _report(snapshot, objects, resources, sentences, table.rows, more)


def _in_cloud(snapshot: Snapshot, objects: Sequence[Object]) -> tuple[list[Resource], list[str]]:
    """Return the objects' resources, and what there is to say about them."""
    snapshot.cloud.go_on_without_octavia()
    first, found = objects[0], (related.of_object(snapshot, obj) for obj in objects)
    resources = list(dict.fromkeys(resource for each in found for resource in each))
    is_nothing = not (resources or snapshot.cloud.octavia_failure)
    titles = some([title_of(obj) for obj in objects])
    sentences = [f"OpenStack has nothing for {titles}."] if is_nothing else []
    if isinstance(first, Namespace) and (first.project or snapshot.project_records.names):
        sentences.append(f"The namespace is in the project {snapshot.project_name_of(first)}.")
    if isinstance(first, Pod):
        sentences += _describe_kept(snapshot, resources)
    return resources, sentences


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
    if hidden := snapshot.cluster.hidden(WARNINGS, pod.namespace):
        return f"{unknown('Why the pod has no address yet', hidden)}."
    events = snapshot.cluster.warnings_of(pod)
    events = [event for event in events if event.reason != Reason.ANNOTATION_UNKNOWN]
    # The warnings of k8s-neutron say more than kubelet's, which follow from them.
    causes = [event for event in events if event.is_from_k8s_neutron] or events
    advice = "run k8s-neutron status" if snapshot.has_cloud else "ask the operator"
    explanation = " ".join(map(str, causes)) or f"No Event says why: {advice}."
    return f"The pod has no address yet. {explanation}"


def _report(
    snapshot: Snapshot,
    objects: Iterable[Object],
    resources: list[Resource],
    sentences: list[str],
    translations: Sequence[Row] = (),
    more: Mapping[str, Sequence[Row]] | None = None,
) -> Report:
    sections: dict[str, Sequence[Row]] = {
        "objects": [rows.of_object(obj) for obj in objects],
        "service_table": translations,
        "resources": [
            row for resource in resources for row in rows.of_resource(snapshot, resource)
        ],
    }
    sections |= {title: each for title, each in (more or {}).items() if each}
    if not snapshot.has_cloud:
        sentences = [*sentences, f"{unknown('What the cloud has', OPENSTACK)}."]
    elif failure := snapshot.cloud.octavia_failure:
        sentences = [*sentences, f"Load balancers are not shown. {failure}"]
    return Report(sections, " ".join(sentences))
