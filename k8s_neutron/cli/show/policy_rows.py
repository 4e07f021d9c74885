"""Lists a policy's rules with what each peer matches, and the policies that select a pod."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from k8s_neutron.cli import selection
from k8s_neutron.cli.kinds import CLUSTER_POLICY, POLICY, Policy, title_of
from k8s_neutron.cli.report import Row, some
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.cli.trace import ends
from k8s_neutron.cli.unreadable import OPENSTACK, unknown
from k8s_neutron.controller.group_clauses import with_group_clauses
from k8s_neutron.kube.annotation_keys import GROUP_PEER_KEYS
from k8s_neutron.kube.cluster_policy import ClusterPolicy
from k8s_neutron.kube.group_peers import GroupPeer
from k8s_neutron.kube.network_policy import ANYWHERE, Block, NetworkPolicy, PodPeer, Ports
from k8s_neutron.kube.node import NODES_BY_UID
from k8s_neutron.kube.pod import Pod
from k8s_neutron.kube.selector import Selector

_Peer = tuple[str, list[str], list[str]]  # Its words, what it matches, and what hides more.
_ALLOW = "Allow"


def of_policy(snapshot: Snapshot, policy: Policy) -> tuple[list[Row], list[str]]:
    """Return a row for the pods that the policy selects and for each peer, and some sentences."""
    rows = [_row("selects", "", (), _of_pods(snapshot, selection.subject_of(policy)))]
    lack = snapshot.cluster.lack_of_force(policy)
    state = f"The policy is not in force. {lack}" if lack else "The policy is in force."
    if isinstance(policy, ClusterPolicy):
        place = f"It is in the {policy.tier} tier, with the priority {policy.priority}."
        return [*rows, *_of_cluster_policy(snapshot, policy)], [state, place]
    isolated = f"It isolates its pods for {' and '.join(sorted(policy.directions, reverse=True))}."
    return [*rows, *_of_network_policy(snapshot, policy)], [state, isolated]


def of_pods(snapshot: Snapshot, pods: Iterable[Pod]) -> tuple[list[Row], list[str]]:
    """Return a row for each policy that selects any of the pods, and what may be missing."""
    cluster, found, hidden = snapshot.cluster, dict[str, Policy](), list[str]()
    for pod in pods:
        hidden += (
            cluster.hidden(POLICY.source, pod.namespace),
            cluster.hidden(CLUSTER_POLICY.source),
        )
        found |= {policy.uid: policy for policy in cluster.policies_of(pod)}
        for policy, match in selection.cluster_policies_of(cluster, pod):
            if isinstance(match, str):
                hidden.append(match)
            else:
                found[policy.uid] = policy
    rows: list[Row] = [
        {
            "policy": title_of(policy),
            "tier": policy.tier if isinstance(policy, ClusterPolicy) else "",
            "in_force": not cluster.lack_of_force(policy),
        }
        for policy in found.values()
    ]
    words = some(list(dict.fromkeys(filter(None, hidden))), last_joint=" or ")
    return rows, [f"{unknown('Whether other policies apply', words)}."] if words else []


def _of_network_policy(snapshot: Snapshot, policy: NetworkPolicy) -> Iterator[Row]:
    for direction, key in GROUP_PEER_KEYS.items():
        clauses = (clause for clause in policy.clauses if clause.direction == direction)
        for number, clause in enumerate(clauses):
            for peer in _peers(snapshot, clause.peers, clause.blocks):
                yield _row(f"{direction}[{number}]", _ALLOW, clause.ports, peer)
        for entry in (each for each in policy.group_peers if each.direction == direction):
            ports = Ports(entry.protocol, entry.first, entry.last)
            yield _row(key, _ALLOW, [ports], _of_group(snapshot, policy, entry))


def _of_cluster_policy(snapshot: Snapshot, policy: ClusterPolicy) -> Iterator[Row]:
    for rule in policy.rules:
        of_nodes = (_of_nodes(snapshot, selector) for selector in rule.nodes)
        for peer in (*_peers(snapshot, rule.pods, rule.networks), *of_nodes):
            yield _row(rule.name, rule.action, rule.ports, peer)


def _peers(snapshot: Snapshot, pods: Iterable[PodPeer], blocks: tuple[Block, ...]) -> list[_Peer]:
    peers = [_of_pods(snapshot, peer) for peer in pods]
    if blocks == ANYWHERE:
        return [*peers, ("anyone", [], [])]
    words = (" except ".join(filter(None, (cidr, ", ".join(holes)))) for cidr, holes in blocks)
    return [*peers, *((each, [], []) for each in words)]


def _of_pods(snapshot: Snapshot, peer: PodPeer) -> _Peer:
    pods, hidden = selection.pods_of(snapshot.cluster, peer)
    where = peer.namespace or _describe("namespaces", peer.namespaces)
    return f"{_describe('pods', peer.pods)} in {where}", [pod.full_name for pod in pods], hidden


def _of_nodes(snapshot: Snapshot, selector: Selector) -> _Peer:
    cluster = snapshot.cluster
    names = sorted(node.name for node in cluster.nodes.values() if selector.matches(node.labels))
    return _describe("nodes", selector), names, list(filter(None, [cluster.hidden(NODES_BY_UID)]))


def _of_group(snapshot: Snapshot, policy: NetworkPolicy, entry: GroupPeer) -> _Peer:
    words = f"security group {entry.group}"
    if not snapshot.has_cloud:
        return words, [], [OPENSTACK]
    offers = snapshot.offers_to(snapshot.cluster.namespace_called[policy.namespace])
    alone = with_group_clauses(replace(policy, clauses=(), group_peers=(entry,)), offers.groups)
    ids = {group_id for clause in alone.clauses for group_id in clause.groups}
    ports = (port for port in snapshot.ports if port.addresses and ids.intersection(port.group_ids))
    members = sorted(ends.on_port(snapshot, port, port.addresses[0]).title for port in ports)
    return words if ids else f"{words}, which is not on offer", members, []


def _row(rule: str, action: str, ports: Iterable[Ports], peer: _Peer) -> Row:
    words, matches, hidden = peer
    question = "What else it matches" if matches else "What it matches"
    return {
        "rule": rule,
        "action": action,
        "ports": list(map(_describe_ports, ports)),
        "peer": words,
        "matches": matches,
        "note": unknown(question, some(hidden, last_joint=" or ")) if hidden else "",
    }


def _describe_ports(ports: Ports) -> str:
    numbers = "-".join(dict.fromkeys(str(each) for each in (ports.first, ports.last) if each))
    return f"{ports.protocol or 'all'} {ports.name or numbers}".strip()


def _describe(noun: str, selector: Selector) -> str:
    """Return words such as: pods app=web,tier. The selector is in kubectl's syntax."""
    terms = []
    for key, values, is_negated in selector.requirements:
        if len(values) == 1:
            terms.append(f"{key}{'!=' if is_negated else '='}{values[0]}")
        elif values:
            terms.append(f"{key} {'notin' if is_negated else 'in'} ({','.join(values)})")
        else:
            terms.append(f"!{key}" if is_negated else key)
    return f"{noun} {','.join(terms)}" if terms else f"all {noun}"
