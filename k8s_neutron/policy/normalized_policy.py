"""A policy in the terms that the compiler asks in: which pods, which addresses, which ports."""

from dataclasses import dataclass, field
from typing import NamedTuple

from k8s_neutron.kube.network_policy import EGRESS, INGRESS, Clause, NetworkPolicy, PodPeer, Ports
from k8s_neutron.policy.model import Target
from k8s_neutron.policy.ranges import EVERYWHERE, Ranges


class PeerQuery(NamedTuple):
    """Pods whose addresses are wanted. With a port's name, by the number that each gives it."""

    peer: PodPeer
    within: Ranges = EVERYWHERE
    named_port: tuple[str, str] | None = None


class Grant(NamedTuple):
    """One remote at one range of ports. A name in an ingress grant is the selected pod's own."""

    direction: str
    remote: PeerQuery | Ranges
    ports: Ports

    def is_block_over(self, target: Target) -> bool:
        has_port = self.ports.include(target.protocol, target.port)
        return has_port and isinstance(self.remote, Ranges) and self.remote.has(target.address)


@dataclass
class NormalizedPolicy:
    policy: NetworkPolicy
    grants: list[Grant] = field(init=False)
    egress_blocks: list[Grant] = field(init=False)
    # The ingress grants at named ports, by protocol and name. Each pod has its own numbers.
    grants_by_own_port: dict[tuple[str, str], list[Grant]] = field(init=False)
    grants_for_any_pod: list[Grant] = field(init=False)  # Those in neither of the two above.
    own_ports: frozenset[tuple[str, str]] = field(init=False)

    def __post_init__(self) -> None:
        grants = (grant for clause in self.policy.clauses for grant in _grants(clause))
        self.grants = list(dict.fromkeys(grants))
        self.egress_blocks, self.grants_by_own_port, self.grants_for_any_pod = [], {}, []
        for grant in self.grants:
            if grant.direction == EGRESS and isinstance(grant.remote, Ranges):
                self.egress_blocks.append(grant)
            elif grant.direction == INGRESS and grant.ports.name:
                name = str(grant.ports.protocol), grant.ports.name
                self.grants_by_own_port.setdefault(name, []).append(grant)
            else:
                self.grants_for_any_pod.append(grant)
        self.own_ports = frozenset(self.grants_by_own_port)

    @property
    def queries(self) -> set[PeerQuery]:
        return {each.remote for each in self.grants if isinstance(each.remote, PeerQuery)}


def _grants(clause: Clause) -> list[Grant]:
    # An exception narrows only its own block.
    ranges = Ranges.union(
        Ranges.of([e.cidr]).without(Ranges.of(e.exceptions)) for e in clause.blocks
    )
    grants = []
    for ports in clause.ports:
        remotes: list[PeerQuery | Ranges]
        if ports.name and clause.direction == EGRESS:
            # Only pods have names for ports, so a block stands for the pods in it.
            named = str(ports.protocol), ports.name
            remotes = [PeerQuery(peer, EVERYWHERE, named) for peer in clause.peers]
            remotes += [PeerQuery(PodPeer(), ranges, named)] if ranges.spans else []
        else:
            remotes = [*map(PeerQuery, clause.peers), *([ranges] if ranges.spans else [])]
        grants += [Grant(clause.direction, remote, ports) for remote in remotes]
    return grants
