"""Finds the packets that a rule of either kind of policy matches, as the cluster is now."""

import heapq
from collections.abc import Callable, Iterator
from functools import lru_cache

from k8s_neutron.kube.cluster_policy import ClusterRule
from k8s_neutron.kube.network_policy import EGRESS, PodPeer, Ports
from k8s_neutron.policy.blocks import BlockResolver
from k8s_neutron.policy.cluster.address_space import AddressSpace
from k8s_neutron.policy.cluster.packets import Packets
from k8s_neutron.policy.cluster.stages import OwnPorts
from k8s_neutron.policy.limits import MOST_NUMBERS_OF_A_PEER
from k8s_neutron.policy.normalized_policy import Grant, PeerQuery
from k8s_neutron.policy.peers import PeerMatch
from k8s_neutron.policy.queries import PodCondition, Query
from k8s_neutron.policy.ranges import EVERYWHERE, Ranges


class BlockPackets:
    """Resolves nodes and networks for one state of the nodes. Many groups have the same rules."""

    def __init__(self, resolver: BlockResolver, space: AddressSpace) -> None:
        self._resolver = resolver
        self._space = space
        self.of_rule = lru_cache(maxsize=4096)(self._of_rule)

    def of_grant(self, grant: Grant) -> list[Packets]:
        parts = self._resolver.resolve(grant)
        return [Packets(part.ports, part.ranges) for part in parts if part.ranges.spans]

    def _of_rule(self, rule: ClusterRule, is_denial: bool) -> list[Packets]:
        blocks, found = rule.networks + self._space.blocks_of_nodes(rule.nodes), []
        for wanted in rule.ports:
            for ports, ranges, _ in self._resolver.reach(blocks, rule.direction, wanted):
                if is_denial:
                    ranges = Ranges.union([ranges, self._space.higher_addresses(ranges)])
                found.append(Packets(ports, ranges))
        return [packets for packets in found if packets.within.spans]


class RulePackets:
    """Resolves rules for the compilation of one group."""

    def __init__(self, ask: Callable[[Query], PeerMatch], blocks: BlockPackets) -> None:
        self.uses_blocks = False
        self.lacks_numbers = False  # A named egress port has too many numbers.
        self._ask = ask
        self._blocks = blocks

    def of_grant(self, grant: Grant) -> Iterator[Packets]:
        if isinstance(grant.remote, Ranges):
            self.uses_blocks = True
            yield from self._blocks.of_grant(grant)
        elif isinstance(grant.remote, PeerQuery):
            yield from self._of_pods(grant.remote.peer, grant.remote.within, grant.ports, False)
        else:
            yield Packets(grant.ports, group=grant.remote.id)

    def of_rule(self, rule: ClusterRule, own_ports: OwnPorts, is_denial: bool) -> Iterator[Packets]:
        """Where the answer is in doubt, a rule that is to be subtracted matches more."""
        for ports in _numbered(rule, own_ports, is_denial):
            for peer in rule.pods:
                yield from self._of_pods(peer, EVERYWHERE, ports, is_denial)
        if rule.nodes or rule.networks:
            self.uses_blocks = True
            yield from self._blocks.of_rule(rule, is_denial)

    def _of_pods(
        self, peer: PodPeer, within: Ranges, ports: Ports, is_denial: bool
    ) -> Iterator[Packets]:
        if not ports.name:
            yield Packets(ports, within, (PodCondition(peer),))
            return
        name = str(ports.protocol), ports.name
        found = self._ask(PeerQuery(peer, within, name)).cidrs
        self.lacks_numbers |= len(found) > MOST_NUMBERS_OF_A_PEER
        numbers = tuple(heapq.nsmallest(MOST_NUMBERS_OF_A_PEER, found))
        if is_denial:  # A pod with a new number is shut out until the rules have caught up.
            other = PodCondition(peer, name, numbers, is_negated=True)
            yield Packets(Ports(ports.protocol), within, (other,))
        for number in numbers:
            condition = PodCondition(peer, name, (number,))
            yield Packets(Ports(ports.protocol, number, number), within, (condition,))


def _numbered(rule: ClusterRule, own_ports: OwnPorts, is_denial: bool) -> Iterator[Ports]:
    """Yield the rule's ports, with the selected pod's numbers for named ingress ports."""
    for ports in rule.ports:
        if not ports.name or rule.direction == EGRESS:
            yield ports
        elif own_ports is None:
            yield from [Ports(ports.protocol)] if is_denial else ()
        elif number := dict(own_ports).get((str(ports.protocol), ports.name)):
            yield Ports(ports.protocol, number, number)
