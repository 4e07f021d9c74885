"""What all handlers share: the copies of the cluster and of the cloud, and the queues."""

from collections.abc import Callable

from k8s_neutron.cloud.mark import OwnedResources
from k8s_neutron.cloud.neutron import ports, routers
from k8s_neutron.cloud.neutron.client import Neutron
from k8s_neutron.cloud.neutron.extra_ports import ExtraPorts
from k8s_neutron.cloud.neutron.kept_ports import KeptPorts
from k8s_neutron.cloud.neutron.namespace_networks import NamespaceNetworks
from k8s_neutron.cloud.neutron.pod_ports import PodPorts
from k8s_neutron.cloud.neutron.port_binder import PortBinder
from k8s_neutron.cloud.neutron.router_repair import RouterRepair
from k8s_neutron.cloud.neutron.service_security_groups import ServiceSecurityGroups
from k8s_neutron.cloud.neutron.trunks import Trunks
from k8s_neutron.cloud.neutron.warm_ports import WarmPorts
from k8s_neutron.cloud.session import Json
from k8s_neutron.config.controller import ControllerSettings
from k8s_neutron.controller.garbage_collector import GarbageCollector
from k8s_neutron.controller.hosts import Hosts
from k8s_neutron.controller.signing_key import SigningKey
from k8s_neutron.controller.unknown_keys import warn_of_unknown_keys
from k8s_neutron.kube.client import Kube
from k8s_neutron.kube.cluster import cluster_id
from k8s_neutron.kube.events import EventRecorder
from k8s_neutron.kube.informer import Informer
from k8s_neutron.kube.namespace import NAMESPACES_BY_UID
from k8s_neutron.kube.node import NODE_MAPS, NODES_BY_UID, node_map_name
from k8s_neutron.kube.pod import PODS_BY_IDENTITY, is_newcomer
from k8s_neutron.runtime.queue import WorkQueue

# Of their own, so that pods never queue behind them. More would only contend in the cloud.
WORKERS_BESIDE_PODS = {
    "arrival": 4,
    "label": 2,
    "wish": 1,
    "port-report": 1,
    "warm": 2,
    "node": 2,
    "namespace": 2,
    "service": 4,
    "ingress": 2,
    "policy": 3,
    "policy-port": 4,
}


class Context:
    def __init__(
        self,
        kube: Kube,
        neutron: Neutron,
        settings: ControllerSettings,
        clock: Callable[[], float],
        wall_clock: Callable[[], float],
    ) -> None:
        self.kube = kube
        self.clock = clock
        self.wall_clock = wall_clock  # Seconds since 1970, for times that outlive this process.
        self.queues = {name: WorkQueue(clock) for name in ("pod", *WORKERS_BESIDE_PODS)}
        self.events = EventRecorder(kube, clock)
        self.pods = Informer(kube, PODS_BY_IDENTITY, self._queue_pod)
        self.nodes = Informer(kube, NODES_BY_UID, self._queue_node)
        self.namespaces = Informer(kube, NAMESPACES_BY_UID, self._queue_namespace)
        self.maps = Informer(kube, NODE_MAPS, self._queue_node_of)
        self.key = SigningKey(kube, clock)
        self.owned = owned = OwnedResources(neutron, cluster_id(kube), settings.pods.tags)
        trunks = Trunks(neutron, clock)
        binder = PortBinder(neutron, trunks)
        self.hosts = Hosts(owned, trunks, settings.pods)
        self.warm_ports = WarmPorts(owned, binder)
        self.pod_ports = PodPorts(owned, binder, self.warm_ports)
        self.kept_ports = KeptPorts(owned, binder, self.pod_ports)
        self.extra_ports = ExtraPorts(owned, binder)
        self.node_ports = ports.OwnedPorts(owned, binder, ports.NODE)
        interfaces = routers.Memory()
        self.networks = NamespaceNetworks(owned, interfaces)
        self.router_repair = RouterRepair(owned, interfaces)
        self.gc = GarbageCollector(kube, owned.cluster, self.events, settings.gc_max_percent, clock)
        self.service_groups = ServiceSecurityGroups(owned, self.pod_ports)
        self.replan: Callable[[], object] = lambda: None  # The pools of warm ports.

    def list_cloud(self) -> list[Json]:
        """Returns all of the project's ports."""
        of_pods = self.pod_ports, self.extra_ports, self.kept_ports
        indexes = *of_pods, self.warm_ports, self.node_ports, self.networks
        for index in indexes:
            index.begin_listing()
        listed = ports.list_ports(self.owned.neutron)
        self.hosts.refresh(listed)
        for index in indexes:
            index.take_listing(listed)
        return listed

    def pods_with_ports(self) -> set[str]:
        return {*self.pod_ports.owners(), *self.extra_ports.owners()}

    def _queue_pod(self, identity: str) -> None:
        pod = self.pods.get(identity)
        self.queues["arrival" if pod and is_newcomer(pod) else "pod"].add(identity)
        warn_of_unknown_keys(self.events, pod)

    def _queue_node(self, uid: str) -> None:
        self.hosts.note(uid, self.nodes.get(uid))
        self.queues["node"].add(uid)
        warn_of_unknown_keys(self.events, self.nodes.get(uid))
        self.replan()

    def _queue_namespace(self, uid: str) -> None:
        self.queues["namespace"].add(uid)
        namespace = self.namespaces.get(uid)
        warn_of_unknown_keys(self.events, namespace)
        for key in self.kept_ports.owners() if not namespace or namespace.terminating else ():
            self.queues["wish"].add(key)
        self.replan()

    def _queue_node_of(self, map_name: str) -> None:
        for node in self.nodes.snapshot().values():
            if node_map_name(node.name) == map_name:
                self.queues["node"].add(node.uid)
