"""The addresses and MAC addresses that each namespace may ask for on a shared network."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network, ip_network

from k8s_neutron.config.sections import NAMESPACE_PATTERN, Config
from k8s_neutron.runtime.outcome import BadSetting

ADDRESSES_OPTION = "[pod_annotations] addresses"
MACS_OPTION = "[pod_annotations] mac_addresses"

Range = IPv4Network | IPv6Network

ANY_MAC = "*"
MAC_PREFIX = re.compile(r"\*|[0-9a-f]{2}(:[0-9a-f]{2}){0,5}")


@dataclass(frozen=True)
class AddressOffers:
    """The operator's offers. Each is a namespace, or * for all, and what is offered to it."""

    ranges: Sequence[tuple[str, Range]] = ()
    mac_prefixes: Sequence[tuple[str, str]] = ()

    @classmethod
    def read(cls, config: Config) -> "AddressOffers":
        options = config.options.pod_annotations
        return cls(
            ranges=tuple(map(_range_offer, options.addresses)),
            mac_prefixes=tuple(map(_mac_offer, options.mac_addresses)),
        )


def _range_offer(entry: str) -> tuple[str, Range]:
    namespace, text = _split(entry)
    fix = "Write NAMESPACE:RANGE, as in: shop:10.10.0.16/28, dns:10.10.0.53, *:fd00::10/124"
    if not (NAMESPACE_PATTERN.fullmatch(namespace) and text):
        raise BadSetting(ADDRESSES_OPTION, f"{entry[:60]!r} lacks a namespace or a range. {fix}")
    try:
        return namespace, ip_network(text)
    except ValueError as error:
        raise BadSetting(ADDRESSES_OPTION, f"In {entry[:60]!r}, {error!s:.120}. {fix}") from None


def _mac_offer(entry: str) -> tuple[str, str]:
    namespace, prefix = _split(entry)
    if not (NAMESPACE_PATTERN.fullmatch(namespace) and MAC_PREFIX.fullmatch(prefix.lower())):
        fix = "Write NAMESPACE:PREFIX, as in: shop:02:00:00:aa, voip:*"
        raise BadSetting(MACS_OPTION, f"{entry[:60]!r} lacks a namespace or a MAC's prefix. {fix}")
    return namespace, prefix.lower()


def _split(entry: str) -> tuple[str, str]:
    """Split off the namespace, which is required: a name such as db could begin an IPv6 address."""
    namespace, _, rest = entry.partition(":")
    return namespace.strip(), rest.strip()
