"""Flattens a NetworkPolicy into grants: one for each direction, peer and range of ports."""

from typing import NamedTuple

from k8s_neutron.kube.network_policy import (
    EGRESS,
    INGRESS,
    Block,
    Clause,
    NetworkPolicy,
    PodPeer,
    Ports,
)
from k8s_neutron.policy.model import PortName
from k8s_neutron.policy.ranges import EVERYWHERE, Ranges


class PeerQuery(NamedTuple):
    """Asks for the addresses of the pods that a peer matches, within some ranges.

    With a named port, the addresses are grouped by the number that each pod gives that port.
    A hash of the fields is stored in marks, so their order must not change.
    """

    peer: PodPeer
    within: Ranges = EVERYWHERE
    named_port: PortName | None = None


class RemoteGroup(NamedTuple):
    """The members of a security group that is not the compiler's own."""

    id: str


class Grant(NamedTuple):
    """Allows one remote at one range of ports. A named ingress port is the selected pod's own."""

    direction: str
    remote: PeerQuery | Ranges | RemoteGroup
    ports: Ports
    blocks: tuple[Block, ...] = ()  # The ipBlocks, if the remote is their union.


class NormalizedPolicy:
    """A policy with its distinct grants, sorted into the two kinds that compile differently."""

    def __init__(self, policy: NetworkPolicy, project: str = "") -> None:
        self.policy = policy
        self.project = project  # That of the policy's groups.
        grants = (grant for clause in policy.clauses for grant in _grants(clause))
        self.grants = list(dict.fromkeys(grants))
        # These are the ingress grants at named ports, for which each pod has its own numbers.
        self.grants_by_named_port: dict[PortName, list[Grant]] = {}
        self.other_grants: list[Grant] = []
        for grant in self.grants:
            if grant.direction == INGRESS and grant.ports.name:
                name = str(grant.ports.protocol), grant.ports.name
                self.grants_by_named_port.setdefault(name, []).append(grant)
            else:
                self.other_grants.append(grant)
        self.has_blocks = any(grant.blocks for grant in self.grants)
        self.named_ingress_ports = frozenset(self.grants_by_named_port)

    @property
    def queries(self) -> set[PeerQuery]:
        return {grant.remote for grant in self.grants if isinstance(grant.remote, PeerQuery)}


def ranges_of(block: Block) -> Ranges:
    return Ranges.of([block.cidr]).without(Ranges.of(block.exceptions))


def _grants(clause: Clause) -> list[Grant]:
    # An exception narrows only its own block.
    blocks = Ranges.union(map(ranges_of, clause.blocks))
    return [
        Grant(clause.direction, remote, ports, clause.blocks if remote is blocks else ())
        for ports in clause.ports
        for remote in _remotes(clause, ports, blocks)
    ] + [
        Grant(clause.direction, RemoteGroup(group_id), ports)
        for ports in clause.ports
        for group_id in clause.groups
    ]


def _remotes(clause: Clause, ports: Ports, blocks: Ranges) -> list[PeerQuery | Ranges]:
    named_port = None
    if ports.name and clause.direction == EGRESS:
        named_port = str(ports.protocol), ports.name
    remotes: list[PeerQuery | Ranges] = [
        PeerQuery(peer, EVERYWHERE, named_port) for peer in clause.peers
    ]
    if blocks.spans and named_port:
        # Only pods have names for ports, so a block stands for the pods in it.
        remotes.append(PeerQuery(PodPeer(), blocks, named_port))
    elif blocks.spans:
        remotes.append(blocks)
    return remotes
