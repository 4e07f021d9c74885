"""Records which keys wait for which, and which have failed. No I/O."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from k8s_neutron.policy.relation import Relation


class Blocked(NamedTuple):
    """Work cannot go on until these keys make progress. With no key, it waits for time to pass."""

    by: frozenset[str]


BLOCKED_BY_TIME = Blocked(frozenset())


class WaitGraph:
    """Enqueues a key when what it waits for has made progress, or the wait has become futile."""

    def __init__(self, enqueue: Callable[[str], object]) -> None:
        self.failed: set[str] = set()
        self.refused: set[str] = set()  # The failed keys whose failure is no outage.
        self._waits: Relation[str, str] = Relation()  # From waiters to what they wait for.
        self._retried_after_outage: set[str] = set()
        self._enqueue = enqueue

    def is_futile(self, waiter: str, awaited: str) -> bool:
        """Return True if the awaited key waits for the waiter in turn, or for a failed key."""
        return any(key == waiter or key in self.failed for key in _reach(awaited, self._waits.of))

    def worth_awaiting(self, waiter: str, keys: Iterable[str]) -> Iterator[str]:
        return (key for key in keys if not self.is_futile(waiter, key))

    def block_on_one(self, waiter: str, keys: Iterable[str]) -> Blocked | None:
        """Return a wait for the first key that is worth it. The rest are looked at after that."""
        key = next(self.worth_awaiting(waiter, keys), None)
        return None if key is None else Blocked(frozenset({key}))

    def begin(self, waiter: str, awaited: Iterable[str]) -> None:
        before = self._waits.of(waiter)
        self._waits.put(waiter, awaited)
        if any(self.is_futile(waiter, key) for key in self._waits.of(waiter) - before):
            self._enqueue_all_behind(waiter)

    def end(self, waiter: str) -> None:
        self._waits.put(waiter, ())

    def record_progress(self, key: str) -> None:
        for waiter in list(self._waits.to(key)):
            self._waits.put(waiter, self._waits.of(waiter) - {key})
            self._enqueue(waiter)

    def record_failure(self, key: str, is_refused: bool) -> None:
        has_changed = key not in self.failed or is_refused != (key in self.refused)
        self.failed.add(key)
        if is_refused:
            self.refused.add(key)
        else:
            self.refused.discard(key)
        if has_changed:
            self._enqueue_all_behind(key)

    def record_end_of_outage(self) -> None:
        """Make each key that an outage has stopped worth waiting for again, but only once."""
        for key in self.failed - self.refused - self._retried_after_outage:
            self.failed.remove(key)
            self._retried_after_outage.add(key)
            self._enqueue(key)

    def record_recovery(self, key: str) -> None:
        self._retried_after_outage.discard(key)
        self.failed.discard(key)
        self.refused.discard(key)

    def _enqueue_all_behind(self, key: str) -> None:
        for waiter in _reach(key, self._waits.to):
            if waiter != key:
                self._enqueue(waiter)


def _reach(start: str, neighbours: Callable[[str], Iterable[str]]) -> Iterator[str]:
    """Yield the start, and once each key that can be reached from it."""
    seen, unvisited = {start}, [start]
    while unvisited:
        key = unvisited.pop()
        yield key
        new_keys = set(neighbours(key)) - seen
        seen |= new_keys
        unvisited += new_keys
