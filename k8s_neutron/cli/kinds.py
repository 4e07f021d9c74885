"""The kinds of Kubernetes objects that the commands know. This is the only list of them.

A kind that is added here can be named in `show`, is found from the marks of its resources, and
has its Events listed by `status`. If the kind is also LoadBalanced, then `show`, `status`, `trace`
and `uninstall` treat it as they treat an Ingress.
"""

from dataclasses import dataclass
from typing import Generic, TypeVar

from k8s_neutron.cloud import mark
from k8s_neutron.cloud.neutron import ports
from k8s_neutron.cloud.neutron.egress_routers import EGRESS_PURPOSE
from k8s_neutron.cloud.neutron.namespace_network_model import NAMESPACE_PURPOSE
from k8s_neutron.kube.cluster_policy import CLUSTER_POLICIES_BY_UID, ClusterPolicy
from k8s_neutron.kube.informer import Kind
from k8s_neutron.kube.ingress import INGRESSES_BY_UID, Ingress
from k8s_neutron.kube.namespace import NAMESPACES_BY_UID, Namespace
from k8s_neutron.kube.network_policy import POLICIES_BY_UID, NetworkPolicy
from k8s_neutron.kube.node import NODES_BY_UID, Node
from k8s_neutron.kube.pod import PODS_BY_IDENTITY, Pod
from k8s_neutron.kube.service import SERVICES_BY_UID, Service

LoadBalanced = Service | Ingress  # An object of these kinds can have a load balancer.
Policy = NetworkPolicy | ClusterPolicy
Object = Pod | Policy | Namespace | Node | LoadBalanced

T = TypeVar("T", bound=Object, covariant=True)


@dataclass(frozen=True)
class ObjectKind(Generic[T]):
    """What the commands know about one kind of Kubernetes object."""

    name: str  # The commands print this word.
    aliases: tuple[str, ...]  # These are the other words that kubectl takes.
    parsed_type: type[T]
    source: Kind[T]  # Its key must be what marks name as the owner.
    purposes: tuple[str, ...] = ()  # A mark with such a purpose has the object as its owner.
    is_namespaced: bool = True


NODE = ObjectKind("node", ("nodes", "no"), Node, NODES_BY_UID, is_namespaced=False)
NAMESPACE = ObjectKind(
    "namespace",
    ("namespaces", "ns"),
    Namespace,
    NAMESPACES_BY_UID,
    purposes=(NAMESPACE_PURPOSE, EGRESS_PURPOSE),
    is_namespaced=False,
)
POLICY = ObjectKind(
    "policy",
    ("policies", "networkpolicy", "networkpolicies", "netpol", "networkpolicy.networking.k8s.io"),
    NetworkPolicy,
    POLICIES_BY_UID,
)
CLUSTER_POLICY = ObjectKind(
    "clusterpolicy",
    (
        "clusterpolicies",
        "clusternetworkpolicy",
        "clusternetworkpolicies",
        "cnp",
        "clusternetworkpolicy.policy.networking.k8s.io",
    ),
    ClusterPolicy,
    CLUSTER_POLICIES_BY_UID,
    is_namespaced=False,
)
SERVICE = ObjectKind(
    "service", ("services", "svc"), Service, SERVICES_BY_UID, purposes=(mark.SERVICE, ports.KEPT)
)
INGRESS = ObjectKind(
    "ingress", ("ingresses", "ing"), Ingress, INGRESSES_BY_UID, purposes=(mark.INGRESS,)
)
POD = ObjectKind("pod", ("pods", "po"), Pod, PODS_BY_IDENTITY)

# status lists Events in this order, since an earlier kind's fault can explain a later kind's.
KINDS: tuple[ObjectKind[Object], ...] = (
    NODE,
    NAMESPACE,
    CLUSTER_POLICY,
    POLICY,
    SERVICE,
    INGRESS,
    POD,
)

_BY_WORD = {word: kind for kind in KINDS for word in (kind.name, *kind.aliases)}
_BY_TYPE = {kind.parsed_type: kind for kind in KINDS}
_BY_PURPOSE = {purpose: kind for kind in KINDS for purpose in kind.purposes}


def kind_called(word: str) -> ObjectKind[Object] | None:
    return _BY_WORD.get(word.lower())


def kind_of(obj: Object) -> ObjectKind[Object]:
    return _BY_TYPE[type(obj)]


def kind_with_purpose(purpose: str | None) -> ObjectKind[Object] | None:
    """Return the kind of the object that owns a resource whose mark has this purpose."""
    return _BY_PURPOSE.get(purpose or "")


def name_of(obj: Object) -> str:
    """Return NAMESPACE/NAME, or the name alone if the kind has no namespace."""
    namespace = getattr(obj, "namespace", None)
    return f"{namespace}/{obj.name}" if namespace else obj.name


def title_of(obj: Object) -> str:
    """Return the kind and the name, as in pod/shop/web."""
    return f"{kind_of(obj).name}/{name_of(obj)}"
