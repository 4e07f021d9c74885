"""How many ports a pool would like, and how many it gets. No I/O."""

from collections import OrderedDict, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

BURST_SECONDS = 30  # Pods within this time count as one burst: no refill is sure to come sooner.


class PoolDemand:
    """The pods that have come for one pool."""

    def __init__(self) -> None:
        self.last = float("-inf")
        self._arrivals: OrderedDict[str, float] = OrderedDict()
        self._bursts: deque[tuple[float, int]] = deque()  # Each is later and smaller than the last.

    def observe_pod(self, identity: str, now: float) -> None:
        while self._arrivals and next(iter(self._arrivals.values())) <= now - BURST_SECONDS:
            self._arrivals.popitem(last=False)
        if identity not in self._arrivals:
            self._arrivals[identity] = now
            self.note_burst(len(self._arrivals), now)

    def note_burst(self, size: int, now: float) -> None:
        while self._bursts and self._bursts[-1][1] <= size:
            self._bursts.pop()
        self._bursts.append((now, size))
        self.last = now

    def largest_burst(self, since: float) -> int:
        """What came before that time is forgotten."""
        while self._bursts and self._bursts[0][0] <= since:
            self._bursts.popleft()
        return self._bursts[0][1] if self._bursts else 0


@dataclass(frozen=True)
class PoolSizeRequest:
    pool: str
    size: int
    scopes: tuple[str, ...]  # Each that has a limit counts its ports.
    burst: int = 0
    held: int = 0
    last_used: float = 0
    is_idle: bool = False


def share_out(wishes: Iterable[PoolSizeRequest], limits: Mapping[str, int]) -> dict[str, int]:
    """A port at a time to each in turn. Idle pools get what the others leave.

    Where a round cannot be finished, the pools that pods have come for are first. Among equals,
    ports stay where they are, since moving one costs requests.
    """
    ordered = sorted(wishes, key=lambda e: (-e.burst, -e.held, -e.last_used, e.pool))
    room, shares = dict(limits), {each.pool: 0 for each in ordered}

    def grant(wish: PoolSizeRequest) -> bool:
        limited = [each for each in wish.scopes if each in room]
        if shares[wish.pool] >= wish.size or any(room[each] <= 0 for each in limited):
            return False
        shares[wish.pool] += 1
        for each in limited:
            room[each] -= 1
        return True

    for is_idle in (False, True):
        hungry = [each for each in ordered if each.is_idle == is_idle]
        while hungry:
            hungry = list(filter(grant, hungry))
    return shares
