"""Reads the cluster's objects for one command. Each kind is listed once, on first use."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, TypeVar

from k8s_neutron.cli import kinds
from k8s_neutron.cli.kinds import LoadBalanced, Object, ObjectKind, Policy, name_of
from k8s_neutron.cli.unreadable import Unreadable
from k8s_neutron.cli.warning_events import SANDBOX_FAILED, WARNINGS, WarningEvent
from k8s_neutron.kube import grant_record
from k8s_neutron.kube.client import Json, Kube
from k8s_neutron.kube.cluster_policy import CLUSTER_POLICIES_BY_UID, ClusterPolicy
from k8s_neutron.kube.conditions import IN_FORCE, Readiness, readiness_of
from k8s_neutron.kube.custom_informer import read_if_defined
from k8s_neutron.kube.endpoints import ENDPOINT_SLICES_BY_UID, EndpointSlice
from k8s_neutron.kube.external_ips import ExternalIpOffer, read_offer
from k8s_neutron.kube.grant_record import GrantRecord
from k8s_neutron.kube.informer import Kind, read_all
from k8s_neutron.kube.namespace import NAME, Namespace
from k8s_neutron.kube.network_policy import NetworkPolicy
from k8s_neutron.kube.node import DRIVER_LABEL, NODE_MAPS, NODES_BY_UID, Node, NodeMap
from k8s_neutron.kube.node_access import NODE_ACCESS, NodeAccess
from k8s_neutron.kube.pod import Pod
from k8s_neutron.kube.policy_status import POLICY_STATUSES, PolicyStatus
from k8s_neutron.kube.service import Service
from k8s_neutron.runtime.outcome import NotFound, UsageError

T = TypeVar("T")
ObjectT = TypeVar("ObjectT", bound=Object)

_CONTROL_PLANE_LABEL = "node-role.kubernetes.io/control-plane"


_CLUSTER_READINESS = Kind(
    CLUSTER_POLICIES_BY_UID.path,
    lambda raw: (raw["metadata"]["name"], readiness_of(raw)),
    lambda found: found[0],
)
_NODE_METADATA = Kind(
    NODES_BY_UID.path, lambda raw: raw["metadata"], lambda metadata: metadata["uid"]
)


class ClusterView:
    """The cluster's objects as one command sees them, by the key that marks name as the owner."""

    def __init__(self, kube: Kube) -> None:
        self.kube = kube
        self._listed: dict[str, dict[str, Any]] = {}

    def all(self, kind: ObjectKind[ObjectT]) -> dict[str, ObjectT]:
        if kind.name not in self._listed:
            self._listed[kind.name] = self._list(kind.source)
        return self._listed[kind.name]

    def list_in(self, kind: Kind[T], namespace: str) -> dict[str, T]:
        """List a kind in one namespace. The answer is not kept."""
        return read_all(self.kube, kind.within(checked_namespace(namespace)))[0]

    def hidden(self, kind: Kind[Any], namespace: str = "") -> str:
        """Name what the user may not read of a kind, in one namespace or in all, if anything.

        The operator's account reads all, and a refusal is an error.
        """
        return ""

    def labels_of(self, namespace: str) -> Mapping[str, str] | None:
        """Return a namespace's labels, or None if they are hidden."""
        found = self.namespace_called.get(namespace)
        return found.labels if found else {}

    def external_ip_offer(self) -> ExternalIpOffer | None:
        """Return the operator's offer, or None if it is hidden."""
        return read_offer(self.kube)

    def namespace_names(self) -> list[str]:
        return sorted(self.namespace_called)

    @property
    def pods(self) -> dict[str, Pod]:
        return self.all(kinds.POD)

    @property
    def namespaces(self) -> dict[str, Namespace]:
        return self.all(kinds.NAMESPACE)

    @property
    def nodes(self) -> dict[str, Node]:
        return self.all(kinds.NODE)

    @property
    def services(self) -> dict[str, Service]:
        return self.all(kinds.SERVICE)

    @property
    def policies(self) -> dict[str, NetworkPolicy]:
        return self.all(kinds.POLICY)

    @property
    def cluster_policies(self) -> dict[str, ClusterPolicy]:
        return self.all(kinds.CLUSTER_POLICY)

    @cached_property
    def cluster_readiness(self) -> dict[str, Readiness | None]:
        """The verdict on each ClusterNetworkPolicy's present generation, by the policy's name."""
        return dict(self._list(_CLUSTER_READINESS).values())

    @cached_property
    def pod_at(self) -> dict[str, Pod]:
        """The pods that need a port, by each of their addresses."""
        pods = (pod for pod in self.pods.values() if pod.needs_port)
        return {address: pod for pod in pods for address in pod.addresses}

    @cached_property
    def node_at(self) -> dict[str, Node]:
        """The Nodes by each of their InternalIP addresses, unless a pod has that address."""
        listed = ((address, node) for node in self.nodes.values() for address in node.addresses)
        return {address: node for address, node in listed if address not in self.pod_at}

    @cached_property
    def node_access(self) -> dict[str, NodeAccess]:
        """What the controller has published for the daemons, by each Node's name."""
        return self._list(NODE_ACCESS)

    @cached_property
    def policy_statuses(self) -> dict[str, PolicyStatus]:
        return self._list(POLICY_STATUSES)

    @cached_property
    def node_maps(self) -> dict[str, NodeMap]:
        return self._list(NODE_MAPS)

    @cached_property
    def grants(self) -> GrantRecord:
        """The grants that the controller has put in force."""
        return grant_record.read(self.kube) or GrantRecord()

    @cached_property
    def namespace_called(self) -> dict[str, Namespace]:
        return {namespace.name: namespace for namespace in self.namespaces.values()}

    def load_balanced(self) -> list[LoadBalanced]:
        """Return the objects of every kind that can have a load balancer."""
        objects: list[Any] = []
        for kind in kinds.KINDS:
            if issubclass(kind.parsed_type, LoadBalanced):
                objects += self.all(kind).values()
        return objects

    def needs_port(self, node: Node) -> bool:
        """Return False for a node that runs neither the daemon nor a pod that needs a port.

        The daemon's DaemonSet leaves out a control-plane node that lacks the driver label.
        """
        labels = self._node_metadata.get(node.uid, {}).get("labels") or {}
        if _CONTROL_PLANE_LABEL not in labels or DRIVER_LABEL in labels:
            return True
        return any(pod.needs_port and pod.node == node.name for pod in self.pods.values())

    def warnings_of(self, obj: Object) -> list[WarningEvent]:
        """Return the object's warnings that concern the network, with the latest one last."""
        return self._warnings.get(obj.subject.uid, [])

    def slices_of(self, service: Service) -> list[EndpointSlice]:
        return self._slices.get(service.full_name, [])

    def policies_of(self, pod: Pod) -> list[NetworkPolicy]:
        """Return the policies that select the pod, sorted by name."""
        policies = (policy for policy in self.policies.values() if selects(policy, pod))
        return sorted(policies, key=lambda policy: policy.name)

    def lack_of_force(self, policy: Policy) -> str | None:
        """Return why the policy's present version is not in force, as the controller says."""
        if isinstance(policy, ClusterPolicy):
            verdict = self.cluster_readiness.get(policy.name)
        else:
            status = self.policy_statuses.get(policy.uid)
            verdict = status.readiness if status and status.version == policy.version else None
        if verdict is None:
            return "No controller has reported on this version."
        return None if verdict.reason == IN_FORCE else f"{verdict.reason}: {verdict.message}"

    def require(self, kind: ObjectKind[ObjectT], name: str, namespace: str) -> ObjectT:
        """Return the object of this name, which may be NAMESPACE/NAME, or raise NotFound."""
        wanted = f"{namespace}/{name}" if kind.is_namespaced and "/" not in name else name
        has_scope = kind.is_namespaced or kind is kinds.NAMESPACE
        if hidden := self.hidden(kind.source, wanted.partition("/")[0] if has_scope else ""):
            raise Unreadable(f"{kind.name}/{wanted[:300]}", hidden)
        by_name = {name_of(obj): obj for obj in self.all(kind).values()}
        if wanted in by_name:
            return by_name[wanted]
        short_name = name.rpartition("/")[2]
        namesakes = [other for other, obj in by_name.items() if obj.name == short_name]
        fix = f"Did you mean {namesakes[0]}?" if namesakes else "Check its name with kubectl get."
        raise NotFound(f"The cluster has no {kind.name} {wanted[:300]}. {fix}")

    @cached_property
    def _warnings(self) -> dict[str, list[WarningEvent]]:
        by_uid: dict[str, list[WarningEvent]] = {}
        for event in sorted(self._list(WARNINGS).values()):
            if event.is_from_k8s_neutron or event.reason == SANDBOX_FAILED:
                by_uid.setdefault(event.object_uid, []).append(event)
        return by_uid

    @cached_property
    def _node_metadata(self) -> dict[str, Json]:
        """The metadata of each Node by its UID. A parsed Node does not keep its labels."""
        return self._list(_NODE_METADATA)

    @cached_property
    def _slices(self) -> dict[str, list[EndpointSlice]]:
        by_service: dict[str, list[EndpointSlice]] = {}
        for endpoint_slice in self._list(ENDPOINT_SLICES_BY_UID).values():
            by_service.setdefault(endpoint_slice.service, []).append(endpoint_slice)
        return by_service

    def _list(self, kind: Kind[T]) -> dict[str, T]:
        read = read_if_defined if kind.path == CLUSTER_POLICIES_BY_UID.path else read_all
        objects, _ = read(self.kube, kind)
        return objects


def is_namespace_name(text: str) -> bool:
    return bool(NAME.fullmatch(text))


def checked_namespace(text: str) -> str:
    """Return the text, which is to become a part of a URL, or raise a UsageError."""
    if not is_namespace_name(text):
        raise UsageError(f"{text[:80]!r} is no namespace's name. Check it with kubectl get.")
    return text


def selects(policy: NetworkPolicy, pod: Pod) -> bool:
    """Return True if the policy applies to the pod. None applies to a pod without a port."""
    if not pod.needs_port or pod.namespace != policy.namespace:
        return False
    return policy.selector.matches(pod.labels)
