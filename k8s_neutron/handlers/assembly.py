"""The handlers of pods, namespaces, nodes and warm ports, put together."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import filterfalse

from k8s_neutron.cloud.neutron.namespace_networks import is_spare
from k8s_neutron.config.controller import ControllerSettings
from k8s_neutron.controller import garbage_collector
from k8s_neutron.controller.context import Context
from k8s_neutron.controller.current_topology import CurrentTopology
from k8s_neutron.controller.network_waiters import NetworkWaiters
from k8s_neutron.controller.pod_networks import PodNetworks
from k8s_neutron.handlers.namespace.network_builder import NetworkBuilder
from k8s_neutron.handlers.namespace.reconciler import NamespaceReconciler
from k8s_neutron.handlers.namespace.spare_networks import SpareNetworks
from k8s_neutron.handlers.network_policy.reconciler import NetworkPolicyReconciler
from k8s_neutron.handlers.node.reconciler import NodeReconciler
from k8s_neutron.handlers.pod.annotations.reconciler import AnnotationReconciler
from k8s_neutron.handlers.pod.extra_interfaces.interfaces import ExtraInterfaces
from k8s_neutron.handlers.pod.extra_interfaces.planner import ExtraPlanner
from k8s_neutron.handlers.pod.port_allocator import PortAllocator
from k8s_neutron.handlers.pod.port_release import PoolMembership, PortRelease
from k8s_neutron.handlers.pod.port_repair import PortRepair
from k8s_neutron.handlers.pod.reconciler import PodReconciler
from k8s_neutron.handlers.port_pool.allocator import is_stray
from k8s_neutron.handlers.port_pool.reconciler import PortPoolReconciler
from k8s_neutron.handlers.port_report.reconciler import PortOwners, PortReportReconciler
from k8s_neutron.handlers.service.assembly import Services
from k8s_neutron.runtime.outcome import Outcome
from k8s_neutron.runtime.starting_pods import StartingPods


@dataclass
class Handlers:
    state: Context
    topology: CurrentTopology
    policies: NetworkPolicyReconciler
    services: Services | None
    memberships: PoolMembership
    given: ControllerSettings

    def __post_init__(self) -> None:
        state, topology, queues = self.state, self.topology, self.state.queues
        self.settings, self.ahead = self.given.pods, self.given.ahead
        self._rush = StartingPods(state.clock)
        self._room = NetworkWaiters(queues["pod"].add, queues["namespace"].add, state.clock)
        self._places = PodNetworks(state.owned.neutron, topology, state.networks, self.settings)
        self._builder = NetworkBuilder(topology, state.networks, self._room, self._rush)
        self.spares = SpareNetworks(
            count=self.ahead.spare_networks,
            topology=topology,
            networks=state.networks,
            builder=self._builder,
            rush=self._rush,
            enqueue=queues["namespace"].add,
            clock=state.clock,
        )
        self.warmth = self._warmth()
        self._gate = self.policies.pod_gate
        self._placer = self._make_placer()
        self.wishes = AnnotationReconciler(
            state, self._placer, self._gate, self.memberships, self.given, self._reopen_services
        )
        self.pod = self._pod()
        self.port_reports = self._port_reports()
        self._guard()

    def by_queue(self) -> dict[str, Callable[[str], Outcome]]:
        pod = self.pod
        return {
            "pod": pod.reconcile,
            "arrival": pod.reconcile_new_pod,
            "label": pod.label,
            "wish": self.wishes.reconcile,
            "namespace": self._namespace().reconcile,
            "node": self._node().reconcile,
            "warm": self.warmth.reconcile,
            "port-report": self.port_reports.reconcile,
        }

    def _port_reports(self) -> PortReportReconciler:
        state, queues = self.state, self.state.queues
        owners = [
            PortOwners(state.pod_ports, queues["pod"]),
            PortOwners(state.extra_ports, queues["pod"]),
            PortOwners(state.node_ports, queues["node"]),
        ]
        return PortReportReconciler(state.kube, queues["port-report"], owners, state.clock)

    def _guard(self) -> None:
        state, guard = self.state, self.state.collector.guard
        ports = state.pod_ports
        # Orphans pile up while Octavia is down and leaders change, but their nodes unplug them.
        guard(
            garbage_collector.POD,
            state.pods,
            lambda: filterfalse(is_stray, state.pods_with_ports()),
            ports.is_plugged,
        )
        owners = state.networks.owners
        guard(
            garbage_collector.NAMESPACE, state.namespaces, lambda: filterfalse(is_spare, owners())
        )
        guard(garbage_collector.NODE, state.nodes, state.node_ports.owners)

    def _warmth(self) -> PortPoolReconciler:
        warmth = PortPoolReconciler(
            self.state,
            places=self._places,
            is_group_current=self._is_group_current,
            rush=self._rush,
            hosts=self.state.hosts,
            settings=self.ahead,
        )
        self.state.replan = warmth.replan
        self.policies.unit_keeper.vacate = warmth.vacate
        return warmth

    def _is_group_current(self, group_id: str) -> bool:
        configured = self.topology.now.group_ids
        if self.policies.knows_group(group_id):
            return self.policies.wants_group(group_id)
        return not configured or group_id in configured  # With none, Neutron picks the default.

    def _make_placer(self) -> PortAllocator:
        state = self.state
        return PortAllocator(
            kube=state.kube,
            topology=self.topology,
            places=self._places,
            networks=state.networks,
            ports=state.pod_ports,
            stock=self.warmth.stock,
            room=self._room,
            hosts=state.hosts,
        )

    def _pod(self) -> PodReconciler:
        state, hosts, gate, placer = self.state, self.state.hosts, self._gate, self._placer
        release = PortRelease(
            state.kube,
            state.nodes,
            state.pod_ports,
            state.extra_ports,
            hosts,
            self.memberships,
            self.wishes.keeper,
            gate,
            state.collector,
            state.clock,
        )
        planner = ExtraPlanner(state.kube, state.events, self.topology, self.settings.extras)
        extras = ExtraInterfaces(
            state.extra_ports, planner, self._places, self.topology, hosts, state.events
        )
        return PodReconciler(
            kube=state.kube,
            pods=state.pods,
            events=state.events,
            key=state.key,
            ports=state.pod_ports,
            release=release,
            extras=extras,
            wishes=self.wishes.keeper,
            repair=PortRepair(state.pod_ports, placer, state.events, hosts, self._reopen_services),
            topology=self.topology,
            placer=placer,
            room=self._room,
            gate=gate,
            rush=self._rush,
            hosts=hosts,
            enqueue=state.queues["pod"].add,
            wake_for_labels=state.queues["label"].add,
        )

    def _reopen_services(self) -> None:
        if self.services:
            self.services.request_resync()

    def _namespace(self) -> NamespaceReconciler:
        state = self.state
        return NamespaceReconciler(
            kube=state.kube,
            namespaces=state.namespaces,
            events=state.events,
            topology=self.topology,
            networks=state.networks,
            builder=self._builder,
            spares=self.spares,
            room=self._room,
            collector=state.collector,
            on_network=state.replan,
        )

    def _node(self) -> NodeReconciler:
        state = self.state
        return NodeReconciler(
            kube=state.kube,
            nodes=state.nodes,
            maps=state.maps,
            events=state.events,
            key=state.key,
            ports=state.node_ports,
            networks=state.networks,
            topology=self.topology,
            collector=state.collector,
            on_port=self.policies.note_node,
            hosts=state.hosts,
            settings=self.settings,
            clock=state.clock,
        )
