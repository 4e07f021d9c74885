"""Deletes the ports of pods that have gone or finished."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import filterfalse
from typing import Protocol

from k8s_neutron.cloud.neutron.ports import OwnedPorts, Port
from k8s_neutron.controller.garbage_collector import POD, GarbageCollector
from k8s_neutron.controller.hosts import Hosts
from k8s_neutron.handlers.network_policy.pod_isolation import PodIsolation
from k8s_neutron.handlers.port_pool.allocator import is_stray
from k8s_neutron.kube.client import Kube, find
from k8s_neutron.kube.informer import Informer
from k8s_neutron.kube.node import Node
from k8s_neutron.kube.pod import Pod, is_static, pod_path, split_name
from k8s_neutron.runtime.outcome import Outcome, Requeue

LOG = logging.getLogger(__name__)

# Time for kubelet to make a new mirror for a static pod whose port is not plugged yet.
_MIRROR_GRACE_SECONDS = 5
_NESTED_GRACE_SECONDS = 600  # A subport is ACTIVE whether a pod uses it or not.


class Sender(Protocol):
    def may_wrongly_send_to(self, address: str, seconds_gone: float) -> bool: ...


@dataclass(frozen=True)
class PoolMembership:
    """Of all load balancers."""

    senders: Sequence[Sender]

    def may_wrongly_send_to(self, address: str, seconds_gone: float) -> bool:
        return any(each.may_wrongly_send_to(address, seconds_gone) for each in self.senders)


class Retirement(Protocol):
    def is_kept(self, port: Port) -> bool: ...

    def retire(self, port: Port) -> None: ...


class PortRelease:
    def __init__(
        self,
        kube: Kube,
        nodes: Informer[Node],
        ports: OwnedPorts,
        extra_ports: OwnedPorts,
        hosts: Hosts,
        memberships: PoolMembership,
        retirement: Retirement,
        isolation: PodIsolation,
        gc: GarbageCollector,
        clock: Callable[[], float],
    ) -> None:
        self._kube = kube
        self._nodes = nodes
        self._ports = ports
        self._extra_ports = extra_ports
        self._hosts = hosts
        self._memberships = memberships
        self._retirement = retirement
        self._isolation = isolation
        self._gc = gc
        self._clock = clock
        self._member_since: dict[str, float] = {}
        self._idle_since: dict[str, float] = {}

    def release(self, identity: str, finished: Pod | None) -> Outcome:
        kinds = [each for each in (self._extra_ports, self._ports) if each.may_exist(identity)]
        if finished is None and kinds and not is_stray(identity):
            is_unplugged = not self._ports.is_plugged(identity)
            if wait := self._gc.permit(POD, identity, is_idle=is_unplugged):
                return wait
        if self._is_member(identity):
            return Requeue("a load balancer may still send to the address", 2)
        # Asking again confirms that each still has our mark.
        found = [(kind, port) for kind in kinds for port in kind.fetch(identity)]
        ports = tuple(port for _, port in found)
        if ports and finished is None:
            if is_static(identity) and self._static_pod_may_run(identity, ports):
                return Requeue("a static pod may still run on the port", 2)
            if any(map(self._has_live_pod, ports)):
                return Requeue("the pod exists, which the watch has yet to tell")
        first_ports = (port for kind, port in found if kind is self._ports)
        if any(map(self._isolation.is_still_named, first_ports)):
            return Requeue("a rule still admits the address", 2)
        for kind, port in found:
            (self._retirement.retire if kind is self._ports else kind.delete)(port)
            if not self._retirement.is_kept(port):
                LOG.info("Deleted port %s of %s", port.id, port.name)
        self._isolation.forget(identity)
        self.call_off(identity)
        return None

    def call_off(self, identity: str) -> None:
        self._idle_since.pop(identity, None)
        self._member_since.pop(identity, None)

    def _is_member(self, identity: str) -> bool:
        """The address's next holder would get the Service's traffic."""
        seconds = self._clock() - self._member_since.setdefault(identity, self._clock())
        ports = filterfalse(self._retirement.is_kept, self._ports.cached(identity))
        addresses = (each for port in ports for _, each in port.addresses)
        return any(self._memberships.may_wrongly_send_to(each, seconds) for each in addresses)

    def _static_pod_may_run(self, identity: str, ports: tuple[Port, ...]) -> bool:
        """A missing mirror proves nothing. A port that its node has unplugged does."""
        hosts = {self._hosts.host_of(node.name) for node in self._nodes.snapshot().values()}
        ports = tuple(each for each in ports if each.binding.host in hosts)
        if any(port.active and not port.binding.vlan for port in ports):
            self._idle_since.pop(identity, None)
            return True
        idle_since = self._idle_since.setdefault(identity, self._clock())
        is_nested = any(port.binding.vlan for port in ports)
        return self._clock() - idle_since < (
            _NESTED_GRACE_SECONDS if is_nested else _MIRROR_GRACE_SECONDS
        )

    def _has_live_pod(self, port: Port) -> bool:
        """Our cache may lag behind the controller that made the port."""
        name = split_name(port.name)
        raw = find(self._kube, pod_path(*name)) if name else None
        return raw is not None and Pod.parse(raw).identity == port.owner
