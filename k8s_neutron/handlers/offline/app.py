"""The watches and workers that stand in for the ControllerApp until it can be built."""

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from k8s_neutron.config.controller import ControllerSettings
from k8s_neutron.controller import queues
from k8s_neutron.controller.signing_key import SigningKey
from k8s_neutron.handlers.offline.reconciler import OfflinePodReconciler
from k8s_neutron.kube.client import Kube
from k8s_neutron.kube.events import EventRecorder
from k8s_neutron.kube.informer import Informer
from k8s_neutron.kube.pod import is_newcomer
from k8s_neutron.runtime import metrics
from k8s_neutron.runtime.manager import Manager
from k8s_neutron.runtime.outcome import Outage, Outcome
from k8s_neutron.runtime.process import Process


class OfflineApp:
    """Has no client for the cloud. Building it lists the cluster, and starts no thread."""

    def __init__(
        self,
        kube: Kube,
        settings: ControllerSettings,
        key: SigningKey,
        outage: Callable[[], Outage],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """outage returns why the cloud cannot be reached, for the Events of pods that wait."""
        self.events = EventRecorder(kube, clock)
        self._reconciler = work = OfflinePodReconciler(
            kube, settings, key, self.events, outage, clock
        )
        self.manager = Manager(clock)
        controller = self.manager.add_controller(queues.NEW_PODS, self._reconcile, workers=4)
        self._queue = controller.queue
        self._stopped = threading.Event()
        self._idle = threading.Condition()
        self._busy_workers = 0
        work.pods.add_handler(self._enqueue_if_new)
        self.informers: list[Informer[Any]] = [work.nodes, work.node_maps, work.pods]
        for informer in self.informers:
            informer.load()

    def start(self, process: Process) -> None:
        metrics.WARM_PORTS.set_function(self._count_entries)
        process.on_stop(self.events.close)
        process.spawn("offline-events", self.events.deliver, awaited=True)
        for number, informer in enumerate(self.informers):
            process.spawn(f"offline-watch-{number}", partial(informer.run, self._stopped))
        self.manager.start(process)

    def stop(self) -> None:
        """Return once no worker hands out a port any more."""
        with self._idle:
            self._stopped.set()
            self._idle.wait_for(lambda: not self._busy_workers)
        self._queue.close()
        self.events.close()
        metrics.WARM_PORTS.set_function(lambda: 0)
        metrics.QUEUE_DEPTH.labels(queues.NEW_PODS).set_function(lambda: 0)

    def _enqueue_if_new(self, identity: str) -> None:
        if (pod := self._reconciler.pods.get(identity)) and is_newcomer(pod):
            self._queue.add(identity)

    def _reconcile(self, identity: str) -> Outcome:
        with self._idle:
            if self._stopped.is_set():
                return None
            self._busy_workers += 1
        try:
            return self._reconciler.reconcile(identity)
        finally:
            with self._idle:
                self._busy_workers -= 1
                self._idle.notify_all()

    def _count_entries(self) -> int:
        node_maps = self._reconciler.node_maps.snapshot().values()
        return sum(len(node_map.warm) for node_map in node_maps)
