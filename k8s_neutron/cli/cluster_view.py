"""The cluster's objects. Each kind is listed once, when it is first asked for."""

from functools import cached_property
from typing import NamedTuple, TypeVar

from k8s_neutron.kube.client import Json, Kube
from k8s_neutron.kube.endpoints import ENDPOINT_SLICES_BY_UID, EndpointSlice
from k8s_neutron.kube.informer import Kind, read_all
from k8s_neutron.kube.ingress import INGRESSES_BY_UID, Ingress
from k8s_neutron.kube.namespace import NAMESPACES_BY_UID, Namespace
from k8s_neutron.kube.network_policy import POLICIES_BY_UID, NetworkPolicy
from k8s_neutron.kube.node import NODES_BY_UID, Node
from k8s_neutron.kube.pod import PODS_BY_IDENTITY, Pod
from k8s_neutron.kube.service import SERVICES_BY_UID, Service
from k8s_neutron.runtime.outcome import NotFound

T = TypeVar("T")

Object = Pod | Service | Ingress | NetworkPolicy | Namespace | Node
POD, SERVICE, INGRESS, POLICY = "pod", "service", "ingress", "policy"
NAMESPACE, NODE = "namespace", "node"
SANDBOX_FAILED = "FailedCreatePodSandBox"  # kubelet's.
_KINDS = {
    Pod: POD,
    Service: SERVICE,
    Ingress: INGRESS,
    NetworkPolicy: POLICY,
    Namespace: NAMESPACE,
    Node: NODE,
}
_SPELLINGS = {  # As kubectl has them.
    POD: "pod pods po",
    SERVICE: "service services svc",
    INGRESS: "ingress ingresses ing",
    POLICY: "policy policies networkpolicy networkpolicies netpol",
    NAMESPACE: "namespace namespaces ns",
    NODE: "node nodes no",
}


class Notice(NamedTuple):
    """An Event of the type Warning."""

    time: str
    key: str
    uid: str
    reason: str
    message: str
    is_ours: bool

    @classmethod
    def parse(cls, raw: Json) -> "Notice":
        metadata = raw["metadata"]
        return cls(
            time=raw.get("lastTimestamp") or raw.get("eventTime") or "",
            key=f"{metadata.get('namespace')}/{metadata['name']}",
            uid=raw["involvedObject"].get("uid") or "",
            reason=raw.get("reason") or "",
            message=raw.get("message") or "",
            is_ours=(raw.get("source") or {}).get("component") == "k8s-neutron",
        )


_NOTICES = Kind("/api/v1/events", Notice.parse, lambda e: e.key, {"fieldSelector": "type=Warning"})


class ClusterView:
    """Objects are by the owner that our marks name."""

    def __init__(self, kube: Kube) -> None:
        self.kube = kube

    @cached_property
    def pods(self) -> dict[str, Pod]:
        return self._list(PODS_BY_IDENTITY)

    @cached_property
    def namespaces(self) -> dict[str, Namespace]:
        return self._list(NAMESPACES_BY_UID)

    @cached_property
    def nodes(self) -> dict[str, Node]:
        return self._list(NODES_BY_UID)

    @cached_property
    def services(self) -> dict[str, Service]:
        return self._list(SERVICES_BY_UID)

    @cached_property
    def ingresses(self) -> dict[str, Ingress]:
        return self._list(INGRESSES_BY_UID)

    @cached_property
    def policies(self) -> dict[str, NetworkPolicy]:
        return self._list(POLICIES_BY_UID)

    @cached_property
    def notices(self) -> dict[str, list[Notice]]:
        """Those about the network, by their object's UID. The latest is last."""
        found: dict[str, list[Notice]] = {}
        for each in sorted(self._list(_NOTICES).values()):
            if each.is_ours or each.reason == SANDBOX_FAILED:
                found.setdefault(each.uid, []).append(each)
        return found

    @cached_property
    def pod_at(self) -> dict[str, Pod]:
        """By address."""
        pods = (each for each in self.pods.values() if each.needs_port)
        return {address: pod for pod in pods for address in pod.addresses}

    @cached_property
    def namespace_called(self) -> dict[str, Namespace]:
        return {each.name: each for each in self.namespaces.values()}

    @cached_property
    def _slices(self) -> list[EndpointSlice]:
        return list(self._list(ENDPOINT_SLICES_BY_UID).values())

    def slices_of(self, service: Service) -> list[EndpointSlice]:
        return [each for each in self._slices if each.service == service.full_name]

    def policies_of(self, pod: Pod) -> list[NetworkPolicy]:
        found = (each for each in self.policies.values() if selects(each, pod))
        return sorted(found, key=lambda each: each.name)

    def of_kind(self, kind: str) -> list[Object]:
        return list(getattr(self, _SPELLINGS[kind].split()[1]).values())

    def require(self, kind: str, name: str, namespace: str) -> Object:
        """The name may begin with its namespace."""
        is_whole = kind in (NAMESPACE, NODE) or "/" in name
        wanted = name if is_whole else f"{namespace}/{name}"
        known = {name_of(each): each for each in self.of_kind(kind)}
        if wanted in known:
            return known[wanted]
        elsewhere = [e for e in known if e.rpartition("/")[2] == name.rpartition("/")[2]]
        fix = f"Did you mean {elsewhere[0]}?" if elsewhere else "Check its name with kubectl get."
        raise NotFound(f"The cluster has no {kind} {wanted[:300]}. {fix}")

    def _list(self, kind: Kind[T]) -> dict[str, T]:
        return read_all(self.kube, kind)[0]


def selects(policy: NetworkPolicy, pod: Pod) -> bool:
    is_near = pod.needs_port and pod.namespace == policy.namespace
    return is_near and policy.selector.matches(pod.labels)


def kind_called(word: str) -> str | None:
    return next((kind for kind, words in _SPELLINGS.items() if word.lower() in words.split()), None)


def kind_of(found: Object) -> str:
    return _KINDS[type(found)]


def name_of(found: Object) -> str:
    return found.name if isinstance(found, Namespace | Node) else found.full_name


def title_of(found: Object) -> str:
    return f"{kind_of(found)}/{name_of(found)}"
