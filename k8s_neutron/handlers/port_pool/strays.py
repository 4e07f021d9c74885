"""Deals with stray warm ports: those that have lost their entry, and so may have served a pod.

A crash between the removal of an entry and the writing of the VIF annotation leaves such a port.
A stray port never returns to a pool. It goes to the pod that uses it, or else is deleted.
"""

import logging
from collections.abc import Callable, Sequence

from k8s_neutron.cloud.neutron.ports import Port
from k8s_neutron.controller.context import Context
from k8s_neutron.handlers.port_pool.free_ports import FreePorts
from k8s_neutron.kube.pod import Pod

LOG = logging.getLogger(__name__)

STRAY_PREFIX = "stray-"  # With the port's id, this takes the place of a pod's identity.

_GRACE_SECONDS = 5  # A controller that has just ended may have sent a VIF annotation.


def is_stray(owner: str) -> bool:
    return owner.startswith(STRAY_PREFIX)


class StrayPorts:
    """Takes stray ports out of the pools, and hands them to the pod handler."""

    def __init__(
        self, context: Context, free_ports: FreePorts, enqueue_pod: Callable[[str], object]
    ) -> None:
        self._pods = context.pods
        self._hosts = context.hosts
        self._projects = context.namespace_projects
        self._key = context.key
        self._pod_ports = context.project.pod_ports
        self._clock = context.clock
        self._free_ports = free_ports
        self._enqueue_pod = enqueue_pod
        self._stray_since: dict[str, dict[str, float]] = {}  # By Node's UID and port id.

    def recover(self) -> None:
        """Give each pod the warm port that it uses, even if a backup has restored the entry."""
        free = self._free_ports.in_scope()
        users = self._pods_using(free)
        for port in free:
            if port.id in users:
                self.hand_over(port, users[port.id])

    def hand_over_when_due(self, node_uid: str, strays: Sequence[Port]) -> bool:
        """Hand over a node's stray ports, and return True if any of them has to wait."""
        users = self._pods_using(strays)
        now = self._clock()
        known_since = self._stray_since.pop(node_uid, {})
        waiting = {}
        for port in strays:
            since = known_since.get(port.id, now)
            pod = users.get(port.id)
            if pod:  # A pod is promised one port at a time.
                is_due = not self._pod_ports.promised(pod.identity)
            else:
                is_due = now - since >= _GRACE_SECONDS
            if is_due:
                self.hand_over(port, pod)
            else:
                waiting[port.id] = since
        if waiting:
            self._stray_since[node_uid] = waiting
        return bool(waiting)

    def hand_over(self, port: Port, pod: Pod | None) -> None:
        """Promise the port to its pod. Without a pod, the port ends like that of a deleted pod."""
        if pod:
            owner, name = pod.identity, pod.full_name
        else:
            owner, name = STRAY_PREFIX + port.id, port.name
            LOG.info("The warm port %s has left its pool, and will be deleted", port.id)
        self._free_ports.awaiting_entry.discard(port.id)
        self._pod_ports.promise(owner, name, port)
        self._enqueue_pod(owner)

    def _pods_using(self, ports: Sequence[Port]) -> dict[str, Pod]:
        """Return by port id the pod whose signed annotation names it, or that has its address."""
        if not ports:
            return {}
        port_ids = {port.id for port in ports}
        # The project counts, since a member of a tenant project can forge a port with any address.
        port_at = {
            (port.project, port.binding.host, address): port.id
            for port in ports
            for _, address in port.addresses
        }
        users: dict[str, Pod] = {}
        for pod in self._pods.snapshot().values():
            place = self._projects.named(pod.namespace), self._hosts.host_of(str(pod.node))
            addresses = [
                address
                for address in pod.addresses
                if pod.needs_port and (*place, address) in port_at
            ]
            is_named = not port_ids.isdisjoint((pod.vif_annotation or "").split('"'))
            if not addresses and not is_named:
                continue  # This spares checking the signature of every pod.
            if vif := self._key.vif_of(pod):
                if vif.primary.port in port_ids:
                    users[vif.primary.port] = pod
                annotated = vif.primary.bare_addresses
                addresses = [address for address in addresses if address not in annotated]
            for address in addresses:
                users[port_at[*place, address]] = pod
        return users
