"""Keeps what remains of some ranges without the pods of some namespaces, for all that need it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from k8s_neutron.kube.selector import Selector
from k8s_neutron.policy.cluster.address_space import AddressSpace
from k8s_neutron.policy.model import BLOCKS_KEY, DesiredAddressGroup, digest
from k8s_neutron.policy.ranges import FAMILIES, Ranges
from k8s_neutron.policy.relation import Relation

REMAINDER_KEY = f"{BLOCKS_KEY}remainder-"


@dataclass(eq=False)
class Remainder:
    """Its key stays as namespaces and VMs come and go, so its address group is only edited."""

    within: Ranges
    namespaces: tuple[Selector, ...]
    ranges: Ranges = field(default_factory=Ranges)
    cidrs: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        name = digest([self.within, self.namespaces])
        self.key = REMAINDER_KEY + name
        self.address_group = DesiredAddressGroup(f"remainder-{name[:8]}", self.cidrs)  # A view.

    def update(self, space: AddressSpace) -> set[str]:
        """Return the CIDRs that have come or gone."""
        before, self.ranges = self.ranges, space.without_pods_of(self.within, self.namespaces)
        # No CIDR reaches across two spans, so only the spans that differ are written out.
        gone, new = {*before.spans} - {*self.ranges.spans}, {*self.ranges.spans} - {*before.spans}
        changed = _cidrs(gone) ^ _cidrs(new)
        self.cidrs ^= changed
        return changed


class Remainders:
    """Has each remainder for as long as a group uses it."""

    def __init__(self, space: AddressSpace) -> None:
        self.users: Relation[str, Remainder] = Relation()  # From the keys of groups.
        self._space = space
        self._known: dict[tuple[Ranges, tuple[Selector, ...]], Remainder] = {}

    def get(self, within: Ranges, namespaces: tuple[Selector, ...]) -> Remainder:
        """The caller must pass the result on to set_uses."""
        if (within, namespaces) not in self._known:
            self._known[within, namespaces] = remainder = Remainder(within, namespaces)
            remainder.update(self._space)
        return self._known[within, namespaces]

    def set_uses(self, key: str, remainders: Iterable[Remainder]) -> None:
        for remainder in self.users.put(key, remainders):
            if not self.users.to(remainder):
                del self._known[remainder.within, remainder.namespaces]

    def update(self) -> Iterator[tuple[Remainder, set[str]]]:
        """Yield each remainder that differs now, with the CIDRs that have come or gone."""
        for remainder in self._known.values():
            if changed := remainder.update(self._space):
                yield remainder, changed


def _cidrs(spans: set[tuple[int, int]]) -> set[str]:
    return {cidr for version in FAMILIES for cidr in Ranges(tuple(spans)).cidrs(version)}
