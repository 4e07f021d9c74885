"""A cache whose objects can also be looked up by something that several of them share."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from k8s_neutron.kube.client import Kube
from k8s_neutron.kube.informer import Informer, Kind

T = TypeVar("T")


class IndexedInformer(Generic[T]):
    def __init__(
        self,
        kube: Kube,
        kind: Kind[T],
        group_of: Callable[[T], str],
        on_change: Callable[[str, str], object],
    ) -> None:
        """on_change gets an object's key, with each group that it is in or has just left."""
        self.cache = Informer(kube, kind, self._file)
        self._group_of = group_of
        self._on_change = on_change
        self._lock = threading.Lock()
        self._homes: dict[str, str] = {}
        self._groups: dict[str, dict[str, T]] = {}

    def of(self, group: str) -> list[T]:
        with self._lock:
            return list(self._groups.get(group, {}).values())

    def _file(self, key: str) -> None:
        now = self.cache.get(key)
        with self._lock:
            if (before := self._homes.pop(key, None)) is not None:
                del self._groups[before][key]
                if not self._groups[before]:
                    del self._groups[before]
            if now is not None:
                self._homes[key] = self._group_of(now)
                self._groups.setdefault(self._homes[key], {})[key] = now
        for group in {before, self._homes.get(key)}:
            if group is not None:
                self._on_change(key, group)
