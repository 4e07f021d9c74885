"""Which keys wait for which, and which have failed. No I/O."""

from collections.abc import Callable, Iterable, Iterator

from k8s_neutron.policy.relation import Relation


class WaitGraph:
    def __init__(self, enqueue: Callable[[str], object]) -> None:
        self.failed: set[str] = set()
        self.refused: set[str] = set()  # Those of them that no outage explains.
        self._wait_graph: Relation[str, str] = Relation()
        self._forgiven: set[str] = set()
        self._enqueue = enqueue

    def is_futile(self, waiter: str, awaited: str) -> bool:
        """The awaited key waits for the waiter in turn, or for something that has failed."""
        return any(
            each == waiter or each in self.failed for each in _reach(awaited, self._wait_graph.of)
        )

    def begin(self, waiter: str, awaited: Iterable[str]) -> None:
        before = self._wait_graph.of(waiter)
        self._wait_graph.put(waiter, awaited)
        if any(self.is_futile(waiter, each) for each in self._wait_graph.of(waiter) - before):
            self._wake_all_behind(waiter)

    def end(self, waiter: str) -> None:
        self._wait_graph.put(waiter, ())

    def has_moved(self, key: str) -> None:
        for waiter in list(self._wait_graph.to(key)):
            self._wait_graph.put(waiter, self._wait_graph.of(waiter) - {key})
            self._enqueue(waiter)

    def has_failed(self, key: str, is_refused: bool) -> None:
        is_news = key not in self.failed or is_refused != (key in self.refused)
        self.failed.add(key)
        (self.refused.add if is_refused else self.refused.discard)(key)
        if is_news:
            self._wake_all_behind(key)

    def outage_is_over(self) -> None:
        """Each that it has stopped is worth waiting for again, once."""
        for key in self.failed - self.refused - self._forgiven:
            self.failed.remove(key)
            self._forgiven.add(key)
            self._enqueue(key)

    def has_recovered(self, key: str) -> None:
        self._forgiven.discard(key)
        self.failed.discard(key)
        self.refused.discard(key)

    def _wake_all_behind(self, key: str) -> None:
        for each in _reach(key, self._wait_graph.to):
            if each != key:
                self._enqueue(each)


def _reach(start: str, neighbours: Callable[[str], Iterable[str]]) -> Iterator[str]:
    seen, left = {start}, [start]
    while left:
        yield (key := left.pop())
        fresh = set(neighbours(key)) - seen
        seen |= fresh
        left += fresh
