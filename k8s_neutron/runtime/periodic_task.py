"""One piece of work that is done again when it is woken, on a timer, and soon after a failure."""

import abc
import logging
import threading
from collections.abc import Callable

from k8s_neutron.runtime import backoff
from k8s_neutron.runtime.outcome import Problem

LOG = logging.getLogger(__name__)

IsStopping = Callable[[], bool]


class PeriodicTask(abc.ABC):
    def __init__(self, subject: str, coalescing_seconds: float = 0) -> None:
        """The subject begins the log line of a failure."""
        self._subject = subject
        self._coalescing_seconds = coalescing_seconds
        self._changed = threading.Event()
        self.last_error: str | None = None
        self._requested_pause = 0.0

    def enqueue(self) -> None:
        self._changed.set()

    def run(self, stopping: threading.Event, seconds: float) -> None:
        while not stopping.is_set():
            self._changed.wait(1 if self.last_error or self._is_waiting() else seconds)
            if not stopping.wait(max(self._coalescing_seconds, self._requested_pause)):
                self._changed.clear()
                self.converge(stopping.is_set)

    def converge(self, is_stopping: IsStopping = lambda: False) -> None:
        """Never raises, and logs a failure that lasts just once."""
        try:
            self._converge(is_stopping)
            self.last_error, self._requested_pause = None, 0
        except Exception as error:
            if self.last_error != str(error):
                is_bug = not isinstance(error, Problem)
                LOG.warning("%s: %s", self._subject, error, exc_info=is_bug)
            self.last_error, self._requested_pause = str(error), backoff.requested_by(error)

    def _is_waiting(self) -> bool:
        return False

    @abc.abstractmethod
    def _converge(self, is_stopping: IsStopping) -> None: ...
