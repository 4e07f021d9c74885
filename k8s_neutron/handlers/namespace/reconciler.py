"""Keeps a routed network for each namespace that needs one, and removes the others."""

import contextlib
from collections.abc import Iterable, Iterator
from functools import partial

from k8s_neutron.cloud.neutron.namespace_network_model import is_spare
from k8s_neutron.controller.cloud_resource import CloudResource
from k8s_neutron.controller.context import Context
from k8s_neutron.controller.garbage_collector import NAMESPACE
from k8s_neutron.controller.object_reconciler import ObjectReconciler
from k8s_neutron.handlers.namespace import spec
from k8s_neutron.handlers.namespace.network_builder import NetworkBuilder
from k8s_neutron.handlers.namespace.project_mover import ProjectMover
from k8s_neutron.handlers.namespace.spare_networks import SpareNetworks, WarmPortPools
from k8s_neutron.kube.events import ObjectReference
from k8s_neutron.kube.namespace import NAME, Namespace
from k8s_neutron.runtime.errors import ErrorCollector
from k8s_neutron.runtime.outcome import Outcome, Problem, Requeue
from k8s_neutron.runtime.reasons import Reason

# Spare networks may hold what a namespace lacks in these cases.
_QUOTAS = Reason.NETWORK_QUOTA_EXCEEDED, Reason.SUBNET_QUOTA_EXCEEDED
_SHORTAGES = *_QUOTAS, Reason.SUBNET_POOL_EXHAUSTED, Reason.NETWORK_SEGMENTS_EXHAUSTED


class NamespaceReconciler(ObjectReconciler[Namespace]):
    """Builds a namespace's network, or hands it a spare one, and tells its waiting pods."""

    kind = NAMESPACE

    def __init__(
        self,
        context: Context,
        builder: NetworkBuilder,
        spares: SpareNetworks,
        port_pools: WarmPortPools,
        mover: ProjectMover,
    ) -> None:
        self._projects = context.namespace_projects
        self._mover = mover
        self._events = context.events
        self._unknown_keys = context.unknown_keys
        self._topology = context.topology
        self._offers = context.offers
        self._networks = context.project.networks
        self._network_waiters = context.network_waiters
        self._starting_pods = context.starting_pods
        self._builder = builder
        self._spares = spares
        self._port_pools = port_pools

    def reconcile(self, namespace: Namespace) -> Outcome:
        self._unknown_keys.warn(namespace)
        with self._reporting_problems(namespace.uid, namespace.subject):
            if namespace.terminating:
                return self._reconcile_network(namespace)
            steps = ErrorCollector()
            pending = steps.take(partial(self._mover.reconcile, namespace))
            # Running pods need their network repaired, whatever the annotation has become.
            is_in_use = steps.problems and self._networks.may_exist(namespace.uid)
            if is_in_use or not self._projects.is_closed(namespace):
                pending = self._reconcile_network(namespace) or pending
            return steps.finish(None) or pending

    def _reconcile_network(self, namespace: Namespace) -> Outcome:
        desired = spec.namespace_spec(namespace, self._topology.latest, self._offers.of(namespace))
        if warning := desired.warning:
            self._events.warn(namespace.subject, warning.reason, str(warning))
        if desired.needs_own_network:
            self._ensure_network(namespace)
            from_lost_replies = self._networks.cached(namespace.uid)[1:]
            self._builder.delete_if_empty(from_lost_replies)
            return self._builder.ensure_marks_and_tags(namespace.uid)
        if desired.gives_up_own_network and self._networks.may_exist(namespace.uid):
            self._builder.delete_if_empty(self._networks.fetch(namespace.uid))
        return None

    def finalize(self, uid: str) -> Outcome:
        self._network_waiters.clear_full(uid)
        with self._reporting_problems(uid, self._reference_to_deleted(uid)):
            networks = self._networks.fetch(uid) if self._networks.may_exist(uid) else ()
            are_gone = self._builder.delete_if_empty(networks)
        if not are_gone:
            return Requeue("pods' ports are still on the network")
        self._projects.forget_namespace(uid)
        return None

    def owners(self) -> Iterable[str]:
        with_network = (owner for owner in self._networks.owners() if not is_spare(owner))
        return {*with_network, *self._projects.recorded_namespaces()}

    def may_own(self, uid: str) -> bool:
        return self._networks.may_exist(uid) or bool(self._projects.of(uid))

    def resources(self, uid: str) -> Iterator[CloudResource]:
        for network in self._networks.cached(uid):
            yield CloudResource("network", network.id, network.name, "its namespace is gone", uid)

    def object_paths(self, uid: str) -> Iterator[str]:
        for network in self._networks.cached(uid):
            if NAME.fullmatch(network.namespace):
                yield f"/api/v1/namespaces/{network.namespace}"

    def is_idle(self, uid: str) -> bool:
        return True  # Only a network without ports is ever deleted.

    @contextlib.contextmanager
    def _reporting_problems(self, uid: str, subject: ObjectReference | None) -> Iterator[None]:
        """Tell the namespace and its waiting pods of a failure, or that there is none any more."""
        try:
            yield
        except Problem as problem:
            is_tenants_quota = self._projects.of(uid) and problem.reason in _QUOTAS
            if problem.reason in _SHORTAGES and not is_tenants_quota:
                self._spares.pause_all()
            self._network_waiters.set_last_error(uid, problem)
            if subject:
                self._events.warn(subject, problem.reason, str(problem))
            raise
        self._network_waiters.set_last_error(uid, None)

    def _ensure_network(self, namespace: Namespace) -> None:
        uid = namespace.uid
        may_be_full = self._network_waiters.recheck_full(uid)
        if self._builder.ready_network(uid) and not may_be_full:
            return
        if not self._networks.may_exist(uid) and not self._projects.of(uid):
            self._port_pools.note_new_namespace(namespace.name)
        is_awaited = self._network_waiters.has_pods(uid)
        with self._starting_pods.awaiting_network() if is_awaited else contextlib.nullcontext():
            self._build_or_assign(namespace, may_be_full)
        self._port_pools.request_resize()

    def _build_or_assign(self, namespace: Namespace, may_be_full: bool) -> None:
        uid = namespace.uid
        if networks := self._networks.fetch(uid):
            self._builder.complete(networks[0], may_be_full)
        elif not self._projects.of(uid) and self._spares.assign_to(namespace):
            self._network_waiters.enqueue_pods(uid)
        else:
            self._builder.complete(self._networks.create(uid, namespace.name), may_be_full)

    def _reference_to_deleted(self, uid: str) -> ObjectReference | None:
        """Return the subject for Events about a deleted namespace, named after its network."""
        networks = self._networks.cached(uid)
        if not networks:
            return None
        name = networks[0].namespace
        if not NAME.fullmatch(name):  # Someone has renamed the network.
            name = networks[0].id
        return ObjectReference("Namespace", name, uid)
