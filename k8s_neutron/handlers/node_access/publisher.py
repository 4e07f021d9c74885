"""Keeps the ConfigMap that tells all daemons how pods reach a Node."""

from collections.abc import Iterable

from k8s_neutron.cloud.neutron.ports import Port
from k8s_neutron.config.node_access import MOST_OPEN_PORTS
from k8s_neutron.controller.context import Context
from k8s_neutron.handlers.node import spec as node_spec
from k8s_neutron.handlers.node_access import rules, spec
from k8s_neutron.handlers.node_access.spec import LeftOut
from k8s_neutron.handlers.node_access.wanted import WantedAccesses
from k8s_neutron.kube.indexed_informer import IndexedInformer
from k8s_neutron.kube.node import Node
from k8s_neutron.kube.node_access import ACCESS_MAPS, AccessMap, access_map_name, publish
from k8s_neutron.kube.proxy_report import PROXY_REPORTS
from k8s_neutron.runtime.controller import Reconciler
from k8s_neutron.runtime.outcome import Outcome, Requeue
from k8s_neutron.runtime.reasons import Reason


class NodeAccessPublisher(Reconciler):
    """Publishes what Neutron admits of a Node's wanted access. Its keys are the Nodes' UIDs.

    It reads only caches of the cloud, so hostPorts follow their pods while Neutron is down.
    """

    def __init__(self, context: Context, wanted: WantedAccesses) -> None:
        self._kube = context.kube
        self._nodes = context.nodes
        self._node_view = context.node_view
        self._nodes_by_map = IndexedInformer(context.nodes, lambda node: access_map_name(node.name))
        self._maps = context.informer(ACCESS_MAPS)
        self._reports = context.informer(PROXY_REPORTS)
        self._events = context.events
        self._topology = context.topology
        self._ports = context.project.node_ports
        self._groups = context.project.open_port_groups
        self._translated = context.translated_addresses
        self._settings = context.settings.node_access
        self._wanted = wanted

    def reconcile(self, uid: str) -> Outcome:
        node, wanted = self._node_view.get(uid), self._wanted.of(uid)
        if node is None or wanted is None:
            self._translated.set_host_ports(uid, ())  # Kubernetes deletes the ConfigMap.
            return None
        published = self._maps.get(access_map_name(node.name))
        port = self._usable_port(node, published)
        if port and not self._groups.is_listed:
            return Requeue("the security groups are not listed yet")
        addresses = [address for _, address in port.addresses] if port else []
        groups = self._groups.among(port.group_ids if port else ())
        open_ports = rules.admitted(wanted.open_ports, groups)
        access = spec.build_access(node, addresses, open_ports, wanted.host_ports, self._settings)
        if not published or (published.owners, published.entry) != ((uid,), access.to_entry()):
            publish(self._kube, node, access)
        self._translated.set_host_ports(uid, (mapped.pod_address for mapped in access.host_ports))
        for left_out in wanted.left_out:
            self._warn(node, left_out)
        return None

    def resync_keys(self) -> Iterable[str]:
        return self._nodes.snapshot()

    def nodes_of_map(self, name: str) -> list[str]:
        return [node.uid for node in self._nodes_by_map.of(name)]

    def nodes_to_confirm(self, name: str) -> list[str]:
        """Return the UID of a Node whose daemon's report has changed, if that can matter."""
        map_name = access_map_name(name)
        published = self._maps.get(map_name)
        is_confirmed = published and published.port_addresses and self._reports.get(name)
        return [] if is_confirmed else self.nodes_of_map(map_name)

    def nodes_with_group(self, group_id: str) -> list[str]:
        return [port.owner for port in self._ports.all() if group_id in port.group_ids]

    def _usable_port(self, node: Node, published: AccessMap | None) -> Port | None:
        """Return the node's Neutron port, if a daemon has plugged it.

        A control-plane node may have no daemon, and pods must then keep their way by the router.
        A daemon's report expires, but what the daemon has built outlives it.
        """
        placement = self._topology.latest.node_placement
        port = node_spec.choose_port(self._ports.cached(node.uid), placement) if placement else None
        if port is None or not port.binding.is_pluggable:
            return None
        has_had_daemon = published and published.port_addresses and port.active
        return port if has_had_daemon or self._reports.get(node.name) else None

    def _warn(self, node: Node, left_out: LeftOut) -> None:
        pod, ports = left_out
        cause = f"Pods cannot reach {spec.describe(ports)} on {node.name}: a node has at most"
        if pod.host_network:
            fix = (
                "Declare fewer ports in its hostNetwork pods, and in the Services that select them."
            )
            message = f"{cause} {MOST_OPEN_PORTS} open ports. {fix}"
            self._events.warn(pod.subject, Reason.TOO_MANY_OPEN_PORTS, message)
        else:
            fix = "Use fewer hostPorts, or have pods call a Service."
            message = f"{cause} {spec.MOST_HOST_PORTS} hostPorts that pods can call. {fix}"
            self._events.warn(pod.subject, Reason.HOST_PORT_UNREACHABLE, message)
