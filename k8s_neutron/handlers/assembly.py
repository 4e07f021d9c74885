"""The handlers of pods, namespaces, nodes and warm ports, put together."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import filterfalse

from k8s_neutron.config.controller import ControllerSettings
from k8s_neutron.handlers import collector
from k8s_neutron.handlers.common import Common
from k8s_neutron.handlers.current_topology import CurrentTopology
from k8s_neutron.handlers.extras.keeper import ExtraKeeper
from k8s_neutron.handlers.extras.planner import ExtraPlanner
from k8s_neutron.handlers.namespace import NamespaceHandler
from k8s_neutron.handlers.network_builder import NetworkBuilder
from k8s_neutron.handlers.node import NodeHandler
from k8s_neutron.handlers.placement import Placer
from k8s_neutron.handlers.places import Places
from k8s_neutron.handlers.pod import PodHandler
from k8s_neutron.handlers.policies.assembly import Policies
from k8s_neutron.handlers.port_release import Memberships, PortRelease
from k8s_neutron.handlers.port_repair import PortRepair
from k8s_neutron.handlers.services.assembly import Services
from k8s_neutron.handlers.spare_networks import SpareNetworks, is_spare
from k8s_neutron.handlers.waiting_room import WaitingRoom
from k8s_neutron.handlers.warm.assembly import Warmth
from k8s_neutron.handlers.warm.stock import is_stray
from k8s_neutron.handlers.wishes.assembly import Wishes
from k8s_neutron.runtime.outcome import Outcome
from k8s_neutron.runtime.rush import Rush


@dataclass
class Handlers:
    common: Common
    topology: CurrentTopology
    policies: Policies | None
    services: Services | None
    memberships: Memberships
    given: ControllerSettings
    has_namespaces: bool  # And the nodes' ConfigMaps. Without the lists, all would seem to be gone.

    def __post_init__(self) -> None:
        common, topology, queues = self.common, self.topology, self.common.queues
        self.settings, self.ahead = self.given.pods, self.given.ahead
        self._rush = Rush(common.clock)
        self._room = WaitingRoom(queues["pod"].add, queues["namespace"].add, common.clock)
        self._places = Places(common.owned.neutron, topology, common.networks, self.settings)
        self._builder = NetworkBuilder(topology, common.networks, self._room, self._rush)
        self.spares = SpareNetworks(
            count=self.ahead.spare_networks,
            topology=topology,
            networks=common.networks,
            builder=self._builder,
            rush=self._rush,
            wake=queues["namespace"].add,
            clock=common.clock,
        )
        self.warmth = self._warmth() if self.has_namespaces else None
        self._gate = self.policies.pod_gate if self.policies else None
        self._placer = self._make_placer()
        self.wishes = Wishes(
            common, self._placer, self._gate, self.memberships, self.given, self._reopen_services
        )
        self.pod = self._pod()
        self._guard()

    def by_queue(self) -> dict[str, Callable[[str], Outcome]]:
        pod = self.pod
        handles: dict[str, Callable[[str], Outcome]] = {"pod": pod.reconcile}
        handles |= {"arrival": pod.greet, "label": pod.label, "wish": self.wishes.reconcile}
        if self.warmth:
            handles["namespace"] = self._namespace().reconcile
            handles["node"] = self._node().reconcile
            handles["warm"] = self.warmth.reconcile
        return handles

    def _guard(self) -> None:
        common, guard = self.common, self.common.collector.guard
        ports = common.pod_ports
        # Orphans pile up while Octavia is down and leaders change, but their nodes unplug them.
        guard(
            collector.POD,
            common.pods,
            lambda: filterfalse(is_stray, common.pods_with_ports()),
            ports.is_plugged,
        )
        if self.has_namespaces:
            owners = common.networks.owners
            guard(collector.NAMESPACE, common.namespaces, lambda: filterfalse(is_spare, owners()))
            guard(collector.NODE, common.nodes, common.node_ports.owners)

    def _warmth(self) -> Warmth:
        warmth = Warmth(
            self.common,
            places=self._places,
            is_group_current=self._is_group_current,
            rush=self._rush,
            hosts=self.common.hosts,
            settings=self.ahead,
        )
        self.common.replan = warmth.replan
        if self.policies:
            self.policies.unit_keeper.vacate = warmth.vacate
        return warmth

    def _is_group_current(self, group_id: str) -> bool:
        configured = self.topology.now.group_ids
        if self.policies and self.policies.knows_group(group_id):
            return self.policies.wants_group(group_id)
        return not configured or group_id in configured  # With none, Neutron picks the default.

    def _make_placer(self) -> Placer:
        common = self.common
        return Placer(
            kube=common.kube,
            may_read_namespaces=self.has_namespaces,
            topology=self.topology,
            places=self._places,
            networks=common.networks,
            ports=common.pod_ports,
            stock=self.warmth.stock if self.warmth else None,
            room=self._room,
            hosts=common.hosts,
        )

    def _pod(self) -> PodHandler:
        common, hosts, gate, placer = self.common, self.common.hosts, self._gate, self._placer
        release = PortRelease(
            common.kube,
            common.nodes,
            common.pod_ports,
            common.extra_ports,
            hosts,
            self.memberships,
            self.wishes.keeper,
            gate,
            common.collector,
            common.clock,
        )
        planner = ExtraPlanner(common.kube, common.events, self.topology, self.settings.extras)
        extras = ExtraKeeper(
            common.extra_ports, planner, self._places, self.topology, hosts, common.events
        )
        return PodHandler(
            kube=common.kube,
            pods=common.pods,
            events=common.events,
            key=common.key,
            ports=common.pod_ports,
            release=release,
            extras=extras,
            wishes=self.wishes.keeper,
            repair=PortRepair(
                common.pod_ports, placer, common.events, hosts, self._reopen_services
            ),
            topology=self.topology,
            placer=placer,
            room=self._room,
            gate=gate,
            rush=self._rush,
            hosts=hosts,
            wake=common.queues["pod"].add,
            wake_for_labels=common.queues["label"].add,
        )

    def _reopen_services(self) -> None:
        if self.services:
            self.services.request_sweep()

    def _namespace(self) -> NamespaceHandler:
        common = self.common
        return NamespaceHandler(
            kube=common.kube,
            namespaces=common.namespaces,
            events=common.events,
            topology=self.topology,
            networks=common.networks,
            builder=self._builder,
            spares=self.spares,
            room=self._room,
            collector=common.collector,
            on_network=common.replan,
        )

    def _node(self) -> NodeHandler:
        common = self.common
        return NodeHandler(
            kube=common.kube,
            nodes=common.nodes,
            maps=common.maps,
            events=common.events,
            key=common.key,
            ports=common.node_ports,
            networks=common.networks,
            topology=self.topology,
            collector=common.collector,
            on_port=self.policies.note_node if self.policies else lambda uid: None,
            hosts=common.hosts,
            settings=self.settings,
            clock=common.clock,
        )
