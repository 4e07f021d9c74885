"""Address ranges that must not overlap. No I/O."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network, collapse_addresses, ip_network
from typing import Any

Range = IPv4Network | IPv6Network


@dataclass(frozen=True)
class NamedRange:
    range: Range
    holder: str
    option: str | None = None  # What to change. None for a range that is not ours to choose.
    # Claims of one family may nest: a pool and the subnets that were taken from it.
    family: str | None = None


def overlaps(claims: Iterable[NamedRange]) -> Iterator[tuple[NamedRange, NamedRange]]:
    """Each pair that clashes and involves a choice. That choice comes first."""
    for one, other in itertools.combinations(dict.fromkeys(claims), 2):
        are_kin = one.family is not None and one.family == other.family
        if (one.option or other.option) and not are_kin and _overlap(one.range, other.range):
            yield (one, other) if one.option else (other, one)


def joined(prefixes: Iterable[str]) -> tuple[str, ...]:
    """As Neutron stores a pool's, which are of one family: neighbours become one."""
    ranges: list[Any] = [ip_network(each) for each in prefixes]
    return tuple(sorted(map(str, collapse_addresses(ranges))))


def default_for_nodes(version: int, cluster: str) -> Range:
    if version == 4:
        return IPv4Network("10.243.0.0/20")
    # A unique local range, as RFC 4193 asks, and the same on every run.
    return IPv6Network((b"\xfd" + hashlib.sha256(cluster.encode()).digest()[:5] + bytes(10), 64))


@dataclass(frozen=True)
class ServiceSubnet:
    """It holds the Service ranges, and has all that Neutron may take in a part beside them."""

    range: Range
    spare: Range

    @classmethod
    def around(cls, service_ranges: Sequence[Range]) -> "ServiceSubnet":
        """The ranges are of one family."""
        whole = service_ranges[0]
        while True:
            if all(
                int(whole[0]) <= int(each[0]) and int(each[-1]) <= int(whole[-1])
                for each in service_ranges
            ):
                halves: list[Any] = list(whole.subnets())
                for half in reversed(halves):
                    if not any(_overlap(half, each) for each in service_ranges):
                        return cls(whole, half)
            if whole.prefixlen == 0:
                raise ValueError("The Service ranges leave no room.")
            whole = whole.supernet()

    @property
    def fields(self) -> dict[str, Any]:
        pool = {"start": str(self.spare[1]), "end": str(self.spare[-3])}
        return {"gateway_ip": str(self.spare[-2]), "allocation_pools": [pool]}


def _overlap(one: Range, other: Range) -> bool:
    if one.version != other.version:
        return False
    return int(one[0]) <= int(other[-1]) and int(other[0]) <= int(one[-1])
