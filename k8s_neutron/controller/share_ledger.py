"""Counts the ports, load balancers and floating IPs of each namespace. No I/O.

Each change costs the same, however much a namespace has.
"""

import contextlib
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

Account = tuple[str, str]  # A resource and a namespace.
# Takes an account and the amount that it would have, and raises if that is too much.
ShareCheck = Callable[[Account, int], object]


class _Holding(NamedTuple):
    """What one owner has, and what it will have once a create under way has succeeded."""

    namespace: str
    amount: int
    wanted: int = 0

    @property
    def most(self) -> int:
        return max(self.amount, self.wanted)


class ShareLedger:
    """The sums of all tallies. on_drop gets each account that has shrunk, outside the lock."""

    def __init__(self, check: ShareCheck, on_drop: Callable[[Account], object]) -> None:
        self.lock = threading.RLock()
        self.check = check
        self.on_drop = on_drop
        self.existing: Counter[Account] = Counter()
        self.taken: Counter[Account] = Counter()  # This includes the creates under way.


class ShareTally:
    """The holdings of one kind of owner. Each counts once against each of the resources."""

    def __init__(self, ledger: ShareLedger, resources: Sequence[str]) -> None:
        self._ledger = ledger
        self._resources = resources
        self._holdings: dict[str, _Holding] = {}

    def count_of(self, owner: str) -> int:
        holding = self._holdings.get(owner)
        return holding.amount if holding else 0

    def update(self, owner: str, look: Callable[[], tuple[str | None, int]]) -> None:
        """Record the namespace and the count that look returns. None keeps the namespace.

        look runs under the lock, so that an older look never replaces a newer one.
        """
        with self._ledger.lock:
            namespace, count = look()
            before = self._holdings.get(owner) or _Holding(sys.intern(namespace or ""), 0)
            dropped = self._put(owner, before._replace(amount=count))
        self._report(dropped)

    @contextlib.contextmanager
    def reserve(
        self, owner: str, namespace: str, count: int = 1, unseen: int = 0
    ) -> Iterator[None]:
        """Hold room for the owner to have so many, or raise what the ledger's check raises.

        unseen is what the namespace has beside all that the tallies know of.
        """
        ledger = self._ledger
        with ledger.lock:
            present = self.count_of(owner)
            for resource in self._resources if count > present else ():
                account = resource, namespace
                ledger.check(account, ledger.taken[account] + unseen + count - present)
            self._put(owner, _Holding(sys.intern(namespace), present, count))
        try:
            yield
        finally:
            with ledger.lock:
                dropped = self._put(owner, _Holding(sys.intern(namespace), self.count_of(owner)))
            self._report(dropped)

    def _put(self, owner: str, holding: _Holding) -> list[Account]:
        """Replace the owner's holding, and return the accounts that this makes smaller."""
        before = self._holdings.get(owner, _Holding(holding.namespace, 0))
        if holding.namespace and holding.most:
            self._holdings[owner] = holding
        else:
            self._holdings.pop(owner, None)
        for each, sign in ((before, -1), (holding, 1)):
            for resource in self._resources if each.namespace else ():
                _add(self._ledger.existing, (resource, each.namespace), sign * each.amount)
                _add(self._ledger.taken, (resource, each.namespace), sign * each.most)
        has_shrunk = holding.most < before.most
        return [(resource, before.namespace) for resource in self._resources if has_shrunk]

    def _report(self, dropped: list[Account]) -> None:
        for account in dropped:
            self._ledger.on_drop(account)


def _add(sums: Counter[Account], account: Account, step: int) -> None:
    sums[account] += step
    if not sums[account]:
        del sums[account]
