"""Works out what the NetworkPolicies say about one packet.

This module does not use the policy compiler, since `trace` checks the compiler.
"""

from collections.abc import Iterable
from ipaddress import ip_address, ip_network
from typing import NamedTuple

from k8s_neutron.cli.cluster_view import ClusterView
from k8s_neutron.cli.kinds import title_of
from k8s_neutron.cli.report import some
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.cli.trace.model import AMPHORA, End, Traffic
from k8s_neutron.controller.group_clauses import with_group_clauses
from k8s_neutron.kube.annotation_keys import GROUP_PEER_KEYS
from k8s_neutron.kube.network_policy import (
    EGRESS,
    INGRESS,
    Block,
    Clause,
    NetworkPolicy,
    PodPeer,
    Ports,
)
from k8s_neutron.kube.pod import Pod
from k8s_neutron.runtime.addresses import family_of
from k8s_neutron.runtime.protocols import DNS_PORT


class Intent(NamedTuple):
    """Says whether the cluster means a packet to pass a pod's port, and why."""

    allows: bool
    why: str  # This clause can stand inside a sentence.


def of_policies(
    snapshot: Snapshot, pod: Pod, direction: str, peer: End, traffic: Traffic
) -> Intent | None:
    """Return what the policies intend, or None if none isolates the pod in that direction."""
    cluster = snapshot.cluster
    policies = [policy for policy in cluster.policies_of(pod) if direction in policy.directions]
    if not policies:
        return None
    if peer.pod is pod:
        return Intent(True, "a pod may always reach itself")
    if direction == INGRESS and _is_own_node(pod, peer):
        return Intent(True, "a pod's own node always gets in")
    receiver = pod if direction == INGRESS else peer.pod
    cache = _dns_cache_addresses(snapshot, peer, traffic) if direction == EGRESS else []
    for policy in policies:
        clauses = (clause for clause in policy.clauses if clause.direction == direction)
        for number, clause in enumerate(clauses):
            has_port = any(_has_port(item, traffic, receiver) for item in clause.ports)
            has_cache = any(_lies_in(each, block) for each in cache for block in clause.blocks)
            if has_port and (has_cache or _has_peer(cluster, clause, peer)):
                return Intent(True, f"{direction}[{number}] of {title_of(policy)} allows it")
        if _allows_as_member(snapshot, policy, direction, peer, traffic):
            return Intent(True, f"{GROUP_PEER_KEYS[direction]} of {title_of(policy)} allows it")
    names = some([title_of(policy) for policy in policies], last_joint=" or ")
    peer_words = f"{'from' if direction == INGRESS else 'to'} {peer.title}"
    return Intent(False, f"no {direction} rule of {names} allows {traffic} {peer_words}")


def against_load_balancers(snapshot: Snapshot, direction: str, peer: End) -> Intent | None:
    """Return why an isolated pod shuts out this peer, if that is a load balancer's address."""
    topology, address = snapshot.topology, ip_address(peer.address)
    if not any(address in ip_network(subnet.cidr) for subnet in topology.services.subnets):
        return None
    # A policy can allow the rest of the subnet, where the addresses of Ingresses are.
    is_cluster_ip = any(address in ip_network(cidr) for cidr in topology.service_ranges)
    if direction == EGRESS and peer.is_front and (is_cluster_ip or not topology.service_ranges):
        rule = "only if a rule allows all addresses and all ports"
        return Intent(False, f"a pod with isolated egress may send to the Service range {rule}")
    if direction == INGRESS and peer.title == AMPHORA:
        rule = "only if an ipBlock lies within the amphorae's subnet, or covers all addresses"
        return Intent(False, f"a pod with isolated ingress admits an amphora {rule}")
    return None


def _allows_as_member(
    snapshot: Snapshot, policy: NetworkPolicy, direction: str, peer: End, traffic: Traffic
) -> bool:
    """Return True if the peer is in a security group that the policy's annotation may name."""
    namespace = snapshot.cluster.namespace_called.get(policy.namespace)
    if not (policy.group_peers and peer.port and namespace):
        return False
    return any(
        clause.direction == direction
        and not set(clause.groups).isdisjoint(peer.port.group_ids)
        and any(_has_port(item, traffic, None) for item in clause.ports)
        for clause in with_group_clauses(policy, snapshot.offers_to(namespace).groups).clauses
    )


def _is_own_node(pod: Pod, peer: End) -> bool:
    return peer.node is not None and peer.node.name == pod.node and not _is_forwarding(peer)


def _is_forwarding(peer: End) -> bool:
    """Return True if the peer is a node, at the address that it forwards from."""
    return bool(peer.node and peer.port and peer.address not in peer.port.node_addresses)


def _dns_cache_addresses(snapshot: Snapshot, peer: End, traffic: Traffic) -> list[str]:
    """Return the addresses of a node-local DNS cache that this destination stands for."""
    is_dns = traffic in (Traffic("tcp", DNS_PORT), Traffic("udp", DNS_PORT))
    if not (is_dns and peer.node and peer.port):
        return []
    # One rule names the whole subnet of the nodes' ports, unless pods are on it too.
    is_shared = peer.port.raw["fixed_ips"][0]["subnet_id"] in snapshot.topology.ids_for_ports
    if is_shared and not _is_forwarding(peer):
        return []
    return _in_family_of(peer, snapshot.settings.node_access.dns_addresses)


def _in_family_of(peer: End, addresses: Iterable[str]) -> list[str]:
    return [address for address in addresses if family_of(address) == family_of(peer.address)]


def _has_port(item: Ports, traffic: Traffic, receiver: Pod | None) -> bool:
    if not item.name:
        return item.include(traffic.protocol, traffic.number or 0)
    if receiver is None or item.protocol != traffic.protocol:
        return False
    return receiver.named_ports.get((traffic.protocol, item.name), -1) == traffic.number


def _has_peer(cluster: ClusterView, clause: Clause, peer: End) -> bool:
    if any(_covers(block, peer) for block in clause.blocks):
        return True
    if peer.pod is None:
        return False
    return any(_matches(cluster, selector, peer.pod) for selector in clause.peers)


def _covers(block: Block, peer: End) -> bool:
    """A node's Neutron port counts as the node's InternalIP too, also in an exception."""
    node = peer.node if peer.port and not _is_forwarding(peer) else None
    internal = _in_family_of(peer, node.addresses if node else ())
    if any(_lies_in(address, block) for address in internal):
        return True
    return _lies_in(peer.address, block) and not any(_is_excepted(at, block) for at in internal)


def _lies_in(address: str, block: Block) -> bool:
    return ip_address(address) in ip_network(block.cidr) and not _is_excepted(address, block)


def _is_excepted(address: str, block: Block) -> bool:
    return any(ip_address(address) in ip_network(exception) for exception in block.exceptions)


def _matches(cluster: ClusterView, selector: PodPeer, pod: Pod) -> bool:
    namespace = cluster.namespace_called.get(pod.namespace)
    return (
        selector.namespace in (None, pod.namespace)
        and selector.namespaces.matches(namespace.labels if namespace else {})
        and selector.pods.matches(pod.labels)
    )
