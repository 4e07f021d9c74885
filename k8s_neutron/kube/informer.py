"""A copy of one kind of object, kept by list and watch.

A failed or partial list changes nothing, so it can never be read as "none".
"""

import itertools
import logging
import random
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

from k8s_neutron.kube.client import Json, Kube, KubeError, find
from k8s_neutron.runtime import backoff
from k8s_neutron.runtime.outcome import Outage, Problem
from k8s_neutron.runtime.reasons import Reason

LOG = logging.getLogger(__name__)
T = TypeVar("T")

_PAGE = 500
_WATCH_SECONDS = (45, 60)  # Random, so that all nodes do not reconnect together.
_LONGEST_PAUSE = 3.0
_GONE, _OVERLOADED = 410, 429


@dataclass(frozen=True)
class Kind(Generic[T]):
    """Where the objects of one kind are listed, how each is parsed, and what its key is."""

    path: str
    parse: Callable[[Json], T]
    key: Callable[[T], str]
    query: Mapping[str, str] = field(default_factory=dict)

    def within(self, namespace: str) -> "Kind[T]":
        """Return the kind for the objects of one namespace."""
        api, _, plural = self.path.rpartition("/")
        return replace(self, path=f"{api}/namespaces/{namespace}/{plural}")


class Informer(Generic[T]):
    """Holds the parsed objects of one kind, and tells its handlers which of them have changed."""

    def __init__(self, kube: Kube, kind: Kind[T]) -> None:
        self.kind = kind
        self._kube = kube
        self._handlers: list[Callable[[str], object]] = []
        self._batch_handlers: list[Callable[[Sequence[str]], object]] = []
        self._deletion_handlers: list[Callable[[str], object]] = []
        self._objects: dict[str, T] = {}
        self._version: str | None = None
        # The resourceVersion of the last list or change. Handlers find that of their own change.
        self.change_version = ""
        self.last_error: str | None = f"{kind.path} is not listed yet."

    def get(self, key: str) -> T | None:
        return self._objects.get(key)

    @property
    def size(self) -> int:
        return len(self._objects)

    def snapshot(self) -> dict[str, T]:
        return self._objects.copy()

    def add_handler(self, handler: Callable[[str], object]) -> None:
        """Call the handler with the key of each object that comes, changes or goes from now on."""
        self._handlers.append(handler)

    def add_batch_handler(self, handler: Callable[[Sequence[str]], object]) -> None:
        """Call the handler with the present keys, and then with the keys of each change or list.

        Batch handlers learn of a change before the other handlers do.
        """
        self._batch_handlers.append(handler)
        handler(list(self._objects))

    def add_deletion_handler(self, handler: Callable[[str], object]) -> None:
        """Call the handler, first of all, when the watch shows an object deleted.

        An object that is merely missing from a new list does not count.
        """
        self._deletion_handlers.append(handler)

    def is_live(self, key: str, path: str) -> bool:
        """Ask the API server whether the object at this path exists and has this key."""
        if (raw := find(self._kube, path)) is None:
            return False
        return raw["metadata"]["uid"] == key or self.kind.key(self.kind.parse(raw)) == key

    def load(self) -> None:
        """List all objects, and tell the handlers of those that differ from the copy."""
        listed, self._version = self._list()
        before, self._objects = self._objects, listed
        self.last_error = None
        self.change_version = self._version
        self._notify([key for key in {**before, **listed} if before.get(key) != listed.get(key)])

    def run(self, stopping: threading.Event) -> None:
        """Watch until the process stops, and reconnect after each failure."""
        failures = 0
        while not stopping.is_set():
            started = time.monotonic()
            try:
                self.catch_up()
                failures = 0
                pause = backoff.after_failure(1) if time.monotonic() - started < 1 else 0
            except Exception as error:
                if self.last_error != str(error):
                    is_bug = not isinstance(error, Problem)
                    LOG.warning("Cannot watch %s: %s", self.kind.path, error, exc_info=is_bug)
                self.last_error = str(error)
                failures += 1
                pause = backoff.after_failure(failures, error, _LONGEST_PAUSE)
            self._pause(stopping, pause)

    def catch_up(self) -> None:
        """Apply one watch to its end, after a list if the history is lost."""
        try:
            if self._version is None:
                self.load()
            elif self.last_error:
                self._probe()
            self._watch()
        except KubeError as error:
            if error.status != _GONE:
                raise
            self._version = None

    def _list(self) -> tuple[dict[str, T], str]:
        return read_all(self._kube, self.kind, self._objects)

    def _pause(self, stopping: threading.Event, seconds: float) -> None:
        stopping.wait(seconds)

    def _probe(self) -> None:
        """Check that the server is back and etcd was not restored. A quiet watch shows neither."""
        page = self._kube.get(self.kind.path, {**self.kind.query, "limit": "1"})
        now, known = page["metadata"]["resourceVersion"], str(self._version)
        if now.isdigit() and known.isdigit() and int(now) < int(known):
            raise KubeError(_GONE, "The cluster has gone back in time.")
        self.last_error = None

    def _watch(self) -> None:
        query = {
            **self.kind.query,
            "resourceVersion": str(self._version),
            "allowWatchBookmarks": "true",
        }
        for event in self._kube.watch(self.kind.path, query, random.randint(*_WATCH_SECONDS)):
            raw = event["object"]
            if event["type"] == "ERROR":
                raise self._handle_watch_error(raw)
            if event["type"] != "BOOKMARK":
                self.change_version = raw["metadata"]["resourceVersion"]
                self._apply(raw, is_deleted=event["type"] == "DELETED")
            self._version = raw["metadata"]["resourceVersion"]

    def _handle_watch_error(self, status: Json) -> Problem:
        """Return the error that has ended the watch, and have a list follow unless it is a 429.

        A server that is only overloaded still has the history, and a list would add load.
        """
        message = f"The watch ended: {status.get('message')}"
        if status.get("code") == _OVERLOADED:
            seconds = (status.get("details") or {}).get("retryAfterSeconds", 0)
            return Outage(Reason.KUBERNETES_UNAVAILABLE, message, seconds)
        self._version = None
        return KubeError(status.get("code", 0), message)

    def _apply(self, raw: Json, is_deleted: bool) -> None:
        if (parsed := _parse(self.kind, raw)) is None:
            return
        key = self.kind.key(parsed)
        if is_deleted:
            for handler in self._deletion_handlers:
                handler(key)
        self._store(key, None if is_deleted else parsed)

    def _store(self, key: str, parsed: T | None) -> None:
        if self._objects.get(key) != parsed:
            if parsed is None:
                del self._objects[key]
            else:
                self._objects[key] = parsed
            self._notify([key])

    def _notify(self, keys: Sequence[str]) -> None:
        try:
            for batch_handler in self._batch_handlers:
                batch_handler(keys)
        finally:
            for key, handler in itertools.product(keys, self._handlers):
                try:
                    handler(key)
                except Exception:
                    LOG.exception("Cannot note the change of %s in %s", key, self.kind.path)


def read_all(
    kube: Kube, kind: Kind[T], known: Mapping[str, T] | None = None
) -> tuple[dict[str, T], str]:
    """List every page. Return the parsed objects by key, with the list's resourceVersion.

    An object that equals the known one is replaced by it, so that memory does not hold both.
    """
    listed: dict[str, T] = {}
    query = {**kind.query, "limit": str(_PAGE)}
    while True:
        page = kube.get(kind.path, query)
        for raw in page["items"] or ():
            if (parsed := _parse(kind, raw)) is not None:
                key = kind.key(parsed)
                listed[key] = known[key] if known and known.get(key) == parsed else parsed
        if not page["metadata"].get("continue"):
            return listed, page["metadata"]["resourceVersion"]
        query["continue"] = page["metadata"]["continue"]


def version_number(version: str) -> int:
    """Return a resourceVersion as a number, which orders the changes of one kind, or else 0."""
    return int(version) if version.isdecimal() else 0


def _parse(kind: Kind[T], raw: Json) -> T | None:
    try:
        return kind.parse(raw)
    except Exception:
        name = raw.get("metadata", {}).get("name")
        LOG.exception("Skipping %s of %s, which cannot be read", name, kind.path)
        return None
