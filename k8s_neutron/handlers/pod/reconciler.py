"""Keeps the ports, and the VIF annotation that describes them, of each pod that needs a port."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from k8s_neutron.cloud.neutron.ports import Port
from k8s_neutron.controller.cloud_resource import CloudResource
from k8s_neutron.controller.context import Context
from k8s_neutron.controller.garbage_collector import POD
from k8s_neutron.controller.object_reconciler import ObjectReconciler
from k8s_neutron.controller.shares import ShareExceeded
from k8s_neutron.handlers.network_policy.pod_isolation import PodIsolation
from k8s_neutron.handlers.pod import spec
from k8s_neutron.handlers.pod.annotations.pod_annotations import PodAnnotations
from k8s_neutron.handlers.pod.extra_interfaces.interfaces import ExtraInterfaces
from k8s_neutron.handlers.pod.port_allocator import WaitsForNamespace
from k8s_neutron.handlers.pod.port_release import PortRelease
from k8s_neutron.handlers.pod.primary_ports import PrimaryPorts
from k8s_neutron.handlers.pod.resting_pods import RestingPods
from k8s_neutron.handlers.pod.spec import Action
from k8s_neutron.handlers.pod.vif_annotations import SignedVif, VifAnnotations
from k8s_neutron.handlers.port_pool.strays import is_stray
from k8s_neutron.kube.pod import Pod, is_newcomer, is_starting, is_up_to_date, pod_path, split_name
from k8s_neutron.runtime.locks import KeyedLocks
from k8s_neutron.runtime.outcome import Outcome, Problem, Requeue
from k8s_neutron.runtime.reasons import Reason
from k8s_neutron.vif.model import REPORTED_ACTIVE, Vif

_SECONDS_UNTIL_EVENT = 20
_DEFINITIONS_MAY_CHANGE = Requeue("a definition may yet be made or corrected", 3, polls=False)
_SHARE_IS_USED = Requeue("its namespace has used its share", 60, polls=False)


class PodReconciler(ObjectReconciler[Pod]):
    """Keeps a pod's ports and its VIF annotation. Its keys are the pods' identities.

    Three queues feed this class, and a lock keeps each pod with one of them at a time: `arrival`
    calls reconcile_new_pod, `label` calls reconcile_labels, and `pod` calls reconcile and finalize.
    """

    kind = POD

    def __init__(
        self,
        context: Context,
        primary_ports: PrimaryPorts,
        isolation: PodIsolation,
        annotations: PodAnnotations,
        *,
        enqueue: Callable[[str], object],
        enqueue_labels: Callable[[str], object],
    ) -> None:
        self._context = context
        self._ports = context.project.pod_ports
        self._extra_ports = context.project.extra_ports
        self._primary_ports = primary_ports
        self._isolation = isolation
        self._annotations = annotations
        self._enqueue = enqueue
        self._enqueue_labels = enqueue_labels
        self._extra_interfaces = ExtraInterfaces(context)
        self._vif_annotations = VifAnnotations(context)
        self._release = PortRelease(context, annotations, isolation)
        self._resting = RestingPods(context, isolation, annotations)
        self._locks = KeyedLocks()

    # The queues call these methods.

    def reconcile(self, pod: Pod) -> Outcome:
        with self._locks.of(pod.identity):
            return self._reconcile_locked(pod.identity)

    def reconcile_new_pod(self, identity: str) -> Outcome:
        """Start a new pod on a warm port, or else leave the pod to the main queue.

        This method never calls Neutron, so a Neutron that hangs holds up no warm start.
        """
        is_served = False
        try:
            with self._locks.attempt(identity) as has_lock, contextlib.suppress(Problem):
                is_served = has_lock and self._start_on_warm_port(identity)
        finally:
            if not is_served:
                self._enqueue(identity)
        return None

    def reconcile_labels(self, identity: str) -> Outcome:
        """Give a warm port its pod's name and mark, and any port its tags. No pod waits for it."""
        if requeue := self._context.starting_pods.defer():
            return requeue
        with self._locks.of(identity):
            pod = self._context.pods.get(identity)
            if pod is None or not pod.needs_port:
                return None
            had_port = self._ports.may_exist(identity)
            self._ports.adopt(identity)
            if had_port and not self._ports.may_exist(identity):
                self._enqueue(identity)
            for port in self._ports.cached(identity):
                self._ports.ensure_tags(port)
        return None

    def finalize(self, identity: str) -> Outcome:
        with self._locks.of(identity):
            if self._context.pods.get(identity):
                return None  # A static pod's mirror has come back, and its key is queued again.
            self._forget(identity)
            return self._release.release(identity, is_missing=True)

    # The garbage collector calls these methods.

    def owners(self) -> set[str]:
        return {owner for owner in self._port_owners() if not is_stray(owner)}

    def may_own(self, identity: str) -> bool:
        return self._ports.may_exist(identity) or self._extra_ports.may_exist(identity)

    def resources(self, identity: str) -> Iterator[CloudResource]:
        return self._describe_ports(identity, "its pod is gone")

    def unneeded_resources(self) -> Iterator[CloudResource]:
        """Describe the ports of pods that have finished, and the stray warm ports."""
        for identity in sorted(self._port_owners()):
            if is_stray(identity):
                yield from self.resources(identity)
            elif (pod := self._context.pods.get(identity)) and not pod.needs_port:
                yield from self._describe_ports(identity, "its pod has ended")

    def object_paths(self, identity: str) -> Iterator[str]:
        for port in self._cached_ports(identity):
            if name := split_name(port.name):
                yield pod_path(*name)

    def obstacle(self, identity: str) -> Requeue | None:
        return self._release.obstacle(identity)

    def hold(self, identity: str) -> None:
        self._forget(identity)

    def is_idle(self, identity: str) -> bool:
        return not self._ports.is_plugged(identity)

    def is_suspicious(self, identity: str) -> bool:
        """Return False for a port that its node has unplugged.

        Such orphans pile up while Octavia is down and leaders change, and are no sign of a fault.
        """
        return self._ports.is_plugged(identity)

    def is_at_rest(self, identity: str) -> bool:
        return self._resting.is_at_rest(identity)

    # These are the steps of a reconcile.

    def _start_on_warm_port(self, identity: str) -> bool:
        pod = self._context.pods.get(identity)
        if pod is None or not is_newcomer(pod):
            return False
        needs_own_port = not self._annotations.allow_warm_port(pod)
        if pod.networks or needs_own_port or self._ports.may_exist(identity):
            return False  # Each of these needs Neutron.
        self._annotations.validate(pod)
        self._context.starting_pods.note(identity)
        port = self._primary_ports.allocate(pod, may_create=False)
        return isinstance(port, Port) and self._reconcile_locked(identity) is None

    def _reconcile_locked(self, identity: str) -> Outcome:
        """Reconcile the pod as the informer has it now, since the lock may have taken a while."""
        context = self._context
        pod = context.pods.get(identity)
        if pod is None:
            return None  # The pod's deletion has queued the key again.
        context.unknown_keys.warn(pod)
        if not pod.needs_port:
            self._forget(identity)
            self._release.note_finished(pod)
            return self._release.release(identity, is_missing=False)
        self._resting.forget(identity)
        self._release.reset_timers(identity)
        if pod.addresses:
            context.starting_pods.end(identity)
        try:
            outcome = self._connect(pod)
        except Problem as problem:
            context.events.warn(pod.subject, problem.reason, str(problem))
            if isinstance(problem, ShareExceeded):
                context.network_waiters.remove(identity)
                context.starting_pods.end(identity)
                context.shares.wait(identity, problem.account)
                return _SHARE_IS_USED
            context.shares.end_wait(identity)
            if isinstance(problem, WaitsForNamespace):
                return problem.requeue
            context.network_waiters.remove(identity)
            raise
        context.shares.end_wait(identity)
        self._track_wait_for_network(pod, outcome)
        return outcome

    def _connect(self, pod: Pod) -> Outcome:
        """Read the pod's state, plan the next action, take it, and publish the resulting port."""
        signed = self._vif_annotations.read(pod)
        annotated = signed.primary
        ports = self._primary_ports.candidates(pod, annotated)
        if annotated:
            self._vif_annotations.forget(pod.identity)
        may_have_chosen = len(ports) > 1 or self._vif_annotations.is_in_flight(pod.identity)
        if may_have_chosen and not is_up_to_date(self._context.kube, pod):
            return Requeue("an earlier reconcile may have chosen the pod's port")
        if annotated is None and is_starting(pod):
            self._annotations.validate(pod)
            if useless := self._annotations.useless_ports(pod, ports):
                return self._primary_ports.start_over(pod, useless)

        desired = spec.plan(pod, ports, annotated, signed.is_key_outdated)
        port = self._primary_ports.carry_out(pod, desired, annotated)
        if port is None and desired.action is Action.RESTORE and is_starting(pod):
            # The lost port's addresses cannot be had, but no container has seen them yet.
            port = self._primary_ports.carry_out(pod, spec.plan(pod, ports, None), None)
        if not isinstance(port, Port):
            return port

        vif = self._publish(pod, port, signed.current)
        if isinstance(vif, Requeue):
            return vif
        surplus = [other for other in ports if other.id != port.id]
        return self._finish(pod, port, surplus, vif, signed)

    def _publish(self, pod: Pod, port: Port, before: Vif | None) -> Vif | Requeue:
        """Write the VIF annotation if it has changed, once the pod may start on the port."""
        annotated = before.primary if before else None
        primary = self._primary_ports.interface_of(pod, port, annotated)
        if isinstance(primary, Requeue):
            return primary
        if spec.is_new_to_pod(pod, port, annotated):
            if requeue := self._isolation.await_isolation(pod):
                if self._ports.promised(pod.identity):
                    self._enqueue_labels(pod.identity)  # Only that finds out if the port has gone.
                return requeue
            if is_starting(pod):
                self._annotations.ensure_before_start(pod, port)
        if is_starting(pod) and primary.liveness == REPORTED_ACTIVE and primary.vlan is None:
            primary = replace(primary, needs_firewall=self._isolation.is_selected(pod))
        vif = self._extra_interfaces.desired_vif(pod, primary, before)
        egress = self._context.egress_gateways.egress_of(
            pod, port, before.egress if before else None
        )
        vif = replace(vif, egress=egress)
        if vif == before:
            return vif
        has_duplicates = self._extra_interfaces.has_duplicates(pod)
        if has_duplicates and not is_up_to_date(self._context.kube, pod):
            return Requeue("an earlier reconcile may have chosen among the pod's extra ports")
        if not self._vif_annotations.write(pod, vif):
            return Requeue("the pod is gone, which the watch has yet to show")
        return vif

    def _finish(
        self, pod: Pod, port: Port, surplus: Sequence[Port], vif: Vif, signed: SignedVif
    ) -> Outcome:
        """Do the work for which the pod's start does not wait."""
        self._extra_interfaces.clean_up(pod, vif)
        if requeue := self._primary_ports.discard(pod, surplus):
            return requeue
        needs_labels = self._ports.promised(pod.identity) or self._ports.lacks_tags(port)
        if needs_labels:
            self._enqueue_labels(pod.identity)
        before = signed.current
        if self._annotations.concerns(pod, port):
            is_new = spec.is_new_to_pod(pod, port, before.primary if before else None)
            is_just_ensured = is_new and is_starting(pod)
            if not (is_just_ensured or pod.terminating):
                self._annotations.ensure_while_running(pod, port)
        elif vif == before and not needs_labels and spec.is_healthy(pod, port, vif.primary):
            self._resting.record(pod, port, vif, signed.key_id)
        if any(interface.awaits_report for interface in vif.interfaces):
            return Requeue("a port is not ACTIVE yet", 2)
        return _DEFINITIONS_MAY_CHANGE if vif.extras and is_starting(pod) else None

    def _track_wait_for_network(self, pod: Pod, outcome: Outcome) -> None:
        """End the pod's wait for its namespace's network, or tell it of a long wait."""
        waiters = self._context.network_waiters
        if outcome is None or outcome.polls or outcome is _DEFINITIONS_MAY_CHANGE:
            waiters.remove(pod.identity)
        elif waiters.seconds_waited(pod.identity) >= _SECONDS_UNTIL_EVENT:
            cause = "Neutron is still building networks, and that of this namespace is not ready."
            message = f"{cause} The pod starts by itself."
            self._context.events.warn(pod.subject, Reason.NETWORK_PENDING, message)

    def _forget(self, identity: str) -> None:
        self._resting.forget(identity)
        self._vif_annotations.forget(identity)
        self._context.starting_pods.end(identity)
        self._context.network_waiters.remove(identity)
        self._context.shares.end_wait(identity)

    def _port_owners(self) -> set[str]:
        return {*self._ports.owners(), *self._extra_ports.owners()}

    def _cached_ports(self, identity: str) -> tuple[Port, ...]:
        return self._ports.cached(identity) + self._extra_ports.cached(identity)

    def _describe_ports(self, identity: str, cause: str) -> Iterator[CloudResource]:
        for port in self._cached_ports(identity):
            fate = ", so it is to be put aside" if self._annotations.is_kept(port) else ""
            yield CloudResource("port", port.id, port.name, cause + fate, identity)
