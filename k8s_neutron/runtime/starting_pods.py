"""Keeps work that nobody waits for out of the way of pods that are starting."""

import threading
from collections import OrderedDict
from collections.abc import Callable

from k8s_neutron.runtime.outcome import Requeue

_SECONDS_WITHOUT_PROGRESS = 5  # Then a pod is stuck, and holds nothing back.
_SECONDS_MORE_FOR_EACH = 0.4  # In a burst, kubelet reports no pod until it has got far with all.
_LONGEST = 30  # Pods may never stop coming, and pools must be refilled all the same.


class StartingPods:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._moved_at: OrderedDict[str, float] = OrderedDict()
        self._held_since = self._held_last = float("-inf")

    def note(self, key: str) -> None:
        """It has begun to start, or has got a step further."""
        with self._lock:
            self._forget_stuck()
            self._moved_at[key] = self._clock()
            self._moved_at.move_to_end(key)

    def end(self, key: str) -> None:
        with self._lock:
            self._moved_at.pop(key, None)

    def defer(self) -> Requeue | None:
        """For a chore, before each of its requests."""
        with self._lock:
            self._forget_stuck()
            if not self._moved_at:
                self._held_last = float("-inf")
                return None
            now = self._clock()
            if now - self._held_last > _SECONDS_WITHOUT_PROGRESS:
                self._held_since = now
            self._held_last = now
            return Requeue("pods are starting", 1) if now - self._held_since < _LONGEST else None

    def _forget_stuck(self) -> None:
        patience = _SECONDS_MORE_FOR_EACH * len(self._moved_at)
        stuck_since = self._clock() - min(max(patience, _SECONDS_WITHOUT_PROGRESS), _LONGEST)
        while self._moved_at and next(iter(self._moved_at.values())) <= stuck_since:
            self._moved_at.popitem(last=False)
