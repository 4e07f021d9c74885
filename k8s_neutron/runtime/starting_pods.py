"""Keeps work that nobody waits for out of the way of pods that are starting."""

import contextlib
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator

from k8s_neutron.runtime.outcome import Requeue

_SECONDS_WITHOUT_PROGRESS = 5  # After that, a pod is stuck and holds nothing back.
_SECONDS_FOR_EACH_POD = 0.4  # In a burst, kubelet reports no pod until it has got far with all.
_LONGEST_HOLD = 30  # Pods may never stop coming, and port pools must be refilled all the same.
_LONGEST_HOLD_FOR_NETWORKS = 120  # Each network takes Neutron seconds.


class StartingPods:
    """Knows which pods are starting, and tells background work to wait for them."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._progressed_at: OrderedDict[str, float] = OrderedDict()
        self._networks_awaited = 0
        self._held_since = self._held_last = float("-inf")

    def note(self, key: str) -> None:
        """Record that a pod has begun to start, or has got a step further."""
        with self._lock:
            self._forget_stuck()
            self._progressed_at[key] = self._clock()
            self._progressed_at.move_to_end(key)

    def end(self, key: str) -> None:
        """Record that a pod has started, or has gone."""
        with self._lock:
            self._progressed_at.pop(key, None)

    @contextlib.contextmanager
    def awaiting_network(self) -> Iterator[None]:
        """Hold background work back while a network is built for pods that wait for it."""
        with self._lock:
            self._networks_awaited += 1
        try:
            yield
        finally:
            with self._lock:
                self._networks_awaited -= 1

    def defer(self) -> Requeue | None:
        """Return a Requeue if background work is to wait. Call this before each of its requests."""
        with self._lock:
            self._forget_stuck()
            if not (self._progressed_at or self._networks_awaited):
                self._held_last = float("-inf")
                return None
            now = self._clock()
            if now - self._held_last > _SECONDS_WITHOUT_PROGRESS:
                self._held_since = now
            self._held_last = now
            longest = _LONGEST_HOLD_FOR_NETWORKS if self._networks_awaited else _LONGEST_HOLD
            if now - self._held_since >= longest:
                return None
            return Requeue("pods are starting", 1)

    def _forget_stuck(self) -> None:
        patience = _SECONDS_FOR_EACH_POD * len(self._progressed_at)
        stuck_since = self._clock() - min(max(patience, _SECONDS_WITHOUT_PROGRESS), _LONGEST_HOLD)
        while self._progressed_at and next(iter(self._progressed_at.values())) <= stuck_since:
            self._progressed_at.popitem(last=False)
