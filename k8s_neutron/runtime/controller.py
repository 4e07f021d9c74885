"""Feeds a handler its keys. The one place that retries, backs off and counts."""

import logging
from collections import Counter
from collections.abc import Callable

from k8s_neutron.runtime import backoff, metrics
from k8s_neutron.runtime.outcome import Outcome, Problem
from k8s_neutron.runtime.queue import WorkQueue

LOG = logging.getLogger(__name__)


class Controller:
    def __init__(self, name: str, queue: WorkQueue, handle: Callable[[str], Outcome]) -> None:
        self._name = name
        self._queue = queue
        self._handle = handle
        self._failures: Counter[str] = Counter()
        self._looks: Counter[str] = Counter()

    def work(self) -> None:
        """A worker thread's life: it ends when the queue is closed."""
        while (key := self._queue.take()) is not None:
            self.process(key)

    def process(self, key: str) -> None:
        try:
            with metrics.RECONCILE_SECONDS.labels(self._name).time():
                result = self._attempt(key)
            metrics.RECONCILES.labels(self._name, result).inc()
        finally:
            self._queue.done(key)

    def _attempt(self, key: str) -> str:
        try:
            wait = self._handle(key)
        except Exception as error:
            is_bug = not isinstance(error, Problem)
            LOG.warning("%s %s will be retried: %s", self._name, key, error, exc_info=is_bug)
            self._failures[key] += 1
            self._queue.add(key, backoff.after_failure(self._failures[key], error))
            return "failed"
        del self._failures[key]
        if wait is None:
            del self._looks[key]
            return "done"
        LOG.debug("%s %s waits: %s", self._name, key, wait.reason)
        self._looks[key] += 1
        pause = backoff.between_looks(self._looks[key], wait.within) if wait.polls else wait.within
        self._queue.add(key, pause)
        return "waiting"
