"""What we remember of each owner's resources, so that a steady state needs no request."""

import threading
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

T = TypeVar("T")


class ResourceCache(Generic[T]):
    def __init__(self) -> None:
        self._lock = threading.Lock()
        # An owner without resources is one whose create may have got through.
        self._known: dict[str, tuple[T, ...]] = {}
        self._newer_than_list: set[str] = set()
        self._listeners: list[Callable[[str], object]] = []
        self.is_listed = False

    def subscribe(self, listener: Callable[[str], object]) -> None:
        """Call the listener with each owner whose resources may have changed, outside the lock."""
        self._listeners.append(listener)

    def begin_listing(self) -> None:
        with self._lock:
            self._newer_than_list.clear()

    def end_listing(self, found: Iterable[tuple[str, T]]) -> None:
        """What has been remembered since the listing began is newer, and stays."""
        listed: dict[str, tuple[T, ...]] = {}
        for owner, resource in found:
            listed[owner] = (*listed.get(owner, ()), resource)
        with self._lock:
            for owner in self._newer_than_list:
                listed.pop(owner, None)
                if owner in self._known:
                    listed[owner] = self._known[owner]
            before, self._known = self._known, listed
            self.is_listed = True
            owners = before.keys() | listed.keys() if self._listeners else ()
            changed = [owner for owner in owners if before.get(owner) != listed.get(owner)]
        for owner in changed:
            self._notify(owner)

    def owners(self) -> list[str]:
        with self._lock:
            return list(self._known)

    def all(self) -> list[T]:
        with self._lock:
            return [each for resources in self._known.values() for each in resources]

    def may_exist(self, owner: str) -> bool:
        return owner in self._known

    def is_absent(self, owner: str) -> bool:
        """For an index that is in use before its first listing."""
        return self.is_listed and owner not in self._known

    def cached(self, owner: str) -> tuple[T, ...]:
        return self._known.get(owner, ())

    def _revise(self, owner: str, change: Callable[[T], T]) -> None:
        """Safe beside other calls for that owner, since it brings nothing back."""
        with self._lock:
            if owner in self._known:
                self._newer_than_list.add(owner)
                self._known[owner] = tuple(map(change, self._known[owner]))
        self._notify(owner)

    def _store(self, owner: str, resources: tuple[T, ...] | None) -> None:
        with self._lock:
            self._newer_than_list.add(owner)
            if resources is None:
                self._known.pop(owner, None)
            else:
                self._known[owner] = resources
        self._notify(owner)

    def _notify(self, owner: str) -> None:
        for listener in self._listeners:
            listener(owner)
