"""Turns what a security group is to allow into its rules and address groups, up to a limit."""

import heapq
from collections.abc import Hashable, Iterable, Iterator
from collections.abc import Set as AbstractSet
from functools import lru_cache, partial
from itertools import islice
from typing import NamedTuple

from k8s_neutron.cloud.neutron.security_group_rules import Rule
from k8s_neutron.cloud.owner_keys import key_in
from k8s_neutron.kube.network_policy import Ports
from k8s_neutron.policy import limits
from k8s_neutron.policy.model import BLOCKS_KEY, DesiredAddressGroup, DesiredSecurityGroup, digest
from k8s_neutron.policy.ranges import Ranges
from k8s_neutron.runtime.addresses import family_of

# A named egress port has an allowance for each number that any pod gives it. This bounds them.
_MOST_ALLOWANCES = 2 * limits.MOST_RULES


class Addresses(NamedTuple):
    """Addresses that a group admits: through an address group with this key, or a rule for each."""

    key: str | None
    members: DesiredAddressGroup
    families: AbstractSet[int]


class OthersGroup(NamedTuple):
    """A security group or an address group that the compiler does not make, by its id."""

    group: str | None
    address_group: str | None
    families: AbstractSet[int]


class Allowance(NamedTuple):
    """A grant with its remote resolved to addresses, and its ports to numbers."""

    direction: str
    ports: Ports
    remote: Addresses | OthersGroup


class Allowances(NamedTuple):
    """Allowances, smallest first, so that one large peer does not take the place of all others."""

    found: list[Allowance]
    has_address_groups: bool
    is_complete: bool

    @classmethod
    def of(cls, source: Iterator[Allowance], has_address_groups: bool) -> "Allowances":
        found = sorted(islice(source, _MOST_ALLOWANCES), key=partial(_size, has_address_groups))
        if not has_address_groups:
            found = list(_without_repeats(found))
        return cls(found, has_address_groups, next(source, None) is None)

    def and_only_if(self, is_complete: bool) -> "Allowances":
        return self._replace(is_complete=self.is_complete and is_complete)

    def merged(self, other: "Allowances") -> "Allowances":
        found = heapq.merge(self.found, other.found, key=partial(_size, self.has_address_groups))
        return self._replace(found=list(found)).and_only_if(other.is_complete)

    def group(self, name: str, most_rules: int, project: str) -> DesiredSecurityGroup:
        draft = _Draft(most_rules, self.has_address_groups, project)
        for allowance in self.found:
            draft.add(allowance)
            if draft.is_cut_short:
                break
        is_cut_short = draft.is_cut_short or not self.is_complete
        return DesiredSecurityGroup(
            name, frozenset(draft.rules), draft.address_groups, is_cut_short
        )


@lru_cache(maxsize=64)  # Many policies have the same block, and are compiled again and again.
def addresses_in(ranges: Ranges, origin: Hashable, families: frozenset[int]) -> list[Addresses]:
    """Return the ranges by family. An origin names their address groups in place of the CIDRs."""
    found = []
    for version in filter(ranges.count_cidrs, sorted(families)):
        cidrs = list(ranges.cidrs(version))
        name = digest((origin, version) if origin else cidrs)
        key = BLOCKS_KEY + name if len(cidrs) > 1 else None
        members = DesiredAddressGroup(f"blocks-{name[:8]}", frozenset(cidrs))
        found.append(Addresses(key, members, {version}))
    return found


def _size(has_address_groups: bool, allowance: Allowance) -> int:
    """Return the number of rules that an allowance takes."""
    remote = allowance.remote
    if isinstance(remote, OthersGroup) or (remote.key and has_address_groups):
        return len(remote.families)
    return len(remote.members.cidrs)


def _without_repeats(allowances: Iterable[Allowance]) -> Iterator[Allowance]:
    """Leave out the allowances that add no CIDR. Stop at more rules than any group may have."""
    admitted: dict[tuple[str, Ports], set[str]] = {}
    count = 0
    for allowance in allowances:
        if isinstance(allowance.remote, OthersGroup):
            yield allowance
            continue
        cidrs = admitted.setdefault((allowance.direction, allowance.ports), set())
        before = len(cidrs)
        cidrs.update(allowance.remote.members.cidrs)
        if len(cidrs) > before:
            yield allowance
        count += len(cidrs) - before
        if count > limits.MOST_RULES:
            return


def _widest_first(cidr: str) -> tuple[int, str]:
    return int(cidr.partition("/")[2]), cidr


def _rule(direction: str, family: int, ports: Ports, **remote: str | None) -> Rule:
    protocol = "ipv6-icmp" if (ports.protocol, family) == ("icmp", 6) else ports.protocol
    return Rule(direction, family, protocol, ports.first, ports.last, **remote)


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

    def add(self, allowance: Allowance) -> None:
        remote = allowance.remote
        if isinstance(remote, OthersGroup):
            self._add_for_each_family(allowance, remote.group, remote.address_group)
        elif remote.key and self._has_address_groups:
            key = key_in(self._project, remote.key)
            self._add_for_each_family(allowance, None, key)
            if not self.is_cut_short:
                self.address_groups[key] = remote.members
        else:
            self._add_cidrs(allowance.direction, allowance.ports, remote.members.cidrs)

    def _add_for_each_family(
        self, allowance: Allowance, group: str | None, address_group: str | None
    ) -> None:
        """Add a rule for each IP family, or none if they do not all fit."""
        direction, ports, remote = allowance
        rules = {
            _rule(direction, family, ports, group=group, address_group=address_group)
            for family in remote.families
        }
        self.is_cut_short = len(rules - self.rules) > self._most_rules - len(self.rules)
        if not self.is_cut_short:
            self.rules |= rules

    def _add_cidrs(self, direction: str, ports: Ports, wanted: AbstractSet[str]) -> None:
        """Add a rule for each new CIDR, or for as many as fit. The same ones fit every time."""
        admitted = self._admitted.setdefault((direction, ports), set())
        cidrs = set(wanted) - admitted
        admitted |= cidrs
        free = self._most_rules - len(self.rules)
        self.is_cut_short = len(cidrs) > free
        if self.is_cut_short:
            cidrs = set(heapq.nsmallest(free, cidrs, key=_widest_first))
        for cidr in cidrs:
            prefix = None if cidr.endswith("/0") else cidr
            self.rules.add(_rule(direction, family_of(cidr), ports, cidr=prefix))
