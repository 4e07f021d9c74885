"""Keeps one port for each Node, and the signed ConfigMap that describes it to its daemon."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from k8s_neutron.cloud.neutron.networks import Placement
from k8s_neutron.cloud.neutron.ports import Port
from k8s_neutron.cloud.neutron.topology import Topology
from k8s_neutron.controller.cloud_resource import CloudResource
from k8s_neutron.controller.context import Context
from k8s_neutron.controller.garbage_collector import NODE
from k8s_neutron.controller.interface_spec import build_node_vif
from k8s_neutron.controller.object_reconciler import ObjectReconciler
from k8s_neutron.handlers.node import spec
from k8s_neutron.handlers.node.host_finder import HostFinder
from k8s_neutron.kube.cluster import CONFIG_MAPS, put_config_map
from k8s_neutron.kube.node import NODE_MAP_ENTRY, Node, node_map_name
from k8s_neutron.runtime.memo import Memo
from k8s_neutron.runtime.outcome import Outcome, Problem, Requeue
from k8s_neutron.runtime.reasons import Reason

LOG = logging.getLogger(__name__)

_LONGEST_PAUSE = 1200
_NO_HOST = Reason.PORT_BINDING_FAILED, Reason.UNSUPPORTED_BINDING, Reason.AMBIGUOUS_HOST


class _BindingFailure(NamedTuple):
    """The time since which Neutron has failed to bind a Node's port, and that of the next try."""

    since: float
    next_try: float


class NodeReconciler(ObjectReconciler[Node]):
    """Keeps a Node's port bound and enabled, and its ConfigMap in step with the topology."""

    kind = NODE

    def __init__(self, context: Context, on_port: Callable[[str], object]) -> None:
        """The reconciler calls on_port with the UID of each Node whose port may have changed."""
        self._kube = context.kube
        self._nodes = context.nodes
        self._maps = context.node_maps
        self._events = context.events
        self._unknown_keys = context.unknown_keys
        self._key = context.key
        self._topology = context.topology
        self._ports = context.project.node_ports
        self._open_port_groups = context.project.open_port_groups
        self._networks = context.project.networks
        self._hosts = context.hosts
        self._host_finder = HostFinder(context)
        self._settings = context.settings.pods
        self._clock = context.clock
        self._on_port = on_port
        self._binding_failures: dict[str, _BindingFailure] = {}  # By UID.
        self._documents = Memo(self._sign_document)

    def reconcile(self, node: Node) -> Outcome:
        self._unknown_keys.warn(node)
        uid = node.uid
        placement = self._topology.latest.node_placement
        failure = self._binding_failures.get(uid, _BindingFailure(self._clock(), next_try=0))
        seconds_left = failure.next_try - self._clock()
        if seconds_left > 0:
            return Requeue("Neutron could not bind the port", seconds_left, polls=False)
        try:
            self._host_finder.republish(node)
            if placement is None:  # The configuration gives nodes no port.
                self.finalize(uid)
                self._unpublish(node)
                self._hosts.require(node.name)  # A missing trunk is to show before any pod comes.
                self._host_finder.find_for_pods(node)
            else:
                self._connect(node, placement)
        except Problem as problem:
            self._events.warn(node.subject, problem.reason, str(problem))
            if problem.reason in _NO_HOST:
                # A Node that is no hypervisor stays so, and each try is a write.
                now = self._clock()
                pause = min((now - failure.since) / 2, _LONGEST_PAUSE)
                self._binding_failures[uid] = _BindingFailure(failure.since, now + pause)
            raise
        finally:
            self._on_port(uid)
        self._binding_failures.pop(uid, None)
        return None

    def finalize(self, uid: str) -> Outcome:
        self._binding_failures.pop(uid, None)
        self._documents.forget(uid)
        if not self._ports.may_exist(uid):
            return None
        for port in self._ports.fetch(uid):
            self._ports.delete(port)
            LOG.info("Deleted port %s of %s", port.id, port.name)
        return None

    def owners(self) -> Iterable[str]:
        return self._ports.owners()

    def may_own(self, uid: str) -> bool:
        return self._ports.may_exist(uid)

    def resources(self, uid: str) -> Iterator[CloudResource]:
        for port in self._ports.cached(uid):
            yield CloudResource("port", port.id, port.name, "its Node is gone", uid)

    def object_paths(self, uid: str) -> Iterator[str]:
        for port in self._ports.cached(uid):
            if name := spec.node_name(port):
                yield f"/api/v1/nodes/{name}"

    def nodes_of_map(self, map_name: str) -> list[str]:
        """Return the UIDs of the Nodes that the ConfigMap of this name belongs to."""
        nodes = self._nodes.snapshot().values()
        return [node.uid for node in nodes if node_map_name(node.name) == map_name]

    def _connect(self, node: Node, placement: Placement) -> None:
        """Give the Node one bound port, and describe that port to the Node's daemon."""
        host = self._hosts.require(node.name)
        ports = self._ports.cached(node.uid)
        if not spec.is_settled(ports, self._with_open_port_groups(placement, ports), host):
            ports = self._ports.fetch(node.uid)
        port = spec.choose_port(ports, placement)
        if port is None:
            port = self._ports.create(node.uid, spec.port_name(node.name), host, placement)
            LOG.info("Created port %s for the node %s", port.id, node.name)
        if changes := spec.port_changes(port, self._with_open_port_groups(placement, [port])):
            port = self._ports.change(port, **changes)
        if spec.needs_binding(port, host):
            port = self._ports.bind(port, host)
        if port.binding.is_missing and (found := self._host_finder.find(node, port.network_id)):
            port = self._ports.bind(port, found)

        topology = self._topology.latest
        topology = replace(topology, more_ranges=self._networks.ranges_outside(topology.pools))
        document = self._documents.call(node.uid, node.name, port, topology, self._key.id)
        self._publish(node, document)
        for other in ports:
            if other.id != port.id:
                self._ports.delete(other)
        self._ports.ensure_tags(port)

    def _with_open_port_groups(self, placement: Placement, ports: Iterable[Port]) -> Placement:
        """Add the groups that handlers/node_access has given the ports, so that those stay."""
        further = {group for port in ports for group in port.group_ids} - set(placement.group_ids)
        if further:
            self._open_port_groups.ensure_listed()
        kept = (group.id for group in self._open_port_groups.among(further))
        return replace(placement, group_ids=(*placement.group_ids, *kept))

    def _sign_document(self, name: str, port: Port, topology: Topology, key_id: str) -> str:
        """Return the ConfigMap's content. The unused key_id makes the memo notice a new key."""
        return self._key.sign_node(build_node_vif(name, port, topology, self._settings))

    def _publish(self, node: Node, document: str) -> None:
        name = node_map_name(node.name)
        published = self._maps.get(name)
        if published and published.owners == (node.uid,) and published.document == document:
            return
        put_config_map(self._kube, node.map_metadata, {NODE_MAP_ENTRY: document})

    def _unpublish(self, node: Node) -> None:
        published = self._maps.get(node_map_name(node.name))
        if published and published.document:
            self._kube.patch(f"{CONFIG_MAPS}/{published.name}", {"data": {NODE_MAP_ENTRY: None}})
