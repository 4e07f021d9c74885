"""Bounds the waits of a run, and ends them when a signal asks the command to stop."""

import contextlib
import signal
import time
from collections.abc import Callable, Iterator

from k8s_neutron.runtime.outcome import Outage

_PAUSE_SECONDS = 0.5
_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


class RunTimer:
    """Shares the seconds of --timeout among the steps of a run."""

    def __init__(
        self,
        seconds: int,
        clock: Callable[[], float] = time.monotonic,
        sleep: Callable[[float], object] = time.sleep,
    ) -> None:
        self.seconds = seconds
        self.clock = clock
        self._sleep = sleep
        self._deadline = clock() + seconds
        self._signal: int | None = None

    def wait(self, is_done: Callable[[], bool], share: float) -> bool:
        """Poll for a share of the timeout, or for what is left of it. Return False on a timeout."""
        seconds = min(share * self.seconds, self._deadline - self.clock())
        return self.wait_seconds(is_done, seconds)

    def wait_seconds(self, is_done: Callable[[], bool], seconds: float) -> bool:
        """Poll even past the timeout. An outage of the API server counts only at the last look."""
        end = self.clock() + seconds
        while True:
            self._exit_if_signalled()
            is_last = self.clock() >= end
            try:
                if is_done():
                    return True
            except Outage:
                if is_last:
                    raise
            if is_last:
                return False
            self._sleep(_PAUSE_SECONDS)

    @contextlib.contextmanager
    def deferring_signals(self) -> Iterator[None]:
        """Make a signal raise SystemExit at the next wait, and so never in the midst of a request.

        The cleanup then knows what exists. The same signal a second time acts at once.
        """

        def note(number: int, frame: object) -> None:
            self._signal = number
            signal.signal(number, usual[number])

        usual = {int(number): signal.getsignal(number) for number in _SIGNALS}
        for number, handler in usual.items():
            if handler != signal.SIG_IGN:  # As nohup sets it.
                signal.signal(number, note)
        try:
            yield
        finally:
            for number, handler in usual.items():
                signal.signal(number, handler)
        self._exit_if_signalled()

    def _exit_if_signalled(self) -> None:
        if self._signal is not None:
            raise SystemExit(128 + self._signal)
