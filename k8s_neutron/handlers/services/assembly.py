"""The parts that serve Services, put together. Pods depend on none of them but may_reach."""

import logging
from collections.abc import Callable
from ipaddress import ip_address, ip_network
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
from k8s_neutron.config.services import ServiceSettings
from k8s_neutron.handlers.current_topology import CurrentTopology
from k8s_neutron.handlers.services.balancer_plan import Defaults
from k8s_neutron.handlers.services.exposer import Exposer
from k8s_neutron.handlers.services.handler import ServiceHandler
from k8s_neutron.kube.cache import Cache
from k8s_neutron.kube.client import Kube
from k8s_neutron.kube.endpoints import SLICES_BY_UID
from k8s_neutron.kube.events import Events
from k8s_neutron.kube.grouped import Grouped
from k8s_neutron.kube.pod import Pod
from k8s_neutron.kube.service import SERVICES_BY_UID
from k8s_neutron.runtime.each import try_all
from k8s_neutron.runtime.outcome import BadSetting, Outage, Outcome, Problem
from k8s_neutron.runtime.queue import WorkQueue

LOG = logging.getLogger(__name__)

_SWEEP = "sweep"  # A key like a Service's, so that a slow Octavia holds up no other sweep.
_COALESCING_SECONDS = 0.1
_SWEPT_PER_SECOND = 200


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
        events: Events,
        topology: CurrentTopology,
        settings: ServiceSettings,
        clock: Callable[[], float],
    ) -> None:
        self._queue = queue
        self._owned = owned
        self._topology = topology
        self._may_never_list = False
        self._services = Grouped(kube, SERVICES_BY_UID, lambda each: each.full_name, self._wake)
        self._slices = Grouped(kube, SLICES_BY_UID, lambda each: each.service, self._wake_owner)
        self._balancers = Balancers(owned, octavia)
        self._floating_ips = FloatingIps(owned, settings.offered)
        self._openings = Openings(owned)
        self._vip_ports = VipPorts(owned.neutron, octavia, clock)
        self._fleet = Fleet(self._balancers, self._vip_ports, _patience(settings), clock)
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
                pods=pods,
                ports=ports,
                balancers=self._balancers,
                floating_ips=self._floating_ips,
                openings=self._openings,
            ),
            settings=settings,
            clock=clock,
        )

    @property
    def caches(self) -> list[Cache[Any]]:
        return [self._services.cache, self._slices.cache]

    def reconcile(self, key: str) -> Outcome:
        if key != _SWEEP:
            return self._handler.reconcile(key)
        try:
            try_all([self._list_balancers, self._list_floating_ips, self._openings.list_all])
        finally:
            indexes = (self._balancers, self._floating_ips, self._openings)
            owners = {owner for index in indexes for owner in index.owners()}
            self._queue_all(owners)
        return None

    def request_sweep(self) -> None:
        self._queue.add(_SWEEP, -1)

    def may_reach(self, address: str, counting_endpoints: bool) -> bool:
        """Whether a load balancer may send there. It does so rightly while it is an endpoint."""
        if not self._balancers.is_listed and not self._may_never_list:
            return True
        senders = self._fleet.senders_to(address)
        return any(counting_endpoints or not self._is_endpoint(uid, address) for uid in senders)

    def _is_endpoint(self, uid: str, address: str) -> bool:
        service = self._services.cache.get(uid)
        slices = self._slices.of(service.full_name) if service else ()
        return any(one.address == address for each in slices for one in each.endpoints)

    def _list_balancers(self) -> None:
        try:
            known = self._balancers.list_all()
        except Problem as problem:
            self._may_never_list = not isinstance(problem, Outage)
            raise
        if selection := self._topology.now.services.selection:
            self._vip_ports.sweep(selection.network.id, known, self._is_cluster_address)

    def _is_cluster_address(self, address: str) -> bool:
        topology = self._topology.now
        subnet = topology.services.subnet_of(address)
        is_in_range = any(ip_address(address) in ip_network(r) for r in topology.service_ranges)
        return is_in_range or bool(subnet and self._owned.mark_of(subnet.ownership))

    def _list_floating_ips(self) -> None:
        found = ((uid, self._balancers.remembered(uid)) for uid in self._balancers.owners())
        self._floating_ips.list_all(
            {e.port_id: uid for uid, all in found for e in all if e.port_id}
        )

    def _queue_all(self, more: set[str]) -> None:
        for place, uid in enumerate({*more, *self._services.cache.snapshot()}):
            self._queue.add(uid, place / _SWEPT_PER_SECOND)

    def _wake(self, uid: str, name: str) -> None:
        self._queue.add(uid, _COALESCING_SECONDS)

    def _wake_owner(self, slice_uid: str, name: str) -> None:
        for service in self._services.of(name):
            self._wake(service.uid, name)


def _patience(settings: ServiceSettings) -> int:
    try:
        return settings.patience or Defaults.read(settings).provider.patience
    except BadSetting as flaw:
        LOG.warning("Services get no load balancers: %s", flaw)
        return providers.AMPHORA.patience
