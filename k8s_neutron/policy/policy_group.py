"""The security groups of one policy."""

import heapq
from collections.abc import Iterable, Iterator, Mapping
from collections.abc import Set as AbstractSet
from functools import cache, cached_property, lru_cache
from itertools import chain, islice
from typing import NamedTuple

from k8s_neutron.cloud.neutron.security_group_rules import Rule
from k8s_neutron.kube.network_policy import EGRESS, Ports
from k8s_neutron.policy import limits
from k8s_neutron.policy.fronts import Fronts
from k8s_neutron.policy.model import (
    ADDRESS_GROUP_KEY,
    BLOCKS_KEY,
    SECURITY_GROUP_KEY,
    DesiredAddressGroup,
    DesiredSecurityGroup,
    NetworkFacts,
    digest,
)
from k8s_neutron.policy.normalized_policy import Grant, NormalizedPolicy, PeerQuery
from k8s_neutron.policy.peers import Peers
from k8s_neutron.policy.ranges import Ranges, host_cidr
from k8s_neutron.runtime.addresses import family_of

# A named egress port has one for each number that any pod gives it, which has no other bound.
_MOST_ALLOWANCES = 2 * limits.MOST_RULES

NamedPortNumbers = Mapping[
    tuple[str, str], int
]  # What a pod calls the ports that the policy names.


def group_key(normalized: NormalizedPolicy, numbers: NamedPortNumbers) -> str:
    variant = f"-{digest(sorted(numbers.items()))}" if normalized.own_ports else ""
    return f"{SECURITY_GROUP_KEY}policy-{normalized.policy.uid}{variant}"


def group_name(normalized: NormalizedPolicy) -> str:
    return f"policy-{normalized.policy.full_name}"


class _Remote(NamedTuple):
    """Addresses that a group admits: through an address group with this key, or a rule for each."""

    key: str | None
    members: DesiredAddressGroup
    families: AbstractSet[int]


class _Allowance(NamedTuple):
    """One remote at one range of port numbers."""

    direction: str
    ports: Ports
    remote: _Remote


class PolicyRules:
    """Compiles the groups of one policy as the cluster is now. What they share is made once."""

    def __init__(
        self, normalized: NormalizedPolicy, peers: Peers, fronts: Fronts, network: NetworkFacts
    ) -> None:
        self._reading = normalized
        self._peers = peers
        self._fronts = fronts
        self._network = network
        self._blocks: dict[Ranges, list[_Remote]] = {}

    def compile_group(self, numbers: NamedPortNumbers, room: int) -> DesiredSecurityGroup:
        """Return the group for pods with these numbers, with at most room rules.

        Small peers come first, so that one large peer does not take the place of all the others.
        """
        own = [
            allowance
            for name, number in sorted(numbers.items())
            for grant in self._reading.grants_by_own_port[name]
            for allowance in self._allowances(grant._replace(ports=Ports(name[0], number, number)))
        ]
        shared, is_complete = self._shared_allowances
        draft = _Draft(room, self._network.has_address_groups)
        for allowance in heapq.merge(shared, sorted(own, key=self._size_of), key=self._size_of):
            draft.add(allowance)
            if draft.is_cut_short:
                break
        is_cut_short = draft.is_cut_short or not is_complete
        return DesiredSecurityGroup(
            group_name(self._reading), frozenset(draft.rules), draft.sets, is_cut_short
        )

    @cached_property
    def _shared_allowances(self) -> tuple[list[_Allowance], bool]:
        """What all of the policy's groups allow, smallest first, and whether that is all of it."""
        grants = chain(self._egress_blocks, self._reading.grants_for_any_pod)
        found = chain(self._cluster_ips, chain.from_iterable(map(self._allowances, grants)))
        allowances = list(islice(found, _MOST_ALLOWANCES))
        allowances.sort(key=self._size_of)
        if not self._network.has_address_groups:
            allowances = list(_without_repeats(allowances))
        return allowances, next(found, None) is None

    def _size_of(self, allowance: _Allowance) -> int:
        key, members, families = allowance.remote
        return len(families if key and self._network.has_address_groups else members.cidrs)

    def _allowances(self, grant: Grant) -> Iterator[_Allowance]:
        direction, remote, ports = grant
        if isinstance(remote, Ranges):
            if remote not in self._blocks:
                versions = sorted(self._network.families)
                self._blocks[remote] = [_block(remote, version) for version in versions]
            yield from (_Allowance(direction, ports, block) for block in self._blocks[remote])
            return
        match = self._peers.match(remote)
        for number, members in sorted(match.sets.items()):
            numbered = Ports(ports.protocol, number, number) if number else ports
            pods = _Remote(match.key(number), members, self._network.families)
            yield _Allowance(direction, numbered, pods)

    @cached_property
    def _egress_blocks(self) -> list[Grant]:
        """The egress blocks, with holes for the Services that have a forbidden backend.

        A hole makes many CIDRs. So a block has it only at ports where a packet could leak, and has
        the same holes at all of those.
        """
        uid, grants = self._reading.policy.uid, self._reading.egress_blocks
        closed = [self._fronts.closed_under(grant, uid) for grant in grants]
        leaks: dict[PeerQuery | Ranges, set[str]] = {}
        for grant, fronts in zip(grants, closed, strict=True):
            leaks.setdefault(grant.remote, set()).update(front.address for front in fronts)
        holed: dict[PeerQuery | Ranges, Ranges] = {
            block: block.without(self._holes(addresses))
            for block, addresses in leaks.items()
            if addresses and isinstance(block, Ranges)
        }
        return [
            grant._replace(remote=holed[grant.remote]) if fronts else grant
            for grant, fronts in zip(grants, closed, strict=True)
        ]

    def _holes(self, leaks: AbstractSet[str]) -> Ranges:
        families = set(map(family_of, leaks))
        ranges = (cidr for cidr in self._network.service_ranges if family_of(cidr) in families)
        return Ranges.of([*leaks, *ranges])

    @cached_property
    def _cluster_ips(self) -> list[_Allowance]:
        """The open Services that no block covers. Most are open at every port, and share a rule."""

        @cache
        def blocks_at(protocol: str, port: int) -> list[Grant]:
            return [grant for grant in self._egress_blocks if grant.ports.include(protocol, port)]

        policy = self._reading.policy
        by_ports: dict[Ports, set[str]] = {}
        for front in self._fronts.open.to(policy.uid):
            if not any(grant.is_block_over(front) for grant in blocks_at(*front[1:])):
                is_whole = self._fronts.is_wholly_open(front.address, policy.uid)
                ports = Ports() if is_whole else Ports(front.protocol, front.port, front.port)
                by_ports.setdefault(ports, set()).add(host_cidr(front.address))
        allowances = []
        for ports, cidrs in sorted(by_ports.items(), key=lambda item: str(item[0])):
            suffix = f"-{ports.protocol}-{ports.first}" if ports.protocol else ""
            members = DesiredAddressGroup(f"services-{policy.full_name}", cidrs)
            key, families = (
                f"{ADDRESS_GROUP_KEY}policy-{policy.uid}{suffix}",
                set(map(family_of, cidrs)),
            )
            allowances.append(_Allowance(EGRESS, ports, _Remote(key, members, families)))
        return allowances


def _without_repeats(allowances: Iterable[_Allowance]) -> Iterator[_Allowance]:
    """Leave out those that add no CIDR, and stop once there are more rules than any group has."""
    admitted: dict[tuple[str, Ports], set[str]] = {}
    count = 0
    for allowance in allowances:
        cidrs = admitted.setdefault((allowance.direction, allowance.ports), set())
        before = len(cidrs)
        cidrs.update(allowance.remote.members.cidrs)
        if len(cidrs) > before:
            yield allowance
        count += len(cidrs) - before
        if count > limits.MOST_RULES:
            return


@lru_cache(maxsize=64)  # Many policies have the same block, and are compiled again and again.
def _block(ranges: Ranges, version: int) -> _Remote:
    cidrs = list(ranges.cidrs(version))
    name = digest(cidrs)
    key = BLOCKS_KEY + name if len(cidrs) > 1 else None
    return _Remote(key, DesiredAddressGroup(f"blocks-{name[:8]}", frozenset(cidrs)), {version})


class _Draft:
    """The rules of a group that is being compiled, up to a limit.

    Neutron reads a rule without a remote as "anyone", so no addresses must yield no rule.
    """

    def __init__(self, room: int, has_address_groups: bool) -> None:
        self.rules: set[Rule] = set()
        self.sets: dict[str, DesiredAddressGroup] = {}
        self.is_cut_short = False
        self._room = room
        self._has_address_groups = has_address_groups
        self._admitted: dict[tuple[str, Ports], set[str]] = {}

    def add(self, allowance: _Allowance) -> None:
        direction, ports, (key, members, families) = allowance
        free = self._room - len(self.rules)
        if key and self._has_address_groups:
            rules = {Rule(direction, family, *ports[:3], address_group=key) for family in families}
            self.is_cut_short = len(rules - self.rules) > free
            if not self.is_cut_short:
                self.rules |= rules
                self.sets[key] = members
            return
        admitted = self._admitted.setdefault((direction, ports), set())
        cidrs = set(members.cidrs) - admitted
        admitted |= cidrs
        self.is_cut_short = len(cidrs) > free
        for cidr in heapq.nsmallest(free, cidrs) if self.is_cut_short else cidrs:
            remote = None if cidr.endswith("/0") else cidr
            self.rules.add(Rule(direction, family_of(cidr), *ports[:3], cidr=remote))
