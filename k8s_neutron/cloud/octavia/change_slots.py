"""Limits how many load balancers Octavia changes for this controller at a time. No I/O.

OVN's provider gives each request a thread, and those threads call Octavia's driver agent on a
socket with a backlog of 5. A call that does not fit is not repeated, and its load balancer stays in
PENDING_UPDATE until an administrator edits the database.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable

from k8s_neutron.runtime.outcome import Requeue

_SECONDS_HELD = 20  # After that, a load balancer that is stuck holds no other back.
# Those in a long line ask less often. Their questions would fill the work queue, and an owner would
# lose its slot before it got through that.
_SECONDS_FOR_EACH_IN_LINE = 0.1


class ChangeSlots:
    """Gives each owner a slot for its next request, in turn, and queues the owner when it has."""

    def __init__(
        self, count: int | None, enqueue: Callable[[str], object], clock: Callable[[], float]
    ) -> None:
        """A count of None sets no limit."""
        self._count = count
        self._enqueue = enqueue
        self._clock = clock
        self._lock = threading.Lock()
        self._held_until: dict[str, float] = {}
        self._urgent: OrderedDict[str, None] = OrderedDict()
        self._others: OrderedDict[str, None] = OrderedDict()

    def take(self, owner: str, *, is_urgent: bool = False) -> Requeue | None:
        """Return None if the owner may send a request. Urgent owners go before the others."""
        if self._count is None:
            return None
        with self._lock:
            if owner not in self._held_until and owner not in self._urgent:
                if is_urgent:
                    self._others.pop(owner, None)
                (self._urgent if is_urgent else self._others)[owner] = None
            if owner in self._held_until:
                self._held_until[owner] = self._clock() + _SECONDS_HELD
            return self._give_out(asking=owner)

    def await_turn(self, owner: str) -> Requeue | None:
        """Return a Requeue if the owner has asked for a slot, and is still without one."""
        with self._lock:
            return self._give_out(asking=owner)

    def release(self, owner: str) -> None:
        with self._lock:
            if self._held_until.pop(owner, None) is not None:
                self._give_out(asking=owner)

    def _give_out(self, asking: str) -> Requeue | None:
        """Hand the free slots to those who have waited longest. The caller holds the lock."""
        now = self._clock()
        self._held_until = {owner: end for owner, end in self._held_until.items() if end > now}
        while (line := self._urgent or self._others) and len(self._held_until) < (self._count or 0):
            owner, _ = line.popitem(last=False)
            self._held_until[owner] = now + _SECONDS_HELD
            if owner != asking:
                self._enqueue(owner)
        if asking not in self._urgent and asking not in self._others:
            return None
        seconds = (len(self._urgent) + len(self._others)) * _SECONDS_FOR_EACH_IN_LINE
        reason = "Octavia is changing other load balancers"
        return Requeue(reason, max(seconds, _SECONDS_HELD), polls=False)
