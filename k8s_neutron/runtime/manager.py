"""Holds the controllers of one process, and starts them together."""

from collections.abc import Callable

from k8s_neutron.runtime.controller import Controller, ReconcileFunction, Reconciler
from k8s_neutron.runtime.process import Process
from k8s_neutron.runtime.queue import WorkQueue
from k8s_neutron.runtime.quiet_retries import QuietRetries


class Manager:
    """The controllers by name. A name is public: it is the label handler of the metrics.

    Nothing runs before start(), so a process can build a manager in order to check its settings,
    or build another after an outage.
    """

    def __init__(self, clock: Callable[[], float]) -> None:
        self.controllers: dict[str, Controller] = {}
        self._clock = clock
        self._queues: dict[str, WorkQueue] = {}

    def queue(self, name: str) -> WorkQueue:
        """Return the queue of a controller, even of one that is yet to be added."""
        if name not in self._queues:
            self._queues[name] = WorkQueue(self._clock)
        return self._queues[name]

    def add_controller(
        self,
        name: str,
        reconciler: Reconciler | ReconcileFunction,
        *,
        workers: int,
        resync_keys_per_second: float = 1000,
        is_quiet: bool = False,
    ) -> Controller:
        """Each controller has workers of its own, so that pods never queue behind other work.

        A quiet controller logs a failure once, even if it repeats or hits many keys.
        """
        self.controllers[name] = Controller(
            name,
            self.queue(name),
            reconciler,
            workers=workers,
            resync_keys_per_second=resync_keys_per_second,
            on_failure=QuietRetries(name, self._clock) if is_quiet else None,
        )
        return self.controllers[name]

    def add_poller(self, name: str, poll: ReconcileFunction, *, workers: int) -> Controller:
        """Add a controller whose keys never finish. The metrics would take it for a stuck one."""
        on_failure = QuietRetries(name, self._clock)
        self.controllers[name] = Controller(
            name, self.queue(name), poll, workers=workers, on_failure=on_failure, has_metrics=False
        )
        return self.controllers[name]

    def request_resync(self, only: str | None = None) -> None:
        """Queue a resync for every controller, or for the named one if it has been added."""
        for name, controller in self.controllers.items():
            if only in (None, name):
                controller.request_resync()

    def start(self, process: Process) -> None:
        for controller in self.controllers.values():
            controller.start(process)
