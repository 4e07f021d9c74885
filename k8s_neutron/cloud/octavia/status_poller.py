"""Decides when to poll a busy load balancer, and when to repeat what has failed."""

from collections.abc import Callable

from k8s_neutron.runtime.outcome import Requeue

_AT_WORK = "Octavia is at work"
_SHORTEST_INTERVAL, _LONGEST_INTERVAL = 0.5, 5
_FIRST_PAUSE = 5


class StatusPoller:
    """Times the polls of one load balancer. The longer it is busy, the rarer they get."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._busy_since: float | None = None
        self._poll_began = self._next_poll = 0.0

    @property
    def is_busy(self) -> bool:
        return self._busy_since is not None

    @property
    def seconds_busy(self) -> float:
        return 0 if self._busy_since is None else self._clock() - self._busy_since

    def begin_poll(self) -> Requeue | None:
        """Return a Requeue if the next poll is not due yet.

        So changes that come while Octavia is busy cost no poll, and go into the next request.
        """
        self._poll_began = now = self._clock()
        if now < self._next_poll:
            return Requeue(_AT_WORK, self._next_poll - now, polls=False)
        return None

    def after_request(self) -> Requeue:
        self._busy_since = self._poll_began = self._clock()
        return self.still_busy()

    def still_busy(self) -> Requeue:
        """Schedule the next poll. A poll is costly, and slows OVN's provider in its work."""
        now = self._clock()
        if self._busy_since is None:
            self._busy_since = now
        seconds = max(self.seconds_busy / 5, now - self._poll_began, _SHORTEST_INTERVAL)
        self._next_poll = now + min(seconds, _LONGEST_INTERVAL)
        return Requeue(_AT_WORK, self._next_poll - now, polls=False)

    def at_rest(self) -> None:
        self._busy_since = None


class AttemptBackoff:
    """Spaces out a costly action that keeps being needed. The first attempt is made at once."""

    def __init__(self, longest_pause: float, clock: Callable[[], float]) -> None:
        self._longest = longest_pause
        self._clock = clock
        self._last = self._pause = 0.0

    def too_soon(self) -> Requeue | None:
        """Return a Requeue if the pause after the last attempt has not ended."""
        left = self._last + self._pause - self._clock()
        if left > 0:
            return Requeue("the last attempt was only just now", left, polls=False)
        return None

    def count(self) -> None:
        """Record an attempt. The pause doubles unless the previous attempt was long ago."""
        is_relapse = self._pause and self._clock() - self._last < 2 * self._longest
        self._pause = min(2 * self._pause, self._longest) if is_relapse else _FIRST_PAUSE
        self._last = self._clock()

    def forget(self) -> None:
        self._pause = 0
