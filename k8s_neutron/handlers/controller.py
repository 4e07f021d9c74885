"""The controller's parts, put together. Building it lists everything once and starts no thread."""

import time
from collections.abc import Callable

from k8s_neutron.cloud.mark import Owned
from k8s_neutron.cloud.neutron import Neutron
from k8s_neutron.cloud.ports import PodPorts
from k8s_neutron.config.settings import PodSettings
from k8s_neutron.handlers.pod import PodHandler
from k8s_neutron.handlers.port_release import PortRelease
from k8s_neutron.handlers.signing_key import SigningKey
from k8s_neutron.kube.cache import Cache
from k8s_neutron.kube.client import Kube
from k8s_neutron.kube.cluster import NODE_NAMES, cluster_id
from k8s_neutron.kube.events import Events
from k8s_neutron.kube.pod import PODS_BY_IDENTITY
from k8s_neutron.runtime.queue import WorkQueue
from k8s_neutron.runtime.reconciler import Reconciler
from k8s_neutron.runtime.service import Service

_SWEPT_PER_SECOND = 1000  # So that a new pod does not queue behind a whole sweep.


class Controller:
    def __init__(
        self,
        kube: Kube,
        neutron: Neutron,
        settings: PodSettings,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.queue = WorkQueue(clock)
        self.pods = Cache(kube, PODS_BY_IDENTITY, self.queue.add)
        self.nodes = Cache(kube, NODE_NAMES)
        self.events = Events(kube, clock)
        self._key = SigningKey(kube)
        self._ports = PodPorts(Owned(neutron, cluster_id(kube), settings.tags))
        handler = PodHandler(
            kube=kube,
            pods=self.pods,
            events=self.events,
            key=self._key,
            neutron=neutron,
            ports=self._ports,
            release=PortRelease(kube, self.nodes, self._ports, settings.host_map, clock),
            settings=settings,
        )
        self.reconciler = Reconciler("pod", self.queue, handler.reconcile)
        self.pods.load()
        self.nodes.load()
        self.sweep()

    def sweep(self) -> None:
        """Looks at the cloud afresh, and has every port and pod checked against it."""
        self._ports.list_all()
        try:
            self._key.synchronise()
        finally:
            for place, identity in enumerate({*self._ports.owners(), *self.pods.snapshot()}):
                self.queue.add(identity, place / _SWEPT_PER_SECOND)

    def start(self, service: Service, workers: int, sweep_interval: float) -> None:
        service.on_stop(self.events.close)
        service.on_stop(self.queue.close)
        service.spawn("pods", lambda: self.pods.follow(service.stopping))
        service.spawn("nodes", lambda: self.nodes.follow(service.stopping))
        service.spawn("events", self.events.deliver, awaited=True)
        for number in range(workers):
            service.spawn(f"worker-{number}", self.reconciler.work, awaited=True)
        service.every(sweep_interval, "sweep", self.sweep)
        service.ready_while(lambda: self.pods.trouble or self.nodes.trouble)
