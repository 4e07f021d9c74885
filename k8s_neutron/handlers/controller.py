"""The controller's parts, put together. Building it lists everything once and starts no thread."""

import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from k8s_neutron.cloud import ports
from k8s_neutron.cloud.mark import Owned
from k8s_neutron.cloud.namespace_networks import NamespaceNetworks
from k8s_neutron.cloud.neutron import Neutron
from k8s_neutron.cloud.octavia import Octavia
from k8s_neutron.cloud.openings import Openings
from k8s_neutron.config.services import ServiceSettings
from k8s_neutron.config.settings import PodSettings
from k8s_neutron.config.topology import TopologySettings
from k8s_neutron.handlers.current_topology import CurrentTopology
from k8s_neutron.handlers.namespace import NamespaceHandler
from k8s_neutron.handlers.node import NodeHandler
from k8s_neutron.handlers.placement import Placer
from k8s_neutron.handlers.pod import PodHandler
from k8s_neutron.handlers.policies.assembly import Policies
from k8s_neutron.handlers.port_release import PortRelease
from k8s_neutron.handlers.services.assembly import Services
from k8s_neutron.handlers.signing_key import SigningKey
from k8s_neutron.handlers.waiting_room import WaitingRoom
from k8s_neutron.kube.cache import Cache
from k8s_neutron.kube.client import Kube
from k8s_neutron.kube.cluster import cluster_id
from k8s_neutron.kube.events import Events
from k8s_neutron.kube.namespace import NAMESPACES_BY_UID
from k8s_neutron.kube.node import NODE_MAPS, NODES_BY_UID, node_map_name
from k8s_neutron.kube.pod import PODS_BY_IDENTITY
from k8s_neutron.runtime.each import try_all
from k8s_neutron.runtime.outcome import Outcome
from k8s_neutron.runtime.queue import WorkQueue
from k8s_neutron.runtime.reconciler import Reconciler
from k8s_neutron.runtime.service import Service

_SWEPT_PER_SECOND = 1000  # So that a new pod does not queue behind a whole sweep.
# Of their own, so that pods never queue behind them. More would only contend in the cloud.
_WORKERS_BESIDE_PODS = {"node": 2, "namespace": 2, "service": 4, "policy": 3, "policy-port": 4}


class Controller:
    def __init__(
        self,
        kube: Kube,
        neutron: Neutron,
        octavia: Octavia,
        settings: PodSettings,
        layout: TopologySettings,
        for_services: ServiceSettings,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.queues = {name: WorkQueue(clock) for name in ("pod", *_WORKERS_BESIDE_PODS)}
        self.events = Events(kube, clock)
        self._pods = Cache(kube, PODS_BY_IDENTITY, self.queues["pod"].add)
        self._nodes = Cache(kube, NODES_BY_UID, self.queues["node"].add)
        self._namespaces = Cache(kube, NAMESPACES_BY_UID, self.queues["namespace"].add)
        self._maps = Cache(kube, NODE_MAPS, self._queue_node_of)
        self._key = SigningKey(kube)
        self._owned = owned = Owned(neutron, cluster_id(kube), settings.tags)
        self._pod_ports = ports.OwnedPorts(owned, ports.POD)
        self._node_ports = ports.OwnedPorts(owned, ports.NODE)
        self._networks = NamespaceNetworks(owned)
        self.caches = self._load_caches(
            can_share_one_subnet=bool(
                settings.subnets and not layout.offered and not layout.node_subnets
            )
        )
        if layout.is_flat or self._namespaces not in self.caches:
            # A kuryr.conf may name a router that it never used.
            layout = TopologySettings(
                service_ranges=layout.service_ranges if for_services.subnets else ()
            )
        self._topology = CurrentTopology(
            kube, owned, settings, layout, for_services, self._follow_topology
        )
        self._openings = Openings(owned, self._pod_ports)
        self.policies = self._load_policies(kube, clock)
        self._services = self._load_services(kube, octavia, for_services, clock)
        self.reconcilers = self._assemble(kube, settings, clock)
        self._list_cloud()
        if self.policies:
            is_behind_proxy = self._services.provider.is_proxy if self._services else None
            served = self._services.served() if self._services else ()
            self.policies.begin(settings.address_groups, is_behind_proxy, served)

    def _load_caches(self, can_share_one_subnet: bool) -> list[Cache[Any]]:
        """Such a cluster runs under an rbac.yaml that does not grant the newer lists."""
        needed: list[Cache[Any]] = [self._pods, self._nodes]
        newer: list[Cache[Any]] = [self._namespaces, self._maps]
        for cache in needed if can_share_one_subnet else needed + newer:
            cache.load()
        otherwise = "all pods share pod_subnet"
        if can_share_one_subnet and not all(cache.load_if_allowed(otherwise) for cache in newer):
            return needed
        return needed + newer

    def _load_policies(self, kube: Kube, clock: Callable[[], float]) -> Policies | None:
        policies = Policies(
            kube=kube,
            owned=self._owned,
            pods=self._pods,
            namespaces=self._namespaces,
            nodes=self._nodes,
            pod_ports=self._pod_ports,
            node_ports=self._node_ports,
            openings=self._openings,
            topology=self._topology,
            events=self.events,
            for_units=self.queues["policy"],
            for_ports=self.queues["policy-port"],
            clock=clock,
        )
        if not policies.load(has_namespaces=self._namespaces in self.caches):
            return None
        self.caches.append(policies.cache)
        return policies

    def _load_services(
        self, kube: Kube, octavia: Octavia, settings: ServiceSettings, clock: Callable[[], float]
    ) -> Services | None:
        if not settings.subnets:
            return None
        services = Services(
            kube=kube,
            owned=self._owned,
            octavia=octavia,
            queue=self.queues["service"],
            pods=self._pods,
            ports=self._pod_ports,
            openings=self._openings,
            gate=self.policies.service_gate if self.policies else None,
            events=self.events,
            topology=self._topology,
            settings=settings,
            clock=clock,
        )
        if not all(
            each.load_if_allowed("Services get no load balancers") for each in services.caches
        ):
            return None
        self.caches += services.caches
        return services

    def _assemble(
        self, kube: Kube, settings: PodSettings, clock: Callable[[], float]
    ) -> dict[str, Reconciler]:
        room = WaitingRoom(self.queues["pod"].add, self.queues["namespace"].add, clock)
        gate = self.policies.pod_gate if self.policies else None
        pod = PodHandler(
            pods=self._pods,
            key=self._key,
            neutron=self._owned.neutron,
            ports=self._pod_ports,
            release=PortRelease(
                kube,
                self._nodes,
                self._pod_ports,
                settings.host_map,
                self._services,
                gate,
                clock,
            ),
            placer=Placer(
                kube=kube,
                may_read_namespaces=self._namespaces in self.caches,
                topology=self._topology,
                networks=self._networks,
                ports=self._pod_ports,
                room=room,
            ),
            room=room,
            gate=gate,
            settings=settings,
            kube=kube,
            events=self.events,
            topology=self._topology,
        )
        namespace = NamespaceHandler(
            namespaces=self._namespaces,
            networks=self._networks,
            room=room,
            kube=kube,
            events=self.events,
            topology=self._topology,
        )
        node = NodeHandler(
            nodes=self._nodes,
            maps=self._maps,
            key=self._key,
            ports=self._node_ports,
            networks=self._networks,
            on_port=self.policies.note_node if self.policies else lambda uid: None,
            clock=clock,
            settings=settings,
            kube=kube,
            events=self.events,
            topology=self._topology,
        )
        handles: dict[str, Callable[[str], Outcome]] = {"pod": pod.reconcile}
        if self._namespaces in self.caches:  # Without that list, all would seem to be gone.
            handles |= {"namespace": namespace.reconcile, "node": node.reconcile}
        if self._services:
            handles["service"] = self._services.reconcile
        if self.policies:
            handles["policy"] = self.policies.reconcile
            handles["policy-port"] = self.policies.port_keeper.tend
        return {name: Reconciler(name, self.queues[name], each) for name, each in handles.items()}

    def sweep(self) -> None:
        """Looks at the cloud afresh, and has every object and resource checked against it."""
        policies = [self.policies.sweep] if self.policies else []
        try_all([self._topology.refresh, *policies, self._list_cloud])

    def _list_cloud(self) -> None:
        indexes = (self._pod_ports, self._node_ports, self._networks)
        for index in indexes:
            index.begin_listing()
        listed = ports.list_ports(self._owned.neutron)
        for index in indexes:
            index.take_listing(listed)
        try:
            self._key.synchronise()
        finally:
            self._queue_layout()
            self._queue("pod", self._pod_ports.owners(), self._pods)

    def _follow_topology(self) -> None:
        self._queue_layout()
        if self.policies:
            self.policies.request_sweep()

    def _queue_layout(self) -> None:
        self._queue("node", self._node_ports.owners(), self._nodes)
        self._queue("namespace", self._networks.owners(), self._namespaces)
        if self._services:
            self._services.request_sweep()

    def _queue(self, kind: str, owners: Iterable[str], cache: Cache[Any]) -> None:
        for place, key in enumerate({*owners, *cache.snapshot()}):
            self.queues[kind].add(key, place / _SWEPT_PER_SECOND)

    def _queue_node_of(self, map_name: str) -> None:
        for node in self._nodes.snapshot().values():
            if node_map_name(node.name) == map_name:
                self.queues["node"].add(node.uid)

    def start(self, service: Service, workers: int, sweep_interval: float) -> None:
        service.on_stop(self.events.close)
        service.spawn("events", self.events.deliver, awaited=True)
        for number, cache in enumerate(self.caches):
            service.spawn(f"watch-{number}", partial(cache.follow, service.stopping))
        for name, reconciler in self.reconcilers.items():
            service.on_stop(self.queues[name].close)
            for number in range(_WORKERS_BESIDE_PODS.get(name, workers)):
                service.spawn(f"{name}-{number}", reconciler.work, awaited=True)
        service.every(sweep_interval, "sweep", self.sweep)
        service.ready_while(lambda: next(filter(None, (c.trouble for c in self.caches)), None))
