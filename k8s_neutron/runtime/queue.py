"""A queue of keys. A key waits in it once, and is never with two workers at a time."""

import heapq
import threading
import time
from collections.abc import Callable


class WorkQueue:
    """Holds keys until they are due, like client-go's delaying work queue."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._changed = threading.Condition()
        self._due: dict[str, float] = {}
        # An entry counts only while it agrees with _due.
        self._heap: list[tuple[float, str]] = []
        self._taken: set[str] = set()
        self._closed = False

    def add(self, key: str, delay: float = 0.0) -> None:
        """Make the key due after the delay. If it is queued already, the earlier time holds."""
        with self._changed:
            due = self._clock() + delay
            if key not in self._due or due < self._due[key]:
                self._due[key] = due
                self._offer(key)

    def take(self) -> str | None:
        """Wait until a key is due, and return it. Return None once the queue is closed."""
        with self._changed:
            while not self._closed:
                if (key := self.poll()) is not None:
                    return key
                self._changed.wait(self._heap[0][0] - self._clock() if self._heap else None)
            return None

    def poll(self) -> str | None:
        """Take the key that has been due longest, or return None if none is due."""
        with self._changed:
            while self._heap and self._heap[0][0] <= self._clock():
                due, key = heapq.heappop(self._heap)
                if self._due.get(key) == due and key not in self._taken:
                    del self._due[key]
                    self._taken.add(key)
                    if self._heap:
                        self._changed.notify()  # Another worker takes over the timer.
                    return key
            return None

    def done(self, key: str) -> None:
        """Hand a taken key back, so that a worker can take it again."""
        with self._changed:
            self._taken.discard(key)
            if key in self._due:
                self._offer(key)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    @property
    def unfinished(self) -> int:
        """The number of keys that are queued or with a worker."""
        with self._changed:
            return len(self._due) + sum(key not in self._due for key in self._taken)

    def __len__(self) -> int:
        return len(self._due)

    def _offer(self, key: str) -> None:
        if key not in self._taken:
            heapq.heappush(self._heap, (self._due[key], key))
            self._changed.notify()
