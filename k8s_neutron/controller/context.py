"""The Context, which holds everything that all handlers share."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from k8s_neutron.config.controller import ControllerSettings
from k8s_neutron.config.topology import TopologySettings
from k8s_neutron.controller import queues, share_holdings
from k8s_neutron.controller.current_topology import CurrentTopology
from k8s_neutron.controller.egress_gateways import EgressGateways
from k8s_neutron.controller.garbage_collector import GarbageCollector
from k8s_neutron.controller.hosts import Hosts
from k8s_neutron.controller.namespace_offers import names_to_look_up
from k8s_neutron.controller.namespace_projects import NamespaceProjects
from k8s_neutron.controller.network_waiters import NetworkWaiters
from k8s_neutron.controller.node_addresses import NodeView
from k8s_neutron.controller.offers import Offers
from k8s_neutron.controller.pod_networks import PodNetworks
from k8s_neutron.controller.pool_membership import PoolMembership
from k8s_neutron.controller.project import Project
from k8s_neutron.controller.shares import FairShares
from k8s_neutron.controller.signing_key import SigningKey
from k8s_neutron.controller.translated_addresses import TranslatedAddresses
from k8s_neutron.controller.unknown_keys import UnknownKeyWarner
from k8s_neutron.controller.vm_ports import VmPorts
from k8s_neutron.kube import grant_record
from k8s_neutron.kube.annotation_keys import RealKey
from k8s_neutron.kube.client import Kube
from k8s_neutron.kube.endpoints import ENDPOINT_SLICES_BY_UID
from k8s_neutron.kube.events import EventRecorder
from k8s_neutron.kube.grant_record import GrantRecord
from k8s_neutron.kube.informer import Informer, Kind
from k8s_neutron.kube.namespace import NAMESPACES_BY_UID
from k8s_neutron.kube.node import NODE_MAPS, NODES_BY_UID
from k8s_neutron.kube.pod import PODS_BY_IDENTITY
from k8s_neutron.kube.proxy_report import PROXY_REPORTS
from k8s_neutron.runtime.manager import Manager
from k8s_neutron.runtime.outcome import Problem, Requeue
from k8s_neutron.runtime.starting_pods import StartingPods

T = TypeVar("T")


class Context:
    """The cluster, the cloud and the settings, as every handler's setup function gets them.

    Building a context reads the topology from Neutron. The informers are listed later, once every
    handler has asked for those that it needs.
    """

    def __init__(
        self,
        manager: Manager,
        kube: Kube,
        project: Project,
        settings: ControllerSettings,
        *,
        clock: Callable[[], float],
        wall_clock: Callable[[], float],
        is_observer: bool,
        pod_keys: Iterable[RealKey],
    ) -> None:
        self.kube = kube
        self.project = project
        self.settings = settings
        self.clock = clock
        self.wall_clock = wall_clock  # Seconds since 1970, for times that outlive this process.
        self.events = EventRecorder(kube, clock)
        self.unknown_keys = UnknownKeyWarner(self.events, pod_keys)
        self.key = SigningKey(kube, clock)

        self.informers: list[Informer[Any]] = []
        self.pods = self.informer(PODS_BY_IDENTITY)
        self.nodes = self.informer(NODES_BY_UID)
        self.namespaces = self.informer(NAMESPACES_BY_UID)
        self.node_maps = self.informer(NODE_MAPS)
        self.namespace_projects = NamespaceProjects(
            kube, project.owned.tenants, self.namespaces, clock
        )
        self.namespace_projects.subscribe(lambda uid: manager.request_resync(only=queues.SERVICE))
        self.gc = GarbageCollector(
            kube,
            project.owned.cluster,
            self.events,
            settings.gc_max_percent,
            clock,
            project.owned.project_of,
        )

        self.hosts = Hosts(project.owned, project.trunks, settings.pods)
        self.nodes.add_handler(lambda uid: self.hosts.set_node(uid, self.nodes.get(uid)))
        self.node_maps.add_handler(lambda name: self.hosts.set_map(self.node_maps.get(name)))
        stored_grants = grant_record.read(kube)
        self.has_had_grants = stored_grants is not None
        grants = stored_grants or GrantRecord()
        self.topology = CurrentTopology(
            kube,
            project.owned,
            settings.pods,
            _topology_in_use(settings),
            settings.services,
            names_to_look_up(grants),
            repair=None if is_observer else project.router_repair,
            on_change=manager.request_resync,
        )
        self.node_view = NodeView(self.nodes.get, lambda: self.topology.latest)
        project.networks.reader.pool_ids = lambda: [pool.id for pool in self.topology.latest.pools]
        self.offers = Offers(settings, self.topology, self.namespaces, grants)
        self.shares = FairShares(
            manager, project, settings, self.offers, self.namespace_projects, clock
        )
        self.pod_port_share = share_holdings.of_ports(self.shares, project.pod_ports)
        self.extra_port_share = share_holdings.of_ports(self.shares, project.extra_ports)
        share_holdings.of_ports(self.shares, project.kept_ports)
        self.pod_networks = PodNetworks(
            project.neutron,
            self.topology,
            self.offers,
            project.networks,
            self.namespace_projects,
            settings.pods,
        )
        self.network_waiters = NetworkWaiters(
            manager.queue(queues.POD).add, manager.queue(queues.NAMESPACE).add, clock
        )
        self.egress_gateways = EgressGateways(
            project, self.topology, self.namespaces, self.pods, manager.queue(queues.POD).add
        )
        self.vm_ports = VmPorts(manager, project.owned)
        # Why peer groups are not ready, by namespace and name.
        self.peer_group_failures: dict[str, dict[str, Problem]] = {}
        self.starting_pods = StartingPods(clock)
        self.pool_membership = PoolMembership()
        slices, reports = self.informer(ENDPOINT_SLICES_BY_UID), self.informer(PROXY_REPORTS)
        self.translated_addresses = TranslatedAddresses(
            slices, reports, self.nodes, self.pods, clock
        )

    def informer(self, kind: Kind[T]) -> Informer[T]:
        """Return the one informer of this kind, which all handlers share."""
        for informer in self.informers:
            if informer.kind is kind:
                return informer
        self.informers.append(Informer(self.kube, kind))
        return self.informers[-1]

    def hold_on(self, address: str, seconds_gone: float, project: str) -> Requeue | None:
        """Return the wait, if the next holder of a departed pod's address could get its traffic."""
        if self.pool_membership.may_wrongly_send_to(address, seconds_gone, project):
            return Requeue("a load balancer may still send to the address", 2)
        if node := self.translated_addresses.node_behind(address, seconds_gone):
            return Requeue(f"pods on {node} may still translate to the address", 2)
        return None


def _topology_in_use(settings: ControllerSettings) -> TopologySettings:
    """Leave out a flat cluster's router, since a kuryr.conf may name one that it never used."""
    if not settings.topology.is_flat:
        return settings.topology
    has_services = bool(settings.services.subnets)
    return TopologySettings(service_ranges=settings.topology.service_ranges if has_services else ())
