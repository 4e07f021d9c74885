"""Lets threads sleep until something, anything, has changed."""

import threading


class ChangeNotifier:
    def __init__(self) -> None:
        self._condition = threading.Condition()
        self.count = 0

    def notify(self) -> None:
        with self._condition:
            self.count += 1
            self._condition.notify_all()

    def wait(self, seen: int, seconds: float) -> None:
        """Take seen from count before looking at the state, and no change can slip through."""
        with self._condition:
            self._condition.wait_for(lambda: self.count != seen, seconds)
