"""Matches one packet at a pod's port with the peers and ports of policies' rules."""

from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import ip_address, ip_network

from k8s_neutron.cli import selection
from k8s_neutron.cli.selection import Match, all_of, any_of
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.cli.trace.model import End, Traffic
from k8s_neutron.cli.unreadable import OPENSTACK
from k8s_neutron.controller.group_clauses import with_group_clauses
from k8s_neutron.kube.cluster_policy import ClusterRule
from k8s_neutron.kube.network_policy import (
    ANYWHERE,
    EGRESS,
    INGRESS,
    Block,
    Clause,
    NetworkPolicy,
    PodPeer,
    Ports,
)
from k8s_neutron.kube.node import Node
from k8s_neutron.kube.pod import Pod
from k8s_neutron.runtime.addresses import family_of
from k8s_neutron.runtime.protocols import DNS_PORT


@dataclass(frozen=True)
class Packet:
    """The first packet of a connection, as it leaves or enters a pod."""

    snapshot: Snapshot
    pod: Pod
    direction: str
    peer: End
    traffic: Traffic

    @property
    def is_from_own_node(self) -> Match:
        if self.direction != INGRESS:
            return False
        if node := self._node:
            return node.name == self.pod.node
        return self._unidentified

    def matches_clause(self, clause: Clause) -> Match:
        peers = self._has_peer(clause.peers, clause.blocks)
        return all_of((self._has_port(clause.ports), peers))

    def matches_rule(self, rule: ClusterRule) -> Match:
        peers = [self._has_peer(rule.pods, rule.networks)]
        if node := self._node:
            peers += [selector.matches(node.labels) for selector in rule.nodes]
        elif rule.nodes:
            peers.append(self._unidentified)
        return all_of((self._has_port(rule.ports), any_of(peers)))

    def matches_groups(self, policy: NetworkPolicy) -> Match:
        """Match the security groups that the policy's annotation names, if they are on offer."""
        entries = [each for each in policy.group_peers if each.direction == self.direction]
        if not self.snapshot.has_cloud:
            ports = (Ports(each.protocol, each.first, each.last) for each in entries)
            return all_of((self._has_port(ports), OPENSTACK))
        namespace = self.snapshot.cluster.namespace_called.get(policy.namespace)
        if not (entries and self.peer.port and namespace):
            return False
        resolved = with_group_clauses(policy, self.snapshot.offers_to(namespace).groups)
        return any_of(
            self._has_port(clause.ports)
            for clause in resolved.clauses
            if clause.direction == self.direction
            and not set(clause.groups).isdisjoint(self.peer.port.group_ids)
        )

    @property
    def _unidentified(self) -> Match:
        """What hides whether the peer is a pod, a node or a Service, or else False."""
        return (not self.peer.namespace and self.peer.hidden) or False

    @property
    def _node(self) -> Node | None:
        """The peer's Node, unless the peer is the address that the node forwards from."""
        peer = self.peer
        is_forwarding = peer.port and peer.address not in peer.port.node_addresses
        return None if is_forwarding else peer.node

    def _has_port(self, items: Iterable[Ports]) -> Match:
        return any_of(map(self._has_item, items))

    def _has_item(self, item: Ports) -> Match:
        protocol, number = self.traffic
        if item.protocol not in (None, protocol):
            return False
        if not (item.name or item.first):
            return True
        if self.direction == EGRESS and self._unidentified:  # A Service may change the port.
            return self._unidentified
        if not item.name:
            return item.include(protocol, number or 0)
        receiver = self.pod if self.direction == INGRESS else self.peer.pod
        if receiver is None:
            return self.peer.hidden or False
        return receiver.named_ports.get((protocol, item.name), -1) == number

    def _has_peer(self, selectors: Iterable[PodPeer], blocks: tuple[Block, ...]) -> Match:
        if set(ANYWHERE) <= set(blocks):
            return True
        return any_of((*map(self._is_selected, selectors), *map(self._is_covered, blocks)))

    def _is_selected(self, selector: PodPeer) -> Match:
        cluster, peer = self.snapshot.cluster, self.peer
        if peer.pod:
            return selection.has_pod(cluster, selector, peer.pod.namespace, peer.pod.labels)
        if peer.namespace:
            return selection.has_pod(cluster, selector, peer.namespace, peer.hidden)
        return self._unidentified

    def _is_covered(self, block: Block) -> Match:
        """A node's Neutron port counts as the node's InternalIP too, also in an exception."""
        peer = self.peer
        if not peer.address:
            return peer.hidden
        node = self._node if peer.port else None
        internal = self._in_family(node.addresses if node else ())
        if any(_lies_in(address, block) for address in (*internal, *self._dns_cache_addresses())):
            return True
        if _lies_in(peer.address, block):
            return not any(_is_excepted(address, block) for address in internal)
        return self._unidentified

    def _dns_cache_addresses(self) -> list[str]:
        """Return the addresses of a node-local DNS cache that this destination stands for."""
        snapshot, peer = self.snapshot, self.peer
        is_dns = self.traffic in (Traffic("tcp", DNS_PORT), Traffic("udp", DNS_PORT))
        if not (is_dns and self.direction == EGRESS and peer.node and peer.port):
            return []
        # One rule names the whole subnet of the nodes' ports, unless pods are on it too.
        is_shared = peer.port.raw["fixed_ips"][0]["subnet_id"] in snapshot.topology.ids_for_ports
        if is_shared and self._node:
            return []
        return self._in_family(snapshot.settings.node_access.dns_addresses)

    def _in_family(self, addresses: Iterable[str]) -> list[str]:
        return [each for each in addresses if family_of(each) == family_of(self.peer.address)]


def _lies_in(address: str, block: Block) -> bool:
    return ip_address(address) in ip_network(block.cidr) and not _is_excepted(address, block)


def _is_excepted(address: str, block: Block) -> bool:
    return any(ip_address(address) in ip_network(exception) for exception in block.exceptions)
