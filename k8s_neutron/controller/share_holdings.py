"""Keeps a tally of the shares in step with a cache of cloud resources."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Generic, TypeVar

from k8s_neutron.cloud.cache import ResourceCache
from k8s_neutron.cloud.neutron.ports import OwnedPorts, Port
from k8s_neutron.config.shares import PORTS
from k8s_neutron.controller.shares import FairShares
from k8s_neutron.kube.pod import split_name

T = TypeVar("T")


class CachedHoldings(Generic[T]):
    """Counts each owner's resources against its namespace.

    look takes an owner and its resources. It returns the namespace if it knows it, and the count.
    """

    def __init__(
        self,
        shares: FairShares,
        resources: Sequence[str],
        cache: ResourceCache[T],
        look: Callable[[str, tuple[T, ...]], tuple[str | None, int]],
    ) -> None:
        self.tally = shares.tally(*resources)
        self._cache = cache
        self._look = look
        self._assumed: set[str] = set()
        cache.subscribe(self.review)
        cache.subscribe_to_first_listing(self._end_assumptions)

    def assume(self, owners: Iterable[tuple[str, str]]) -> None:
        """Count one for each owner, given with its namespace, until the first listing tells.

        Otherwise what has waited for room would get it at a restart.
        """
        for owner, namespace in () if self._cache.is_listed else owners:
            self._assumed.add(owner)
            self.tally.update(owner, partial(_one_in, namespace))

    def reserve(
        self, owner: str, namespace: str, count: int = 1, unseen: int = 0
    ) -> AbstractContextManager[None]:
        """Hold room in the share while the caller creates something, or raise ShareExceeded."""
        if owner in self._assumed:  # The caller has found that the owner has nothing.
            self._assumed.discard(owner)
            self.tally.update(owner, lambda: (namespace, 0))
        return self.tally.reserve(owner, namespace, count, unseen)

    def review(self, owner: str) -> None:
        self.tally.update(owner, lambda: self._holding_of(owner))

    def _holding_of(self, owner: str) -> tuple[str | None, int]:
        cached = self._cache.cached(owner)
        namespace, count = self._look(owner, cached)
        if cached:
            self._assumed.discard(owner)
        elif owner in self._assumed:
            count = 1
        elif self._cache.may_exist(owner):  # A request is under way, or has had no answer.
            count = self.tally.count_of(owner)
        return namespace, count

    def _end_assumptions(self) -> None:
        assumed, self._assumed = self._assumed, set()
        for owner in assumed:
            self.tally.update(owner, lambda: (None, 0))
            self.review(owner)


def _one_in(namespace: str) -> tuple[str, int]:
    return namespace, 1


def of_ports(shares: FairShares, ports: OwnedPorts) -> CachedHoldings[Port]:
    """Count the ports against the namespace that they are named after."""

    def look(owner: str, cached: tuple[Port, ...]) -> tuple[str | None, int]:
        name = split_name(cached[0].name) if cached else None
        return name[0] if name else None, len(cached)

    return CachedHoldings(shares, [PORTS], ports, look)
