"""The pods that wait for their namespace's network."""

import threading
from collections.abc import Callable

from k8s_neutron.runtime.outcome import Problem

_OVERDUE = -86400.0  # The queue serves first what has been due longest.


class NetworkWaiters:
    """Lets the reconcilers of pods and namespaces queue each other's keys, so that no pod polls.

    A pod is known by its identity, and a namespace by its UID.
    """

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
        self._last_errors: dict[str, Problem] = {}
        self._full: set[str] = set()

    def add(self, pod: str, namespace: str) -> None:
        """Record a waiting pod. Call this before reading the network, so no change is missed."""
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

    def has_pods(self, namespace: str) -> bool:
        return bool(self._pods_of(namespace))

    def last_error(self, namespace: str) -> Problem | None:
        """Return the failure of the namespace's last reconcile, for its pods' Events."""
        return self._last_errors.get(namespace)

    def mark_full(self, namespace: str) -> None:
        """Record that the namespace's subnets have no free address, and ask for another."""
        self._full.add(namespace)
        self.prioritize(namespace)

    def prioritize(self, namespace: str) -> None:
        """Put the namespace first in its queue, since each network takes seconds to build."""
        self._enqueue_namespace(namespace, _OVERDUE)

    def is_full(self, namespace: str) -> bool:
        return namespace in self._full

    def recheck_full(self, namespace: str) -> bool:
        """Clear the mark of a full namespace if no pod waits. Return True if the mark stays."""
        if namespace in self._full and not self.has_pods(namespace):
            self._full.discard(namespace)
        return namespace in self._full

    def enqueue_pods(self, namespace: str, delay: float = 0) -> None:
        for pod in self._pods_of(namespace):
            self._enqueue_pod(pod, delay)

    def clear_full(self, namespace: str) -> None:
        self._full.discard(namespace)

    def set_last_error(self, namespace: str, last_error: Problem | None) -> None:
        """Record how the namespace's reconcile has ended, and queue its pods if that is new."""
        before = self._last_errors.get(namespace)
        if last_error is None:
            self._last_errors.pop(namespace, None)
        else:
            self._last_errors[namespace] = last_error
        if str(before) != str(last_error):
            self.enqueue_pods(namespace)

    def _pods_of(self, namespace: str) -> list[str]:
        with self._lock:
            return [pod for pod, (waits_for, _) in self._pods.items() if waits_for == namespace]
