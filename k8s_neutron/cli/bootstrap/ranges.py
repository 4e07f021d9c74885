"""Finds overlaps among address ranges, and chooses the ranges of nodes and Services. No I/O."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network, collapse_addresses, ip_network
from typing import Any

Range = IPv4Network | IPv6Network


@dataclass(frozen=True)
class NamedRange:
    """An address range, with the words for whatever has it."""

    range: Range
    holder: str
    option: str | None = None  # This flag or option changes the range. None means that none does.
    # Ranges of one group may nest, such as a subnet pool and the subnets that were taken from it.
    group: str | None = None

    def __str__(self) -> str:
        return f"{self.range} ({self.holder})"


def overlaps(ranges: Iterable[NamedRange]) -> Iterator[tuple[NamedRange, NamedRange]]:
    """Yield each overlapping pair of which one range has an option. That range comes first."""
    for first, second in itertools.combinations(dict.fromkeys(ranges), 2):
        may_nest = first.group is not None and first.group == second.group
        if (first.option or second.option) and not may_nest and _overlap(first.range, second.range):
            yield (first, second) if first.option else (second, first)


def joined(prefixes: Iterable[str]) -> tuple[str, ...]:
    """Merge adjacent prefixes of one family, as Neutron does with those of a subnet pool."""
    ranges: list[Any] = [ip_network(prefix) for prefix in prefixes]
    return tuple(sorted(map(str, collapse_addresses(ranges))))


def default_for_nodes(version: int, cluster: str) -> Range:
    if version == 4:
        return IPv4Network("10.243.0.0/20")
    # This is a unique local range, as RFC 4193 asks, and is the same on every run.
    return IPv6Network((b"\xfd" + hashlib.sha256(cluster.encode()).digest()[:5] + bytes(10), 64))


@dataclass(frozen=True)
class ServiceSubnet:
    """A subnet with the Service ranges in one half, and Neutron's own addresses in the other."""

    range: Range
    spare: Range  # This half has the gateway and the allocation pool.

    @classmethod
    def around(cls, service_ranges: Sequence[Range]) -> "ServiceSubnet":
        """Return the smallest such subnet for Service ranges of one family."""
        whole = service_ranges[0]
        while True:
            if all(_contains(whole, service_range) for service_range in service_ranges):
                halves: list[Any] = list(whole.subnets())
                for half in reversed(halves):
                    if not any(_overlap(half, service_range) for service_range in service_ranges):
                        return cls(whole, half)
            if whole.prefixlen == 0:
                raise ValueError("The Service ranges leave no room.")
            whole = whole.supernet()

    @property
    def fields(self) -> dict[str, Any]:
        """The gateway and the allocation pool, as fields of a Neutron subnet."""
        pool = {"start": str(self.spare[1]), "end": str(self.spare[-3])}
        return {"gateway_ip": str(self.spare[-2]), "allocation_pools": [pool]}


def _contains(outer: Range, inner: Range) -> bool:
    return int(outer[0]) <= int(inner[0]) and int(inner[-1]) <= int(outer[-1])


def _overlap(first: Range, second: Range) -> bool:
    if first.version != second.version:
        return False
    return int(first[0]) <= int(second[-1]) and int(second[0]) <= int(first[-1])
