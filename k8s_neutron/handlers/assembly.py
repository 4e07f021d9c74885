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
    context: Context
    topology: CurrentTopology
    policies: NetworkPolicyReconciler
    services: Services | None
    memberships: PoolMembership
    given: ControllerSettings

    def __post_init__(self) -> None:
        context, topology, queues = self.context, self.topology, self.context.queues
        self.settings, self.ahead = self.given.pods, self.given.ahead
        self._rush = StartingPods(context.clock)
        self._room = NetworkWaiters(queues["pod"].add, queues["namespace"].add, context.clock)
        self._places = PodNetworks(context.owned.neutron, topology, context.networks, self.settings)
        self._builder = NetworkBuilder(topology, context.networks, self._room, self._rush)
        self.spares = SpareNetworks(
            count=self.ahead.spare_networks,
            topology=topology,
            networks=context.networks,
            builder=self._builder,
            rush=self._rush,
            enqueue=queues["namespace"].add,
            clock=context.clock,
        )
        self.warmth = self._warmth()
        self._gate = self.policies.pod_isolation
        self._placer = self._make_placer()
        self.wishes = AnnotationReconciler(
            context, self._placer, self._gate, self.memberships, self.given, self._reopen_services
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
        context, queues = self.context, self.context.queues
        owners = [
            PortOwners(context.pod_ports, queues["pod"]),
            PortOwners(context.extra_ports, queues["pod"]),
            PortOwners(context.node_ports, queues["node"]),
        ]
        return PortReportReconciler(context.kube, queues["port-report"], owners, context.clock)

    def _guard(self) -> None:
        context, guard = self.context, self.context.collector.guard
        ports = context.pod_ports
        # Orphans pile up while Octavia is down and leaders change, but their nodes unplug them.
        guard(
            garbage_collector.POD,
            context.pods,
            lambda: filterfalse(is_stray, context.pods_with_ports()),
            ports.is_plugged,
        )
        owners = context.networks.owners
        guard(
            garbage_collector.NAMESPACE, context.namespaces, lambda: filterfalse(is_spare, owners())
        )
        guard(garbage_collector.NODE, context.nodes, context.node_ports.owners)

    def _warmth(self) -> PortPoolReconciler:
        warmth = PortPoolReconciler(
            self.context,
            places=self._places,
            is_group_current=self._is_group_current,
            rush=self._rush,
            hosts=self.context.hosts,
            settings=self.ahead,
        )
        self.context.replan = warmth.replan
        self.policies.group_reconciler.vacate = warmth.vacate
        return warmth

    def _is_group_current(self, group_id: str) -> bool:
        configured = self.topology.now.group_ids
        if self.policies.knows_group(group_id):
            return self.policies.wants_group(group_id)
        return not configured or group_id in configured  # With none, Neutron picks the default.

    def _make_placer(self) -> PortAllocator:
        context = self.context
        return PortAllocator(
            kube=context.kube,
            topology=self.topology,
            places=self._places,
            networks=context.networks,
            ports=context.pod_ports,
            stock=self.warmth.stock,
            room=self._room,
            hosts=context.hosts,
        )

    def _pod(self) -> PodReconciler:
        context, hosts, gate, placer = self.context, self.context.hosts, self._gate, self._placer
        release = PortRelease(
            context.kube,
            context.nodes,
            context.pod_ports,
            context.extra_ports,
            hosts,
            self.memberships,
            self.wishes.keeper,
            gate,
            context.collector,
            context.clock,
        )
        planner = ExtraPlanner(context.kube, context.events, self.topology, self.settings.extras)
        extras = ExtraInterfaces(
            context.extra_ports, planner, self._places, self.topology, hosts, context.events
        )
        return PodReconciler(
            kube=context.kube,
            pods=context.pods,
            events=context.events,
            key=context.key,
            ports=context.pod_ports,
            release=release,
            extras=extras,
            wishes=self.wishes.keeper,
            repair=PortRepair(
                context.pod_ports, placer, context.events, hosts, self._reopen_services
            ),
            topology=self.topology,
            placer=placer,
            room=self._room,
            gate=gate,
            rush=self._rush,
            hosts=hosts,
            enqueue=context.queues["pod"].add,
            wake_for_labels=context.queues["label"].add,
        )

    def _reopen_services(self) -> None:
        if self.services:
            self.services.request_resync()

    def _namespace(self) -> NamespaceReconciler:
        context = self.context
        return NamespaceReconciler(
            kube=context.kube,
            namespaces=context.namespaces,
            events=context.events,
            topology=self.topology,
            networks=context.networks,
            builder=self._builder,
            spares=self.spares,
            room=self._room,
            collector=context.collector,
            on_network=context.replan,
        )

    def _node(self) -> NodeReconciler:
        context = self.context
        return NodeReconciler(
            kube=context.kube,
            nodes=context.nodes,
            maps=context.maps,
            events=context.events,
            key=context.key,
            ports=context.node_ports,
            networks=context.networks,
            topology=self.topology,
            collector=context.collector,
            on_port=self.policies.note_node,
            hosts=context.hosts,
            settings=self.settings,
            clock=context.clock,
        )
