"""Brings a node's pools to their targets, a port at a time and only while no pod is starting."""

import logging
import threading
from collections import Counter
from collections.abc import Callable
from functools import partial

from k8s_neutron.cloud.neutron.networks import Placement
from k8s_neutron.cloud.neutron.ports import QUOTA_EXCEEDED, Port, SubnetFull
from k8s_neutron.cloud.neutron.warm_ports import node_of, warm_port_name
from k8s_neutron.controller.context import Context
from k8s_neutron.handlers.port_pool.entries import PortPoolEntries
from k8s_neutron.handlers.port_pool.entry_contents import EntryContents
from k8s_neutron.handlers.port_pool.free_ports import FreePorts
from k8s_neutron.handlers.port_pool.pools import SECONDS_OF_SHORTAGE, PoolTarget, PortPools
from k8s_neutron.handlers.port_pool.schedule import PortPoolSchedule
from k8s_neutron.handlers.port_pool.spec import project_scope
from k8s_neutron.handlers.port_pool.strays import StrayPorts
from k8s_neutron.kube.node import Node
from k8s_neutron.runtime.outcome import Outage, Outcome, Problem, Requeue
from k8s_neutron.vif.annotation import WarmEntry

LOG = logging.getLogger(__name__)

_SECONDS_AFTER_REFUSAL = 1200
_SECONDS_TO_TURN_ACTIVE = 60  # After that, only a resync reads the port's status.
_NOT_WANTED = PoolTarget(0, None)
_AWAITS_RESIZE = Requeue("the pools are to be resized", 2, polls=False)


class PortPoolFiller:
    """Creates and deletes the warm ports of one node at a time, with their entries."""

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
        self._pod_networks = context.pod_networks
        self._warm_ports = context.project.warm_ports
        self._settings = context.settings.port_pool
        self._clock = context.clock
        self._pools = pools
        self._free_ports = free_ports
        self._entries = entries
        self._contents = EntryContents(context, pools)
        self._strays = strays
        self._schedule = schedule
        self._lock = threading.Lock()
        self._unanswered: set[str] = set()  # Pools whose last create has had no answer so far.
        self._polled_until: dict[str, float] = {}  # New ports that an agent is to report, by id.

    def reconcile(self, node_uid: str) -> Outcome:
        node = self._nodes.get(node_uid)
        self._find_unanswered_creates(node_uid)
        if self._align_entries(node_uid, node):
            return Requeue("a pod may yet turn out to have a port that has no entry", 1)
        if node is None:
            self._entries.forget(node_uid)
            return None
        step = self._next_step(node)
        if step is None:
            return self._await_active(node_uid)
        if requeue := self._schedule.defer():
            return requeue
        return step() or Requeue("there may be more to do", 0, polls=False)

    def _find_unanswered_creates(self, node_uid: str) -> None:
        for pool in self._unanswered.copy():
            if node_of(pool) == node_uid:
                self._warm_ports.fetch(pool)
                self._unanswered.remove(pool)

    def _align_entries(self, node_uid: str, node: Node | None) -> bool:
        """Give up ports without an entry, and entries without a port. Return True if any waits."""
        awaiting_entry = self._free_ports.awaiting_entry
        with self._entries.lock(node_uid):
            entries = self._entries.verify(node) if node else {}
            unused = {port_id for port_id, is_valid in entries.items() if is_valid}
            awaiting_entry.difference_update(unused)
            if node:
                unused |= awaiting_entry.copy()
            strays = [port for port in self._free_ports.in_scope(node_uid) if port.id not in unused]
            are_strays_waiting = self._strays.hand_over_when_due(node_uid, strays)
            if node:
                stale = entries.keys() - {port.id for port in self._free_ports.in_scope(node_uid)}
                if stale:
                    self._entries.remove(node, stale)
        return are_strays_waiting

    def _next_step(self, node: Node) -> Callable[[], Outcome] | None:
        """Choose the most pressing change: a deletion, an entry, a new port, tags, a revision."""
        targets = self._pools.targets.get(node.uid, {})
        free = self._free_ports.in_scope(node.uid)
        sizes = Counter[str]()
        for port in free:
            target = targets.get(port.owner, _NOT_WANTED)
            sizes[port.owner] += 1
            is_surplus = sizes[port.owner] > target.size
            if is_surplus or not self._free_ports.is_usable(port, node, target.placement):
                return partial(self._delete, node, port)
        for port in free:
            if port.id in self._free_ports.awaiting_entry:
                return partial(self._add_entry, node, port)
        for pool in sorted(targets, key=lambda pool: sizes[pool]):
            target = targets[pool]
            if target.placement and sizes[pool] < target.size:
                return partial(self._create, node, pool, target.placement)
        for port in free:
            if self._warm_ports.lacks_tags(port):
                return partial(self._warm_ports.ensure_tags, port)
        entries = self._entries.with_own_key(node)
        revisions = [
            revision
            for port in free
            if port.id in entries
            and (revision := self._contents.revision(node, port, entries[port.id]))
        ]
        return partial(self._revise_entries, node, revisions) if revisions else None

    def _revise_entries(self, node: Node, revisions: list[WarmEntry]) -> None:
        with self._entries.lock(node.uid):
            self._entries.revise(node, revisions)

    def _create(self, node: Node, pool: str, placement: Placement) -> Outcome:
        with self._lock:
            total = self._settings.total_for(self._nodes.size)
            if self._free_ports.count() + len(self._unanswered) >= total:
                return Requeue("another node has yet to delete its surplus ports")
            self._unanswered.add(pool)
        try:
            host = self._hosts.require(node.name)
            port = self._warm_ports.create(pool, warm_port_name(node.name), host, placement)
        except Outage:
            raise
        except Problem as problem:
            self._stop_growing(problem, pool, placement)
            return _AWAITS_RESIZE
        self._free_ports.awaiting_entry.add(port.id)
        self._unanswered.remove(pool)
        LOG.info("Created the warm port %s on %s", port.id, node.name)
        if not port.binding.by_ovn:
            self._polled_until[port.id] = self._clock() + _SECONDS_TO_TURN_ACTIVE
        if not self._free_ports.is_usable(port, node, placement):
            LOG.warning("%s gets no warm ports for now: Neutron does not bind them", node.name)
            self._cap(node.uid, 0, _SECONDS_AFTER_REFUSAL)
            self._delete(node, port)
            return _AWAITS_RESIZE
        return self._add_entry(node, port)

    def _stop_growing(self, refusal: Problem, pool: str, placement: Placement) -> None:
        """Cap the scope that the refusal concerns at its present size."""
        LOG.warning("A pool of warm ports stays short: %s", refusal)
        if refusal.reason == QUOTA_EXCEEDED:
            scope = project_scope(placement.project)
        elif isinstance(refusal, SubnetFull):
            scope = placement.network_id
        else:
            scope = pool
        self._cap(scope, len(self._free_ports.in_scope(scope)), SECONDS_OF_SHORTAGE)

    def _cap(self, scope: str, size: int, seconds: float) -> None:
        self._pools.cap(scope, size, seconds)
        self._schedule.request_resize()

    def _add_entry(self, node: Node, port: Port) -> Outcome:
        try:
            interface = self._pod_networks.describe(port)
        except Outage:
            raise
        except Problem as problem:
            LOG.warning("A pool of warm ports stays empty: %s", problem)
            self._cap(port.owner, 0, _SECONDS_AFTER_REFUSAL)
            self._delete(node, port)
            return _AWAITS_RESIZE
        with self._entries.lock(node.uid):
            if port.id in self._free_ports.awaiting_entry:
                self._entries.add(node, self._contents.for_new_port(node, port, interface))
            self._free_ports.awaiting_entry.discard(port.id)
        return None

    def _delete(self, node: Node, port: Port) -> None:
        # The read comes first, so that an outage of Neutron costs no port that a pod could use.
        if self._warm_ports.read(port.id) is None:
            return
        with self._entries.lock(node.uid):
            had_entry = self._entries.take_first(node, [port.id])
            if not had_entry and port.id not in self._free_ports.awaiting_entry:
                return  # A pod may have taken the port meanwhile.
            self._free_ports.awaiting_entry.discard(port.id)
        self._warm_ports.delete(port)
        LOG.info("Deleted the warm port %s on %s", port.id, node.name)

    def _await_active(self, node_uid: str) -> Outcome:
        """Poll new ports until they are ACTIVE, so that a pod need not ask Neutron for that."""
        for port_id, until in self._polled_until.copy().items():
            if until <= self._clock():
                self._polled_until.pop(port_id, None)
        pools = {
            port.owner
            for port in self._free_ports.in_scope(node_uid)
            if port.id in self._polled_until and not port.active
        }
        for pool in pools:
            self._warm_ports.fetch(pool)
        return Requeue("ports are not ACTIVE yet") if pools else None
