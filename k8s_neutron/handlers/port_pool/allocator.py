"""Hands warm ports to pods, without a request to Neutron. No port ever goes to two pods."""

import logging

from k8s_neutron.cloud.neutron.networks import Placement
from k8s_neutron.cloud.neutron.ports import Port
from k8s_neutron.cloud.neutron.warm_ports import node_of, pool_key
from k8s_neutron.controller.context import Context
from k8s_neutron.handlers.port_pool.entries import PortPoolEntries
from k8s_neutron.handlers.port_pool.free_ports import FreePorts
from k8s_neutron.handlers.port_pool.pools import SECONDS_OF_SHORTAGE, PortPools
from k8s_neutron.handlers.port_pool.schedule import PortPoolSchedule
from k8s_neutron.handlers.port_pool.strays import STRAY_PREFIX, StrayPorts
from k8s_neutron.kube.pod import Pod
from k8s_neutron.runtime.outcome import Problem

LOG = logging.getLogger(__name__)


class PortPoolAllocator:
    """What the pod handler can ask of the pools: a port, or the quota and addresses they hold."""

    def __init__(
        self,
        context: Context,
        *,
        pools: PortPools,
        free_ports: FreePorts,
        entries: PortPoolEntries,
        strays: StrayPorts,
        schedule: PortPoolSchedule,
    ) -> None:
        self._nodes = context.nodes
        self._hosts = context.hosts
        self._warm_ports = context.project.warm_ports
        self._pod_ports = context.project.pod_ports
        self._pools = pools
        self._free_ports = free_ports
        self._entries = entries
        self._strays = strays
        self._schedule = schedule

    def take(self, pod: Pod, placement: Placement) -> Port | None:
        """Promise a warm port to the pod, if there is one, and count the pod as demand.

        A static pod gets none: after a crash, its annotation may have gone with its mirror pod.
        """
        node = self._hosts.node_named(str(pod.node))
        if node is None or pod.static_uid:
            return None
        pool = pool_key(node.uid, placement)
        self._pools.note_use(pool, placement, pod)
        self._schedule.request_resize()
        if self._entries.has_failed_lately(node):
            return None  # A webhook for ConfigMaps may be down, and waiting for this very pod.
        with self._entries.lock(node.uid):
            usable = {
                port.id: port
                for port in self._free_ports.in_scope(pool)
                if self._free_ports.is_usable(port, node, placement)
            }
            try:
                port_id = self._entries.take_first(node, list(usable))
            except Problem as problem:
                LOG.warning("Pods on %s get no warm ports for now: %s", node.name, problem)
                return None
            if port_id is None:
                return None
            self._schedule.request_refill(node.uid)
            # The reply to the write of its entry may have been lost.
            self._free_ports.awaiting_entry.discard(port_id)
            return self._pod_ports.promise(pod.identity, pod.full_name, usable[port_id])

    def shrink_by_half(self, scope: str) -> bool:
        """Halve the warm ports in this scope, because a pod lacks quota or an address.

        Return False if the scope has no warm port.
        """
        count = len(self._free_ports.in_scope(scope))
        if count == 0:
            return False
        self._pools.cap(scope, count // 2, SECONDS_OF_SHORTAGE)
        self._schedule.request_urgent_resize()
        return True

    def evict(self, port_id: str) -> bool:
        """Give up a warm port whose address a pod needs. Return True if it is to be deleted."""
        cached = self._warm_ports.cached(port_id)
        if not cached:
            return False
        port = cached[0]
        if node := self._nodes.get(node_of(port.owner)):
            with self._entries.lock(node.uid):
                if self._entries.take_first(node, [port_id]):
                    self._strays.hand_over(port, None)
                    self._schedule.request_resize()
        is_handed_over = self._pod_ports.promised(STRAY_PREFIX + port_id) is not None
        return is_handed_over or not self._pod_ports.is_promised(port_id)
