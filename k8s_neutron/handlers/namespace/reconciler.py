"""Keeps a routed network for each namespace that needs one, and removes the others."""

import re
from collections.abc import Callable

from k8s_neutron.cloud.neutron.namespace_networks import (
    NamespaceNetwork,
    NamespaceNetworks,
    is_spare,
)
from k8s_neutron.cloud.neutron.networks import Selection
from k8s_neutron.controller.current_topology import CurrentTopology
from k8s_neutron.controller.garbage_collector import NAMESPACE, GarbageCollector
from k8s_neutron.controller.network_waiters import NetworkWaiters
from k8s_neutron.controller.subnet_choice import choose
from k8s_neutron.handlers.namespace.network_builder import NetworkBuilder
from k8s_neutron.handlers.namespace.spare_networks import SpareNetworks
from k8s_neutron.kube.client import Kube
from k8s_neutron.kube.events import EventRecorder, ObjectReference
from k8s_neutron.kube.informer import Informer
from k8s_neutron.kube.namespace import Namespace, read_namespace
from k8s_neutron.runtime.outcome import Outcome, Problem, Requeue

_NAME = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
_SHORTAGES = (
    "SubnetPoolExhausted",
    "NetworkQuotaExceeded",
    "SubnetQuotaExceeded",
    "NetworkSegmentsExhausted",
)


class NamespaceReconciler:
    def __init__(
        self,
        *,
        kube: Kube,
        namespaces: Informer[Namespace],
        events: EventRecorder,
        topology: CurrentTopology,
        networks: NamespaceNetworks,
        builder: NetworkBuilder,
        spares: SpareNetworks,
        network_waiters: NetworkWaiters,
        gc: GarbageCollector,
        on_network: Callable[[], object],
    ) -> None:
        self._kube = kube
        self._namespaces = namespaces
        self._events = events
        self._topology = topology
        self._networks = networks
        self._builder = builder
        self._spares = spares
        self._network_waiters = network_waiters
        self._gc = gc
        self._on_network = on_network

    def reconcile(self, uid: str) -> Outcome:
        if is_spare(uid):
            return self._spares.reconcile(uid)
        namespace = self._namespaces.get(uid)
        try:
            outcome = self._converge(namespace) if namespace else self._clear_away(uid)
        except Problem as problem:
            if problem.reason in _SHORTAGES:
                self._spares.give_way()
            self._network_waiters.report_trouble(uid, problem)
            if subject := namespace.subject if namespace else self._departed(uid):
                self._events.warn(subject, problem.reason, str(problem))
            raise
        self._network_waiters.report_trouble(uid, None)
        return outcome

    def _converge(self, namespace: Namespace) -> Outcome:
        if namespace.terminating:
            return None  # Its pods may run for a long time yet.
        existing = choose(namespace.subnet, self._topology.now)
        if existing is None:
            self._provide(namespace)
            self._builder.retire(self._networks.cached(namespace.uid)[1:])  # From a lost reply.
            return self._builder.label(namespace.uid)
        if namespace.subnet:
            self._warn_unless_routed(namespace, existing)
            if self._networks.may_exist(namespace.uid):
                self._builder.retire(self._networks.fetch(namespace.uid))
        return None

    def _provide(self, namespace: Namespace) -> None:
        uid, wants_room = namespace.uid, self._network_waiters.wants_room(namespace.uid)
        if self._builder.ready(uid) and not wants_room:
            return
        network = next(iter(self._networks.fetch(uid)), None)
        if network is None and self._spares.hand_one_to(namespace):
            self._network_waiters.call_pods(uid)
        else:
            self._builder.complete(
                network or self._networks.create(uid, namespace.name), wants_room
            )
        self._on_network()

    def _warn_unless_routed(self, namespace: Namespace, existing: Selection) -> None:
        for subnet in existing.subnets:
            if not self._topology.now.is_routed(subnet):
                flaw = f"{subnet.cidr} is not on the cluster's router, so nodes and other "
                flaw += "namespaces may not reach these pods."
                fix = "The operator can connect it: k8s-neutron bootstrap"
                self._events.warn(namespace.subject, "SubnetNotRouted", f"{flaw} {fix}")
                return

    def _clear_away(self, uid: str) -> Outcome:
        self._network_waiters.report_room(uid)
        if not self._networks.may_exist(uid):
            return None
        # It passes for idle, since only a network without ports is ever deleted.
        if wait := self._gc.permit(NAMESPACE, uid, is_idle=True):
            return wait
        networks = self._networks.fetch(uid)
        if any(map(self._has_live_namespace, networks)):
            return Requeue("the namespace exists, which the watch has yet to tell")
        are_gone = self._builder.retire(networks)
        return None if are_gone else Requeue("pods' ports are still on the network")

    def _has_live_namespace(self, network: NamespaceNetwork) -> bool:
        """Our cache may lag behind the controller that made the network."""
        name = network.namespace
        live = read_namespace(self._kube, name) if _NAME.fullmatch(name) else None
        return live is not None and live.uid == network.owner

    def _departed(self, uid: str) -> ObjectReference | None:
        for network in self._networks.cached(uid)[:1]:
            name = network.namespace
            return ObjectReference("Namespace", name if _NAME.fullmatch(name) else network.id, uid)
        return None
