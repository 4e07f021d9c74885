"""The cache of one kind of cloud resource, by owner, so that a steady state needs no request."""

import itertools
import threading
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

T = TypeVar("T")

_SEQUENCE = itertools.count()


def next_sequence_number() -> int:
    """Return a number that orders the start of a listing among the writes to every cache."""
    return next(_SEQUENCE)


class ResourceCache(Generic[T]):
    """Holds each owner's resources, as the last listing and the requests since then show them.

    An owner with an empty tuple is one whose create got no answer, and may have succeeded.

    Each subclass has a method resync, which takes what that kind of listing needs and calls
    _resync. Resyncs of one cache must not overlap.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._known: dict[str, tuple[T, ...]] = {}
        self._stored_at: dict[str, int] = {}  # The sequence number of each owner's last write.
        self._listeners: list[Callable[[str], object]] = []
        self._first_listing_listeners: list[Callable[[], object]] = []
        self.is_listed = False

    def subscribe(self, listener: Callable[[str], object]) -> None:
        """Call the listener with each owner whose resources may have changed, outside the lock."""
        self._listeners.append(listener)

    def subscribe_to_first_listing(self, listener: Callable[[], object]) -> None:
        """Call the listener once, after the other listeners have heard of the first listing."""
        self._first_listing_listeners.append(listener)

    def owners(self) -> list[str]:
        with self._lock:
            return list(self._known)

    @property
    def size(self) -> int:
        """The number of owners."""
        return len(self._known)

    def all(self) -> list[T]:
        with self._lock:
            return [resource for resources in self._known.values() for resource in resources]

    def may_exist(self, owner: str) -> bool:
        """Return True if the owner has a resource, or a create that got no answer."""
        return owner in self._known

    def is_absent(self, owner: str) -> bool:
        """Return True if the owner surely has nothing. That is unknown before the first listing."""
        return self.is_listed and owner not in self._known

    def cached(self, owner: str) -> tuple[T, ...]:
        return self._known.get(owner, ())

    def _resync(
        self,
        list_all: Callable[[], Iterable[tuple[str, T]]],
        began_at: int | None = None,
        is_unlisted: Callable[[str], bool] = lambda owner: False,
    ) -> None:
        """Replace the contents with the owners and resources that list_all returns.

        What has been stored since the listing began is newer, and stays. If list_all only parses
        an earlier answer, began_at is the sequence number from before that request. If list_all
        raises, nothing changes. An owner that list_all has had to leave out keeps what is cached.
        """
        if began_at is None:
            began_at = next_sequence_number()
        listed: dict[str, tuple[T, ...]] = {}
        for owner, resource in list_all():
            resources, known = (*listed.get(owner, ()), resource), self._known.get(owner)
            # Others hold the known objects, so equal new ones would double the memory.
            listed[owner] = known if known and known == resources else resources
        unlisted = list(filter(is_unlisted, self._known.copy()))
        with self._lock:
            self._stored_at = {owner: at for owner, at in self._stored_at.items() if at > began_at}
            for owner in (*self._stored_at, *unlisted):
                listed.pop(owner, None)
                if owner in self._known:
                    listed[owner] = self._known[owner]
            before, self._known = self._known, listed
            self.is_listed = True
            if not self._listeners:
                return
            owners = {**before, **listed}
            changed = [owner for owner in owners if before.get(owner) != listed.get(owner)]
        for owner in changed:
            self._notify(owner)
        while self._first_listing_listeners:
            self._first_listing_listeners.pop()()

    def _revise(self, owner: str, change: Callable[[T], T]) -> None:
        """Apply the change to each cached resource of the owner.

        This is safe beside other calls for that owner, since it never brings a deleted resource
        back.
        """
        with self._lock:
            if owner in self._known:
                self._stored_at[owner] = next_sequence_number()
                self._known[owner] = tuple(map(change, self._known[owner]))
        self._notify(owner)

    def _store(self, owner: str, resources: tuple[T, ...] | None) -> None:
        """Replace the owner's resources. None removes the owner from the cache."""
        with self._lock:
            self._stored_at[owner] = next_sequence_number()
            if resources is None:
                self._known.pop(owner, None)
            else:
                self._known[owner] = resources
        self._notify(owner)

    def _notify(self, owner: str) -> None:
        for listener in self._listeners:
            listener(owner)
