"""Keeps one port for each Node, and the signed ConfigMap that describes it to its daemon."""

import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from k8s_neutron.cloud.neutron.namespace_networks import NamespaceNetworks
from k8s_neutron.cloud.neutron.networks import Placement
from k8s_neutron.cloud.neutron.ports import OwnedPorts, Port
from k8s_neutron.cloud.neutron.topology import Topology
from k8s_neutron.config.settings import PodSettings
from k8s_neutron.controller.current_topology import CurrentTopology
from k8s_neutron.controller.garbage_collector import NODE, GarbageCollector
from k8s_neutron.controller.hosts import Hosts
from k8s_neutron.controller.interface_plan import plan_node
from k8s_neutron.controller.signing_key import SigningKey
from k8s_neutron.kube.client import Kube, find
from k8s_neutron.kube.cluster import CONFIG_MAPS, put_config_map
from k8s_neutron.kube.events import EventRecorder
from k8s_neutron.kube.informer import Informer
from k8s_neutron.kube.node import NODE_MAP_ENTRY, Node, NodeMap, is_node_name, node_map_name
from k8s_neutron.runtime.memo import Memo
from k8s_neutron.runtime.outcome import Outcome, Problem, Requeue

LOG = logging.getLogger(__name__)

_NAME_PREFIX = "k8s-neutron-node-"
_LONGEST_PAUSE = 1200


class NodeReconciler:
    def __init__(
        self,
        *,
        kube: Kube,
        nodes: Informer[Node],
        maps: Informer[NodeMap],
        events: EventRecorder,
        key: SigningKey,
        topology: CurrentTopology,
        ports: OwnedPorts,
        networks: NamespaceNetworks,
        gc: GarbageCollector,
        on_port: Callable[[str], object],
        hosts: Hosts,
        settings: PodSettings,
        clock: Callable[[], float],
    ) -> None:
        self._kube = kube
        self._nodes = nodes
        self._maps = maps
        self._events = events
        self._key = key
        self._topology = topology
        self._ports = ports
        self._networks = networks
        self._gc = gc
        self._on_port = on_port
        self._hosts = hosts
        self._settings = settings
        self._clock = clock
        self._unbound: dict[str, tuple[float, float]] = {}  # Since when, and the next try.
        self._documents = Memo(self._document)

    def reconcile(self, uid: str) -> Outcome:
        node, placement = self._nodes.get(uid), self._topology.now.node_placement
        if node is None:
            return self._release(uid, node)
        since, next_try = self._unbound.get(uid, (self._clock(), 0))
        if (left := next_try - self._clock()) > 0:
            return Requeue("Neutron could not bind the port", left, polls=False)
        try:
            if placement is None:
                self._release(uid, node)
                self._hosts.require(node.name)  # So that a missing trunk shows before any pod.
            else:
                self._connect(node, placement)
        except Problem as problem:
            self._events.warn(node.subject, problem.reason, str(problem))
            if problem.reason in ("PortBindingFailed", "UnsupportedBinding"):
                # A Node that is no hypervisor stays so, and each try is a write.
                now = self._clock()
                self._unbound[uid] = since, now + min((now - since) / 2, _LONGEST_PAUSE)
            raise
        finally:
            self._on_port(uid)
        self._unbound.pop(uid, None)
        return None

    def _connect(self, node: Node, placement: Placement) -> None:
        host = self._hosts.require(node.name)
        ports = self._ports.cached(node.uid)
        if len(ports) != 1 or not _is_settled(ports[0], placement, host):
            ports = self._ports.fetch(node.uid)
        fitting = [each for each in ports if _fits(each, placement)]
        # A second one comes from a lost reply. The node is on the one that is ACTIVE.
        port = max(fitting, key=lambda each: each.active, default=None)
        if port is None:
            port = self._ports.create(node.uid, _NAME_PREFIX + node.name, host, placement)
            LOG.info("Created port %s for the node %s", port.id, node.name)
        if port.group_ids != set(placement.group_ids):
            port = self._ports.change(port, security_groups=list(placement.group_ids))
        if not port.is_enabled:
            port = self._ports.change(port, admin_state_up=True)
        if port.binding.is_missing or port.binding.host != host:
            port = self._ports.bind(port, host)
        topology = self._topology.now
        topology = replace(topology, more_ranges=self._networks.ranges_outside(topology.pools))
        self._publish(node, self._documents.call(node.uid, node.name, port, topology, self._key.id))
        for other in ports:
            if other.id != port.id:
                self._ports.delete(other)
        self._ports.ensure_tags(port)

    def _document(self, name: str, port: Port, topology: Topology, key_id: str) -> str:
        """The key's id is there so that no document outlives the key."""
        return self._key.sign_node(plan_node(name, port, topology, self._settings))

    def _publish(self, node: Node, document: str) -> None:
        name = node_map_name(node.name)
        known = self._maps.get(name)
        if known and (known.owners, known.document) == ((node.uid,), document):
            return
        put_config_map(self._kube, node.map_metadata, {NODE_MAP_ENTRY: document})

    def _release(self, uid: str, node: Node | None) -> Outcome:
        self._unbound.pop(uid, None)
        self._documents.forget(uid)
        is_orphan = node is None and self._ports.may_exist(uid)
        if is_orphan and (wait := self._gc.permit(NODE, uid)):
            return wait
        ports = self._ports.fetch(uid) if self._ports.may_exist(uid) else ()
        if node is None and any(map(self._has_live_node, ports)):
            return Requeue("the Node exists, which the watch has yet to tell")
        for port in ports:
            self._ports.delete(port)
            LOG.info("Deleted port %s of %s", port.id, port.name)
        published = self._maps.get(node_map_name(node.name)) if node else None
        if published and published.document:
            self._kube.patch(f"{CONFIG_MAPS}/{published.name}", {"data": {NODE_MAP_ENTRY: None}})
        return None

    def _has_live_node(self, port: Port) -> bool:
        """Our cache may lag behind the controller that made the port."""
        name = port.name.removeprefix(_NAME_PREFIX)
        raw = find(self._kube, f"/api/v1/nodes/{name}") if is_node_name(name) else None
        return raw is not None and Node.parse(raw).uid == port.owner


def _fits(port: Port, placement: Placement) -> bool:
    return Counter(subnet for subnet, _ in port.addresses) == Counter(placement.subnet_ids)


def _is_settled(port: Port, placement: Placement, host: str) -> bool:
    is_live = port.is_enabled and port.binding.host == host and not port.binding.is_missing
    return is_live and _fits(port, placement) and port.group_ids == set(placement.group_ids)
