"""The annotation k8s-neutron.io/keep-address.

A StatefulSet's pod leaves its port behind for the next pod of the same name. A key stands for that
name in one namespace. It is in a tag while a pod has the port, and is the kept port's owner.
"""

import logging
from collections.abc import Iterator, Sequence

from k8s_neutron.cloud.neutron.kept_ports import key_for, key_of, tag_for, unneeded_since
from k8s_neutron.cloud.neutron.networks import Placement
from k8s_neutron.cloud.neutron.ports import Port
from k8s_neutron.cloud.owner_keys import project_in
from k8s_neutron.controller.annotation_values import Refusal, invalid, is_switched_on, value_of
from k8s_neutron.controller.cloud_resource import CloudResource
from k8s_neutron.controller.context import Context
from k8s_neutron.handlers.pod.annotations.annotation import Annotation, PodCollaborators
from k8s_neutron.handlers.pod.annotations.ip import IP_ANNOTATION, has_all
from k8s_neutron.handlers.pod.annotations.kept_quota import KeptPortQuota
from k8s_neutron.kube.client import find
from k8s_neutron.kube.namespace import Namespace, read_namespace
from k8s_neutron.kube.pod import Pod, pod_path, split_name
from k8s_neutron.kube.stateful_set import Replica, read_replica
from k8s_neutron.runtime.locks import KeyedLocks
from k8s_neutron.runtime.outcome import Outcome, Requeue
from k8s_neutron.runtime.reasons import Reason

LOG = logging.getLogger(__name__)

KEEP_ANNOTATION = "k8s-neutron.io/keep-address"

_SECONDS_UNTIL_EVENT = 20
_QUOTA_PREFIX = "quota/"  # A namespace's name follows. Other keys for reconcile are kept ports'.


def parse(pod: Pod) -> bool:
    """Return True if the pod is to keep its address. Raise a Refusal if it cannot."""
    if not is_switched_on(pod, KEEP_ANNOTATION):
        return False
    if value_of(pod, KEEP_ANNOTATION).lower() != "true":
        raise invalid(pod, KEEP_ANNOTATION, 'Write "true" or "false".')
    if pod.stateful_set is None:
        raise _not_a_replica()
    return True


class KeepAddressAnnotation(Annotation):
    """Hands a port from one pod to its successor, and deletes the port if no successor comes."""

    keys = (KEEP_ANNOTATION,)

    def __init__(self, context: Context, collaborators: PodCollaborators) -> None:
        super().__init__(context, collaborators)
        self._kube = context.kube
        self._pod_ports = context.project.pod_ports
        self._kept_ports = context.project.kept_ports
        self._quota = KeptPortQuota(context, delete_kept_port=self._delete_early)
        # These three are by key.
        self._locks = KeyedLocks()
        self._awaited_since: dict[str, float] = {}
        self._deleting_since: dict[str, float] = {}
        context.namespaces.add_handler(self._on_namespace_change)
        context.namespace_projects.add_holder(self._holds_namespace)

    def is_requested(self, pod: Pod) -> bool:
        return is_switched_on(pod, KEEP_ANNOTATION)

    def validate(self, pod: Pod) -> None:
        if parse(pod):
            self._require_replica(pod)

    def obtain_port(self, pod: Pod, placement: Placement) -> Port | Requeue | None:
        """Return the port of the pod's predecessor, if it has left one that fits."""
        if not parse(pod):
            return None
        key = self._key_for(pod.namespace, pod.name)
        if key is None:
            return Requeue("the namespace is gone, which the pods' watch has yet to show")
        with self._locks.of(key):
            if still_in_use := self._pod_ports.fetch_tagged(tag_for(key), placement.project):
                return self._await_predecessor(pod, key, still_in_use[0])
            self._awaited_since.pop(key, None)
            for port in self._kept_ports.fetch(key):
                if _fits(port, placement):
                    return self._hand_over(key, port, pod, placement)
                if requeue := self._delete(key, port):
                    return requeue
        return None

    def apply(self, pod: Pod, port: Port) -> None:
        """Tag the port, since nothing else tells of the annotation once the pod has gone."""
        if not parse(pod) or key_of(port) or not self._require_replica(pod).is_wanted:
            return
        if key := self._key_for(pod.namespace, pod.name):
            self._pod_ports.set_tag(port, tag_for(key), True)

    def is_applied(self, pod: Pod, port: Port) -> bool:
        return key_of(port) is not None

    def remove(self, pod: Pod, port: Port) -> None:
        if key := key_of(port):
            self._pod_ports.set_tag(port, tag_for(key), False)

    def keeps(self, port: Port) -> bool:
        return key_of(port) is not None

    def keep(self, port: Port) -> None:
        if key := key_of(port):
            with self._locks.of(key):
                self.enqueue(key)  # This comes first, since Neutron's reply may be lost.
                self._kept_ports.keep(port, key)
            LOG.info("Keeping port %s for the next %s", port.id, port.name)

    def resync_keys(self) -> list[str]:
        return self._kept_ports.owners()

    def reconcile(self, key: str) -> Outcome:
        if key.startswith(_QUOTA_PREFIX):
            return self._quota.reconcile(key.removeprefix(_QUOTA_PREFIX))
        with self._locks.of(key):
            return self._delete_if_expired(key)

    def unneeded_resources(self, staying: Sequence[Port]) -> Iterator[CloudResource]:
        for port in self._kept_ports.all():
            name = split_name(port.name)
            if name and self._key_for(*name) != port.owner:
                yield CloudResource("port", port.id, port.name, "its namespace is gone")

    def _on_namespace_change(self, uid: str) -> None:
        """Check all kept ports when a namespace ends, since a key does not tell its namespace."""
        namespace = self.context.namespaces.get(uid)
        if namespace is None or namespace.terminating:
            for key in self._kept_ports.owners():
                self.enqueue(key)

    def _require_replica(self, pod: Pod) -> Replica:
        """Ask the StatefulSet itself, since a pod's author can write any ownerReferences."""
        replica = read_replica(self._kube, pod.namespace, pod.name)
        if replica is None or replica.owner_uid != pod.stateful_set:
            raise _not_a_replica()
        return replica

    def _key_for(self, namespace_name: str, pod_name: str) -> str | None:
        namespace = read_namespace(self._kube, namespace_name)
        return self._key_in(namespace, pod_name) if namespace else None

    def _key_in(self, namespace: Namespace, pod_name: str) -> str:
        return key_for(namespace.uid, pod_name, self.context.namespace_projects.of(namespace.uid))

    def _holds_namespace(self, namespace: Namespace) -> str | None:
        for port in self._kept_ports.all():
            name = split_name(port.name)
            if name and self._key_in(namespace, name[1]) == port.owner:
                return f"the port that is kept for the pod {name[1]}"
        return None

    def _await_predecessor(self, pod: Pod, key: str, port: Port) -> Requeue:
        now = self.context.clock()
        if now - self._awaited_since.setdefault(key, now) >= _SECONDS_UNTIL_EVENT:
            cause = f"The last pod of this name has not let go of the port {port.id} yet."
            fix = "The pod starts by itself. If it does not, run: k8s-neutron gc"
            self.context.events.warn(pod.subject, Reason.PREDECESSOR_PENDING, f"{cause} {fix}")
        return Requeue("the last pod of its name still has the port", 0.5)

    def _hand_over(self, key: str, port: Port, pod: Pod, placement: Placement) -> Port:
        host = self.context.hosts.require(str(pod.node))
        port = self._kept_ports.assign_to_pod(port, pod.identity, host, placement)
        self._deleting_since.pop(key, None)
        self.collaborators.on_port_replaced()
        return port

    def _delete_if_expired(self, key: str) -> Outcome:
        ports = self._kept_ports.cached(key)
        if not ports and self._kept_ports.may_exist(key):
            ports = self._kept_ports.fetch(key)
        if not ports:
            self._deleting_since.pop(key, None)
            return None
        seconds_left = self._advance_timer(key, ports[0])
        if seconds_left is not None and seconds_left <= 0:
            return self._delete_all(key)
        if name := split_name(ports[0].name):
            self.enqueue(_QUOTA_PREFIX + name[0])
        if seconds_left is None:
            return None  # Each resync looks again.
        return Requeue("its pod may come back", seconds_left, polls=False)

    def _advance_timer(self, key: str, port: Port) -> float | None:
        """Start or stop the port's timer. Return the seconds left, or None while it is needed."""
        is_needed = False
        if name := split_name(port.name):
            namespace = read_namespace(self._kube, name[0])
            if not namespace or namespace.terminating or self._key_in(namespace, name[1]) != key:
                return 0
            if successor := self._read_successor(*name):
                has_another = successor.addresses and self._pod_ports.cached(successor.identity)
                if has_another or not self.is_requested(successor):
                    return 0
                is_needed = True
            elif replica := read_replica(self._kube, *name):
                is_needed = replica.is_wanted
        if is_needed:
            self._kept_ports.set_unneeded_since(port, None)
            self._deleting_since.pop(key, None)
            return None
        now, stored = self.context.wall_clock(), unneeded_since(port.tags)
        since = now if stored is None else min(stored, now)
        self._kept_ports.set_unneeded_since(port, since)
        return since + self.context.settings.pods.annotations.keep_seconds - now

    def _read_successor(self, namespace: str, name: str) -> Pod | None:
        """Return the pod of this name, if there is one that needs a port and is not ending."""
        raw = find(self._kube, pod_path(namespace, name))
        if raw is None:
            return None
        pod = Pod.parse(raw)
        return pod if pod.needs_port and not pod.terminating else None

    def _delete_early(self, key: str) -> Outcome:
        """Delete a kept port before its time, unless a pod has taken it meanwhile."""
        with self._locks.of(key):
            return self._delete_all(key)

    def _delete_all(self, key: str) -> Outcome:
        if self.context.gc.is_halted_for(project_in(key)):
            return None  # Garbage collection has halted.
        self.context.gc.require_same_cluster()
        for port in self._kept_ports.fetch(key):
            if requeue := self._delete(key, port):
                return requeue
        self._deleting_since.pop(key, None)
        return None

    def _delete(self, key: str, port: Port) -> Requeue | None:
        now = self.context.clock()
        seconds_waited = now - self._deleting_since.setdefault(key, now)
        for _, address in port.addresses:
            if requeue := self.context.hold_on(address, seconds_waited, port.project):
                return requeue
        self.collaborators.delete_port(port, self._kept_ports)
        LOG.info("Deleted port %s, which was kept for %s", port.id, port.name)
        return None


def _fits(port: Port, placement: Placement) -> bool:
    subnet_ids = {subnet_id for subnet_id, _ in port.addresses}
    if not subnet_ids or port.network_id != placement.network_id:
        return False
    is_on_subnets = not placement.subnet_ids or subnet_ids <= set(placement.subnet_ids)
    return is_on_subnets and has_all(port, placement.addresses)


def _not_a_replica() -> Refusal:
    cause = f"{KEEP_ANNOTATION}: no StatefulSet owns this pod, so it cannot keep its address."
    fix = f"Remove the annotation, or ask for an address with {IP_ANNOTATION}."
    return Refusal(Reason.ANNOTATION_INVALID, f"{cause} {fix}")
