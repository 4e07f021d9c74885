"""Keeps, for each Node, what pods are to reach there."""

import threading
from collections.abc import Callable, Iterable

from k8s_neutron.controller.context import Context
from k8s_neutron.handlers.node_access import spec
from k8s_neutron.handlers.node_access.spec import WantedAccess
from k8s_neutron.kube.endpoints import ENDPOINT_SLICES_BY_UID
from k8s_neutron.kube.indexed_informer import IndexedInformer
from k8s_neutron.kube.node import Node
from k8s_neutron.kube.pod import Pod
from k8s_neutron.kube.service import SERVICES_BY_UID


class WantedAccesses:
    """Plans a Node's access when it is asked for, and forgets the plan when an input changes."""

    def __init__(self, context: Context) -> None:
        self._settings = context.settings.node_access
        self._node_view = context.node_view
        self._nodes = IndexedInformer(context.nodes, lambda node: node.name)
        self._host_network_pods_in = IndexedInformer(
            context.pods, lambda pod: pod.namespace if pod.host_network else None
        )
        # This index learns of a pod second, so no plan has a pod that a Service's change misses.
        self._pods_on = IndexedInformer(context.pods, _node_if_related)
        self._services_in = IndexedInformer(
            context.informer(SERVICES_BY_UID), lambda service: service.namespace
        )
        self._slices = IndexedInformer(
            context.informer(ENDPOINT_SLICES_BY_UID), lambda listed: listed.service
        )
        self._lock = threading.Lock()
        self._plans: dict[str, WantedAccess] = {}  # By the Node's UID.
        self._handlers: list[Callable[[str], object]] = []
        context.nodes.add_handler(lambda uid: self._forget([uid]))
        self._pods_on.add_handler(lambda name: self._forget_named([name]))
        self._services_in.add_handler(self._note_service)
        self._slices.add_handler(self._note_slice)

    def add_handler(self, handler: Callable[[str], object]) -> None:
        """Call the handler with the UID of each Node whose access may have changed."""
        self._handlers.append(handler)

    def of(self, uid: str) -> WantedAccess | None:
        """Return None if the Node is gone."""
        with self._lock:
            if uid not in self._plans and (node := self._node_view.get(uid)):
                self._plans[uid] = self._plan(node)
            return self._plans.get(uid)

    def _plan(self, node: Node) -> WantedAccess:
        pods, slices = self._pods_on.of(node.name), self._slices.of(spec.API_SERVICE)
        return spec.plan(node, pods, self._services_in.of, slices, self._settings)

    def _note_service(self, namespace: str) -> None:
        self._forget_named({str(pod.node) for pod in self._host_network_pods_in.of(namespace)})

    def _note_slice(self, service: str) -> None:
        if service == spec.API_SERVICE:
            self._forget(self._nodes.informer.snapshot())

    def _forget_named(self, names: Iterable[str]) -> None:
        self._forget(node.uid for name in names for node in self._nodes.of(name))

    def _forget(self, uids: Iterable[str]) -> None:
        for uid in uids:
            with self._lock:
                self._plans.pop(uid, None)
            for handler in self._handlers:
                handler(uid)


def _node_if_related(pod: Pod) -> str | None:
    return pod.node if pod.node and (pod.host_network or pod.has_host_ports) else None
