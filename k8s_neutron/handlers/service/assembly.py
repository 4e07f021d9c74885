"""The parts that serve Services, put together. No pod waits for them to start."""

import logging
from collections.abc import Callable, Iterator
from itertools import filterfalse
from typing import Any

from k8s_neutron.cloud import mark
from k8s_neutron.cloud.neutron.floating_ips import FloatingIps
from k8s_neutron.cloud.octavia import providers
from k8s_neutron.cloud.octavia.client import Octavia
from k8s_neutron.cloud.octavia.load_balancers import LoadBalancerCache
from k8s_neutron.cloud.octavia.vip_ports import VipPorts
from k8s_neutron.config.services import PROVIDER_OPTION, ServiceSettings
from k8s_neutron.controller.cloud_resource import CloudResource
from k8s_neutron.controller.context import Context
from k8s_neutron.controller.current_topology import CurrentTopology
from k8s_neutron.controller.floating_ip_owners import FloatingIpOwners
from k8s_neutron.controller.floating_ip_permits import FloatingIpPermits
from k8s_neutron.controller.garbage_collector import SERVICE
from k8s_neutron.controller.load_balancer_resources import LoadBalancerResources
from k8s_neutron.handlers.network_policy.service_gate import ServiceGate
from k8s_neutron.handlers.service.backend_ports import BackendPorts
from k8s_neutron.handlers.service.external_access import ExternalAccess
from k8s_neutron.handlers.service.reconciler import ServiceReconciler
from k8s_neutron.handlers.service.spec.load_balancer import Defaults
from k8s_neutron.kube.endpoints import SLICES_BY_UID, EndpointSlice
from k8s_neutron.kube.indexed_informer import IndexedInformer
from k8s_neutron.kube.informer import Informer
from k8s_neutron.kube.service import SERVICES_BY_UID, Service
from k8s_neutron.runtime.errors import try_all
from k8s_neutron.runtime.outcome import BadSetting, Outcome, Requeue

LOG = logging.getLogger(__name__)

_RESYNC = "sweep"  # A key like a Service's, so that a slow Octavia holds up no other sweep.
COALESCING_SECONDS = 0.1
_SWEPT_PER_SECOND = 200
_SWEPT_AT_ONCE = 20  # Waking a worker costs more than a pass that finds nothing to do.


class Services:
    def __init__(
        self,
        context: Context,
        octavia: Octavia,
        gate: ServiceGate,
        topology: CurrentTopology,
        settings: ServiceSettings,
    ) -> None:
        kube, owned, clock = context.kube, context.owned, context.clock
        self._queue, self._gc = context.queues["service"], context.gc
        self._group_owners: dict[str, str] = {}
        self.on_change: Callable[[str], object] = lambda name: None  # Of one, or of its slices.
        self.by_name = IndexedInformer(
            kube, SERVICES_BY_UID, lambda each: each.full_name, self._enqueue
        )
        self.slices = IndexedInformer(
            kube, SLICES_BY_UID, lambda each: each.service, self._wake_owner
        )
        self._service_groups = context.service_groups
        self._wall_clock = context.wall_clock
        self.provider = _provider(settings)
        patience = settings.patience or self.provider.patience
        self.resources = resources = LoadBalancerResources(
            load_balancers=LoadBalancerCache(owned, octavia, mark.SERVICE, PROVIDER_OPTION),
            floating_ips=FloatingIps(
                owned,
                settings.offered,
                owners=FloatingIpOwners(context, SERVICE, self.by_name.cache.get),
                permits=FloatingIpPermits(kube, owned.neutron, settings, SERVICE),
            ),
            vip_ports=VipPorts(owned, octavia, patience, clock),
            topology=topology,
            slices_of=self._slices_of,
            patience=patience,
            clock=clock,
        )
        self._handler = ServiceReconciler(
            kube=kube,
            services=self.by_name.cache,
            slices=self.slices,
            events=context.events,
            topology=topology,
            load_balancers=resources.load_balancers,
            syncers=resources.syncers,
            external_access=ExternalAccess(
                kube=kube,
                backends=BackendPorts(context.pods, context.pod_ports),
                resources=resources,
                service_groups=self._service_groups,
            ),
            permit=self._permit,
            gate=gate,
            settings=settings,
            clock=clock,
        )

    @property
    def caches(self) -> list[Informer[Any]]:
        return [self.by_name.cache, self.slices.cache]

    def served(self) -> Iterator[tuple[Service, list[EndpointSlice]]]:
        for service in self.by_name.cache.snapshot().values():
            if service.needs_balancer:
                yield service, self.slices.of(service.full_name)

    def reconcile(self, key: str) -> Outcome:
        if key != _RESYNC:
            return self._handler.reconcile(key)
        try:
            try_all([self.list_cloud, self._collect_ports, self._delete_expired_floating_ips])
        finally:
            self._queue_all(self._owners())
        return None

    def guard(self) -> None:
        """Once the caches have been listed."""
        self._gc.guard(SERVICE, self.by_name.cache, self._owners)

    def list_cloud(self) -> None:
        try_all([self.resources.list_cloud, self._list_openings])

    def leftovers(self) -> Iterator[CloudResource]:
        cause, is_alive = "its Service is gone", self.by_name.cache.get
        for uid in filterfalse(is_alive, self._owners()):
            yield from self.resources.leftovers(uid, cause)
        for group_id, uid in self._group_owners.items():
            if not is_alive(uid):
                yield CloudResource("security_group", group_id, f"service/{uid}", cause, uid)
        for port in self.resources.leaked_ports:
            yield CloudResource("port", port["id"], port["name"], "its load balancer is gone")

    def request_resync(self) -> None:
        self._queue.add(_RESYNC, -1)

    def _owners(self) -> set[str]:
        return self.resources.owners().union(self._service_groups.owners())

    def _permit(self, uid: str) -> Requeue | None:
        has_any = self.resources.may_have(uid) or self._service_groups.may_exist(uid)
        return self._gc.permit(SERVICE, uid) if has_any else None

    def _slices_of(self, uid: str) -> list[EndpointSlice]:
        service = self.by_name.cache.get(uid)
        return self.slices.of(service.full_name) if service else []

    def _collect_ports(self) -> None:
        self.resources.vip_ports.collect(self.resources.leaked_ports)

    def _delete_expired_floating_ips(self) -> None:
        """This covers those of lost Ingresses too, whose sweep ends with the last Ingress."""
        self.resources.floating_ips.delete_expired(self._wall_clock())

    def _list_openings(self) -> None:
        self._group_owners = self._service_groups.list_all()

    def _queue_all(self, more: set[str]) -> None:
        for place, uid in enumerate({*more, *self.by_name.cache.snapshot()}):
            self._queue.add(uid, (place - place % _SWEPT_AT_ONCE) / _SWEPT_PER_SECOND)

    def _enqueue(self, uid: str, name: str) -> None:
        self._queue.add(uid, COALESCING_SECONDS)
        self.on_change(name)

    def _wake_owner(self, slice_uid: str, name: str) -> None:
        for service in self.by_name.of(name):
            self._enqueue(service.uid, name)


def _provider(settings: ServiceSettings) -> providers.Provider:
    try:
        return Defaults.read(settings).provider
    except BadSetting as flaw:
        LOG.warning("Services get no load balancers: %s", flaw)
        return providers.AMPHORA
