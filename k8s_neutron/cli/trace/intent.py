"""What the NetworkPolicies say of one packet. No I/O, and no use of the compiler that it checks."""

from ipaddress import ip_address, ip_network
from typing import NamedTuple

from k8s_neutron.cli.cluster_view import ClusterView
from k8s_neutron.cli.report import some
from k8s_neutron.cli.trace.model import End, Traffic
from k8s_neutron.cloud.neutron import ports
from k8s_neutron.kube.network_policy import INGRESS, Block, Clause, PodPeer, Ports
from k8s_neutron.kube.pod import Pod


class Intent(NamedTuple):
    allows: bool
    why: str


def of_policies(
    cluster: ClusterView, pod: Pod, direction: str, peer: End, traffic: Traffic
) -> Intent | None:
    """None if no policy isolates the pod in that direction."""
    policies = [each for each in cluster.policies_of(pod) if direction in each.directions]
    if not policies:
        return None
    if peer.pod is pod:
        return Intent(True, "a pod may always reach itself")
    if direction == INGRESS and _is_own_node(pod, peer):
        return Intent(True, "a pod's own node always gets in")
    receiver = pod if direction == INGRESS else peer.pod
    for policy in policies:
        clauses = (each for each in policy.clauses if each.direction == direction)
        for number, clause in enumerate(clauses):
            has_port = any(_has_port(each, traffic, receiver) for each in clause.ports)
            if has_port and _has_peer(cluster, clause, peer):
                return Intent(True, f"{direction}[{number}] of policy/{policy.full_name} allows it")
    names = some([f"policy/{each.full_name}" for each in policies])
    return Intent(False, f"no {direction} rule of {names} allows it")


def _is_own_node(pod: Pod, peer: End) -> bool:
    """Not at the address that it forwards from."""
    if peer.node is None or peer.node.name != pod.node:
        return False
    port = peer.port
    return port is None or (port.purpose == ports.NODE and peer.address in port.addresses[::2])


def _has_port(ports: Ports, traffic: Traffic, receiver: Pod | None) -> bool:
    if ports.name:
        named = receiver.named_ports if receiver and ports.protocol == traffic.protocol else {}
        return named.get((traffic.protocol, ports.name), -1) == traffic.number
    return ports.include(traffic.protocol, traffic.number or 0)


def _has_peer(cluster: ClusterView, clause: Clause, peer: End) -> bool:
    if any(_lies_in(peer.address, each) for each in clause.blocks):
        return True
    return peer.pod is not None and any(_matches(cluster, e, peer.pod) for e in clause.peers)


def _lies_in(address: str, block: Block) -> bool:
    inside = (ip_address(address) in ip_network(each) for each in (block.cidr, *block.exceptions))
    return next(inside) and not any(inside)


def _matches(cluster: ClusterView, wanted: PodPeer, pod: Pod) -> bool:
    home = cluster.namespace_called.get(pod.namespace)
    is_near = wanted.namespace in (None, pod.namespace)
    is_near = is_near and wanted.namespaces.matches(home.labels if home else {})
    return is_near and wanted.pods.matches(pod.labels)
