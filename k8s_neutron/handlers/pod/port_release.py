"""Deletes the ports of pods that have gone or finished."""

import logging

from k8s_neutron.cloud.neutron.ports import OwnedPorts, Port
from k8s_neutron.controller.context import Context
from k8s_neutron.handlers.network_policy.pod_isolation import PodIsolation
from k8s_neutron.handlers.pod.annotations.pod_annotations import PodAnnotations
from k8s_neutron.kube.pod import Pod, is_static
from k8s_neutron.runtime.outcome import Outcome, Requeue

LOG = logging.getLogger(__name__)

# kubelet needs this time to make a new mirror for a static pod whose port is not plugged yet.
_MIRROR_GRACE_SECONDS = 5
_NESTED_GRACE_SECONDS = 600  # A subport is ACTIVE whether a pod uses it or not.


class PortRelease:
    """Deletes a pod's ports, once no Service table, load balancer or rule has their addresses.

    Otherwise the next port with such an address would get the pod's traffic and permissions.
    """

    def __init__(
        self, context: Context, annotations: PodAnnotations, isolation: PodIsolation
    ) -> None:
        self._nodes = context.nodes
        self._ports = context.project.pod_ports
        self._extra_ports = context.project.extra_ports
        self._hosts = context.hosts
        self._hold_on = context.hold_on
        self._starting_pods = context.starting_pods
        self._clock = context.clock
        self._annotations = annotations
        self._isolation = isolation
        # All three are by identity.
        self._releasing_since: dict[str, float] = {}
        self._unplugged_since: dict[str, float] = {}
        self._unhurried: set[str] = set()

    def note_finished(self, pod: Pod) -> None:
        """Let a plain pod's port wait for starting pods, once kubelet has stopped its containers.

        Until that report, only the port's deletion is sure to cut the pod off. An annotation may
        name something that the pod's successor waits for.
        """
        ports = self._ports.cached(pod.identity)
        is_plain = not any(self._annotations.concerns(pod, port) for port in ports)
        if pod.finished and ports and is_plain and not (pod.networks or pod.static_uid):
            self._unhurried.add(pod.identity)

    def release(self, identity: str, is_missing: bool) -> Outcome:
        """Delete or keep the ports of a pod that is missing, or that exists but has finished."""
        if requeue := self.obstacle(identity):
            return requeue
        extra_ports = _fetch(self._extra_ports, identity)
        primary_ports = _fetch(self._ports, identity)
        ports = extra_ports + primary_ports
        may_lack_mirror = ports and is_missing and is_static(identity)
        if may_lack_mirror and self._static_pod_may_run(identity, ports):
            return Requeue("a static pod may still run on the port", 2)
        for port in primary_ports:
            if self._isolation.revoke_addresses(port):
                return Requeue("a rule still admits the address", 2)
        for port in extra_ports:
            self._extra_ports.delete(port)
            LOG.info("Deleted port %s of %s", port.id, port.name)
        for port in primary_ports:
            self._annotations.keep_or_delete(port)
            if not self._annotations.is_kept(port):
                LOG.info("Deleted port %s of %s", port.id, port.name)
        self._isolation.forget(identity)
        self.reset_timers(identity)
        return None

    def obstacle(self, identity: str) -> Requeue | None:
        """Return what a release would wait for, as far as the caches can tell."""
        if requeue := self._await_senders(identity):
            return requeue
        return self._starting_pods.defer() if identity in self._unhurried else None

    def _await_senders(self, identity: str) -> Requeue | None:
        """Wait while an address that is about to be freed may still get a Service's traffic."""
        now = self._clock()
        seconds_waited = now - self._releasing_since.setdefault(identity, now)
        for port in self._ports.cached(identity):
            if self._annotations.is_kept(port):
                continue
            for _, address in port.addresses:
                if requeue := self._hold_on(address, seconds_waited, port.project):
                    return requeue
        return None

    def reset_timers(self, identity: str) -> None:
        self._unplugged_since.pop(identity, None)
        self._releasing_since.pop(identity, None)
        self._unhurried.discard(identity)

    def _static_pod_may_run(self, identity: str, ports: tuple[Port, ...]) -> bool:
        """Return True until the node has unplugged the ports. A missing mirror proves nothing."""
        hosts = {self._hosts.host_of(node.name) for node in self._nodes.snapshot().values()}
        on_nodes = [port for port in ports if port.binding.host in hosts]
        if any(port.active and not port.binding.vlan for port in on_nodes):
            self._unplugged_since.pop(identity, None)
            return True
        is_nested = any(port.binding.vlan for port in on_nodes)
        grace_seconds = _NESTED_GRACE_SECONDS if is_nested else _MIRROR_GRACE_SECONDS
        now = self._clock()
        return now - self._unplugged_since.setdefault(identity, now) < grace_seconds


def _fetch(ports: OwnedPorts, identity: str) -> tuple[Port, ...]:
    """Ask Neutron again, which confirms that each port still has this cluster's mark."""
    return ports.fetch(identity) if ports.may_exist(identity) else ()
