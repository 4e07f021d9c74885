"""The parts that keep warm ports, put together."""

from collections import Counter
from collections.abc import Callable

from k8s_neutron.cloud.neutron import Neutron
from k8s_neutron.cloud.pod_ports import PodPorts
from k8s_neutron.cloud.warm_ports import WarmPorts, node_of
from k8s_neutron.config.settings import HostMap
from k8s_neutron.config.warm import WarmSettings
from k8s_neutron.handlers.places import Places
from k8s_neutron.handlers.signing_key import SigningKey
from k8s_neutron.handlers.warm.keeper import Keeper
from k8s_neutron.handlers.warm.planner import Planner
from k8s_neutron.handlers.warm.pools import Pools
from k8s_neutron.handlers.warm.shelves import Shelves
from k8s_neutron.handlers.warm.stock import Stock
from k8s_neutron.kube.cache import Cache
from k8s_neutron.kube.client import Kube
from k8s_neutron.kube.events import Events
from k8s_neutron.kube.namespace import Namespace
from k8s_neutron.kube.node import Node, NodeMap
from k8s_neutron.kube.pod import Pod
from k8s_neutron.runtime import metrics
from k8s_neutron.runtime.outcome import Outcome, Wait
from k8s_neutron.runtime.queue import WorkQueue
from k8s_neutron.runtime.rush import Rush

PLAN = "plan"  # A key beside the Nodes' UIDs.

_COALESCING_SECONDS = 0.25
_SECONDS_OF_URGENCY = 15


class Warmth:
    def __init__(
        self,
        *,
        kube: Kube,
        neutron: Neutron,
        pods: Cache[Pod],
        nodes: Cache[Node],
        namespaces: Cache[Namespace],
        maps: Cache[NodeMap],
        key: SigningKey,
        warm: WarmPorts,
        pod_ports: PodPorts,
        places: Places,
        events: Events,
        is_group_current: Callable[[str], bool],
        queue: WorkQueue,
        wake_pod: Callable[[str], object],
        rush: Rush,
        host_map: HostMap,
        settings: WarmSettings,
        clock: Callable[[], float],
    ) -> None:
        self._queue = queue
        self._rush = rush
        self._clock = clock
        self._urgent_until = float("-inf")
        self.stock = Stock(
            pods=pods,
            nodes=nodes,
            key=key,
            warm=warm,
            pod_ports=pod_ports,
            shelves=Shelves(kube, maps, key),
            pools=Pools(settings, clock),
            host_map=host_map,
            is_group_current=is_group_current,
            replan=self.replan,
            wake_pod=wake_pod,
        )
        self._planner = Planner(self.stock, namespaces, places, neutron, events, settings, clock)
        self._keeper = Keeper(self.stock, places, settings.total, self._defer, clock)
        metrics.WARM_PORTS.set_function(lambda: len(self.stock.free()))

    def recover(self) -> None:
        """After the first listing, and before any pod is handled."""
        stock = self.stock
        holders = stock.holders(stock.free())
        for port in stock.free():
            if port.id in holders:  # Whatever its entry says: a backup may have brought that back.
                stock.write_off(port, holders[port.id])
        for uid in {node_of(each.owner) for each in stock.free()}:
            self._keeper.take_inventory(uid)
        for (pool, network_id), held in Counter((e.owner, e.network_id) for e in stock.free()).items():
            stock.pools.note_found(pool, network_id, held)

    def sweep(self) -> None:
        self.replan()
        for uid in {node_of(each.owner) for each in self.stock.free()}:
            self._queue.add(uid)

    def replan(self, is_urgent: bool = False) -> None:
        if is_urgent:
            self._urgent_until = self._clock() + _SECONDS_OF_URGENCY
        self._queue.add(PLAN, 0 if is_urgent else _COALESCING_SECONDS)

    def vacate(self, group_id: str) -> bool:
        """For a group that is to be deleted. Tells whether it must wait for warm ports to go."""
        uids = {node_of(each.owner) for each in self.stock.free() if group_id in each.group_ids}
        if uids:
            self.sweep()
        return bool(uids)

    def reconcile(self, key: str) -> Outcome:
        if key != PLAN:
            return self._keeper.tend(key)
        if wait := self._defer():
            return wait
        for uid in self._planner.plan():
            self._queue.add(uid)
        return None

    def _defer(self) -> Wait | None:
        return None if self._clock() < self._urgent_until else self._rush.defer()
