"""A lock for each key, which exists only while someone holds it or waits for it."""

import contextlib
import threading
from collections.abc import Iterator
from weakref import WeakValueDictionary


class KeyedLocks:
    """Hands out one reentrant lock for each key."""

    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._locks: WeakValueDictionary[str, threading.RLock] = WeakValueDictionary()

    def of(self, key: str) -> threading.RLock:
        with self._guard:
            return self._locks.setdefault(key, threading.RLock())

    @contextlib.contextmanager
    def attempt(self, key: str) -> Iterator[bool]:
        """Take the lock without waiting. Yield True if that has succeeded."""
        lock = self.of(key)
        is_held = lock.acquire(blocking=False)
        try:
            yield is_held
        finally:
            if is_held:
                lock.release()
