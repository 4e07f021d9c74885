"""Brings a node's pools to their targets, a port at a time and only while no pod is starting."""

import logging
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from k8s_neutron.cloud.neutron.networks import Placement
from k8s_neutron.cloud.neutron.ports import QUOTA_EXCEEDED, Port, SubnetFull
from k8s_neutron.cloud.neutron.warm_ports import node_of, warm_port_name
from k8s_neutron.controller.pod_networks import PodNetworks
from k8s_neutron.handlers.port_pool.allocator import SECONDS_OF_SHORTAGE, PortPoolAllocator
from k8s_neutron.handlers.port_pool.pools import CLUSTER, PoolTarget
from k8s_neutron.kube.node import Node
from k8s_neutron.runtime.outcome import Outage, Outcome, Problem, Requeue

LOG = logging.getLogger(__name__)

_SECONDS_AFTER_REFUSAL = 1200
_SECONDS_TO_TURN_ACTIVE = 60  # After that, only sweeps look.
_SECONDS_FOR_ANNOTATION = 5  # A controller that has just ended may have sent one.
_NOT_WANTED = PoolTarget(0, None)
_AWAITS_PLAN = Requeue("the pools are to be sized anew", 2, polls=False)


@dataclass
class PortPoolFiller:
    allocator: PortPoolAllocator
    pod_networks: PodNetworks
    total: int
    defer: Callable[[], Requeue | None]
    clock: Callable[[], float]

    def __post_init__(self) -> None:
        self._warm, self._entries, self._pools = (
            self.allocator.warm,
            self.allocator.entries,
            self.allocator.pools,
        )
        self._lock = threading.Lock()
        self._doubted: set[str] = set()  # Pools for which a create has had no answer, or not yet.
        self._unoffered = self.allocator.unoffered
        self._suspects: dict[str, dict[str, float]] = {}  # By Node and port, since when.
        self._inactive: dict[str, float] = {}  # New ports that an agent is to report, until when.

    def reconcile(self, uid: str) -> Outcome:
        node = self.allocator.nodes.get(uid)
        for pool in [each for each in self._doubted.copy() if node_of(each) == uid]:
            self._warm.fetch(pool)
            self._doubted.remove(pool)
        with self._entries.lock(uid):
            entries = self._entries.entries(node) if node else {}
            has_suspects = self._write_off_strays(uid, entries, is_gone=node is None)
            if node and (
                stale := entries.keys() - {each.id for each in self.allocator.free_ports(uid)}
            ):
                self._entries.withdraw(node, stale)
        if has_suspects:
            return Requeue("a pod may yet turn out to have a port that is not on offer", 1)
        if node is None:
            return None
        if (step := next(self._steps(node), None)) is None:
            return self._await_agent(uid)
        return self.defer() or step() or Requeue("there may be more to do", 0, polls=False)

    def _write_off_strays(self, uid: str, entries: Mapping[str, bool], is_gone: bool) -> bool:
        """Only a port with an entry is free. Tells whether any is still in its grace."""
        self._unoffered.difference_update(each for each in entries if entries[each])
        new = set() if is_gone else self._unoffered.copy()
        strays = [
            e for e in self.allocator.free_ports(uid) if not entries.get(e.id) and e.id not in new
        ]
        holders, now = self.allocator.holders(strays), self.clock()
        known, suspects = self._suspects.pop(uid, {}), {}
        for port in strays:
            since = known.get(port.id, now)
            holder = holders.get(port.id)
            if holder:  # A pod is promised one port at a time.
                is_due = not self.allocator.pod_ports.promised(holder.identity)
            else:
                is_due = now - since >= _SECONDS_FOR_ANNOTATION
            if is_due:
                self.allocator.write_off(port, holder)
            else:
                suspects[port.id] = since
        if suspects:
            self._suspects[uid] = suspects
        return bool(suspects)

    def _steps(self, node: Node) -> Iterator[Callable[[], Outcome]]:
        targets = self._pools.targets
        free, held = self.allocator.free_ports(node.uid), Counter[str]()
        for port in free:
            target = targets.get(port.owner, _NOT_WANTED)
            held[port.owner] += 1
            if held[port.owner] > target.size or not self.allocator.fits(
                port, node, target.placement
            ):
                yield partial(self._discard, node, port)
        yield from (partial(self._offer, node, e) for e in free if e.id in self._unoffered)
        for pool in sorted(
            (each for each in targets if node_of(each) == node.uid), key=held.__getitem__
        ):
            size, placement = targets[pool]
            if placement and held[pool] < size:
                yield partial(self._create, node, pool, placement)
        yield from (partial(self._warm.ensure_tags, e) for e in free if self._warm.lacks_tags(e))

    def _create(self, node: Node, pool: str, placement: Placement) -> Outcome:
        with self._lock:
            if len(self.allocator.free_ports()) + len(self._doubted) >= self.total:
                return Requeue("another node has yet to give ports back")
            self._doubted.add(pool)
        try:
            port = self._warm.create(
                pool, warm_port_name(node.name), self.allocator.hosts.require(node.name), placement
            )
        except Outage:
            raise
        except Problem as problem:
            self._refrain(problem, pool, placement)
            return _AWAITS_PLAN
        self._unoffered.add(port.id)
        self._doubted.remove(pool)
        LOG.info("Created the warm port %s on %s", port.id, node.name)
        if not port.binding.by_ovn:
            self._inactive[port.id] = self.clock() + _SECONDS_TO_TURN_ACTIVE
        if not self.allocator.fits(port, node, placement):
            LOG.warning("%s gets no warm ports for now: Neutron does not bind them", node.name)
            self._hold_down(node.uid, 0, _SECONDS_AFTER_REFUSAL)
            return self._discard(node, port) or _AWAITS_PLAN
        return self._offer(node, port)

    def _refrain(self, problem: Problem, pool: str, placement: Placement) -> None:
        LOG.warning("A pool of warm ports stays short: %s", problem)
        scope = placement.network_id if isinstance(problem, SubnetFull) else pool
        scope = CLUSTER if problem.reason == QUOTA_EXCEEDED else scope
        self._hold_down(scope, len(self.allocator.free_ports(scope)), SECONDS_OF_SHORTAGE)

    def _hold_down(self, scope: str, size: int, seconds: float) -> None:
        self._pools.hold_down(scope, size, seconds)
        self.allocator.request_resize(False)

    def _offer(self, node: Node, port: Port) -> Outcome:
        try:
            interface = self.pod_networks.describe(port)
        except Outage:
            raise
        except Problem as problem:
            LOG.warning("A pool of warm ports stays empty: %s", problem)
            self._hold_down(port.owner, 0, _SECONDS_AFTER_REFUSAL)
            return self._discard(node, port) or _AWAITS_PLAN
        with self._entries.lock(node.uid):
            if port.id in self._unoffered:
                self._entries.offer(node, interface)
            self._unoffered.discard(port.id)
        return None

    def _discard(self, node: Node, port: Port) -> Outcome:
        """The look comes first, so that an outage costs no port that a pod could use."""
        if self._warm.read(port.id) is None:
            return None
        with self._entries.lock(node.uid):
            if not self._entries.take_one(node, [port.id]) and port.id not in self._unoffered:
                return None
            self._unoffered.discard(port.id)
        self._warm.delete(port)
        LOG.info("Deleted the warm port %s on %s", port.id, node.name)
        return None

    def _await_agent(self, uid: str) -> Outcome:
        """A pod could not start on a port without asking Neutron until that is known ACTIVE."""
        for port_id, until in self._inactive.copy().items():
            if until <= self.clock():
                self._inactive.pop(port_id, None)
        awaited = [
            e for e in self.allocator.free_ports(uid) if e.id in self._inactive and not e.active
        ]
        for pool in {each.owner for each in awaited}:
            self._warm.fetch(pool)
        return Requeue("ports are not ACTIVE yet") if awaited else None
