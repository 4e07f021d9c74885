"""Reads as much of the cluster as a user's RBAC allows.

Every request carries the user's own credentials, so no command can show more than kubectl would.
A refused list never counts as an empty one: `hidden` names it.
"""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any, TypeVar

from k8s_neutron.cli.cluster_view import ClusterView, checked_namespace
from k8s_neutron.kube.client import Kube, KubeError
from k8s_neutron.kube.endpoints import ENDPOINT_SLICES_BY_UID
from k8s_neutron.kube.external_ips import ExternalIpOffer
from k8s_neutron.kube.informer import Kind
from k8s_neutron.kube.namespace import NAMESPACES_BY_UID, Namespace, read_namespace
from k8s_neutron.kube.pod import PODS_BY_IDENTITY
from k8s_neutron.kube.service import SERVICES_BY_UID

T = TypeVar("T")

_FORBIDDEN = 403
_NAMESPACE_OF_DNS = "kube-system"
# Both have the words for a kind, by the last part of its path.
_NAMESPACED = {
    "pods": "pods",
    "services": "Services",
    "endpointslices": "EndpointSlices",
    "ingresses": "Ingresses",
    "networkpolicies": "NetworkPolicies",
    "events": "Events",
}
_OTHERS = {
    "nodes": "Nodes",
    "namespaces": "the list of namespaces",
    "clusternetworkpolicies": "ClusterNetworkPolicies",
    "configmaps": "the ConfigMaps of k8s-neutron",
}


class TenantView(ClusterView):
    """Lists a kind in the whole cluster if it may, and else in each namespace that comes up."""

    def __init__(self, kube: Kube, home: str) -> None:
        super().__init__(kube)
        self._in_view = {checked_namespace(home), _NAMESPACE_OF_DNS}
        self._answers: dict[tuple[object, ...], dict[str, Any] | None] = {}
        self._namespaces: dict[str, list[Namespace] | None] = {}

    def hidden(self, kind: Kind[Any], namespace: str = "") -> str:
        if namespace:
            self._include(namespace)
        if kind is NAMESPACES_BY_UID and namespace:
            return f"the namespace {namespace}" if self.labels_of(namespace) is None else ""
        # Without its endpoints and its pods, a Service would look broken.
        further = (ENDPOINT_SLICES_BY_UID, PODS_BY_IDENTITY) if kind is SERVICES_BY_UID else ()
        for each in (kind, *further):
            if self._read(each) is not None:
                continue
            if (plural := _plural(each)) in _OTHERS:
                return _OTHERS[plural]
            if not namespace or self._read(each, namespace) is None:
                return f"the {_NAMESPACED[plural]} in {namespace or 'all namespaces'}"
        return ""

    def labels_of(self, namespace: str) -> Mapping[str, str] | None:
        if self._read(NAMESPACES_BY_UID) is not None:
            return super().labels_of(namespace)
        if (found := self._namespace(namespace)) is None:
            return None
        return found[0].labels if found else {}

    def external_ip_offer(self) -> ExternalIpOffer | None:
        return _unless_forbidden(super().external_ip_offer)

    def namespace_names(self) -> list[str]:
        is_listed = self._read(NAMESPACES_BY_UID) is not None
        of_pods = {pod.namespace for pod in self.pods.values()}
        return super().namespace_names() if is_listed else sorted(of_pods)

    def _include(self, namespace: str) -> None:
        """Have all lists cover this namespace too. No request is repeated for that."""
        if namespace not in self._in_view:
            self._in_view.add(checked_namespace(namespace))
            self._listed.clear()
            for name, attribute in vars(ClusterView).items():
                if isinstance(attribute, cached_property):
                    vars(self).pop(name, None)

    def _list(self, kind: Kind[T]) -> dict[str, T]:
        listed: dict[str, Any] | None = self._read(kind)
        names = sorted(self._in_view)
        if listed is None and kind is NAMESPACES_BY_UID:
            listed = {each.uid: each for name in names for each in self._namespace(name) or ()}
        elif listed is None and _plural(kind) in _NAMESPACED:
            parts = (self._read(kind, name) or {} for name in names)
            listed = {key: obj for part in parts for key, obj in part.items()}
        if listed and kind is SERVICES_BY_UID and self.hidden(kind):
            shown = {name for name in names if not self.hidden(kind, name)}
            listed = {uid: each for uid, each in listed.items() if each.namespace in shown}
        return listed or {}

    def _read(self, kind: Kind[T], namespace: str = "") -> dict[str, T] | None:
        """Return the objects of one namespace or of all, or None if the list is refused."""
        key = kind.path, kind.parse, namespace
        if key not in self._answers:
            scoped = kind.within(namespace) if namespace else kind
            self._answers[key] = _unless_forbidden(partial(super()._list, scoped))
        return self._answers[key]

    def _namespace(self, name: str) -> list[Namespace] | None:
        """Return the namespace if it exists, or None if it may not be read."""

        def read() -> list[Namespace]:
            found = read_namespace(self.kube, checked_namespace(name))
            return [found] if found else []

        if name not in self._namespaces:
            self._namespaces[name] = _unless_forbidden(read)
        return self._namespaces[name]


def _unless_forbidden(read: Callable[[], T]) -> T | None:
    try:
        return read()
    except KubeError as error:
        if error.status != _FORBIDDEN:
            raise
        return None


def _plural(kind: Kind[Any]) -> str:
    return kind.path.rpartition("/")[2]
