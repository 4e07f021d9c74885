"""Sizes the pools of warm ports, and has each node's pools filled or emptied to that size."""

from collections import Counter
from collections.abc import Callable, Iterator

from k8s_neutron.cloud.neutron.ports import PortSecurity
from k8s_neutron.cloud.neutron.warm_ports import node_of
from k8s_neutron.controller.cloud_resource import CloudResource
from k8s_neutron.controller.context import Context
from k8s_neutron.handlers.port_pool.allocator import PortPoolAllocator
from k8s_neutron.handlers.port_pool.entries import PortPoolEntries
from k8s_neutron.handlers.port_pool.filler import PortPoolFiller
from k8s_neutron.handlers.port_pool.free_ports import FreePorts
from k8s_neutron.handlers.port_pool.pools import PortPools
from k8s_neutron.handlers.port_pool.schedule import RESIZE_KEY, PortPoolSchedule
from k8s_neutron.handlers.port_pool.sizer import PortPoolSizer
from k8s_neutron.handlers.port_pool.strays import StrayPorts
from k8s_neutron.runtime.controller import Reconciler
from k8s_neutron.runtime.outcome import Outcome
from k8s_neutron.runtime.queue import WorkQueue


class PortPoolReconciler(Reconciler):
    """Takes RESIZE_KEY to size all pools, and the UID of a Node to fill that node's pools."""

    def __init__(
        self,
        context: Context,
        queue: WorkQueue,
        *,
        enqueue_pod: Callable[[str], object],
        is_group_current: Callable[[str], bool],
        security_without_policy: Callable[[str], PortSecurity | None],
    ) -> None:
        self._nodes = context.nodes
        self._queue = queue
        self._draining_groups: set[str] = set()
        self._schedule = PortPoolSchedule(context, queue)
        self._pools = PortPools(context.settings.port_pool, context.clock)
        self._entries = PortPoolEntries(context.kube, context.node_maps, context.key, context.clock)
        self._free_ports = FreePorts(context, self._entries, is_group_current)
        self._strays = StrayPorts(context, self._free_ports, enqueue_pod)
        self._sizer = PortPoolSizer(
            context, self._pools, self._free_ports, is_group_current, security_without_policy
        )
        self._filler = PortPoolFiller(
            context,
            pools=self._pools,
            free_ports=self._free_ports,
            entries=self._entries,
            strays=self._strays,
            schedule=self._schedule,
        )
        self.allocator = PortPoolAllocator(
            context,
            pools=self._pools,
            free_ports=self._free_ports,
            entries=self._entries,
            strays=self._strays,
            schedule=self._schedule,
        )

    def reconcile(self, key: str) -> Outcome:
        if key != RESIZE_KEY:
            return self._filler.reconcile(key)
        if requeue := self._schedule.defer():
            return requeue
        for node_uid in self._sizer.resize():
            self._queue.add(node_uid)
        return None

    def resync_keys(self) -> list[str]:
        nodes = self._nodes.snapshot().values()
        with_entries = {node.uid for node in nodes if self._entries.has_any(node)}
        with_ports = {node_of(port.owner) for port in self._free_ports.in_scope()}
        return [RESIZE_KEY, *(with_entries | with_ports)]

    def recover(self) -> None:
        """Rebuild the pools from the first listing. Call this before any pod is reconciled."""
        self._strays.recover()
        sizes = Counter((port.owner, port.network_id) for port in self._free_ports.in_scope())
        for (pool, network_id), size in sizes.items():
            self._pools.recover(pool, network_id, size)

    def request_resize(self) -> None:
        self._schedule.request_resize()

    def note_new_namespace(self, name: str) -> None:
        self._pools.note_new_namespace(name)

    def drain_spare_network(self, network_id: str) -> None:
        """Get rid of the warm ports on a spare network. A namespace may wait for its quota."""
        if network_id not in self._sizer.draining_spares:
            self._sizer.draining_spares.add(network_id)
            self._schedule.request_urgent_resize()

    def drain_group(self, group_id: str) -> bool:
        """Get rid of the warm ports in an outdated security group. Return True while any remain."""
        free = self._free_ports.in_scope()
        node_uids = {node_of(port.owner) for port in free if group_id in port.group_ids}
        if not node_uids:
            self._draining_groups.discard(group_id)
            return False
        if group_id not in self._draining_groups:
            self._draining_groups.add(group_id)
            self.request_resize()
            for node_uid in node_uids:
                self._queue.add(node_uid)
        return True

    def count_free_ports(self) -> int:
        return self._free_ports.count()

    def unneeded_resources(self) -> Iterator[CloudResource]:
        for port in self._free_ports.in_scope():
            if self._nodes.get(node_of(port.owner)) is None:
                yield CloudResource("port", port.id, port.name, "its Node is gone")
