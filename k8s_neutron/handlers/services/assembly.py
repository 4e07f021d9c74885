"""The parts that serve Services, put together. No pod waits for them to start."""

import logging
from collections.abc import Callable, Iterator
from itertools import filterfalse
from typing import Any

from k8s_neutron.cloud.balancers import providers
from k8s_neutron.cloud.balancers.fleet import Fleet
from k8s_neutron.cloud.balancers.inventory import Balancers
from k8s_neutron.cloud.balancers.vip_ports import VipPorts
from k8s_neutron.cloud.floating_ips import FloatingIps
from k8s_neutron.cloud.mark import Owned
from k8s_neutron.cloud.octavia import Octavia
from k8s_neutron.cloud.openings import Openings
from k8s_neutron.cloud.ports import OwnedPorts
from k8s_neutron.cloud.session import Json
from k8s_neutron.config.services import ServiceSettings
from k8s_neutron.handlers.collector import SERVICE, Collector
from k8s_neutron.handlers.current_topology import CurrentTopology
from k8s_neutron.handlers.garbage import BALANCER, Leftover
from k8s_neutron.handlers.policies.service_gate import ServiceGate
from k8s_neutron.handlers.services.backend_ports import BackendPorts
from k8s_neutron.handlers.services.balancer_plan import Defaults
from k8s_neutron.handlers.services.exposer import Exposer
from k8s_neutron.handlers.services.handler import ServiceHandler
from k8s_neutron.kube.cache import Cache
from k8s_neutron.kube.client import Kube
from k8s_neutron.kube.endpoints import SLICES_BY_UID, Slice
from k8s_neutron.kube.events import Events
from k8s_neutron.kube.grouped import Grouped
from k8s_neutron.kube.pod import Pod
from k8s_neutron.kube.service import SERVICES_BY_UID, Service
from k8s_neutron.runtime.each import try_all
from k8s_neutron.runtime.outcome import BadSetting, Outcome, Problem, Wait
from k8s_neutron.runtime.queue import WorkQueue

LOG = logging.getLogger(__name__)

_SWEEP = "sweep"  # A key like a Service's, so that a slow Octavia holds up no other sweep.
_COALESCING_SECONDS = 0.1
_SECONDS_TO_LEAVE = 10  # For a departed pod's address, its slices.
_SECONDS_FOR_A_POD = 600  # If the slice names a pod, its controller or our watch is just late.
_SWEPT_PER_SECOND = 200
_SWEPT_AT_ONCE = 20  # Waking a worker costs more than a pass that finds nothing to do.


class Services:
    def __init__(
        self,
        *,
        kube: Kube,
        owned: Owned,
        octavia: Octavia,
        queue: WorkQueue,
        pods: Cache[Pod],
        ports: OwnedPorts,
        openings: Openings,
        collector: Collector,
        gate: ServiceGate | None,
        events: Events,
        topology: CurrentTopology,
        settings: ServiceSettings,
        clock: Callable[[], float],
    ) -> None:
        self._queue = queue
        self._topology = topology
        self._collector = collector
        self._may_never_list = False
        self._leaked_ports: list[Json] = []
        self._group_owners: dict[str, str] = {}
        self._services = Grouped(kube, SERVICES_BY_UID, lambda each: each.full_name, self._wake)
        self._slices = Grouped(kube, SLICES_BY_UID, lambda each: each.service, self._wake_owner)
        self._balancers = Balancers(owned, octavia)
        self._floating_ips = FloatingIps(
            owned, settings.offered, lambda uid: self._services.cache.get(uid) is not None
        )
        self._openings = openings
        self.provider = _provider(settings)
        patience = settings.patience or self.provider.patience
        self._vip_ports = VipPorts(owned, octavia, patience, clock)
        self._fleet = Fleet(self._balancers, self._vip_ports, patience, clock)
        self._handler = ServiceHandler(
            kube=kube,
            services=self._services.cache,
            slices=self._slices,
            events=events,
            topology=topology,
            balancers=self._balancers,
            fleet=self._fleet,
            exposer=Exposer(
                kube=kube,
                backends=BackendPorts(pods, ports),
                balancers=self._balancers,
                floating_ips=self._floating_ips,
                openings=self._openings,
            ),
            permit=self._permit,
            gate=gate,
            settings=settings,
            clock=clock,
        )

    @property
    def caches(self) -> list[Cache[Any]]:
        return [self._services.cache, self._slices.cache]

    def served(self) -> Iterator[tuple[Service, list[Slice]]]:
        for service in self._services.cache.snapshot().values():
            if service.needs_balancer:
                yield service, self._slices.of(service.full_name)

    def reconcile(self, key: str) -> Outcome:
        if key != _SWEEP:
            return self._handler.reconcile(key)
        try:
            try_all([self.list_cloud, lambda: self._vip_ports.collect(self._leaked_ports)])
        finally:
            self._queue_all(self._owners())
        return None

    def guard(self) -> None:
        """Once the caches have been listed."""
        self._collector.guard(SERVICE, self._services.cache, self._owners)

    def list_cloud(self) -> None:
        self._leaked_ports = []
        try_all([self._list_balancers, self._list_floating_ips, self._list_openings])

    def leftovers(self) -> Iterator[Leftover]:
        cause, is_alive = "its Service is gone", self._services.cache.get
        for uid in filterfalse(is_alive, self._owners()):
            for balancer in self._balancers.remembered(uid):
                yield Leftover(BALANCER, balancer.id, balancer.name, cause, uid)
            for each in self._floating_ips.remembered(uid):
                if each.owner == uid and not each.is_kept:
                    yield Leftover("floatingip", each.id, each.address, cause, uid)
        for group_id, uid in self._group_owners.items():
            if not is_alive(uid):
                yield Leftover("security_group", group_id, f"service/{uid}", cause, uid)
        for port in self._leaked_ports:
            yield Leftover("port", port["id"], port["name"], "its load balancer is gone")

    def doubt_some(self) -> None:
        self._fleet.doubt_some()

    def request_sweep(self) -> None:
        self._queue.add(_SWEEP, -1)

    def may_wrongly_send_to(self, address: str, seconds_gone: float) -> bool:
        """For the address of a pod that has gone."""
        senders = self._fleet.senders_to(address)
        are_meant = all(self._is_meant(uid, address, seconds_gone) for uid in senders)
        return self._is_unknown() or not are_meant

    def _owners(self) -> set[str]:
        indexes = (self._balancers, self._floating_ips, self._openings)
        return {owner for index in indexes for owner in index.owners()}

    def _permit(self, uid: str) -> Wait | None:
        indexes = (self._balancers, self._floating_ips, self._openings)
        has_any = any(index.may_exist(uid) for index in indexes)
        return self._collector.permit(SERVICE, uid) if has_any else None

    def _is_unknown(self) -> bool:
        return not self._balancers.is_listed and not self._may_never_list

    def _is_meant(self, uid: str, address: str, seconds_gone: float) -> bool:
        """An address that stays in a slice is meant to get the traffic."""
        service = self._services.cache.get(uid)
        slices = self._slices.of(service.full_name) if service else ()
        endpoints = (one for each in slices for one in each.endpoints if one.address == address)
        graces = (_SECONDS_FOR_A_POD if each.names_pod else _SECONDS_TO_LEAVE for each in endpoints)
        return any(seconds_gone >= each for each in graces)

    def _list_balancers(self) -> None:
        try:
            known = self._balancers.list_all()
        except Problem as problem:
            # Without the role or the endpoint, nothing may ever be listed, or have been created.
            self._may_never_list = problem.reason in ("LoadBalancerForbidden", "BadSetting")
            raise
        if selection := self._topology.now.services.selection:
            ours = self._balancers.all()
            self._leaked_ports = self._vip_ports.survey(selection.network, known, ours)

    def _list_openings(self) -> None:
        self._group_owners = self._openings.list_all()

    def _list_floating_ips(self) -> None:
        if self._balancers.is_listed:  # Lent addresses are known by the VIPs' ports.
            owners = self._balancers.owners()
            ports = ((e.port_id, uid) for uid in owners for e in self._balancers.remembered(uid))
            self._floating_ips.list_all({port: uid for port, uid in ports if port})

    def _queue_all(self, more: set[str]) -> None:
        for place, uid in enumerate({*more, *self._services.cache.snapshot()}):
            self._queue.add(uid, (place - place % _SWEPT_AT_ONCE) / _SWEPT_PER_SECOND)

    def _wake(self, uid: str, name: str) -> None:
        self._queue.add(uid, _COALESCING_SECONDS)

    def _wake_owner(self, slice_uid: str, name: str) -> None:
        for service in self._services.of(name):
            self._wake(service.uid, name)


def _provider(settings: ServiceSettings) -> providers.Provider:
    try:
        return Defaults.read(settings).provider
    except BadSetting as flaw:
        LOG.warning("Services get no load balancers: %s", flaw)
        return providers.AMPHORA
