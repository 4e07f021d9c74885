"""Makes the security groups of one policy, with their rules and address groups."""

import heapq
from collections.abc import Hashable, Iterable, Iterator
from collections.abc import Set as AbstractSet
from functools import cached_property, lru_cache
from itertools import chain, islice
from typing import NamedTuple

from k8s_neutron.cloud.neutron.security_group_rules import Rule
from k8s_neutron.cloud.owner_keys import key_in
from k8s_neutron.kube.network_policy import Ports
from k8s_neutron.policy import limits
from k8s_neutron.policy.blocks import BlockResolver
from k8s_neutron.policy.model import (
    BLOCKS_KEY,
    SECURITY_GROUP_KEY,
    DesiredAddressGroup,
    DesiredSecurityGroup,
    NamedPortNumbers,
    NetworkFacts,
    digest,
)
from k8s_neutron.policy.normalized_policy import Grant, NormalizedPolicy, RemoteGroup
from k8s_neutron.policy.peers import Peers
from k8s_neutron.policy.ranges import Ranges
from k8s_neutron.runtime.addresses import family_of
from k8s_neutron.runtime.sharing import shared

# A named egress port has an allowance for each number that any pod gives it. This bounds them.
_MOST_ALLOWANCES = 2 * limits.MOST_RULES


def group_key(normalized: NormalizedPolicy, numbers: NamedPortNumbers) -> str:
    """Return the key of the policy's group for pods that give its named ports these numbers."""
    variant = f"-{digest(sorted(numbers.items()))}" if normalized.named_ingress_ports else ""
    key = f"{SECURITY_GROUP_KEY}policy-{normalized.policy.uid}{variant}"
    return shared(key_in(normalized.project, key))


def group_name(normalized: NormalizedPolicy) -> str:
    return f"policy-{normalized.policy.full_name}"


class _Remote(NamedTuple):
    """Addresses that a group admits: through an address group with this key, or a rule for each."""

    key: str | None
    members: DesiredAddressGroup
    families: AbstractSet[int]


class _Allowance(NamedTuple):
    """A grant with its remote resolved to addresses, and its ports to numbers."""

    direction: str
    ports: Ports
    remote: _Remote


class PolicyRules:
    """Compiles the groups of one policy as the cluster is now. What they share is made once."""

    def __init__(
        self,
        normalized: NormalizedPolicy,
        peers: Peers,
        resolver: BlockResolver,
        network: NetworkFacts,
    ) -> None:
        self._normalized = normalized
        self._peers = peers
        self._resolver = resolver
        self._network = network
        self._blocks: dict[tuple[Ranges, Hashable], list[_Remote]] = {}

    def compile_group(self, numbers: NamedPortNumbers, most_rules: int) -> DesiredSecurityGroup:
        """Return the group for pods with these numbers, with at most so many rules.

        Small peers come first, so that one large peer does not take the place of all the others.
        """
        own = sorted(self._named_port_allowances(numbers), key=self._size_of)
        shared, is_complete = self._shared_allowances
        draft = _Draft(most_rules, self._network.has_address_groups, self._normalized.project)
        for grant in self._normalized.other_grants:
            if isinstance(grant.remote, RemoteGroup):
                draft.add_remote_group(grant, grant.remote, self._network.families)
        for allowance in heapq.merge(shared, own, key=self._size_of):
            draft.add(allowance)
            if draft.is_cut_short:
                break
        is_cut_short = draft.is_cut_short or not is_complete
        return DesiredSecurityGroup(
            group_name(self._normalized), frozenset(draft.rules), draft.address_groups, is_cut_short
        )

    def _named_port_allowances(self, numbers: NamedPortNumbers) -> Iterator[_Allowance]:
        for (protocol, name), number in sorted(numbers.items()):
            for grant in self._normalized.grants_by_named_port[protocol, name]:
                yield from self._allowances(grant._replace(ports=Ports(protocol, number, number)))

    @cached_property
    def _shared_allowances(self) -> tuple[list[_Allowance], bool]:
        """Return what all the policy's groups allow, smallest first, and True if that is all."""
        found = chain.from_iterable(map(self._allowances, self._normalized.other_grants))
        allowances = list(islice(found, _MOST_ALLOWANCES))
        allowances.sort(key=self._size_of)
        if not self._network.has_address_groups:
            allowances = list(_without_repeats(allowances))
        return allowances, next(found, None) is None

    def _size_of(self, allowance: _Allowance) -> int:
        """Return the number of rules that an allowance takes."""
        key, members, families = allowance.remote
        return len(families if key and self._network.has_address_groups else members.cidrs)

    def _allowances(self, grant: Grant) -> Iterator[_Allowance]:
        direction, remote, ports, _ = grant
        if isinstance(remote, RemoteGroup):  # It has no addresses, and compile_group adds it.
            return
        if isinstance(remote, Ranges):
            for block_ports, ranges, origin in self._resolver.resolve(grant):
                for block in self._remotes_of(ranges, origin):
                    yield _Allowance(direction, block_ports, block)
            return
        match = self._peers.match(remote)
        for number, members in sorted(match.address_groups.items()):
            numbered = Ports(ports.protocol, number, number) if number else ports
            pods = _Remote(match.key(number), members, self._network.families)
            yield _Allowance(direction, numbered, pods)

    def _remotes_of(self, ranges: Ranges, origin: Hashable) -> list[_Remote]:
        if (ranges, origin) not in self._blocks:
            versions = filter(ranges.count_cidrs, sorted(self._network.families))
            self._blocks[ranges, origin] = [_block(ranges, origin, each) for each in versions]
        return self._blocks[ranges, origin]


def _without_repeats(allowances: Iterable[_Allowance]) -> Iterator[_Allowance]:
    """Leave out the allowances that add no CIDR. Stop at more rules than any group may have."""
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
def _block(ranges: Ranges, origin: Hashable, version: int) -> _Remote:
    cidrs = list(ranges.cidrs(version))
    name = digest((origin, version) if origin else cidrs)
    key = BLOCKS_KEY + name if len(cidrs) > 1 else None
    return _Remote(key, DesiredAddressGroup(f"blocks-{name[:8]}", frozenset(cidrs)), {version})


def _widest_first(cidr: str) -> tuple[int, str]:
    return int(cidr.partition("/")[2]), cidr


class _Draft:
    """The rules of a group that is being compiled, up to a limit.

    Neutron reads a rule without a remote as "anyone", so no addresses must yield no rule.
    """

    def __init__(self, most_rules: int, has_address_groups: bool, project: str) -> None:
        self._project = project
        self.rules: set[Rule] = set()
        self.address_groups: dict[str, DesiredAddressGroup] = {}
        self.is_cut_short = False
        self._most_rules = most_rules
        self._has_address_groups = has_address_groups
        self._admitted: dict[tuple[str, Ports], set[str]] = {}

    def add(self, allowance: _Allowance) -> None:
        if allowance.remote.key and self._has_address_groups:
            self._add_address_group(allowance, key_in(self._project, allowance.remote.key))
        else:
            self._add_cidrs(allowance)

    def add_remote_group(self, grant: Grant, group: RemoteGroup, families: Iterable[int]) -> None:
        """Add a rule for each IP family. These fit if they come first, as Demand counts them."""
        protocol, first, last, _ = grant.ports
        for family in families:
            self.rules.add(Rule(grant.direction, family, protocol, first, last, group=group.id))

    def _add_address_group(self, allowance: _Allowance, key: str) -> None:
        """Add a rule for each IP family, or none if they do not all fit."""
        direction, ports, remote = allowance
        rules = {
            Rule(direction, family, ports.protocol, ports.first, ports.last, address_group=key)
            for family in remote.families
        }
        self.is_cut_short = len(rules - self.rules) > self._most_rules - len(self.rules)
        if not self.is_cut_short:
            self.rules |= rules
            self.address_groups[key] = remote.members

    def _add_cidrs(self, allowance: _Allowance) -> None:
        """Add a rule for each new CIDR, or for as many as fit. The same ones fit every time."""
        direction, ports, remote = allowance
        admitted = self._admitted.setdefault((direction, ports), set())
        cidrs = set(remote.members.cidrs) - admitted
        admitted |= cidrs
        free = self._most_rules - len(self.rules)
        self.is_cut_short = len(cidrs) > free
        if self.is_cut_short:
            cidrs = set(heapq.nsmallest(free, cidrs, key=_widest_first))
        protocol, first, last = ports.protocol, ports.first, ports.last
        for cidr in cidrs:
            prefix = None if cidr.endswith("/0") else cidr
            self.rules.add(Rule(direction, family_of(cidr), protocol, first, last, prefix))
