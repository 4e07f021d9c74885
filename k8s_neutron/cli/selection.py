"""Matches the selectors of policies with pods, also where some labels cannot be read."""

from collections.abc import Iterable, Mapping

from k8s_neutron.cli.cluster_view import ClusterView, is_namespace_name
from k8s_neutron.cli.kinds import Policy
from k8s_neutron.kube.cluster_policy import ClusterPolicy
from k8s_neutron.kube.namespace import NAMESPACES_BY_UID
from k8s_neutron.kube.network_policy import PodPeer
from k8s_neutron.kube.pod import PODS_BY_IDENTITY, Pod
from k8s_neutron.kube.selector import Selector

Match = bool | str  # A text names what would tell, and may not be read.

_NAME_LABEL = "kubernetes.io/metadata.name"  # Kubernetes keeps it on every namespace.


def all_of(matches: Iterable[Match]) -> Match:
    found = list(matches)
    return False not in found and next((each for each in found if each is not True), True)


def any_of(matches: Iterable[Match]) -> Match:
    found = list(matches)
    return True in found or next(filter(None, found), False)


def subject_of(policy: Policy) -> PodPeer:
    if isinstance(policy, ClusterPolicy):
        return policy.pods
    return PodPeer(policy.namespace, pods=policy.selector)


def has_namespace(cluster: ClusterView, peer: PodPeer, namespace: str) -> Match:
    if peer.namespace is not None:
        return peer.namespace == namespace
    on_name = tuple(each for each in peer.namespaces.requirements if each.key == _NAME_LABEL)
    if not Selector(on_name).matches({_NAME_LABEL: namespace}):
        return False
    if on_name == peer.namespaces.requirements:
        return True
    labels = cluster.labels_of(namespace)
    if labels is None:
        return cluster.hidden(NAMESPACES_BY_UID, namespace)
    return peer.namespaces.matches({**labels, _NAME_LABEL: namespace})


def has_pod(
    cluster: ClusterView, peer: PodPeer, namespace: str, labels: Mapping[str, str] | str
) -> Match:
    """Match a pod of this namespace. In place of its labels, a text may say what hides them."""
    if isinstance(labels, str):
        by_labels: Match = labels if peer.pods.requirements else True
    else:
        by_labels = peer.pods.matches(labels)
    return by_labels and all_of((has_namespace(cluster, peer, namespace), by_labels))


def pods_of(cluster: ClusterView, peer: PodPeer) -> tuple[list[Pod], list[str]]:
    """Return the pods that surely match, and what hides any others."""
    hidden, namespaces = [], set()
    named = dict(peer.namespaces.required_labels).get(_NAME_LABEL, ())
    names = [peer.namespace] if peer.namespace else list(filter(is_namespace_name, named))
    if not (peer.namespace or named):
        names = cluster.namespace_names()
        if cluster.hidden(NAMESPACES_BY_UID):
            hidden.append(cluster.hidden(PODS_BY_IDENTITY))
    for name in names:
        match = has_namespace(cluster, peer, name)
        if match is True:
            namespaces.add(name)
            hidden.append(cluster.hidden(PODS_BY_IDENTITY, name))
        elif match:
            hidden.append(match)
    pods = (pod for pod in cluster.pods.values() if pod.needs_port and pod.namespace in namespaces)
    matching = (pod for pod in pods if peer.pods.matches(pod.labels))
    return sorted(matching, key=lambda pod: pod.full_name), list(filter(None, hidden))


def cluster_policies_of(cluster: ClusterView, pod: Pod) -> list[tuple[ClusterPolicy, Match]]:
    """Return those that may select the pod, in the order of evaluation."""
    policies = sorted(cluster.cluster_policies.values(), key=lambda policy: policy.precedence)
    matches = ((each, has_pod(cluster, each.pods, pod.namespace, pod.labels)) for each in policies)
    return [(policy, match) for policy, match in matches if match and pod.needs_port]
