"""When to look at a load balancer again, and when to try again what has failed."""

from collections.abc import Callable

from k8s_neutron.runtime.outcome import Requeue

_AT_WORK = "Octavia is at work"
_SHORTEST_LOOK, _LONGEST_LOOK = 0.5, 5
_FIRST_PAUSE = 5


class StatusPoller:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._busy_since: float | None = None
        self._look_began = self._next_look = 0.0

    @property
    def seconds_busy(self) -> float:
        return 0 if self._busy_since is None else self._clock() - self._busy_since

    def begin_look(self) -> Requeue | None:
        """Changes that come while Octavia is at work cost no look, and go into the next request."""
        self._look_began = now = self._clock()
        return (
            Requeue(_AT_WORK, self._next_look - now, polls=False) if now < self._next_look else None
        )

    def after_request(self) -> Requeue:
        self._busy_since = self._look_began = self._clock()
        return self.still_busy()

    def still_busy(self) -> Requeue:
        """A look is dear, and with OVN it slows the very process that does the work."""
        now = self._clock()
        if self._busy_since is None:
            self._busy_since = now
        seconds = max(self.seconds_busy / 5, now - self._look_began, _SHORTEST_LOOK)
        self._next_look = now + min(seconds, _LONGEST_LOOK)
        return Requeue(_AT_WORK, self._next_look - now, polls=False)

    def at_rest(self) -> None:
        self._busy_since = None


class AttemptBackoff:
    """Spaces out something dear that keeps being needed. The first is at once."""

    def __init__(self, longest_pause: float, clock: Callable[[], float]) -> None:
        self._longest = longest_pause
        self._clock = clock
        self._last = self._pause = 0.0

    def too_soon(self) -> Requeue | None:
        left = self._last + self._pause - self._clock()
        return (
            Requeue("the last attempt was only just now", left, polls=False) if left > 0 else None
        )

    def count(self) -> None:
        is_relapse = self._pause and self._clock() - self._last < 2 * self._longest
        self._pause = min(2 * self._pause, self._longest) if is_relapse else _FIRST_PAUSE
        self._last = self._clock()

    def forget(self) -> None:
        self._pause = 0
