"""The controller's life. Building it lists everything once and starts no thread."""

import logging
import time
from collections.abc import Callable, Iterable
from functools import partial
from itertools import filterfalse
from typing import Any

from k8s_neutron.cloud.barbican import Barbican
from k8s_neutron.cloud.neutron.client import Neutron
from k8s_neutron.cloud.octavia.client import Octavia
from k8s_neutron.cloud.session import CloudError, Json
from k8s_neutron.config.controller import ControllerSettings
from k8s_neutron.config.services import ServiceSettings
from k8s_neutron.config.topology import TopologySettings
from k8s_neutron.controller import cloud_resource
from k8s_neutron.controller.cloud_resource import CloudResource
from k8s_neutron.controller.context import WORKERS_BESIDE_PODS, Context
from k8s_neutron.controller.current_topology import CurrentTopology
from k8s_neutron.handlers.assembly import Handlers
from k8s_neutron.handlers.ingress.assembly import Ingresses
from k8s_neutron.handlers.network_policy.reconciler import NetworkPolicyReconciler
from k8s_neutron.handlers.pod.port_release import PoolMembership
from k8s_neutron.handlers.service.assembly import Services
from k8s_neutron.kube.client import Kube
from k8s_neutron.kube.informer import Informer
from k8s_neutron.runtime import metrics
from k8s_neutron.runtime.controller import Controller
from k8s_neutron.runtime.errors import try_all
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.process import Process

LOG = logging.getLogger(__name__)

_SWEPT_PER_SECOND = 1000  # So that a new pod does not queue behind a whole sweep.


class ControllerApp:
    def __init__(
        self,
        kube: Kube,
        neutron: Neutron,
        octavia: Octavia,
        given: ControllerSettings,
        clock: Callable[[], float] = time.monotonic,
        *,
        barbican: Barbican | None = None,
        is_observer: bool = False,
        wall_clock: Callable[[], float] = time.time,
    ) -> None:
        """An observer writes nothing, and is never started."""
        self._settings, self._is_observer = given, is_observer
        settings, layout, for_services = given.pods, given.layout, given.services
        self._context = context = Context(kube, neutron, given, clock, wall_clock)
        self.queues, self.events = context.queues, context.events
        self.caches: list[Informer[Any]] = []
        self._load([context.pods, context.nodes, context.namespaces, context.maps])
        if layout.is_flat:
            # A kuryr.conf may name a router that it never used.
            layout = TopologySettings(
                service_ranges=layout.service_ranges if for_services.subnets else ()
            )
        repair = None if is_observer else context.router_repair
        self._topology = CurrentTopology(
            kube, context.owned, settings, layout, for_services, repair, self._follow_topology
        )
        self.policies = NetworkPolicyReconciler(context, self._topology)
        self._load([self.policies.cache])
        self._services = self._load_services(octavia, for_services)
        self._ingresses = self._load_ingresses(octavia, barbican, for_services)
        self._balanced = [each for each in (self._services, self._ingresses) if each]
        self._handlers = Handlers(
            context,
            self._topology,
            self.policies,
            self._services,
            PoolMembership([each.estate for each in self._balanced]),
            given,
        )
        if not is_observer:
            self._load([self._handlers.port_reports.reports])
        self.reconcilers = self._reconcilers()
        self._list_cloud()
        self._handlers.warmth.recover()
        is_behind_proxy = self._services.provider.is_proxy if self._services else None
        served = self._services.served() if self._services else ()
        self.policies.quota_share.percent = given.policy_quota_percent
        self.policies.begin(settings.address_groups, is_behind_proxy, served)

    def _load(self, caches: Iterable[Informer[Any]]) -> None:
        """A refused list ends the start, since a protection may rest on what it would show."""
        for cache in caches:
            cache.load()
            self.caches.append(cache)

    def _load_services(self, octavia: Octavia, settings: ServiceSettings) -> Services | None:
        if not settings.subnets:
            return None
        gate = self.policies.service_gate
        services = Services(self._context, octavia, gate, self._topology, settings)
        self._load(services.caches)
        services.guard()
        return services

    def _load_ingresses(
        self, octavia: Octavia, barbican: Barbican | None, settings: ServiceSettings
    ) -> Ingresses | None:
        if self._services is None:
            return None
        ingresses = Ingresses(
            self._context, octavia, barbican, self._services, self._topology, settings
        )
        self._load(ingresses.caches)
        ingresses.guard()
        return ingresses

    def _reconcilers(self) -> dict[str, Controller]:
        handles = self._handlers.by_queue()
        if self._services:
            handles["service"] = self._services.reconcile
        if self._ingresses:
            handles["ingress"] = self._ingresses.reconcile
        handles["policy"] = self.policies.reconcile
        handles["policy-port"] = self.policies.port_groups_reconciler.reconcile
        return {name: Controller(name, self.queues[name], each) for name, each in handles.items()}

    def resync(self) -> None:
        """Looks at the cloud afresh, and has every object and resource checked against it."""
        gc = self._context.gc
        gc.require_same_cluster()
        for each in self._balanced:
            each.estate.fleet.doubt_some()
        try_all([self._topology.refresh, self.policies.resync, self._list_cloud, gc.store_halt])

    def unneeded_resources(self) -> tuple[list[CloudResource], Problem | None]:
        """For an observer, with what has kept load balancers from being listed.

        The cluster is listed last, so it has every object for which something was found.
        """
        gap = None
        self._handlers.wishes.list_cloud()
        try:
            try_all(each.list_cloud for each in self._balanced)
        except Problem as problem:
            gap = problem
        for cache in self.caches:
            cache.load()
        return [
            *(one for each in self._balanced for one in each.unneeded_resources()),
            *cloud_resource.of_ports_and_networks(self._context),
            *self._handlers.wishes.unneeded_resources(),
            *self.policies.unneeded_resources(),
        ], gap

    def _list_cloud(self) -> None:
        context = self._context
        ports = context.list_cloud()
        if self._is_observer:
            context.key.read()
            return
        try:
            context.key.synchronise()
            self._repair_router(ports)
        finally:
            context.gc.review()
            self._queue_layout()
            pods = {*context.pods_with_ports(), *context.pods.snapshot()}
            self._queue("pod", filterfalse(self._handlers.pod.is_at_rest, pods))

    def _repair_router(self, ports: list[Json]) -> None:
        context = self._context
        try:
            context.router_repair.undo_edits(ports, self._topology.now, context.networks.subnets())
        except CloudError as refusal:
            LOG.warning("A router interface stays as someone has changed it: %s", refusal)

    def _follow_topology(self) -> None:
        self._queue_layout()
        self.policies.request_resync()

    def _queue_layout(self) -> None:
        context, handlers = self._context, self._handlers
        self._queue("node", {*context.node_ports.owners(), *context.nodes.snapshot()})
        owners = *context.networks.owners(), *handlers.spares.owners()
        self._queue("namespace", {*owners, *context.namespaces.snapshot()})
        handlers.wishes.request_resync()
        handlers.warmth.resync()
        for each in self._balanced:
            each.request_resync()

    def _queue(self, kind: str, keys: Iterable[str]) -> None:
        for place, key in enumerate(keys):
            self.queues[kind].add(key, place / _SWEPT_PER_SECOND)

    def start(self, service: Process) -> None:
        context, settings = self._context, self._settings
        self._export_metrics()
        service.on_stop(self.events.close)
        service.spawn("events", self.events.deliver, awaited=True)
        for number, cache in enumerate(self.caches):
            service.spawn(f"watch-{number}", partial(cache.run, service.stopping))
        for name, reconciler in self.reconcilers.items():
            service.on_stop(self.queues[name].close)
            for number in range(WORKERS_BESIDE_PODS.get(name, settings.workers)):
                service.spawn(f"{name}-{number}", reconciler.work, awaited=True)
        service.every(
            lambda: settings.seconds_between_resyncs(context.pods.size), "sweep", self.resync
        )
        service.ready_while(lambda: next(filter(None, (c.last_error for c in self.caches)), None))

    def _export_metrics(self) -> None:
        for name in self.reconcilers:
            queue = self.queues[name]
            metrics.QUEUE_DEPTH.labels(name).set_function(partial(getattr, queue, "unfinished"))
        metrics.HELD_ORPHANS.set_function(lambda: self._context.gc.held)
        metrics.WARM_PORTS.set_function(lambda: len(self._handlers.warmth.stock.free()))
