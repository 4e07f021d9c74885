"""Works out what the policies say about one packet: Admin tier, NetworkPolicies, Baseline tier.

This module does not use the policy compiler, since `trace` checks the compiler.
"""

from collections.abc import Iterator
from ipaddress import ip_address, ip_network
from typing import NamedTuple

from k8s_neutron.cli import selection
from k8s_neutron.cli.cluster_view import ClusterView
from k8s_neutron.cli.kinds import CLUSTER_POLICY, POLICY, Policy, title_of
from k8s_neutron.cli.report import some
from k8s_neutron.cli.selection import Match, all_of
from k8s_neutron.cli.trace.model import AMPHORA
from k8s_neutron.cli.trace.packet import Packet
from k8s_neutron.cli.unreadable import unknown
from k8s_neutron.kube.annotation_keys import GROUP_PEER_KEYS
from k8s_neutron.kube.cluster_policy import ACCEPT, ADMIN, BASELINE, DENY, PASS
from k8s_neutron.kube.network_policy import EGRESS, INGRESS, NetworkPolicy
from k8s_neutron.kube.pod import Pod


class Intent(NamedTuple):
    """Says whether the cluster means a packet to pass a pod's port, and why."""

    allows: bool | None  # None if no policy decides.
    why: str  # This clause can stand inside a sentence.
    doubts: tuple[str, ...] = ()  # Each sentence names something hidden that may change the answer.
    may_be_allowed: bool = False  # One of the doubts is about a rule of a NetworkPolicy.

    @property
    def sentence(self) -> str:
        return self.why[0].upper() + self.why[1:]


def of_policies(packet: Packet) -> Intent:
    cluster, pod, direction = packet.snapshot.cluster, packet.pod, packet.direction
    if packet.peer.pod is pod and _is_isolated(packet):
        return Intent(True, "a pod may always reach itself")
    if packet.is_from_own_node is True and _admits_own_node(packet):
        return Intent(True, "a pod's own node always gets in")
    doubts: list[str] = []
    if hidden := cluster.hidden(CLUSTER_POLICY.source):
        doubts.append(unknown("Whether a cluster-wide policy decides", hidden))
    decided = (
        _by_tier(packet, ADMIN, doubts)
        or _by_network_policies(packet, doubts)
        or _by_tier(packet, BASELINE, doubts)
    )
    if decided is None:
        decides = "is known to decide" if doubts else "decides"
        decided = Intent(None, f"no policy {decides} on this {direction} of {title_of(pod)}")
    if decided.allows is False and (from_node := packet.is_from_own_node):
        doubts.append(unknown("Whether the sender is the pod's own node", str(from_node)))
    return decided._replace(doubts=tuple(doubts))


def policies_at(cluster: ClusterView, pod: Pod, direction: str) -> list[Policy]:
    """Return the policies of both kinds that may concern this direction of the pod."""
    cluster_wide = (policy for policy, _ in selection.cluster_policies_of(cluster, pod))
    return [
        *_isolating(cluster, pod, direction),
        *(each for each in cluster_wide if any(rule.direction == direction for rule in each.rules)),
    ]


def against_load_balancers(packet: Packet) -> Intent | None:
    """Return why an isolated pod shuts out its peer, if that is a load balancer's address."""
    topology, direction, peer = packet.snapshot.topology, packet.direction, packet.peer
    address, subnets = ip_address(peer.address), topology.services.subnets
    if not (any(address in ip_network(each.cidr) for each in subnets) and _is_isolated(packet)):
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


def _isolating(cluster: ClusterView, pod: Pod, direction: str) -> list[NetworkPolicy]:
    return [policy for policy in cluster.policies_of(pod) if direction in policy.directions]


def _is_isolated(packet: Packet) -> bool:
    return any(
        isinstance(policy, NetworkPolicy)
        or any((rule.direction, rule.action) == (packet.direction, DENY) for rule in policy.rules)
        for policy in policies_at(packet.snapshot.cluster, packet.pod, packet.direction)
    )


def _admits_own_node(packet: Packet) -> bool:
    """Of the cluster-wide ingress rules, only one that has failed closed could shut a node out."""
    return any(
        isinstance(policy, NetworkPolicy)
        or any(rule.direction == INGRESS and rule.networks for rule in policy.rules)
        for policy in policies_at(packet.snapshot.cluster, packet.pod, INGRESS)
    )


def _by_tier(packet: Packet, tier: str, doubts: list[str]) -> Intent | None:
    """Return what the tier's first matching rule says. Add the doubts about those before it."""
    for policy, selects in selection.cluster_policies_of(packet.snapshot.cluster, packet.pod):
        for rule in policy.rules if policy.tier == tier else ():
            match = rule.direction == packet.direction and packet.matches_rule(rule)
            match, name = all_of((selects, match)), f"{rule.name} of {title_of(policy)}"
            if isinstance(match, str):
                doubts.append(unknown(f"Whether {name} applies", match))
            elif match and rule.action == PASS:
                return None
            elif match:
                deed = "accepts it" if rule.action == ACCEPT else f"denies {_describe(packet)}"
                return Intent(rule.action == ACCEPT, f"{name}, in the {tier} tier, {deed}")
    return None


def _by_network_policies(packet: Packet, doubts: list[str]) -> Intent | None:
    """Policies add up, so a rule that surely allows the packet ends the doubts about the others."""
    cluster, pod, direction = packet.snapshot.cluster, packet.pod, packet.direction
    if hidden := cluster.hidden(POLICY.source, pod.namespace):
        doubts.append(unknown("Whether a NetworkPolicy decides", hidden))
    if not (policies := _isolating(cluster, pod, direction)):
        return None
    open_rules = []
    for policy in policies:
        for rule, match in _matches(packet, policy):
            name = f"{rule} of {title_of(policy)}"
            if isinstance(match, str):
                open_rules.append(unknown(f"Whether {name} allows it", match))
            elif match:
                return Intent(True, f"{name} allows it")
    doubts += open_rules
    names = some([title_of(policy) for policy in policies], last_joint=" or ")
    allows = "is known to allow" if open_rules else "allows"
    why = f"no {direction} rule of {names} {allows} {_describe(packet)}"
    return Intent(False, why, may_be_allowed=bool(open_rules))


def _matches(packet: Packet, policy: NetworkPolicy) -> Iterator[tuple[str, Match]]:
    clauses = (clause for clause in policy.clauses if clause.direction == packet.direction)
    for number, clause in enumerate(clauses):
        yield f"{packet.direction}[{number}]", packet.matches_clause(clause)
    yield f"the annotation {GROUP_PEER_KEYS[packet.direction]}", packet.matches_groups(policy)


def _describe(packet: Packet) -> str:
    return f"{packet.traffic} {'from' if packet.direction == INGRESS else 'to'} {packet.peer.title}"
