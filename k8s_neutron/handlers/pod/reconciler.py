"""Keeps one port, and the annotation that describes it, for each pod that needs one."""

import contextlib
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from k8s_neutron.cloud.neutron.pod_ports import PodPorts
from k8s_neutron.cloud.neutron.ports import Port, PortSecurity
from k8s_neutron.controller.current_topology import CurrentTopology
from k8s_neutron.controller.hosts import Hosts
from k8s_neutron.controller.network_waiters import NetworkWaiters
from k8s_neutron.controller.signing_key import SigningKey
from k8s_neutron.handlers.network_policy.pod_isolation import PodIsolation
from k8s_neutron.handlers.pod import spec
from k8s_neutron.handlers.pod.annotations.pod_annotations import PodAnnotations
from k8s_neutron.handlers.pod.extra_interfaces.interfaces import ExtraInterfaces
from k8s_neutron.handlers.pod.port_allocator import PortAllocator, WaitsForNamespace
from k8s_neutron.handlers.pod.port_release import PortRelease
from k8s_neutron.handlers.pod.port_repair import PortRepair
from k8s_neutron.kube.client import Kube, find
from k8s_neutron.kube.events import EventRecorder
from k8s_neutron.kube.informer import Informer
from k8s_neutron.kube.pod import VIF_ANNOTATION, Pod, annotate, is_newcomer, is_starting
from k8s_neutron.runtime.locks import KeyedLocks
from k8s_neutron.runtime.outcome import Outcome, Problem, Requeue
from k8s_neutron.runtime.starting_pods import StartingPods
from k8s_neutron.vif.model import Interface, Vif

LOG = logging.getLogger(__name__)

_SECONDS_WITHOUT_A_WORD = 20
_DEFINITIONS_MAY_CHANGE = Requeue("a definition may yet be made or corrected", 3, polls=False)


@dataclass
class PodReconciler:
    """Three queues feed it, and a pod is with one of them at a time."""

    kube: Kube
    pods: Informer[Pod]
    events: EventRecorder
    key: SigningKey
    ports: PodPorts
    release: PortRelease
    repair: PortRepair
    extras: ExtraInterfaces
    wishes: PodAnnotations
    topology: CurrentTopology
    allocator: PortAllocator
    network_waiters: NetworkWaiters
    isolation: PodIsolation
    starting_pods: StartingPods
    hosts: Hosts
    enqueue: Callable[[str], object]
    wake_for_labels: Callable[[str], object]

    def __post_init__(self) -> None:
        self._locks = KeyedLocks()
        # What the last pass was given, if it had nothing to do or to say. With the key's id.
        self._rested: dict[str, tuple[Pod, Port, tuple[Port, ...], str]] = {}
        self._just_told: set[str] = set()  # Their annotation is sent, and not yet in the cache.

    def is_at_rest(self, identity: str) -> bool:
        """Then a sweep can leave it out. Passes over all pods would be most of its cost."""
        if (rested := self._rested.get(identity)) is None:
            return False
        pod, port, others, key_id = rested
        ports = self.ports.cached(identity), self.extras.ports.cached(identity)
        is_same = (self.pods.get(identity), ports, self.key.id) == (pod, ((port,), others), key_id)
        is_plain = is_same and not self.wishes.concerns(pod, port)
        return is_plain and self.isolation.has_noted(port)

    def reconcile_new_pod(self, identity: str) -> Outcome:
        """Starts a new pod on a warm port. A Neutron that hangs holds up none of these workers."""
        is_served = False
        try:
            with self._locks.attempt(identity) as is_mine, contextlib.suppress(Problem):
                pod = self.pods.get(identity)
                is_simple = pod and is_newcomer(pod) and not (pod.networks or pod.wishes)
                if is_mine and pod and is_simple and not self.ports.may_exist(identity):
                    self.starting_pods.note(identity)
                    has_port = isinstance(self._get_port(pod, may_create=False), Port)
                    is_served = has_port and self._converge(identity) is None
        finally:
            if not is_served:
                self.enqueue(identity)
        return None

    def reconcile(self, identity: str) -> Outcome:
        with self._locks.of(identity):
            return self._converge(identity)

    def label(self, identity: str) -> Outcome:
        """Gives its port the pod's name and mark, and our tags. No pod waits for that."""
        if wait := self.starting_pods.defer():
            return wait
        with self._locks.of(identity):
            pod, had_port = self.pods.get(identity), self.ports.may_exist(identity)
            if pod and pod.needs_port:
                self.ports.adopt(identity)
                if had_port and not self.ports.may_exist(identity):
                    self.enqueue(identity)
                for port in self.ports.cached(identity):
                    self.ports.ensure_tags(port)
        return None

    def _converge(self, identity: str) -> Outcome:
        self._rested.pop(identity, None)
        pod = self.pods.get(identity)
        if pod is None or pod.addresses or not pod.needs_port:
            self.starting_pods.end(identity)
        if pod is None or not pod.needs_port:
            self.network_waiters.leave(identity)
            self._just_told.discard(identity)
            return self.release.release(identity, pod)
        self.release.call_off(identity)
        try:
            outcome = self._connect(pod)
        except Problem as problem:
            self.events.warn(pod.subject, problem.reason, str(problem))
            if isinstance(problem, WaitsForNamespace):
                return problem.wait
            self.network_waiters.leave(identity)
            raise
        if outcome is None or outcome.polls or outcome is _DEFINITIONS_MAY_CHANGE:
            self.network_waiters.leave(identity)
        elif self.network_waiters.seconds_waited(identity) >= _SECONDS_WITHOUT_A_WORD:
            said = "Neutron is still building networks, and that of this namespace is not ready."
            self.events.warn(pod.subject, "NetworkPending", f"{said} The pod starts by itself.")
        return outcome

    def _connect(self, pod: Pod) -> Outcome:
        key_id, vif = self.key.id, self.key.vif_of(pod)
        announced = vif.primary if vif else None
        ports = self._ports_of(pod, announced)
        if announced:
            self._just_told.discard(pod.identity)
        if (len(ports) > 1 or pod.identity in self._just_told) and not self._is_current(pod):
            return Requeue("an earlier pass may have chosen the pod's port")

        if not announced and is_starting(pod) and (useless := self.wishes.check(pod, ports)):
            return self._start_over(pod, useless)
        chosen = spec.choose(ports, announced, pod)
        owed = announced
        if announced and self.key.is_outdated(pod):
            # A key may have been replaced because it has leaked, so kubelet has to agree.
            if chosen is None and is_starting(pod):
                return Requeue("its sandbox may have the lost port's addresses, and be reported", 2)
            is_vouched = set(announced.bare_addresses) == set(pod.addresses)
            vif, owed = None, announced if is_vouched else None
        port = self._mended(pod, chosen, None if pod.terminating else owed)
        if port is None and not (pod.addresses or pod.terminating):
            if (port := spec.choose(ports, None, pod)) is None:
                port = self._get_port(pod)
            else:
                self.isolation.note(pod.identity, port)
        if not isinstance(port, Port):
            return port
        return self._serve(pod, port, [each for each in ports if each.id != port.id], vif, key_id)

    def _serve(
        self, pod: Pod, port: Port, surplus: Sequence[Port], vif: Vif | None, key_id: str
    ) -> Outcome:
        """Announces the chosen port, unless vif does already, and then tidies up."""
        announced = vif.primary if vif else None
        interface = self._describe(pod, port, announced)
        if isinstance(interface, Requeue):
            return interface
        is_new = announced.port != port.id if announced else not pod.addresses
        if is_new and (wait := self.isolation.await_isolation(pod)):
            if self.ports.promised(pod.identity):
                self.wake_for_labels(pod.identity)  # Only that finds out if the port has gone.
            return wait
        if is_unbegun := is_new and is_starting(pod):
            self.wishes.ensure(pod, port)
        whole = self.extras.complete(pod, interface, vif)
        if whole != vif and self.extras.has_duplicates(pod) and not self._is_current(pod):
            return Requeue("an earlier pass may have chosen among the pod's extra ports")
        if whole != vif and not self._announce(pod, whole):
            return Requeue("the pod is gone, which the watch has yet to tell")
        self.extras.tidy(pod, whole)
        if wait := self._discard(pod, surplus):
            return wait
        is_labelled = not (self.ports.promised(pod.identity) or self.ports.lacks_tags(port))
        if not is_labelled:
            self.wake_for_labels(pod.identity)
        if self.wishes.concerns(pod, port):
            if not (is_unbegun or pod.terminating):
                self.wishes.follow(pod, port)
        elif is_labelled and whole == vif and spec.is_sound(pod, port, interface):
            others = self.extras.ports.cached(pod.identity)
            if len(others) == len(whole.interfaces) - 1:
                self._rested[pod.identity] = pod, port, others, key_id
        if any(each.awaits_report for each in whole.interfaces):
            return Requeue("a port is not ACTIVE yet", 2)
        return _DEFINITIONS_MAY_CHANGE if whole.extras and is_starting(pod) else None

    def _announce(self, pod: Pod, vif: Vif) -> bool:
        self._just_told.add(pod.identity)
        return annotate(self.kube, pod, VIF_ANNOTATION, self.key.sign(vif))

    def _start_over(self, pod: Pod, useless: Sequence[Port]) -> Requeue:
        if not self._is_current(pod):
            return Requeue("an earlier pass may have announced the port")
        self.isolation.note(pod.identity, None)
        return self._discard(pod, useless) or Requeue("it needs another port", 0.1)

    def _discard(self, pod: Pod, ports: Sequence[Port]) -> Requeue | None:
        for port in ports:
            if self.isolation.is_still_named(port):
                return Requeue("a rule still admits the address of a port that it does not use", 2)
            LOG.info("Deleting port %s, which %s does not use", port.id, pod.full_name)
            self.wishes.delete(port)
        return None

    def _ports_of(self, pod: Pod, announced: Interface | None) -> tuple[Port, ...]:
        """Asks Neutron only if it may know better."""
        ports = self.ports.cached(pod.identity)
        if announced:
            is_settled = [each.id for each in ports] == [announced.port]
            is_known = is_settled and not announced.awaits_report
        else:
            is_promised = ports == (self.ports.promised(pod.identity),)
            is_known = is_promised or not self.ports.may_exist(pod.identity)
        ports = ports if is_known else self.ports.fetch(pod.identity)
        if announced and all(each.id != announced.port for each in ports):
            return self.ports.reclaim(pod.identity, pod.full_name, announced.port)
        return ports

    def _get_port(self, pod: Pod, may_create: bool = True) -> Port | Requeue:
        guards = self.isolation.groups_for(pod)
        if isinstance(guards, Requeue):
            return guards
        source = self.wishes.obtain_port if pod.wishes else None
        port = self.allocator.port_for(pod, guards, may_create, source)
        if isinstance(port, Port):
            self.starting_pods.note(pod.identity)
            self.starting_pods.end(
                pod.namespace
            )  # A new one counts as starting until its first pod does.
            self._warn_of_host_ports(pod)
            self._note_new(pod, port, guards)
        return port

    def _mended(self, pod: Pod, port: Port | None, owed: Interface | None) -> Port | Requeue | None:
        """Even if the pod reports no address yet: its sandbox may have one."""
        if owed and port and port.id == owed.port:
            port = self.repair.undo_edits(pod, port, owed)
        self.isolation.note(pod.identity, port)
        if owed and port is None:
            return self._restore(pod, owed)
        if not pod.terminating:
            self.repair.warn_if_foreign(pod, port)
        return port

    def _restore(self, pod: Pod, announced: Interface) -> Port | Requeue | None:
        if not self._is_current(pod):
            return Requeue("the port may have gone with its pod, which the watch has yet to tell")
        guards = self.isolation.groups_for(pod)
        if isinstance(guards, Requeue):
            return guards
        if isinstance(port := self.repair.restore(pod, announced, guards), Port):
            self._note_new(pod, port, guards)
        return port

    def _note_new(self, pod: Pod, port: Port, guards: PortSecurity | None) -> None:
        self.isolation.note(pod.identity, port, is_stripped=bool(guards and guards.needs_security))

    def _warn_of_host_ports(self, pod: Pod) -> None:
        if pod.has_host_ports and self.topology.now.nodes is None:
            flaw = "Its hostPorts may not work, since nodes have no port of their own."
            fix = "The operator can give them one: k8s-neutron bootstrap --router NAME"
            self.events.warn(pod.subject, "HostPortUnreachable", f"{flaw} {fix}")

    def _describe(self, pod: Pod, port: Port, announced: Interface | None) -> Interface | Requeue:
        node, is_same = str(pod.node), announced is not None and announced.port == port.id
        is_elsewhere = port.binding.host != self.hosts.host_of(node)
        if port.binding.is_missing or (is_elsewhere and not pod.addresses):
            vlan = announced.vlan if announced else None
            port = self.ports.bind(port, self.hosts.require(node), vlan)
        elif (
            announced
            and is_same
            and (pod.addresses or spec.is_reached_as_announced(port, announced))
        ):
            # Nothing else changes under a pod that may be running.
            return replace(announced, active=port.active) if announced.awaits_report else announced
        return self.allocator.describe(pod, port)

    def _is_current(self, pod: Pod) -> bool:
        live = find(self.kube, pod.path)
        return live is not None and Pod.parse(live) == pod
