"""Finds cached resources by something other than their owner, without a search through all."""

import threading
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from k8s_neutron.cloud.cache import ResourceCache

T = TypeVar("T")


class CacheIndex(Generic[T]):
    """Indexes a cache by the keys of each resource, such as a port's addresses."""

    def __init__(self, cache: ResourceCache[T], keys_of: Callable[[T], Iterable[str]]) -> None:
        self._cache = cache
        self._keys_of = keys_of
        self._lock = threading.Lock()
        self._keys_by_owner: dict[str, tuple[str, ...]] = {}
        self._owners_by_key: dict[str, tuple[str, ...]] = {}
        cache.subscribe(self._update)
        for owner in cache.owners():
            self._update(owner)

    def of(self, key: str) -> list[T]:
        """Return the resources that have the key, in the order in which they have got it."""
        return [
            resource
            for owner in self._owners_by_key.get(key, ())
            for resource in self._cache.cached(owner)
            if key in self._keys_of(resource)
        ]

    def keys(self) -> set[str]:
        with self._lock:
            return set(self._owners_by_key)

    def _update(self, owner: str) -> None:
        with self._lock:
            before = set(self._keys_by_owner.pop(owner, ()))
            now = {key for resource in self._cache.cached(owner) for key in self._keys_of(resource)}
            if now:
                self._keys_by_owner[owner] = tuple(now)
            for key in now - before:
                self._owners_by_key[key] = (*self._owners_by_key.get(key, ()), owner)
            for key in before - now:
                if others := tuple(other for other in self._owners_by_key[key] if other != owner):
                    self._owners_by_key[key] = others
                else:
                    del self._owners_by_key[key]
