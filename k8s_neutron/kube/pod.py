"""The parsed Pod, with only the fields that k8s-neutron reads."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from k8s_neutron.kube.annotation_keys import PREFIX, PrefixedKeys, find_prefixed_keys
from k8s_neutron.kube.client import Json, Kube, KubeError, find
from k8s_neutron.kube.events import ObjectReference
from k8s_neutron.kube.informer import Kind
from k8s_neutron.runtime.sharing import shared, shared_mapping

VIF_ANNOTATION = "k8s-neutron.io/vif"
NETWORKS_ANNOTATION = "k8s.v1.cni.cncf.io/networks"
BANDWIDTH_ANNOTATIONS = ("kubernetes.io/ingress-bandwidth", "kubernetes.io/egress-bandwidth")
LONGEST_ANNOTATION = 2048

_MIRROR_ANNOTATION = "kubernetes.io/config.mirror"
_STATIC = "static-"
_MOST_SHARED_PORTS = 16  # A tenant's huge list is not to outlive its pod.
_OWN_NETWORK_STACK = re.compile("kata|gvisor|runsc")
_PORT_NAME = re.compile(r"([a-z0-9][a-z0-9-]*)/([a-z0-9][a-z0-9.-]*)(?:/.*)?")


class ContainerPort(NamedTuple):
    """A port that a container or a sidecar declares."""

    protocol: str  # As Kubernetes writes it: TCP, UDP or SCTP.
    number: int
    host_port: int = 0
    host_address: str = ""  # Kubernetes does not check this text.


@dataclass(frozen=True, slots=True)
class Pod:
    """A pod, as the controller and the daemon cache it. A tenant has written most of it."""

    namespace: str
    name: str
    uid: str
    node: str | None = None
    host_network: bool = False
    terminating: bool = False
    finished: bool = False
    # Only the mirror of a static pod has this. It is the UID by which kubelet knows that pod.
    static_uid: str | None = None
    # The addresses of the pod's present sandbox, whichever CNI plugin gave them.
    addresses: tuple[str, ...] = ()
    vif_annotation: str | None = None
    ports: tuple[ContainerPort, ...] = ()
    labels: Mapping[str, str] = field(default_factory=dict)
    # The numbers of container ports, by protocol and name.
    named_ports: Mapping[tuple[str, str], int] = field(default_factory=dict)
    networks: str = ""  # The annotation that asks for extra interfaces.
    # The other annotations that may concern k8s-neutron. handlers/pod/annotations/ reads them.
    annotations: Mapping[str, str] = field(default_factory=dict)
    # The UID of the StatefulSet that the pod names as its controller. Its author can write any.
    stateful_set: str | None = None
    prefixed_keys: PrefixedKeys = ()
    runtime_class: str = ""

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
            namespace=shared(metadata["namespace"]),
            name=metadata["name"],
            uid=metadata["uid"],
            node=shared(spec.get("nodeName") or None),
            host_network=bool(spec.get("hostNetwork")),
            terminating=bool(metadata.get("deletionTimestamp")),
            finished=status.get("phase") in ("Succeeded", "Failed"),
            static_uid=annotations.get(_MIRROR_ANNOTATION),
            addresses=tuple(address["ip"] for address in addresses if address.get("ip")),
            vif_annotation=annotations.get(VIF_ANNOTATION),
            ports=_ports(spec),
            labels=shared_mapping(metadata.get("labels") or {}),
            named_ports=shared_mapping(_named_ports(spec)),
            networks=annotations.get(NETWORKS_ANNOTATION, "").strip(),
            annotations=shared_mapping(_relevant_annotations(annotations)),
            stateful_set=_stateful_set(metadata),
            prefixed_keys=find_prefixed_keys(metadata, except_annotation=VIF_ANNOTATION),
            runtime_class=spec.get("runtimeClassName") or "",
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
        """Return the owner of the pod's ports: its UID, unless it is a static pod's mirror.

        A static pod outlives its mirrors, each of which has another UID.
        """
        if self.static_uid is None:
            return self.uid
        # The names count too, since a tenant can copy the mirror annotation to another pod.
        facts = f"{self.node}/{self.full_name}/{self.static_uid}"
        return _STATIC + hashlib.sha256(facts.encode(errors="replace")).hexdigest()[:32]

    @property
    def has_host_ports(self) -> bool:
        return any(port.host_port for port in self.ports)

    @property
    def has_own_network_stack(self) -> bool:
        """Return True if the runtime, by its class's name, avoids the namespace's netfilter."""
        return bool(_OWN_NETWORK_STACK.search(self.runtime_class))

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
    """Set or remove an annotation, and return False if the pod has gone.

    The patch goes through the status, past the webhooks for pods, since this pod may serve one.
    """
    change = {"metadata": {"uid": pod.uid, "annotations": {key: text}}}
    try:
        kube.patch(f"{pod.path}/status", change)
    except KubeError as error:
        if error.status in (404, 409) or "metadata.uid" in str(error):
            return False
        raise
    return True


def is_up_to_date(kube: Kube, pod: Pod) -> bool:
    """Ask the API server whether it still has the pod exactly as it is cached."""
    live = find(kube, pod.path)
    return live is not None and Pod.parse(live) == pod


def _sidecars(spec: Json) -> list[Json]:
    containers = spec.get("initContainers") or ()
    return [container for container in containers if container.get("restartPolicy") == "Always"]


def _ports(spec: Json) -> tuple[ContainerPort, ...]:
    def declared_by(containers: Iterable[Json]) -> Iterator[ContainerPort]:
        for container in containers:
            for port in container.get("ports") or ():
                numbers = port["containerPort"], port.get("hostPort") or 0
                yield ContainerPort(
                    shared(port.get("protocol") or "TCP"), *numbers, port.get("hostIP", "")
                )

    # kubelet maps no hostPort of a sidecar.
    of_sidecars = (port._replace(host_port=0) for port in declared_by(_sidecars(spec)))
    ports = (*declared_by(spec.get("containers") or ()), *of_sidecars)
    is_small = len(ports) <= _MOST_SHARED_PORTS and not any(port.host_address for port in ports)
    return shared(ports) if is_small else ports


def _named_ports(spec: Json) -> dict[tuple[str, str], int]:
    """Return the named ports. Of two with one name the first counts, as it does for a Service."""
    numbers: dict[tuple[str, str], int] = {}
    for container in (*(spec.get("containers") or ()), *_sidecars(spec)):
        for port in container.get("ports") or ():
            if port.get("name"):
                protocol = (port.get("protocol") or "TCP").lower()
                numbers.setdefault((protocol, port["name"]), port["containerPort"])
    return numbers


def pod_path(namespace: str, name: str) -> str:
    return f"/api/v1/namespaces/{namespace}/pods/{name}"


def split_name(text: str) -> tuple[str, str] | None:
    """Return the pod's namespace and name from a port's name, which anyone may have changed."""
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
    """Return the kind for an informer of one node's pods."""
    on_node = {"fieldSelector": f"spec.nodeName={node}"}
    return Kind("/api/v1/pods", Pod.parse, lambda pod: pod.full_name, on_node)


def find_on_node(kube: Kube, node: str, namespace: str, name: str) -> Pod | None:
    """Return a pod of this node. It lists, since a kubelet's get of a deleted pod is forbidden."""
    query = {"fieldSelector": f"spec.nodeName={node},metadata.name={name}", "limit": "1"}
    items = kube.get(f"/api/v1/namespaces/{namespace}/pods", query)["items"]
    return Pod.parse(items[0]) if items else None
