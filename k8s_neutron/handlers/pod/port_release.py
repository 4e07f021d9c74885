"""Deletes the ports of pods that have gone or finished."""

import logging
from itertools import filterfalse
from typing import Protocol

from k8s_neutron.cloud.neutron.ports import Port
from k8s_neutron.controller.context import Context
from k8s_neutron.handlers.network_policy.pod_isolation import PodIsolation
from k8s_neutron.kube.pod import is_static
from k8s_neutron.runtime.outcome import Outcome, Requeue

LOG = logging.getLogger(__name__)

# Time for kubelet to make a new mirror for a static pod whose port is not plugged yet.
_MIRROR_GRACE_SECONDS = 5
_NESTED_GRACE_SECONDS = 600  # A subport is ACTIVE whether a pod uses it or not.


class Retirement(Protocol):
    def is_kept(self, port: Port) -> bool: ...

    def keep_or_delete(self, port: Port) -> None: ...


class PortRelease:
    """Deletes a pod's ports, once no load balancer and no rule has their addresses any more."""

    def __init__(self, context: Context, retirement: Retirement, isolation: PodIsolation) -> None:
        self._nodes = context.nodes
        self._ports = context.project.pod_ports
        self._extra_ports = context.project.extra_ports
        self._hosts = context.hosts
        self._memberships = context.pool_membership
        self._clock = context.clock
        self._retirement = retirement
        self._isolation = isolation
        self._member_since: dict[str, float] = {}
        self._idle_since: dict[str, float] = {}

    def release(self, identity: str, is_missing: bool) -> Outcome:
        kinds = [each for each in (self._extra_ports, self._ports) if each.may_exist(identity)]
        if requeue := self.await_load_balancers(identity):
            return requeue
        # Asking again confirms that each still has our mark.
        found = [(kind, port) for kind in kinds for port in kind.fetch(identity)]
        ports = tuple(port for _, port in found)
        may_lack_mirror = ports and is_missing and is_static(identity)
        if may_lack_mirror and self._static_pod_may_run(identity, ports):
            return Requeue("a static pod may still run on the port", 2)
        first_ports = (port for kind, port in found if kind is self._ports)
        if any(map(self._isolation.revoke_addresses, first_ports)):
            return Requeue("a rule still admits the address", 2)
        for kind, port in found:
            (self._retirement.keep_or_delete if kind is self._ports else kind.delete)(port)
            if not self._retirement.is_kept(port):
                LOG.info("Deleted port %s of %s", port.id, port.name)
        self._isolation.forget(identity)
        self.call_off(identity)
        return None

    def await_load_balancers(self, identity: str) -> Requeue | None:
        if self._is_member(identity):
            return Requeue("a load balancer may still send to the address", 2)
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
