"""The little that we need to know of a pod."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from k8s_neutron.kube.annotation_keys import PREFIX, PrefixedKeys, find_prefixed_keys
from k8s_neutron.kube.client import Json, Kube, KubeError
from k8s_neutron.kube.events import ObjectReference
from k8s_neutron.kube.informer import Kind

VIF_ANNOTATION = "k8s-neutron.io/vif"
NETWORKS_ANNOTATION = "k8s.v1.cni.cncf.io/networks"
BANDWIDTH_ANNOTATIONS = ("kubernetes.io/ingress-bandwidth", "kubernetes.io/egress-bandwidth")
LONGEST_ANNOTATION = 2048

_MIRROR_ANNOTATION = "kubernetes.io/config.mirror"
_STATIC = "static-"
_PORT_NAME = re.compile(r"([a-z0-9][a-z0-9-]*)/([a-z0-9][a-z0-9.-]*)(?:/.*)?")


@dataclass(frozen=True, slots=True)
class Pod:
    namespace: str
    name: str
    uid: str
    node: str | None = None
    host_network: bool = False
    terminating: bool = False
    finished: bool = False
    # Only for the mirror of a static pod: the UID by which kubelet knows that pod.
    static_uid: str | None = None
    # Those of its present sandbox, whichever CNI gave them.
    addresses: tuple[str, ...] = ()
    vif_annotation: str | None = None
    has_host_ports: bool = False
    labels: Mapping[str, str] = field(default_factory=dict)
    named_ports: Mapping[tuple[str, str], int] = field(default_factory=dict)  # By protocol too.
    networks: str = ""  # The annotation that asks for extra interfaces: a tenant's text.
    # The other annotations that may concern k8s-neutron. handlers/pod/annotations/ reads them.
    annotations: Mapping[str, str] = field(default_factory=dict)
    # The UID of the StatefulSet that it names as its controller. A pod's author can write any.
    stateful_set: str | None = None
    prefixed_keys: PrefixedKeys = ()

    @classmethod
    def parse(cls, raw: Json) -> "Pod":
        metadata, spec, status = raw["metadata"], raw["spec"], raw.get("status") or {}
        annotations = metadata.get("annotations") or {}
        has_lost_sandbox = any(
            (condition.get("type"), condition.get("status"))
            == ("PodReadyToStartContainers", "False")
            for condition in status.get("conditions") or ()
        )
        addresses = () if has_lost_sandbox else status.get("podIPs") or ()
        return cls(
            namespace=metadata["namespace"],
            name=metadata["name"],
            uid=metadata["uid"],
            node=spec.get("nodeName") or None,
            host_network=bool(spec.get("hostNetwork")),
            terminating=bool(metadata.get("deletionTimestamp")),
            finished=status.get("phase") in ("Succeeded", "Failed"),
            static_uid=annotations.get(_MIRROR_ANNOTATION),
            addresses=tuple(each["ip"] for each in addresses if each.get("ip")),
            vif_annotation=annotations.get(VIF_ANNOTATION),
            has_host_ports=any(
                port.get("hostPort")
                for container in spec.get("containers") or ()
                for port in container.get("ports") or ()
            ),
            labels=metadata.get("labels") or {},
            named_ports=_named_ports(spec),
            networks=annotations.get(NETWORKS_ANNOTATION, "").strip(),
            annotations=_relevant_annotations(annotations),
            stateful_set=_stateful_set(metadata),
            prefixed_keys=find_prefixed_keys(metadata, except_annotation=VIF_ANNOTATION),
        )

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def path(self) -> str:
        return pod_path(self.namespace, self.name)

    @property
    def subject(self) -> ObjectReference:
        # kubectl describe looks for a static pod's Events under kubelet's UID.
        return ObjectReference("Pod", self.name, self.static_uid or self.uid, self.namespace)

    @property
    def identity(self) -> str:
        """What a port belongs to: the UID, except that a static pod outlives its mirrors."""
        if self.static_uid is None:
            return self.uid
        # With the names, since a tenant can copy the mirror annotation to a pod of their own.
        facts = f"{self.node}/{self.full_name}/{self.static_uid}"
        return _STATIC + hashlib.sha256(facts.encode(errors="replace")).hexdigest()[:32]

    @property
    def needs_port(self) -> bool:
        return self.node is not None and not self.host_network and not self.finished


def _stateful_set(metadata: Json) -> str | None:
    for owner in metadata.get("ownerReferences") or ():
        if owner.get("controller") and owner.get("kind") == "StatefulSet":
            return str(owner.get("uid"))
    return None


def _relevant_annotations(annotations: Mapping[str, str]) -> dict[str, str]:
    """Return those with k8s-neutron's prefix and those for bandwidth, unless they are empty.

    A long value is cut, but stays over the limit, so that its reader refuses it.
    """
    relevant = {}
    for key, value in annotations.items():
        if key == VIF_ANNOTATION:
            continue
        if (key.startswith(PREFIX) or key in BANDWIDTH_ANNOTATIONS) and value.strip():
            relevant[key] = value.strip()[: LONGEST_ANNOTATION + 1]
    return relevant


def annotate(kube: Kube, pod: Pod, key: str, text: str | None) -> bool:
    """Through status, past the webhooks for pods: it may serve them. False if it has gone."""
    change = {"metadata": {"uid": pod.uid, "annotations": {key: text}}}
    try:
        kube.patch(f"{pod.path}/status", change)
    except KubeError as error:
        if error.status in (404, 409) or "metadata.uid" in str(error):
            return False
        raise
    return True


def _named_ports(spec: Json) -> dict[tuple[str, str], int]:
    """Of two with one name the first counts, as it does for a Service."""
    sidecars = (e for e in spec.get("initContainers") or () if e.get("restartPolicy") == "Always")
    ports = (p for e in (*(spec.get("containers") or ()), *sidecars) for p in e.get("ports") or ())
    return {
        ((port.get("protocol") or "TCP").lower(), port["name"]): port["containerPort"]
        for port in reversed(list(ports))
        if port.get("name")
    }


def pod_path(namespace: str, name: str) -> str:
    return f"/api/v1/namespaces/{namespace}/pods/{name}"


def split_name(text: str) -> tuple[str, str] | None:
    """The namespace and name in that of a port, which anyone in the project may have changed."""
    found = _PORT_NAME.fullmatch(text)
    return (found[1], found[2]) if found else None


def is_starting(pod: Pod) -> bool:
    """Return True if kubelet has yet to report the pod's addresses, and still means to start it."""
    return not (pod.addresses or pod.terminating)


def is_newcomer(pod: Pod) -> bool:
    """Return True for a starting pod that needs a port, and has no VIF annotation yet."""
    return pod.needs_port and is_starting(pod) and not pod.vif_annotation


def is_static(identity: str) -> bool:
    return identity.startswith(_STATIC)


PODS_BY_IDENTITY = Kind("/api/v1/pods", Pod.parse, lambda pod: pod.identity)


def pods_by_name(node: str) -> Kind[Pod]:
    on_node = {"fieldSelector": f"spec.nodeName={node}"}
    return Kind("/api/v1/pods", Pod.parse, lambda pod: pod.full_name, on_node)
