"""Decides when the work on port pools runs, so that the work does not slow pods down."""

from k8s_neutron.controller.context import Context
from k8s_neutron.runtime.outcome import Requeue
from k8s_neutron.runtime.queue import WorkQueue

RESIZE_KEY = "resize"  # All other keys of the queue are the UIDs of Nodes.

_COALESCING_SECONDS = 0.25
_PODS_PER_SECOND = 2000  # A resize looks at every pod, so a large cluster gets fewer resizes.
_SECONDS_OF_URGENCY = 15


class PortPoolSchedule:
    """Queues resizes, and postpones work while pods are starting, unless a pod waits for it."""

    def __init__(self, context: Context, queue: WorkQueue) -> None:
        self._pods = context.pods
        self._starting_pods = context.starting_pods
        self._clock = context.clock
        self._queue = queue
        self._urgent_until = float("-inf")

    def request_resize(self) -> None:
        """Queue a resize after a pause, so that a burst of changes causes only one."""
        self._queue.add(RESIZE_KEY, max(_COALESCING_SECONDS, self._pods.size / _PODS_PER_SECOND))

    def request_refill(self, node_uid: str) -> None:
        """Queue a node that has given out a port. In a large cluster, resizes are rare."""
        self._queue.add(node_uid, _COALESCING_SECONDS)

    def request_urgent_resize(self) -> None:
        """Queue a resize that a pod waits for, and postpone nothing for a while."""
        self._urgent_until = self._clock() + _SECONDS_OF_URGENCY
        self._queue.add(RESIZE_KEY, 0)

    def defer(self) -> Requeue | None:
        """Return a Requeue if the next piece of work is to wait for starting pods."""
        if self._clock() < self._urgent_until:
            return None
        return self._starting_pods.defer()
