"""Finds the objects behind a workload's name or a DNS name."""

import re

from k8s_neutron.cli.cluster_view import ClusterView
from k8s_neutron.cli.kinds import NAMESPACE, POD, SERVICE, name_of, title_of
from k8s_neutron.cli.unreadable import Unreadable
from k8s_neutron.kube.pod import Pod
from k8s_neutron.kube.service import Service
from k8s_neutron.kube.workload import WORKLOADS_OF_PODS
from k8s_neutron.runtime.outcome import NotFound

_WORKLOADS = {
    word: kind
    for kind, short in (("Deployment", "deploy"), ("StatefulSet", "sts"), ("DaemonSet", "ds"))
    for word in (kind.lower(), f"{kind.lower()}s", f"{kind.lower()}.apps", short)
}
WORKLOAD_WORDS = sorted({kind.lower() for kind in _WORKLOADS.values()})
_DNS_NAME = re.compile(
    r"[a-z][a-z0-9-]{0,62}(\.[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?)*\.?", re.I | re.A
)
_DNS_FORMS = (
    "Write SERVICE, SERVICE.NAMESPACE or SERVICE.NAMESPACE.svc.DOMAIN, or one of these after "
    "the name of a StatefulSet's pod and a dot. For a host outside, write its address."
)


def is_workload(word: str) -> bool:
    return word.lower() in _WORKLOADS


def pods_of_workload(cluster: ClusterView, word: str, name: str, namespace: str) -> list[Pod]:
    """Return the pods that have not finished. The name may be NAMESPACE/NAME."""
    kind, (own, _, name) = _WORKLOADS[word.lower()], name.rpartition("/")
    namespace = own or namespace
    title = f"{kind.lower()}/{namespace}/{name[:253]}"
    if hidden := cluster.hidden(POD.source, namespace):
        raise Unreadable(title, hidden)
    owners = cluster.list_in(WORKLOADS_OF_PODS, namespace)
    uids = {uid for uid, owner in owners.items() if (owner.kind, owner.name) == (kind, name)}
    pods = [pod for pod in cluster.pods.values() if pod.uid in uids and not pod.finished]
    if not pods:
        raise NotFound(f"No pod belongs to {title}. Check its name and replicas with kubectl get.")
    return sorted(pods, key=name_of)


def is_dns_name(text: str) -> bool:
    return bool(_DNS_NAME.fullmatch(text))


def resolve(cluster: ClusterView, dns_name: str, home: str) -> Service | Pod:
    """Return what a client in the namespace home finds under this name, by its search path."""
    labels = dns_name.lower().rstrip(".").split(".")
    is_full = "svc" in labels[2:4]
    if is_full:
        labels = labels[: labels.index("svc", 2)]
    if len(labels) == 1:
        return cluster.require(SERVICE, labels[0], home)
    if len(labels) == 2 and not is_full and not cluster.hidden(SERVICE.source, home):
        beside = (each for each in cluster.services.values() if each.namespace == home)
        headless = next((s for s in beside if s.name == labels[1] and s.is_headless), None)
        if headless and (pod := _pod_behind(cluster, headless, labels[0])):
            return pod
    if len(labels) > 3 or not _may_exist(cluster, labels[-1]):
        raise NotFound(f"{dns_name[:80]!r} is the DNS name of no Service. {_DNS_FORMS}")
    service = cluster.require(SERVICE, labels[-2], labels[-1])
    if len(labels) == 2:
        return service
    if service.is_headless and (pod := _pod_behind(cluster, service, labels[0])):
        return pod
    need = f"That takes a ready pod named {labels[0]}, and {title_of(service)} must be headless"
    raise NotFound(f"{dns_name[:80]!r} is the DNS name of no pod. {need}.")


def _may_exist(cluster: ClusterView, namespace: str) -> bool:
    return (
        bool(cluster.hidden(NAMESPACE.source, namespace)) or namespace in cluster.namespace_called
    )


def _pod_behind(cluster: ClusterView, service: Service, name: str) -> Pod | None:
    endpoints = (each for listed in cluster.slices_of(service) for each in listed.endpoints)
    pods = (cluster.pod_at.get(endpoint.address) for endpoint in endpoints if endpoint.ready)
    return next((pod for pod in pods if pod and pod.name == name), None)
