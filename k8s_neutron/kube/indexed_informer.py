"""Looks up an informer's objects by something that several of them share."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from k8s_neutron.kube.informer import Informer

T = TypeVar("T")


class IndexedInformer(Generic[T]):
    """Indexes the objects of an informer by one value each, such as a slice by its Service."""

    def __init__(self, informer: Informer[T], index_value: Callable[[T], str | None]) -> None:
        """An object whose index value is None is left out."""
        self.informer = informer
        self._index_value = index_value
        self._handlers: list[Callable[[str], object]] = []
        self._lock = threading.Lock()
        self._value_by_key: dict[str, str] = {}
        self._objects_by_value: dict[str, dict[str, T]] = {}
        informer.add_handler(self._reindex)

    def add_handler(self, handler: Callable[[str], object]) -> None:
        """Call the handler with the index value that a changed object has, or has just lost."""
        self._handlers.append(handler)

    def of(self, value: str) -> list[T]:
        with self._lock:
            return list(self._objects_by_value.get(value, {}).values())

    def values(self) -> list[str]:
        with self._lock:
            return list(self._objects_by_value)

    def _reindex(self, key: str) -> None:
        changed = self.informer.get(key)
        with self._lock:
            if (old_value := self._value_by_key.pop(key, None)) is not None:
                del self._objects_by_value[old_value][key]
                if not self._objects_by_value[old_value]:
                    del self._objects_by_value[old_value]
            if changed is not None and (value := self._index_value(changed)) is not None:
                self._value_by_key[key] = value
                self._objects_by_value.setdefault(value, {})[key] = changed
        for affected in {old_value, self._value_by_key.get(key)}:
            if affected is not None:
                for handler in self._handlers:
                    handler(affected)
