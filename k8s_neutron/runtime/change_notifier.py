"""Lets threads sleep until something, anything, has changed."""

import threading


class ChangeNotifier:
    """Counts changes, and wakes the threads that wait for the next one."""

    def __init__(self) -> None:
        self._condition = threading.Condition()
        self.count = 0

    def notify(self) -> None:
        with self._condition:
            self.count += 1
            self._condition.notify_all()

    def wait(self, seen: int, seconds: float) -> None:
        """Sleep until count differs from seen, or for so many seconds.

        Take seen from count before looking at the state, so that no change can slip through.
        """
        with self._condition:
            self._condition.wait_for(lambda: self.count != seen, seconds)
