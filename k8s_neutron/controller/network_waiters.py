"""Pods that wait for their namespace's network, and what its handler has to tell them."""

import threading
from collections.abc import Callable

from k8s_neutron.runtime.outcome import Problem

_OVERDUE = -86400.0  # The queue serves first what has been due longest.


class NetworkWaiters:
    """Pods go by identity, and namespaces by UID."""

    def __init__(
        self,
        enqueue_pod: Callable[[str, float], object],
        enqueue_namespace: Callable[[str, float], object],
        clock: Callable[[], float],
    ) -> None:
        self._enqueue_pod = enqueue_pod
        self._enqueue_namespace = enqueue_namespace
        self._clock = clock
        self._lock = threading.Lock()
        self._pods: dict[str, tuple[str, float]] = {}  # For which namespace, and since when.
        self._troubles: dict[str, Problem] = {}
        self._full: set[str] = set()

    def add(self, pod: str, namespace: str) -> None:
        """Before the look at the network, so that no change to it can slip through."""
        with self._lock:
            waits_for, _ = self._pods.get(pod, (None, 0))
            if waits_for != namespace:
                self._pods[pod] = namespace, self._clock()

    def remove(self, pod: str) -> None:
        with self._lock:
            self._pods.pop(pod, None)

    def seconds_waited(self, pod: str) -> float:
        with self._lock:
            return self._clock() - self._pods[pod][1] if pod in self._pods else 0

    def last_error(self, namespace: str) -> Problem | None:
        return self._troubles.get(namespace)

    def mark_full(self, namespace: str) -> None:
        self._full.add(namespace)
        self.prioritize(namespace)

    def prioritize(self, namespace: str) -> None:
        """A network takes seconds, so one that a pod waits for comes before all others."""
        self._enqueue_namespace(namespace, _OVERDUE)

    def is_full(self, namespace: str) -> bool:
        return namespace in self._full

    def recheck_full(self, namespace: str) -> bool:
        """Not once the pods that found it full have gone."""
        if namespace in self._full and not self._pods_of(namespace):
            self._full.discard(namespace)
        return namespace in self._full

    def enqueue_pods(self, namespace: str, delay: float = 0) -> None:
        for pod in self._pods_of(namespace):
            self._enqueue_pod(pod, delay)

    def clear_full(self, namespace: str) -> None:
        self._full.discard(namespace)

    def set_last_error(self, namespace: str, last_error: Problem | None) -> None:
        before = self._troubles.get(namespace)
        if last_error is None:
            self._troubles.pop(namespace, None)
        else:
            self._troubles[namespace] = last_error
        if str(before) != str(last_error):
            self.enqueue_pods(namespace)

    def _pods_of(self, namespace: str) -> list[str]:
        with self._lock:
            return [pod for pod, (waits_for, _) in self._pods.items() if waits_for == namespace]
