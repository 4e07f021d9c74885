"""Takes a port from a StatefulSet's pod to the next of that name, and ends it when none comes."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from k8s_neutron.cloud.neutron.kept_ports import KeptPorts, key_for, key_of, tag_for, unneeded_since
from k8s_neutron.cloud.neutron.networks import Placement
from k8s_neutron.cloud.neutron.ports import OwnedPorts, Port
from k8s_neutron.controller.garbage_collector import GarbageCollector
from k8s_neutron.controller.pool_membership import PoolMembership
from k8s_neutron.handlers.pod.annotations import reading
from k8s_neutron.handlers.pod.annotations.floating_ip import Floating
from k8s_neutron.handlers.pod.annotations.ip import has_all
from k8s_neutron.handlers.pod.port_allocator import PortAllocator
from k8s_neutron.kube.client import Kube, find
from k8s_neutron.kube.events import EventRecorder
from k8s_neutron.kube.pod import KEEP_ANNOTATION, Pod, pod_path, split_name
from k8s_neutron.kube.stateful_set import Replica, read_replica
from k8s_neutron.runtime.locks import KeyedLocks
from k8s_neutron.runtime.outcome import Outcome, Requeue
from k8s_neutron.runtime.reasons import Reason

LOG = logging.getLogger(__name__)

_SECONDS_WITHOUT_A_WORD = 20


@dataclass
class KeptAddresses:
    kube: Kube
    events: EventRecorder
    pod_ports: OwnedPorts
    kept: KeptPorts
    allocator: PortAllocator
    floating: Floating
    memberships: PoolMembership
    gc: GarbageCollector
    seconds: int
    clock: Callable[[], float]
    wall_clock: Callable[[], float]
    enqueue: Callable[[str], object]
    enqueue_quota: Callable[[str], object]  # Takes the name of a namespace that has kept ports.
    on_handed_out: Callable[[], object]

    def __post_init__(self) -> None:
        self._locks = KeyedLocks()
        # All by key.
        self._awaited_since: dict[str, float] = {}
        self._doomed_since: dict[str, float] = {}

    def check(self, pod: Pod) -> None:
        """Raise a Refusal if the pod asks to keep its address and may not."""
        if reading.keeps_address(pod):
            self._require_replica(pod)

    def ensure(self, pod: Pod, port: Port) -> None:
        is_wanted, key = reading.keeps_address(pod), key_of(port)
        if key and not is_wanted:
            self.pod_ports.set_tag(port, tag_for(key), False)
        elif is_wanted and not key and self._require_replica(pod).is_wanted:
            key = self._key_for(pod.namespace, pod.name)
            if key:
                self.pod_ports.set_tag(port, tag_for(key), True)

    def put_aside(self, port: Port, key: str) -> None:
        with self._locks.of(key):
            self.enqueue(key)  # Also if the reply is lost.
            self.kept.keep(port, key)
        LOG.info("Keeping port %s for the next %s", port.id, port.name)

    def obtain(self, pod: Pod, asked: Sequence[str], placement: Placement) -> Port | Requeue | None:
        """None if the pod has had no predecessor with a port that will do."""
        if (key := self._key_for(pod.namespace, pod.name)) is None:
            return Requeue("the namespace is gone, which the pods' watch has yet to tell")
        with self._locks.of(key):
            for port in self.pod_ports.fetch_tagged(tag_for(key)):
                return self._await_predecessor(pod, key, port)
            self._awaited_since.pop(key, None)
            for port in self.kept.fetch(key):
                if _fits(port, placement) and has_all(port, asked):
                    host = self.allocator.hosts.require(str(pod.node))
                    port = self.kept.assign_to_pod(port, pod.identity, host, placement)
                    self._forget(key)
                    self.on_handed_out()
                    return port
                if wait := self._delete(key, port):
                    return wait
        return None

    def reconcile(self, key: str) -> Outcome:
        with self._locks.of(key):
            ports = self.kept.cached(key) or (self.kept.may_exist(key) and self.kept.fetch(key))
            if not ports:
                self._forget(key)
                return None
            seconds_left = self._advance_timer(key, ports[0])
            if seconds_left is not None and seconds_left <= 0:
                return self._delete_all(key)
            if name := split_name(ports[0].name):
                self.enqueue_quota(name[0])
            if seconds_left is None:
                return None  # Each sweep looks again.
            return Requeue("its pod may come back", seconds_left, polls=False)

    def delete_kept(self, key: str) -> Outcome:
        """Delete a kept port before its time, unless a pod has taken it meanwhile."""
        with self._locks.of(key):
            return self._delete_all(key)

    def _require_replica(self, pod: Pod) -> Replica:
        """A pod's author writes its ownerReferences, so the StatefulSet itself has to agree."""
        replica = read_replica(self.kube, pod.namespace, pod.name)
        if replica is None or replica.owner_uid != pod.stateful_set:
            raise reading.not_a_replica()
        return replica

    def _advance_timer(self, key: str, port: Port) -> float | None:
        """Start or stop the port's timer. Return the seconds left, or None while it is needed."""
        is_needed = False
        if name := split_name(port.name):
            namespace = self.allocator.namespace_named(name[0])
            if not namespace or namespace.terminating or key_for(namespace.uid, name[1]) != key:
                return 0
            raw = find(self.kube, pod_path(*name))
            if raw and (pod := Pod.parse(raw)).needs_port and not pod.terminating:
                has_another = pod.addresses and self.pod_ports.cached(pod.identity)
                if has_another or KEEP_ANNOTATION not in pod.annotations:
                    return 0
                is_needed = True
            elif replica := read_replica(self.kube, *name):
                is_needed = replica.is_wanted
        if is_needed:
            self.kept.set_unneeded_since(port, None)
            self._forget(key)
            return None
        now, stored = self.wall_clock(), unneeded_since(port.tags)
        since = now if stored is None else min(stored, now)
        self.kept.set_unneeded_since(port, since)
        return since + self.seconds - now

    def _delete_all(self, key: str) -> Outcome:
        if self.gc.held_count:
            return None
        self.gc.require_same_cluster()
        for port in self.kept.fetch(key):
            if wait := self._delete(key, port):
                return wait
        self._forget(key)
        return None

    def _delete(self, key: str, port: Port) -> Requeue | None:
        seconds = self.clock() - self._doomed_since.setdefault(key, self.clock())
        if any(self.memberships.may_wrongly_send_to(each, seconds) for _, each in port.addresses):
            return Requeue("a load balancer may still send to the address", 2)
        self.floating.release(port)
        self.kept.delete(port)
        LOG.info("Deleted port %s, which was kept for %s", port.id, port.name)
        return None

    def _await_predecessor(self, pod: Pod, key: str, port: Port) -> Requeue:
        since = self._awaited_since.setdefault(key, self.clock())
        if self.clock() - since >= _SECONDS_WITHOUT_A_WORD:
            said = f"The last pod of this name has not let go of the port {port.id} yet."
            fix = "It starts by itself. If it does not, run: k8s-neutron gc"
            self.events.warn(pod.subject, Reason.PREDECESSOR_PENDING, f"{said} {fix}")
        return Requeue("the last pod of its name still has the port", 0.5)

    def _key_for(self, namespace_name: str, pod_name: str) -> str | None:
        namespace = self.allocator.namespace_named(namespace_name)
        return key_for(namespace.uid, pod_name) if namespace else None

    def _forget(self, key: str) -> None:
        self._doomed_since.pop(key, None)


def _fits(port: Port, placement: Placement) -> bool:
    subnets = {subnet for subnet, _ in port.addresses}
    is_on_subnets = not placement.subnet_ids or subnets <= set(placement.subnet_ids)
    return bool(subnets) and port.network_id == placement.network_id and is_on_subnets
