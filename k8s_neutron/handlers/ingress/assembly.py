"""The parts that serve Ingresses, put together. They use the caches of the Services."""

from collections.abc import Iterator, Sequence
from itertools import filterfalse
from typing import Any

from k8s_neutron.cloud import mark
from k8s_neutron.cloud.barbican import Barbican, Certificates
from k8s_neutron.cloud.neutron.floating_ips import FloatingIps
from k8s_neutron.cloud.octavia import providers
from k8s_neutron.cloud.octavia.client import Octavia
from k8s_neutron.cloud.octavia.load_balancers import LoadBalancerCache
from k8s_neutron.cloud.octavia.vip_ports import VipPorts
from k8s_neutron.config.services import INGRESS_PROVIDER_OPTION, ServiceSettings
from k8s_neutron.controller.cloud_resource import SECRET, CloudResource
from k8s_neutron.controller.context import Context
from k8s_neutron.controller.current_topology import CurrentTopology
from k8s_neutron.controller.floating_ip_owners import FloatingIpOwners
from k8s_neutron.controller.garbage_collector import INGRESS
from k8s_neutron.controller.load_balancer_resources import LoadBalancerResources
from k8s_neutron.handlers.ingress.reconciler import IngressReconciler
from k8s_neutron.handlers.ingress.tls import TlsUploader
from k8s_neutron.handlers.service.assembly import COALESCING_SECONDS, Services
from k8s_neutron.kube.endpoints import EndpointSlice
from k8s_neutron.kube.indexed_informer import IndexedInformer
from k8s_neutron.kube.informer import Informer
from k8s_neutron.kube.ingress import CLASSES_BY_NAME, INGRESSES_BY_UID, Ingress
from k8s_neutron.kube.service import Service
from k8s_neutron.runtime.errors import try_all
from k8s_neutron.runtime.outcome import Outcome

CONTROLLER = "k8s-neutron.io/ingress"
_SHIPPED_CLASS = "k8s-neutron"
_RESYNC = "sweep"


class Ingresses:
    def __init__(
        self,
        context: Context,
        octavia: Octavia,
        barbican: Barbican | None,
        services: Services,
        topology: CurrentTopology,
        settings: ServiceSettings,
    ) -> None:
        kube, owned, clock = context.kube, context.owned, context.clock
        self._queue, self._gc = context.queues["ingress"], context.gc
        self._services = services
        self._ingresses = IndexedInformer(
            kube, INGRESSES_BY_UID, lambda each: each.namespace, self._enqueue
        )
        self._classes = Informer(kube, CLASSES_BY_NAME, lambda name: self.request_resync())
        self._certificates = Certificates(barbican, owned.cluster)
        self._tls = TlsUploader(kube, self._certificates)
        patience = settings.patience or providers.AMPHORA.patience
        self.resources = LoadBalancerResources(
            load_balancers=LoadBalancerCache(owned, octavia, mark.INGRESS, INGRESS_PROVIDER_OPTION),
            floating_ips=FloatingIps(
                owned,
                offered=(),
                purpose=mark.INGRESS,
                owners=FloatingIpOwners(context, INGRESS, self._ingresses.cache.get),
            ),
            vip_ports=VipPorts(owned, octavia, patience, clock),
            topology=topology,
            slices_of=self._slices_of,
            patience=patience,
            clock=clock,
        )
        self._handler = IngressReconciler(
            kube=kube,
            ingresses=self._ingresses.cache,
            is_ours=self._is_ours,
            lookup=self._lookup,
            events=context.events,
            topology=topology,
            resources=self.resources,
            tls=self._tls,
            permit=lambda uid: self._gc.permit(INGRESS, uid),
            settings=settings,
        )

    @property
    def caches(self) -> list[Informer[Any]]:
        return [self._classes, self._ingresses.cache]

    def guard(self) -> None:
        """Once the caches have been listed."""
        self._gc.guard(INGRESS, self._ingresses.cache, self._owners)
        self._services.on_change = self._wake_users

    def request_resync(self) -> None:
        self._queue.add(_RESYNC, -1)

    def reconcile(self, key: str) -> Outcome:
        if key != _RESYNC:
            return self._handler.reconcile(key)
        try:
            self.list_cloud()
        finally:
            self._tls.note_resync()
            for uid in {*self._owners(), *self._ingresses.cache.snapshot()}:
                self._queue.add(uid)
        return None

    def list_cloud(self) -> None:
        """A cluster that has no use for them asks just once."""
        is_in_use = self._owners() or any(
            map(self._is_ours, self._ingresses.cache.snapshot().values())
        )
        indexes = self.resources.load_balancers, self.resources.floating_ips, self._certificates
        if is_in_use or not all(each.is_listed for each in indexes):
            try_all([self.resources.list_cloud, self._certificates.list_all])

    def leftovers(self) -> Iterator[CloudResource]:
        cause = "its Ingress is gone"
        for uid in filterfalse(self._ingresses.cache.get, sorted(self._owners())):
            yield from self.resources.leftovers(uid, cause)
            for each in self._certificates.cached(uid):
                yield CloudResource(SECRET, each.id, f"ingress/{uid}", cause, uid)

    def _is_ours(self, ingress: Ingress) -> bool:
        if ingress.class_name is None:
            classes = self._classes.snapshot().values()
            return {each.controller for each in classes if each.is_default} == {CONTROLLER}
        if found := self._classes.get(ingress.class_name):
            return found.controller == CONTROLLER
        # Applying our manifests afresh must not cost every Ingress its address.
        return ingress.class_name == _SHIPPED_CLASS and self.resources.may_have(ingress.uid)

    def _owners(self) -> set[str]:
        return self.resources.owners().union(self._certificates.owners())

    def _lookup(self, name: str) -> tuple[Service | None, Sequence[EndpointSlice]]:
        return next(iter(self._services.by_name.of(name)), None), self._services.slices.of(name)

    def _slices_of(self, uid: str) -> list[EndpointSlice]:
        names = self._handler.followed.get(uid, ())
        return [each for name in names for each in self._services.slices.of(name)]

    def _enqueue(self, uid: str, namespace: str) -> None:
        self._queue.add(uid, COALESCING_SECONDS)

    def _wake_users(self, service: str) -> None:
        for each in self._ingresses.of(service.partition("/")[0]):
            if service in self._handler.followed.get(each.uid, ()):
                self._enqueue(each.uid, each.namespace)
