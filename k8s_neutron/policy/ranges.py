"""Sets of addresses of both families, as spans on one line of numbers: IPv4, then IPv6."""

import bisect
from collections.abc import Iterable, Iterator
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_network, summarize_address_range
from typing import NamedTuple

_START_OF_V6 = 2**32 + 1  # The gap after IPv4 means that no span has both families.


class Ranges(NamedTuple):
    """A set of IP addresses. A hash of it is stored in marks, so its form must not change."""

    spans: tuple[
        tuple[int, int], ...
    ] = ()  # Each is a first and a last. They are sorted and apart.

    @classmethod
    def of(cls, cidrs: Iterable[str]) -> "Ranges":
        return cls._merged(map(_span, cidrs))

    @classmethod
    def union(cls, parts: Iterable["Ranges"]) -> "Ranges":
        return cls._merged(span for part in parts for span in part.spans)

    @classmethod
    def _merged(cls, spans: Iterable[tuple[int, int]]) -> "Ranges":
        merged: list[tuple[int, int]] = []
        for first, last in sorted(spans):
            if merged and first <= merged[-1][1] + 1:
                merged[-1] = merged[-1][0], max(last, merged[-1][1])
            else:
                merged.append((first, last))
        return cls(tuple(merged))

    def without(self, other: "Ranges") -> "Ranges":
        remaining = []
        for first, last in self.spans:
            place = bisect.bisect_left(other.spans, first, key=lambda span: span[1])
            while place < len(other.spans) and other.spans[place][0] <= last:
                start, end = other.spans[place]
                if first < start:
                    remaining.append((first, start - 1))
                first, place = end + 1, place + 1
            if first <= last:
                remaining.append((first, last))
        return Ranges(tuple(remaining))

    def shared_with(self, other: "Ranges") -> "Ranges":
        return self.without(self.without(other))

    def contains(self, other: "Ranges") -> bool:
        return not other.without(self).spans

    def whole_families(self) -> "Ranges":
        """Return all addresses of each IP family of which none is missing here."""
        return Ranges(tuple(span for span in EVERYWHERE.spans if span in self.spans))

    def has(self, address: str) -> bool:
        number = _span(address)[0]
        place = bisect.bisect_right(self.spans, number, key=lambda span: span[0])
        return place > 0 and number <= self.spans[place - 1][1]

    def count_cidrs(self, version: int) -> int:
        """Return how many CIDRs cidrs() would yield, without making them."""
        count, offset = 0, _START_OF_V6 if version == 6 else 0
        for first, last in self.spans:
            if (first >= _START_OF_V6) == (version == 6):
                start, end = first - offset, last + 1 - offset
                # CIDRs grow up to the span's roundest address, and shrink after it.
                low_bits = (start ^ end).bit_length() - 1
                roundest = end >> low_bits << low_bits
                count += (roundest - start).bit_count() + (end - roundest).bit_count()
        return count

    def cidrs(self, version: int) -> Iterator[str]:
        for first, last in self.spans:
            if version == 4 and first < _START_OF_V6:
                yield from map(str, summarize_address_range(IPv4Address(first), IPv4Address(last)))
            elif version == 6 and first >= _START_OF_V6:
                low, high = IPv6Address(first - _START_OF_V6), IPv6Address(last - _START_OF_V6)
                yield from map(str, summarize_address_range(low, high))


def host_cidr(address: str) -> str:
    return f"{address}/128" if ":" in address else f"{address}/32"


@lru_cache(maxsize=2**15)
def _span(cidr: str) -> tuple[int, int]:
    network = ip_network(cidr)
    first = int(network.network_address) + (_START_OF_V6 if network.version == 6 else 0)
    return first, first + network.num_addresses - 1


FAMILIES = {4: Ranges.of(["0.0.0.0/0"]), 6: Ranges.of(["::/0"])}
EVERYWHERE = Ranges.union(FAMILIES.values())
