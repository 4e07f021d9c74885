"""Limits the number of concurrent requests to Neutron, and lowers the limit under overload.

As in TCP, a sign of overload halves the limit, and each round of good answers raises it by one.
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
# The usual time may rise by this factor with each answer, since a growing cloud gets slower.
_DRIFT = 1.01


@dataclass
class RequestSample:
    """The start and the result of one request, from which the window learns Neutron's load."""

    kind: str  # Requests of one kind take about equally long.
    began: float
    status: int = 0  # This stays 0 if no answer comes.
    retry_after: float = 0
    is_refusal: bool = False  # Neutron has refused this request, which says nothing of its load.


class ConcurrencyWindow:
    """The number of requests that may be in flight. This class does no I/O."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._size = float(limit)
        self._usual_seconds: dict[str, float] = {}
        self._halved_at = float("-inf")
        self.paused_until = float("-inf")

    @property
    def size(self) -> int:
        return int(self._size)

    def learn(self, sample: RequestSample, now: float) -> None:
        """Shrink or grow the window after a request has ended."""
        seconds = now - sample.began
        usual = self._usual_seconds.get(sample.kind, seconds)
        if sample.status in _OVERLOADED and not sample.is_refusal:
            pause = min(sample.retry_after, _LONGEST_PAUSE)
            self.paused_until = max(self.paused_until, now + pause)
            self._halve(sample, now, least=1)
        elif seconds > max(_SLOW_SECONDS, _SLOW_FACTOR * usual):
            self._halve(sample, now, least=min(_LEAST_WHEN_SLOW, self._size))
        elif sample.status:
            self._size = min(self._size + 1 / self._size, self._limit)
        if 200 <= sample.status < 300:
            self._usual_seconds[sample.kind] = min(seconds, usual * _DRIFT)

    def _halve(self, sample: RequestSample, now: float, least: float) -> None:
        # A request that was in flight at the last halving shows the same overload again.
        if sample.began > self._halved_at:
            self._size, self._halved_at = max(self._size / 2, least), now


class Limiter:
    """Lets requests through in their order of arrival, as far as the window allows."""

    def __init__(
        self, limit: int, timeout: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.window = ConcurrencyWindow(limit)
        self._timeout = timeout
        self._clock = clock
        self._changed = threading.Condition()
        self._waiting: deque[object] = deque()
        self._in_flight = 0

    @contextlib.contextmanager
    def turn(self, kind: str) -> Iterator[RequestSample]:
        """Wait for a free slot, and hold it. The caller records the answer in the sample."""
        self._await_turn()
        sample = RequestSample(kind, self._clock())
        try:
            yield sample
        finally:
            with self._changed:
                self._in_flight -= 1
                self.window.learn(sample, self._clock())
                self._changed.notify_all()

    def _await_turn(self) -> None:
        ticket, deadline = object(), self._clock() + self._timeout
        with self._changed:
            self._waiting.append(ticket)
            try:
                while True:
                    now = self._clock()
                    pause = self.window.paused_until - now
                    has_slot = self._in_flight < self.window.size
                    if pause <= 0 and has_slot and self._waiting[0] is ticket:
                        break
                    if now >= deadline:
                        message = "Neutron is overloaded, or does not answer earlier requests."
                        raise Outage(Reason.NEUTRON_UNAVAILABLE, f"{message} Check its servers.")
                    self._changed.wait(min(pause, deadline - now) if pause > 0 else deadline - now)
                self._in_flight += 1
            finally:
                self._waiting.remove(ticket)
                self._changed.notify_all()
