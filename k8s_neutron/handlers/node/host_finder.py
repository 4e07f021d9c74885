"""Finds Neutron's name for a Node whose own name binds no port, and keeps it in the ConfigMap."""

import logging

from k8s_neutron.cloud.neutron.host_search import HostSearch, differ_by_domain
from k8s_neutron.controller.context import Context
from k8s_neutron.kube.cluster import put_config_map
from k8s_neutron.kube.node import HOST_ENTRY, Node, node_map_name
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.reasons import Reason

LOG = logging.getLogger(__name__)


class HostFinder:
    """Gives a Node a host only if just one fits it, and that host fits no other Node.

    A Node keeps the host that was found, even while that host is down.
    """

    def __init__(self, context: Context) -> None:
        self._kube = context.kube
        self._nodes = context.nodes
        self._maps = context.node_maps
        self._hosts = context.hosts
        self._search = HostSearch(context.project.owned, context.clock)

    def find(self, node: Node, network_id: str) -> str | None:
        """Return the Node's new host, if it gets one. Bindings are tried on this network."""
        if not self._hosts.is_taken_from_name(node):
            return None
        candidates = self._search.candidates(node.name, node.uid, network_id)
        if candidates in ([], [node.name]):
            return None
        host = self._only_candidate(node, candidates)
        self._publish(node, host)
        self._hosts.set_found(node.uid, host)
        LOG.info("Neutron calls the node %s %s", node.name, host)
        return host

    def find_for_pods(self, node: Node) -> None:
        """Find the host of a Node that has no port of its own, if its pods' ports do not bind."""
        network_id = self._hosts.network_of_failed_binding(node.name)
        if network_id and self._hosts.is_taken_from_name(node) and not self.find(node, network_id):
            raise Problem(
                Reason.PORT_BINDING_FAILED,
                f"Neutron cannot bind pods' ports to the host {node.name}. Start its agent, "
                f"or set [neutron_defaults] host_map = {node.name}:HOST",
            )

    def republish(self, node: Node) -> None:
        """Write the host that was found again, if the ConfigMap has lost it."""
        published = self._maps.get(node_map_name(node.name))
        if (host := self._hosts.found(node.uid)) and not (published and published.host == host):
            self._publish(node, host)

    def _publish(self, node: Node, host: str) -> None:
        put_config_map(self._kube, node.map_metadata, {HOST_ENTRY: host})

    def _only_candidate(self, node: Node, candidates: list[str]) -> str:
        host = candidates[0]
        others = (other for other in self._nodes.snapshot().values() if other.uid != node.uid)
        rival = next((other.name for other in others if self._could_have(other, host)), None)
        if len(candidates) > 1:
            cause = f"Several Neutron hosts fit {node.name}: {', '.join(candidates)}."
        elif rival:
            cause = f"The Neutron host {host} fits both {node.name} and the Node {rival}."
        else:
            return host
        fix = f"Choose with [neutron_defaults] host_map = {node.name}:HOST"
        raise Problem(Reason.AMBIGUOUS_HOST, f"{cause} {fix}")

    def _could_have(self, node: Node, host: str) -> bool:
        """A Node counts even if it claims to be a VM, since a node can set that label itself."""
        return differ_by_domain(node.name, host) or self._hosts.host_of(node.name) == host
