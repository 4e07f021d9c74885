"""Bounds the requests that are with Neutron at one time, and lowers the bound when it struggles.

As in TCP, trouble halves the bound, and each round of good answers raises it by one.
"""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from k8s_neutron.runtime.outcome import Outage
from k8s_neutron.runtime.reasons import Reason

_OVERLOADED = (429, 503)
_LONGEST_PAUSE = 30
_SLOW_SECONDS = 1
_SLOW_FACTOR = 4
# Slowness may have causes that fewer requests do not cure, and one long request must not stop all.
_LEAST_WHEN_SLOW = 3
_DRIFT = 1.01  # Of the usual time with each answer, since a cloud that grows gets slower for good.


@dataclass
class RequestSample:
    kind: str  # Requests of one kind take about equally long.
    began: float
    status: int = 0  # With no answer.
    retry_after: float = 0
    is_refusal: bool = False  # Neutron has refused this request, which says nothing of its load.


class ConcurrencyWindow:
    """The bound itself. No I/O."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._size = float(most)
        self._usual: dict[str, float] = {}
        self._halved_at = float("-inf")
        self.paused_until = float("-inf")

    @property
    def size(self) -> int:
        return int(self._size)

    def learn(self, exchange: RequestSample, now: float) -> None:
        seconds = now - exchange.began
        usual = self._usual.get(exchange.kind, seconds)
        if exchange.status in _OVERLOADED and not exchange.is_refusal:
            pause = min(exchange.retry_after, _LONGEST_PAUSE)
            self.paused_until = max(self.paused_until, now + pause)
            self._halve(exchange, now, least=1)
        elif seconds > max(_SLOW_SECONDS, _SLOW_FACTOR * usual):
            self._halve(exchange, now, least=min(_LEAST_WHEN_SLOW, self._size))
        elif exchange.status:
            self._size = min(self._size + 1 / self._size, self._most)
        if 200 <= exchange.status < 300:
            self._usual[exchange.kind] = min(seconds, usual * _DRIFT)

    def _halve(self, exchange: RequestSample, now: float, least: float) -> None:
        if exchange.began > self._halved_at:  # Those that were under way tell the same news.
            self._size, self._halved_at = max(self._size / 2, least), now


class Limiter:
    """First come, first served."""

    def __init__(
        self, most: int, patience: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.window = ConcurrencyWindow(most)
        self._patience = patience
        self._clock = clock
        self._changed = threading.Condition()
        self._line: deque[object] = deque()
        self._under_way = 0

    @contextlib.contextmanager
    def turn(self, kind: str) -> Iterator[RequestSample]:
        """The caller enters the answer in what this yields."""
        self._await_turn()
        exchange = RequestSample(kind, self._clock())
        try:
            yield exchange
        finally:
            with self._changed:
                self._under_way -= 1
                self.window.learn(exchange, self._clock())
                self._changed.notify_all()

    def _await_turn(self) -> None:
        ticket, deadline = object(), self._clock() + self._patience
        with self._changed:
            self._line.append(ticket)
            try:
                while True:
                    now = self._clock()
                    pause = self.window.paused_until - now
                    has_room = self._under_way < self.window.size
                    if pause <= 0 and has_room and self._line[0] is ticket:
                        break
                    if now >= deadline:
                        said = "Neutron is overloaded, or does not answer earlier requests."
                        raise Outage(Reason.NEUTRON_UNAVAILABLE, f"{said} Check its servers.")
                    self._changed.wait(min(pause, deadline - now) if pause > 0 else deadline - now)
                self._under_way += 1
            finally:
                self._line.remove(ticket)
                self._changed.notify_all()
