"""Turns what gets through some stages into allowances, by subtracting the denials."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

from k8s_neutron.kube.cluster_policy import ClusterRule
from k8s_neutron.kube.network_policy import EGRESS, PodPeer
from k8s_neutron.policy.allowances import Addresses, Allowance, OthersGroup, addresses_in
from k8s_neutron.policy.blocks import without_load_balancers
from k8s_neutron.policy.cluster.address_space import AddressSpace
from k8s_neutron.policy.cluster.packets import EVERYTHING, Packets, split_ports
from k8s_neutron.policy.cluster.remainders import Remainder, Remainders
from k8s_neutron.policy.cluster.rule_packets import BlockPackets, RulePackets
from k8s_neutron.policy.cluster.stages import OwnPorts, Path, Stage
from k8s_neutron.policy.cluster.vm_addresses import BESIDE_PODS
from k8s_neutron.policy.model import NetworkFacts
from k8s_neutron.policy.normalized_policy import Grant
from k8s_neutron.policy.peers import ANY_PORT, PeerMatch, Peers
from k8s_neutron.policy.queries import PodCondition, Query, pod_query
from k8s_neutron.policy.ranges import FAMILIES, Ranges
from k8s_neutron.policy.supporting_groups import ISOLATED_KEY

# One group's compilation ends at these, since all other work waits for it.
_MOST_STEPS, _MOST_QUERIES = 100_000, 500


class _TooLarge(Exception):
    """Ends a compilation that has reached a limit."""


class _Term(NamedTuple):
    """The packets of one set that are in none of some others."""

    allowed: Packets
    denied: tuple[Packets, ...]


class Subtraction:
    """Serves one compilation of one group, and records on what its result depends."""

    def __init__(
        self,
        peers: Peers,
        blocks: BlockPackets,
        remainders: Remainders,
        space: AddressSpace,
        network: NetworkFacts,
    ) -> None:
        self.queries: set[Query] = set()
        self.remainders: set[Remainder] = set()
        self.vm_needs: set[str] = set()
        self.rule_packets = RulePackets(self._ask, blocks)
        self._all_remainders = remainders
        self._peers = peers
        self._space = space
        self._network = network
        self._is_too_large = False
        self._steps = 0
        self._terms: dict[int, list[_Term]] = {}
        self._denials: dict[tuple[int, OwnPorts], list[Packets]] = {}

    @property
    def is_complete(self) -> bool:
        return not (self._is_too_large or self.rule_packets.lacks_numbers)

    def allowances(
        self, direction: str, bases: Iterable[Packets], paths: Sequence[Path]
    ) -> Iterator[Allowance]:
        """Yield what is in one of the bases and gets through one of the paths, up to the limits."""
        try:
            for base, path in product(bases, paths):
                for terms in product(*map(self._terms_of, path)):
                    yield from self._allowances(direction, base, terms)
        except _TooLarge:
            self._is_too_large = True

    def _terms_of(self, stage: Stage) -> list[_Term]:
        if id(stage) not in self._terms:
            terms = []
            for rule, earlier in stage.terms():
                denied = (each for it in earlier for each in self._denied_by(it, stage.own_ports))
                subtracted = tuple(dict.fromkeys(denied))
                self._count(len(subtracted))
                matched = rule and self.rule_packets.of_rule(rule, stage.own_ports, False)
                terms += [_Term(each, subtracted) for each in matched or [EVERYTHING]]
            self._terms[id(stage)] = terms
        return self._terms[id(stage)]

    def _denied_by(self, rule: ClusterRule, own_ports: OwnPorts) -> list[Packets]:
        if (id(rule), own_ports) not in self._denials:
            denied = list(self.rule_packets.of_rule(rule, own_ports, is_denial=True))
            self._denials[id(rule), own_ports] = denied
        return self._denials[id(rule), own_ports]

    def _allowances(
        self, direction: str, base: Packets, terms: Sequence[_Term]
    ) -> Iterator[Allowance]:
        self._count(1)
        allowed: Packets | None = base
        for term in terms:
            allowed = allowed and allowed.narrowed_to(term.allowed)
        if allowed is None:
            return
        is_whole_base = all(term.allowed.is_any_remote for term in terms)
        denied = [each for term in terms for each in term.denied]
        self._count(len(denied))
        for ports, denials in split_ports(allowed.ports, denied):
            self._count(len(denials))
            if (base.group or base.address_group) and is_whole_base and not denials:
                group = OthersGroup(base.group, base.address_group, self._families(base.within))
                yield Allowance(direction, ports, group)
                continue
            for part in self._by_address(allowed):
                for remote in self._remotes(direction, part._replace(ports=ports), denials):
                    yield Allowance(direction, ports, remote)

    def _by_address(self, packets: Packets) -> Iterator[Packets]:
        """Replace a group with its members, as far as they are known."""
        if packets.address_group:
            return
        if not packets.group:
            yield packets
            return
        if packets.group == ISOLATED_KEY:  # The rule for pod_security_groups has these pods too.
            return
        self.vm_needs.add(packets.group)
        plain = packets._replace(group=None)
        members = [Packets(within=Ranges.of(self._space.vms.of(packets.group)))]
        if any(group.id == packets.group for group in self._network.pod_groups):
            members.append(Packets(pods=(PodCondition(PodPeer()),)))
        yield from filter(None, map(plain.narrowed_to, members))

    def _remotes(self, direction: str, allowed: Packets, denials: list[Packets]) -> list[Addresses]:
        ranges = Ranges.union(each.within for each in denials if not each.pods)
        within = allowed.within.without(ranges)
        unless = tuple(sorted({each.pods[0] for each in denials if each.pods}, key=str))
        if not self._families(within):
            return []
        if allowed.pods:
            return self._pods(allowed.pods, within, unless)
        if unless:
            holes = self._network.service_ranges if direction == EGRESS else Ranges()
            return self._remainder(within.without(holes), unless)
        if direction == EGRESS:
            grant = Grant(direction, within, allowed.ports)
            within = without_load_balancers(grant, within, self._network)
        return addresses_in(within, None, self._network.families)

    def _remainder(self, within: Ranges, unless: tuple[PodCondition, ...]) -> list[Addresses]:
        """Return all addresses in the ranges, except those of the pods that meet a condition."""
        namespaces = tuple(sorted({condition.peer.namespaces for condition in unless}))
        families = (FAMILIES[version] for version in self._network.families)
        within = within.shared_with(Ranges.union(families))
        remainder = self._all_remainders.get(within, namespaces)
        self.remainders.add(remainder)
        self.vm_needs.add(BESIDE_PODS)
        remotes = [Addresses(remainder.key, remainder.address_group, self._families(within))]
        remotes += self._pods(
            (PodCondition(PodPeer()),), within.shared_with(self._space.shared), unless
        )
        for selector in namespaces:
            remotes += self._pods((PodCondition(PodPeer(None, selector)),), within, unless)
        return remotes

    def _pods(
        self, conditions: tuple[PodCondition, ...], within: Ranges, unless: tuple[PodCondition, ...]
    ) -> list[Addresses]:
        families = self._families(within)
        if not families or (query := pod_query(conditions, within, unless)) is None:
            return []
        match = self._ask(query)
        return [Addresses(match.key(ANY_PORT), match.address_groups[ANY_PORT], families)]

    def _families(self, ranges: Ranges) -> frozenset[int]:
        return frozenset(n for n in self._network.families if ranges.shared_with(FAMILIES[n]).spans)

    def _ask(self, query: Query) -> PeerMatch:
        if query not in self.queries and len(self.queries) >= _MOST_QUERIES:
            raise _TooLarge
        self.queries.add(query)
        return self._peers.match(query)

    def _count(self, steps: int) -> None:
        self._steps += steps
        if self._steps > _MOST_STEPS:
            raise _TooLarge
