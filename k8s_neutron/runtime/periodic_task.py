"""Work that is repeated on a timer. Each piece is the one key of a Controller of its own.

These controllers are no handlers, so they appear in no metric.
"""

import abc
import logging
import threading
import time
from collections.abc import Callable

from k8s_neutron.runtime import backoff
from k8s_neutron.runtime.controller import Controller
from k8s_neutron.runtime.outcome import Fatal, Outcome, Problem, Requeue
from k8s_neutron.runtime.process import Process
from k8s_neutron.runtime.queue import WorkQueue

LOG = logging.getLogger(__name__)

_KEY = "timer"
_SECONDS_BETWEEN_RUNS = 10
_SECONDS_BEFORE_RETRY = 1


def start_timer(
    process: Process, name: str, seconds: Callable[[], float], job: Callable[[], object]
) -> None:
    """Run the job after every so many seconds, and sooner after a failure.

    A Fatal from the job ends the process. A stop does not wait for a job that is under way.
    """

    def reconcile(key: str) -> Requeue:
        job()
        return Requeue("the job has run", seconds(), polls=False)

    def on_failure(key: str, error: Exception, failures: int) -> float:
        if isinstance(error, Fatal):
            raise error
        is_bug = not isinstance(error, Problem)
        LOG.warning("The %s will be retried: %s", name, error, exc_info=is_bug)
        return backoff.after_failure(failures, error)

    controller = Controller(name, WorkQueue(), reconcile, on_failure=on_failure, has_metrics=False)
    controller.queue.add(_KEY, seconds())
    controller.start(process, awaited=False)


class PeriodicTask(abc.ABC):
    """Reconciles one thing every 10 s, soon after enqueue(), and about 1 s after a failure.

    A failure that lasts is logged only once, and last_error holds it for the readiness check.
    """

    def __init__(self, name: str, log_prefix: str, coalescing_seconds: float = 0) -> None:
        """log_prefix begins a failure's log line. Changes within coalescing_seconds share a run."""
        self.last_error: str | None = None
        self._log_prefix = log_prefix
        self._coalescing_seconds = coalescing_seconds
        self._stopping = threading.Event()
        self._earliest_run = float("-inf")
        self._controller = Controller(
            name, WorkQueue(), self._run, on_failure=self._on_failure, has_metrics=False
        )

    def enqueue(self) -> None:
        self._controller.queue.add(_KEY, self._coalescing_seconds)

    def run_once(self) -> None:
        """Reconcile at once in the caller's thread, before start(). A failure is not raised."""
        self._earliest_run = float("-inf")
        self._controller.process(_KEY)

    def start(self, process: Process) -> None:
        self._stopping = process.stopping
        self._controller.queue.add(_KEY, _SECONDS_BETWEEN_RUNS)
        self._controller.start(process)

    @abc.abstractmethod
    def _reconcile(self) -> Outcome:
        """Do the work. Return a Requeue to run again sooner than usual."""

    def _is_stopping(self) -> bool:
        """Return True once the process stops, so that a long run can end early."""
        return self._stopping.is_set()

    def _run(self, key: str) -> Requeue:
        # The queue keeps the earlier of two times, so an enqueue() alone would cut a pause short.
        seconds_left = self._earliest_run - time.monotonic()
        if seconds_left > 0:
            return Requeue("the pause after the last run lasts", seconds_left, polls=False)
        requeue = self._reconcile()
        self.last_error = None
        self._earliest_run = time.monotonic() + self._coalescing_seconds
        return requeue or Requeue("the task has run", _SECONDS_BETWEEN_RUNS, polls=False)

    def _on_failure(self, key: str, error: Exception, failures: int) -> float:
        if self.last_error != str(error):
            is_bug = not isinstance(error, Problem)
            LOG.warning("%s: %s", self._log_prefix, error, exc_info=is_bug)
        self.last_error = str(error)
        least_pause = max(self._coalescing_seconds, backoff.requested_by(error))
        self._earliest_run = time.monotonic() + least_pause
        return least_pause + _SECONDS_BEFORE_RETRY
