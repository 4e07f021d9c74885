"""Keeps one port, and the annotation that describes it, for each pod that needs one."""

import contextlib
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import filterfalse

from k8s_neutron.cloud.neutron.kept_ports import key_of
from k8s_neutron.cloud.neutron.pod_ports import PodPorts
from k8s_neutron.cloud.neutron.ports import Port, PortSecurity
from k8s_neutron.controller.cloud_resource import CloudResource
from k8s_neutron.controller.context import Context
from k8s_neutron.controller.garbage_collector import POD
from k8s_neutron.controller.object_reconciler import ObjectReconciler
from k8s_neutron.handlers.network_policy.pod_isolation import PodIsolation
from k8s_neutron.handlers.pod import spec
from k8s_neutron.handlers.pod.annotations.pod_annotations import PodAnnotations
from k8s_neutron.handlers.pod.extra_interfaces.interfaces import ExtraInterfaces
from k8s_neutron.handlers.pod.extra_interfaces.planner import ExtraPlanner
from k8s_neutron.handlers.pod.port_allocator import PortAllocator, WaitsForNamespace
from k8s_neutron.handlers.pod.port_release import PortRelease
from k8s_neutron.handlers.pod.port_repair import PortRepair
from k8s_neutron.handlers.pod.spec import Action, PodSpec
from k8s_neutron.handlers.port_pool.strays import is_stray
from k8s_neutron.kube.client import find
from k8s_neutron.kube.pod import (
    VIF_ANNOTATION,
    Pod,
    annotate,
    is_newcomer,
    is_starting,
    pod_path,
    split_name,
)
from k8s_neutron.runtime.controller import Reconciler
from k8s_neutron.runtime.locks import KeyedLocks
from k8s_neutron.runtime.outcome import Outcome, Problem, Requeue
from k8s_neutron.runtime.reasons import Reason
from k8s_neutron.vif.model import Interface, Vif

LOG = logging.getLogger(__name__)

_SECONDS_WITHOUT_A_WORD = 20
_DEFINITIONS_MAY_CHANGE = Requeue("a definition may yet be made or corrected", 3, polls=False)


class PodReconciler(ObjectReconciler[Pod]):
    """Keeps a pod's ports and its VIF annotation. Its keys are the pods' identities.

    Three queues feed this class, and a lock keeps each pod with one of them at a time.
    """

    kind = POD

    def __init__(
        self,
        context: Context,
        allocator: PortAllocator,
        isolation: PodIsolation,
        annotations: PodAnnotations,
        *,
        enqueue: Callable[[str], object],
        enqueue_labels: Callable[[str], object],
        on_port_replaced: Callable[[], object],
    ) -> None:
        self._kube = context.kube
        self._pods = context.pods
        self._events = context.events
        self._unknown_keys = context.unknown_keys
        self._key = context.key
        self._ports = context.project.pod_ports
        self._extra_ports = context.project.extra_ports
        self._topology = context.topology
        self._network_waiters = context.network_waiters
        self._starting_pods = context.starting_pods
        self._hosts = context.hosts
        self._allocator = allocator
        self._isolation = isolation
        self._annotations = annotations
        self._enqueue = enqueue
        self._enqueue_labels = enqueue_labels
        self._release = PortRelease(context, annotations, isolation)
        self._repair = PortRepair(
            self._ports, allocator, self._events, self._hosts, on_port_replaced
        )
        planner = ExtraPlanner(
            self._kube, self._events, self._topology, context.settings.pods.extra_interfaces
        )
        self._extras = ExtraInterfaces(
            self._extra_ports,
            planner,
            context.pod_networks,
            self._topology,
            self._hosts,
            self._events,
        )
        self._locks = KeyedLocks()
        # What the last pass was given, if it had nothing to do or to say. With the key's id.
        self._rested: dict[str, tuple[Pod, Port, tuple[Port, ...], str]] = {}
        self._just_told: set[str] = set()  # Their annotation is sent, and not yet in the cache.

    def reconcile(self, pod: Pod) -> Outcome:
        with self._locks.of(pod.identity):
            return self._converge(pod.identity)

    def reconcile_new_pod(self, identity: str) -> Outcome:
        """Starts a new pod on a warm port. A Neutron that hangs holds up none of these workers."""
        is_served = False
        try:
            with self._locks.attempt(identity) as is_mine, contextlib.suppress(Problem):
                pod = self._pods.get(identity)
                is_simple = (
                    pod
                    and is_newcomer(pod)
                    and not (pod.networks or self._annotations.requested_by(pod))
                )
                if is_mine and pod and is_simple and not self._ports.may_exist(identity):
                    self._starting_pods.note(identity)
                    has_port = isinstance(self._get_port(pod, may_create=False), Port)
                    is_served = has_port and self._converge(identity) is None
        finally:
            if not is_served:
                self._enqueue(identity)
        return None

    def reconcile_labels(self, identity: str) -> Outcome:
        """Gives its port the pod's name and mark, and our tags. No pod waits for that."""
        if wait := self._starting_pods.defer():
            return wait
        with self._locks.of(identity):
            pod, had_port = self._pods.get(identity), self._ports.may_exist(identity)
            if pod and pod.needs_port:
                self._ports.adopt(identity)
                if had_port and not self._ports.may_exist(identity):
                    self._enqueue(identity)
                for port in self._ports.cached(identity):
                    self._ports.ensure_tags(port)
        return None

    def finalize(self, identity: str) -> Outcome:
        with self._locks.of(identity):
            if self._pods.get(identity):
                return None  # A static pod's mirror has come back, and its key is queued again.
            self._forget(identity)
            return self._release.release(identity, is_missing=True)

    def owners(self) -> set[str]:
        owners = *self._ports.owners(), *self._extra_ports.owners()
        return set(filterfalse(is_stray, owners))

    def may_own(self, identity: str) -> bool:
        return self._ports.may_exist(identity) or self._extra_ports.may_exist(identity)

    def resources(self, identity: str) -> Iterator[CloudResource]:
        return self._describe_ports(identity, "its pod is gone")

    def unneeded_resources(self) -> Iterator[CloudResource]:
        """Describe the ports of pods that have finished, and the stray warm ports."""
        for identity in sorted({*self._ports.owners(), *self._extra_ports.owners()}):
            if is_stray(identity):
                yield from self.resources(identity)
            elif (pod := self._pods.get(identity)) and not pod.needs_port:
                yield from self._describe_ports(identity, "its pod has ended")

    def object_paths(self, identity: str) -> Iterator[str]:
        for port in self._cached_ports(identity):
            if name := split_name(port.name):
                yield pod_path(*name)

    def obstacle(self, identity: str) -> Requeue | None:
        return self._release.await_load_balancers(identity)

    def hold(self, identity: str) -> None:
        self._forget(identity)

    def is_idle(self, identity: str) -> bool:
        return not self._ports.is_plugged(identity)

    def is_suspicious(self, identity: str) -> bool:
        """Orphans pile up while Octavia is down and leaders change, but their nodes unplug them."""
        return self._ports.is_plugged(identity)

    def is_at_rest(self, identity: str) -> bool:
        """Return True if nothing has changed since a reconcile of the pod that had nothing to do.

        Reconciling every pod would be most of the cost of a resync.
        """
        if (rested := self._rested.get(identity)) is None:
            return False
        pod, port, others, key_id = rested
        ports = self._ports.cached(identity), self._extra_ports.cached(identity)
        if (self._pods.get(identity), ports, self._key.id) != (pod, ((port,), others), key_id):
            return False
        is_plain = not (
            self._unknown_keys.has_unknown_keys(pod) or self._annotations.concerns(pod, port)
        )
        return is_plain and self._isolation.is_port_observed(port)

    def _cached_ports(self, identity: str) -> tuple[Port, ...]:
        return self._ports.cached(identity) + self._extra_ports.cached(identity)

    def _describe_ports(self, identity: str, cause: str) -> Iterator[CloudResource]:
        for port in self._cached_ports(identity):
            fate = ", so it is to be put aside" if key_of(port) else ""
            yield CloudResource("port", port.id, port.name, cause + fate, identity)

    def _forget(self, identity: str) -> None:
        self._rested.pop(identity, None)
        self._starting_pods.end(identity)
        self._network_waiters.remove(identity)
        self._just_told.discard(identity)

    def _converge(self, identity: str) -> Outcome:
        """Reconcile the pod as the informer has it now, since the lock may have taken a while."""
        if (pod := self._pods.get(identity)) is None:
            return None  # Its deletion has queued the key again.
        self._unknown_keys.warn(pod)
        if not pod.needs_port:
            self._forget(identity)
            return self._release.release(identity, is_missing=False)
        self._rested.pop(identity, None)
        if pod.addresses:
            self._starting_pods.end(identity)
        self._release.call_off(identity)
        try:
            outcome = self._connect(pod)
        except Problem as problem:
            self._events.warn(pod.subject, problem.reason, str(problem))
            if isinstance(problem, WaitsForNamespace):
                return problem.requeue
            self._network_waiters.remove(identity)
            raise
        if outcome is None or outcome.polls or outcome is _DEFINITIONS_MAY_CHANGE:
            self._network_waiters.remove(identity)
        elif self._network_waiters.seconds_waited(identity) >= _SECONDS_WITHOUT_A_WORD:
            said = "Neutron is still building networks, and that of this namespace is not ready."
            self._events.warn(
                pod.subject, Reason.NETWORK_PENDING, f"{said} The pod starts by itself."
            )
        return outcome

    def _connect(self, pod: Pod) -> Outcome:
        key_id, vif = self._key.id, self._key.vif_of(pod)
        announced = vif.primary if vif else None
        ports = self._ports_of(pod, announced)
        if announced:
            self._just_told.discard(pod.identity)
        if (len(ports) > 1 or pod.identity in self._just_told) and not self._is_current(pod):
            return Requeue("an earlier pass may have chosen the pod's port")

        if not announced and is_starting(pod):
            self._annotations.validate(pod)
            if useless := self._annotations.useless_ports(pod, ports):
                return self._start_over(pod, useless)
        is_key_outdated = announced is not None and self._key.is_outdated(pod)
        desired = spec.plan(pod, ports, announced, is_key_outdated)
        port = self._carry_out(pod, desired, announced)
        if port is None and desired.action is Action.RESTORE and is_starting(pod):
            # The lost port's addresses cannot be had, but no container has seen them yet.
            port = self._carry_out(pod, spec.plan(pod, ports, None), None)
        if not isinstance(port, Port):
            return port
        surplus = [other for other in ports if other.id != port.id]
        return self._serve(pod, port, surplus, None if is_key_outdated else vif, key_id)

    def _carry_out(
        self, pod: Pod, desired: PodSpec, announced: Interface | None
    ) -> Port | Requeue | None:
        """Take the planned action, and return the port that the pod then has."""
        if desired.action is Action.AWAIT_KUBELET:
            return Requeue("its sandbox may have the lost port's addresses, and be reported", 2)
        port = desired.port
        if desired.action is Action.REPAIR and port and announced:
            port = self._repair.undo_edits(pod, port, announced)
        self._isolation.observe_port(pod.identity, port)
        if desired.action is Action.RESTORE and announced:
            return self._restore(pod, announced)
        if desired.action is Action.ALLOCATE:
            return self._get_port(pod)
        if not pod.terminating:
            self._repair.warn_if_foreign(pod, port)
        return port

    def _serve(
        self, pod: Pod, port: Port, surplus: Sequence[Port], vif: Vif | None, key_id: str
    ) -> Outcome:
        """Announces the chosen port, unless vif does already, and then tidies up."""
        announced = vif.primary if vif else None
        interface = self._describe(pod, port, announced)
        if isinstance(interface, Requeue):
            return interface
        is_new = announced.port != port.id if announced else not pod.addresses
        if is_new and (wait := self._isolation.await_isolation(pod)):
            if self._ports.promised(pod.identity):
                self._enqueue_labels(pod.identity)  # Only that finds out if the port has gone.
            return wait
        if is_unbegun := is_new and is_starting(pod):
            self._annotations.ensure_before_start(pod, port)
        whole = self._extras.complete(pod, interface, vif)
        if whole != vif and self._extras.has_duplicates(pod) and not self._is_current(pod):
            return Requeue("an earlier pass may have chosen among the pod's extra ports")
        if whole != vif and not self._announce(pod, whole):
            return Requeue("the pod is gone, which the watch has yet to tell")
        self._extras.tidy(pod, whole)
        if wait := self._discard(pod, surplus):
            return wait
        is_labelled = not (self._ports.promised(pod.identity) or self._ports.lacks_tags(port))
        if not is_labelled:
            self._enqueue_labels(pod.identity)
        if self._annotations.concerns(pod, port):
            if not (is_unbegun or pod.terminating):
                self._annotations.ensure_while_running(pod, port)
        elif is_labelled and whole == vif and spec.is_sound(pod, port, interface):
            others = self._extras.ports.cached(pod.identity)
            if len(others) == len(whole.interfaces) - 1:
                self._rested[pod.identity] = pod, port, others, key_id
        if any(each.awaits_report for each in whole.interfaces):
            return Requeue("a port is not ACTIVE yet", 2)
        return _DEFINITIONS_MAY_CHANGE if whole.extras and is_starting(pod) else None

    def _announce(self, pod: Pod, vif: Vif) -> bool:
        self._just_told.add(pod.identity)
        return annotate(self._kube, pod, VIF_ANNOTATION, self._key.sign(vif))

    def _start_over(self, pod: Pod, useless: Sequence[Port]) -> Requeue:
        if not self._is_current(pod):
            return Requeue("an earlier pass may have announced the port")
        self._isolation.observe_port(pod.identity, None)
        return self._discard(pod, useless) or Requeue("it needs another port", 0.1)

    def _discard(self, pod: Pod, ports: Sequence[Port]) -> Requeue | None:
        for port in ports:
            if self._isolation.revoke_addresses(port):
                return Requeue("a rule still admits the address of a port that it does not use", 2)
            LOG.info("Deleting port %s, which %s does not use", port.id, pod.full_name)
            self._annotations.delete_port(port)
        return None

    def _ports_of(self, pod: Pod, announced: Interface | None) -> tuple[Port, ...]:
        """Asks Neutron only if it may know better."""
        ports = self._ports.cached(pod.identity)
        if announced:
            is_settled = [each.id for each in ports] == [announced.port]
            is_known = is_settled and not announced.awaits_report
        else:
            is_promised = ports == (self._ports.promised(pod.identity),)
            is_known = is_promised or not self._ports.may_exist(pod.identity)
        ports = ports if is_known else self._ports.fetch(pod.identity)
        if announced and all(each.id != announced.port for each in ports):
            return self._ports.reclaim(pod.identity, pod.full_name, announced.port)
        return ports

    def _get_port(self, pod: Pod, may_create: bool = True) -> Port | Requeue:
        guards = self._isolation.security_for_new_port(pod)
        if isinstance(guards, Requeue):
            return guards
        source = self._annotations.obtain_port if self._annotations.requested_by(pod) else None
        port = self._allocator.allocate(pod, guards, may_create=may_create, source=source)
        if isinstance(port, Port):
            self._starting_pods.note(pod.identity)
            self._starting_pods.end(
                pod.namespace
            )  # A new one counts as starting until its first pod does.
            self._warn_of_host_ports(pod)
            self._note_new(pod, port, guards)
        return port

    def _restore(self, pod: Pod, announced: Interface) -> Port | Requeue | None:
        if not self._is_current(pod):
            return Requeue("the port may have gone with its pod, which the watch has yet to tell")
        guards = self._isolation.security_for_new_port(pod)
        if isinstance(guards, Requeue):
            return guards
        if isinstance(port := self._repair.restore(pod, announced, guards), Port):
            self._note_new(pod, port, guards)
        return port

    def _note_new(self, pod: Pod, port: Port, guards: PortSecurity | None) -> None:
        self._isolation.observe_port(
            pod.identity, port, is_stripped=bool(guards and guards.needs_security)
        )

    def _warn_of_host_ports(self, pod: Pod) -> None:
        if pod.has_host_ports and self._topology.latest.nodes is None:
            flaw = "Its hostPorts may not work, since nodes have no port of their own."
            fix = "The operator can give them one: k8s-neutron bootstrap --router NAME"
            self._events.warn(pod.subject, Reason.HOST_PORT_UNREACHABLE, f"{flaw} {fix}")

    def _describe(self, pod: Pod, port: Port, announced: Interface | None) -> Interface | Requeue:
        node = str(pod.node)
        if spec.needs_binding(pod, port, self._hosts.host_of(node)):
            vlan = announced.vlan if announced else None
            port = self._ports.bind(port, self._hosts.require(node), vlan)
        elif announced and spec.keeps_interface(pod, port, announced):
            return replace(announced, active=port.active) if announced.awaits_report else announced
        return self._allocator.describe(pod, port)

    def _is_current(self, pod: Pod) -> bool:
        live = find(self._kube, pod.path)
        return live is not None and Pod.parse(live) == pod


class StrayPortReconciler(Reconciler):
    """Deletes the warm ports that may have served a pod. Their keys are those of no object."""

    def __init__(self, ports: PodPorts, pods: PodReconciler) -> None:
        self._ports = ports
        self._pods = pods

    def reconcile(self, key: str) -> Outcome:
        return self._pods.finalize(key)

    def resync_keys(self) -> Iterable[str]:
        return filter(is_stray, self._ports.owners())
