"""The loop that feeds a reconciler its keys. It is the one place that retries and counts."""

import abc
import logging
import math
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Protocol

from k8s_neutron.runtime import backoff, metrics
from k8s_neutron.runtime.errors import try_all
from k8s_neutron.runtime.outcome import Outcome, Problem
from k8s_neutron.runtime.process import Process
from k8s_neutron.runtime.queue import WorkQueue

LOG = logging.getLogger(__name__)

RESYNC_KEY = "resync"
_KEYS_AT_ONCE = 20  # Waking a worker costs more than a reconcile that finds nothing to do.

ReconcileFunction = Callable[[str], Outcome]
# Takes a key, its error and its count of failures in a row. Returns the seconds until the retry.
FailureHandler = Callable[[str, Exception, int], float]


class Reconciler(abc.ABC):
    """Brings the cloud to the desired state of one key at a time, and takes part in resyncs."""

    @abc.abstractmethod
    def reconcile(self, key: str, /) -> Outcome:
        """Return None when the key is done, or a Requeue. This method never sleeps."""

    def resync(self) -> None:  # noqa: B027
        """List this reconciler's own cloud resources again, if it has any. Write nothing."""

    @abc.abstractmethod
    def resync_keys(self) -> Iterable[str]:
        """Return the keys that are to be reconciled after a resync."""


class Source(Protocol):
    """Calls a handler with the key of each object that changes, as an informer does."""

    def add_handler(self, handler: Callable[[str], object]) -> None: ...


class Controller:
    """Takes keys from one queue to a reconciler, and queues them again after a failure.

    A resync is one more key, so it runs on the controller's own workers. A slow API therefore
    delays only the controllers that use it.
    """

    def __init__(
        self,
        name: str,
        queue: WorkQueue,
        reconciler: Reconciler | ReconcileFunction,
        *,
        workers: int = 1,
        resync_keys_per_second: float = 1000,
        on_failure: FailureHandler | None = None,
        has_metrics: bool = True,
    ) -> None:
        """By default, every failure is logged and retried with a growing pause."""
        self.name = name
        self.queue = queue
        self._workers = workers
        self._resync_keys_per_second = resync_keys_per_second
        self._on_failure = on_failure or self._log_and_back_off
        self._has_metrics = has_metrics
        self._has_resynced = False
        self._routes: list[tuple[str, ReconcileFunction]] = []
        self._reconcilers: list[Reconciler] = []
        self._failures: Counter[str] = Counter()
        self._polls: Counter[str] = Counter()
        self.route("", reconciler)

    def route(self, prefix: str, reconciler: Reconciler | ReconcileFunction) -> None:
        """Give the keys that begin with this prefix to another reconciler, on the same workers."""
        if isinstance(reconciler, Reconciler):
            self._reconcilers.append(reconciler)
            reconciler = reconciler.reconcile
        self._routes.insert(0, (prefix, reconciler))

    def watch(
        self,
        source: Source,
        keys: Callable[[str], Iterable[str]] = lambda key: [key],
        delay: float = 0,
    ) -> None:
        """Queue the keys that each changed object maps to. A delay merges a burst of changes."""

        def enqueue_keys(changed: str) -> None:
            for key in keys(changed):
                self.queue.add(key, delay)

        source.add_handler(enqueue_keys)

    def request_resync(self) -> None:
        if self._reconcilers:
            # Until the first listing, each key would have to ask the cloud for its own resources.
            # A later resync overtakes only recent keys, so that a slow one cannot starve the rest.
            self.queue.add(RESYNC_KEY, -1 if self._has_resynced else -math.inf)

    def resync(self) -> None:
        """Have each reconciler list its cloud resources again."""
        try_all(reconciler.resync for reconciler in self._reconcilers)

    def start(self, process: Process, *, awaited: bool = True) -> None:
        """Start the workers. If they are awaited, a stop gives them time to finish their keys."""
        if self._has_metrics:
            metrics.QUEUE_DEPTH.labels(self.name).set_function(lambda: self.queue.unfinished)
        process.on_stop(self.queue.close)
        if process.stopping.is_set():  # The stop came during the start, and has missed this queue.
            self.queue.close()
        for number in range(self._workers):
            process.spawn(f"{self.name}-{number}", self._work, awaited=awaited)

    def process(self, key: str) -> None:
        """Reconcile a key that has been taken from the queue."""
        try:
            if self._has_metrics:
                with metrics.RECONCILE_SECONDS.labels(self.name).time():
                    result = self._attempt(key)
                metrics.RECONCILES.labels(self.name, result).inc()
            else:
                self._attempt(key)
        finally:
            self.queue.done(key)

    def _work(self) -> None:
        while (key := self.queue.take()) is not None:
            self.process(key)

    def _attempt(self, key: str) -> str:
        """Reconcile the key, queue it again if needed, and return the metrics' result label."""
        try:
            requeue = self._reconcile(key)
        except Exception as error:
            self._failures[key] += 1
            self.queue.add(key, self._on_failure(key, error, self._failures[key]))
            return "failed"
        del self._failures[key]
        if requeue is None:
            del self._polls[key]
            return "done"
        LOG.debug("%s %s waits: %s", self.name, key, requeue.reason)
        self._polls[key] += 1
        pause = requeue.within
        if requeue.polls:
            pause = backoff.between_polls(self._polls[key], longest=requeue.within)
        self.queue.add(key, pause)
        return "waiting"

    def _log_and_back_off(self, key: str, error: Exception, failures: int) -> float:
        is_bug = not isinstance(error, Problem)
        LOG.warning("%s %s will be retried: %s", self.name, key, error, exc_info=is_bug)
        return backoff.after_failure(failures, error)

    def _reconcile(self, key: str) -> Outcome:
        if key != RESYNC_KEY:
            reconcile = next(target for prefix, target in self._routes if key.startswith(prefix))
            return reconcile(key)
        self._has_resynced = True
        try:
            self.resync()
        finally:
            self._enqueue_resync_keys()
        return None

    def _enqueue_resync_keys(self) -> None:
        """Spread the keys over time, so that a new object does not queue behind all of them."""
        keys = (key for reconciler in self._reconcilers for key in reconciler.resync_keys())
        for place, key in enumerate(keys):
            self.queue.add(key, (place - place % _KEYS_AT_ONCE) / self._resync_keys_per_second)
