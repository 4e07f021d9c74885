"""Follows the ports of VMs for the handlers that need them. Neutron has no watch, so this polls."""

import itertools
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from k8s_neutron.cloud.mark import OwnedResources
from k8s_neutron.cloud.neutron import vm_ports
from k8s_neutron.cloud.neutron.vm_ports import PortQuery, VmPort
from k8s_neutron.cloud.session import CloudError
from k8s_neutron.runtime.manager import Manager
from k8s_neutron.runtime.outcome import Outcome, Requeue

_QUEUE = "vm-port"
_LEAST_SECONDS_BETWEEN_READS = 3
_READS_A_SECOND = 5
_PORTS_LIKE_A_READ = 20  # So many ports in an answer cost Neutron about as much as a request.


@dataclass
class _HeldQuery:
    """A query, with its key in the queue and its last answer."""

    query: PortQuery
    key: str
    holders: dict[str, str] = field(default_factory=dict)  # Each with its namespace.
    ports: tuple[VmPort, ...] | None = None
    is_refused: bool = False


class VmPorts:
    """Keeps the answer to each query that has a holder. A failed read keeps the last answer.

    A holder is any text that no other user of this class has, such as a kind and a UID.
    """

    def __init__(self, manager: Manager, owned: OwnedResources) -> None:
        self._owned = owned
        self._lock = threading.Lock()  # No listener is called under it.
        self._keys = map(str, itertools.count())
        self._by_query: dict[PortQuery, _HeldQuery] = {}
        self._by_key: dict[str, _HeldQuery] = {}
        self._by_holder: dict[str, frozenset[PortQuery]] = {}
        self._listeners: list[Callable[[PortQuery], object]] = []
        self._queue = manager.add_poller(_QUEUE, self._poll, workers=2).queue

    def subscribe(self, listener: Callable[[PortQuery], object]) -> None:
        """Call the listener with each query whose answer is new, or whose first read is refused."""
        self._listeners.append(listener)

    def hold(self, holder: str, queries: Iterable[PortQuery], namespace: str = "") -> None:
        """Replace the holder's queries. This sends no request, and calls no listener."""
        wanted = frozenset(queries)
        with self._lock:
            before = self._by_holder.pop(holder, frozenset())
            if wanted:
                self._by_holder[holder] = wanted
            for query in wanted - before:
                if query not in self._by_query:
                    held = _HeldQuery(query, next(self._keys))
                    self._by_query[query] = self._by_key[held.key] = held
                    self._queue.add(held.key)
                self._by_query[query].holders[holder] = namespace
            for query in before - wanted:
                held = self._by_query[query]
                del held.holders[holder]
                if not held.holders:
                    del self._by_query[query], self._by_key[held.key]

    def holders_of(self, query: PortQuery) -> list[str]:
        with self._lock:
            return list(held.holders) if (held := self._by_query.get(query)) else []

    def ports(self, query: PortQuery) -> tuple[VmPort, ...] | None:
        """Return the last answer, or None if the query has had none since it got a holder."""
        held = self._by_query.get(query)
        return held.ports if held else None

    def addresses(self, query: PortQuery) -> frozenset[str] | None:
        if (ports := self.ports(query)) is None:
            return None
        return frozenset(address for port in ports for _, address in port.addresses)

    def is_pending(self, query: PortQuery) -> bool:
        """Return True if Neutron has neither answered nor refused the query so far."""
        held = self._by_query.get(query)
        return held is not None and held.ports is None and not held.is_refused

    def read_unanswered(self) -> None:
        """Read each query that has no answer yet, in this thread. A failure is raised.

        This is for the start, before the workers run.
        """
        for held in list(self._by_key.values()):
            if held.ports is None:
                self._read(held)

    def _poll(self, key: str) -> Outcome:
        if (held := self._by_key.get(key)) is None:
            return None
        try:
            self._read(held)
        except CloudError:
            if held.ports is None and not held.is_refused:
                held.is_refused = True
                self._notify(held)
            raise
        return Requeue("the ports may change", self._seconds_between_reads(held), polls=False)

    def _read(self, held: _HeldQuery) -> None:
        before, held.ports = held.ports, vm_ports.find(self._owned, held.query)
        if held.ports != before:
            self._notify(held)

    def _notify(self, held: _HeldQuery) -> None:
        for listener in self._listeners:
            listener(held.query)

    def _seconds_between_reads(self, held: _HeldQuery) -> float:
        """Return a pause that bounds the load on Neutron, and gives each namespace its turn.

        For a query's pause, no other namespace counts as needing more reads than its own.
        """
        reads: defaultdict[str, float] = defaultdict(float)  # In one round, by namespace.
        with self._lock:
            for other in self._by_key.values():
                for namespace in set(other.holders.values()):
                    reads[namespace] += 1 + len(other.ports or ()) / _PORTS_LIKE_A_READ
            own = min((reads[namespace] for namespace in held.holders.values()), default=0)
        in_a_round = sum(min(own, count) for count in reads.values())
        return max(_LEAST_SECONDS_BETWEEN_READS, in_a_round / _READS_A_SECOND)
