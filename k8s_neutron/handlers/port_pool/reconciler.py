"""Sizes the pools of warm ports, and has each node's pools filled or emptied to that size."""

from collections import Counter
from collections.abc import Callable, Iterator

from k8s_neutron.cloud.neutron.warm_ports import node_of
from k8s_neutron.controller.cloud_resource import CloudResource
from k8s_neutron.controller.context import Context
from k8s_neutron.handlers.port_pool.allocator import PortPoolAllocator
from k8s_neutron.handlers.port_pool.entries import PortPoolEntries
from k8s_neutron.handlers.port_pool.filler import PortPoolFiller
from k8s_neutron.handlers.port_pool.pools import PortPools
from k8s_neutron.handlers.port_pool.sizer import PortPoolSizer
from k8s_neutron.runtime.controller import Reconciler
from k8s_neutron.runtime.outcome import Outcome, Requeue
from k8s_neutron.runtime.queue import WorkQueue

PLAN = "plan"  # A key beside the Nodes' UIDs.

_COALESCING_SECONDS = 0.25
_SURVEYED_PER_SECOND = 2000  # A plan looks at every pod, so a large cluster gets fewer plans.
_SECONDS_OF_URGENCY = 15


class PortPoolReconciler(Reconciler):
    """Takes the key PLAN to size all pools, and the UID of a Node to fill that node's pools."""

    def __init__(
        self,
        context: Context,
        queue: WorkQueue,
        *,
        enqueue_pod: Callable[[str], object],
        is_group_current: Callable[[str], bool],
    ) -> None:
        project, settings, clock = context.project, context.settings.port_pool, context.clock
        self._queue = queue
        self._starting_pods = context.starting_pods
        self._clock = clock
        self._urgent_until = float("-inf")
        self._vacated: set[str] = set()
        self.allocator = PortPoolAllocator(
            pods=context.pods,
            nodes=context.nodes,
            key=context.key,
            warm=project.warm_ports,
            pod_ports=project.pod_ports,
            entries=PortPoolEntries(context.kube, context.node_maps, context.key, clock),
            pools=PortPools(settings, clock),
            hosts=context.hosts,
            is_group_current=is_group_current,
            request_resize=self.request_resize,
            enqueue_pod=enqueue_pod,
        )
        self._sizer = PortPoolSizer(
            self.allocator,
            context.namespaces,
            context.pod_networks,
            project.neutron,
            context.events,
            settings,
            clock,
        )
        self._filler = PortPoolFiller(
            self.allocator, context.pod_networks, settings.total, self._defer, clock
        )

    def recover(self) -> None:
        """After the first listing, and before any pod is handled."""
        allocator = self.allocator
        holders = allocator.holders(allocator.free_ports())
        for port in allocator.free_ports():
            if port.id in holders:  # Whatever its entry says: a backup may have brought that back.
                allocator.write_off(port, holders[port.id])
        for (pool, network_id), held in Counter(
            (e.owner, e.network_id) for e in allocator.free_ports()
        ).items():
            allocator.pools.note_found(pool, network_id, held)

    def resync_keys(self) -> list[str]:
        return [PLAN, *self._stocked_nodes()]

    def unneeded_resources(self) -> Iterator[CloudResource]:
        for port in self.allocator.free_ports():
            if self.allocator.nodes.get(node_of(port.owner)) is None:
                yield CloudResource("port", port.id, port.name, "its Node is gone")

    def _stocked_nodes(self) -> set[str]:
        allocator = self.allocator
        offering = (
            e.uid for e in allocator.nodes.snapshot().values() if allocator.entries.has_entries(e)
        )
        return {*offering, *(node_of(each.owner) for each in allocator.free_ports())}

    def request_resize(self, is_urgent: bool = False) -> None:
        if is_urgent:
            self._urgent_until = self._clock() + _SECONDS_OF_URGENCY
        pause = max(_COALESCING_SECONDS, self.allocator.pods.size / _SURVEYED_PER_SECOND)
        self._queue.add(PLAN, 0 if is_urgent else pause)

    def drain_group(self, group_id: str) -> bool:
        """For a group that is to be deleted. Tells whether it must wait for warm ports to go."""
        uids = {
            node_of(each.owner)
            for each in self.allocator.free_ports()
            if group_id in each.group_ids
        }
        if not uids:
            self._vacated.discard(group_id)
        elif group_id not in self._vacated:
            self._vacated.add(group_id)
            self.request_resize()
            for uid in uids:
                self._queue.add(uid)
        return bool(uids)

    def reconcile(self, key: str) -> Outcome:
        if key != PLAN:
            return self._filler.reconcile(key)
        if wait := self._defer():
            return wait
        for uid in self._sizer.plan():
            self._queue.add(uid)
        return None

    def _defer(self) -> Requeue | None:
        return None if self._clock() < self._urgent_until else self._starting_pods.defer()
