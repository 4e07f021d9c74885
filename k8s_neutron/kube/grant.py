"""What the spec of a NetworkGrant offers, and to which namespaces. No I/O.

The API server checks the schema. This module checks all again, since the CRD may be another
release's, and since a schema cannot check everything.
"""

import difflib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from ipaddress import IPv4Network, ip_network
from typing import Any, TypeVar

from k8s_neutron.config.address_offers import MAC_PREFIX, Range
from k8s_neutron.config.extra_interfaces import parse_granted_vlans
from k8s_neutron.config.namespaces import is_egress_ip
from k8s_neutron.config.sections import ANY_NAMESPACE, NAMESPACE_PATTERN
from k8s_neutron.config.shares import GRANT_FIELDS, Share
from k8s_neutron.kube.client import Json
from k8s_neutron.kube.selector import Selector
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.reasons import Reason

T = TypeVar("T")

FIELDS = """
    namespaces namespaceSelector subnets freeGateway extraSubnets securityGroups addresses
    macAddresses floatingIPs podFloatingIPs floatingSecurityGroups projects egressIPs bridges shares
""".split()
_INTEGRATION_BRIDGE = "br-int"


class InvalidGrant(Problem):
    """A field of a grant that cannot be used."""

    def __init__(self, where: str, message: str) -> None:
        super().__init__(Reason.GRANT_REFUSED, f"spec.{where}: {message}")


@dataclass(frozen=True)
class GrantSpec:
    """One valid version of a NetworkGrant. Names and ids are as the operator has written them."""

    name: str
    spec: Json = field(default_factory=dict, compare=False)
    namespaces: frozenset[str] = frozenset()
    selector: Selector | None = None
    subnets: tuple[str, ...] = ()
    free_gateway: str | None = None  # take or leave, as for bootstrap.
    extra_subnets: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    ranges: tuple[Range, ...] = ()
    mac_prefixes: tuple[str, ...] = ()
    floating_ips: tuple[IPv4Network, ...] = ()
    allows_pod_floating_ips: bool = False
    floating_groups: tuple[str, ...] = ()
    projects: tuple[str, ...] = ()
    egress_ips: tuple[str, ...] = ()
    vlans: tuple[str, ...] = ()  # Each is BRIDGE:VLANS.
    shares: tuple[tuple[str, Share], ...] = ()

    @classmethod
    def parse(cls, name: str, spec: Json) -> "GrantSpec":
        """Raise InvalidGrant for the first field that is wrong."""
        _require_known(spec, FIELDS, "")
        grant = cls(
            name=name,
            spec=spec,
            namespaces=frozenset(_each(spec, "namespaces", _namespace)),
            selector=_selector(spec.get("namespaceSelector")),
            subnets=_each(spec, "subnets", str),
            free_gateway=_free_gateway(spec.get("freeGateway")),
            extra_subnets=_each(spec, "extraSubnets", str),
            groups=_each(spec, "securityGroups", str),
            ranges=_each(spec, "addresses", _range),
            mac_prefixes=_each(spec, "macAddresses", _mac_prefix),
            floating_ips=_each(spec, "floatingIPs", _floating_range),
            allows_pod_floating_ips=spec.get("podFloatingIPs") is True,
            floating_groups=_each(spec, "floatingSecurityGroups", str),
            projects=_each(spec, "projects", str),
            egress_ips=_each(spec, "egressIPs", _egress_ip),
            vlans=tuple(entry for raw in spec.get("bridges") or () for entry in _vlans(raw)),
            shares=_shares(spec.get("shares") or {}),
        )
        if not (grant.namespaces or grant.selector):
            raise InvalidGrant("namespaces", "names none. Write some, or a namespaceSelector.")
        return grant

    def selects(self, namespace: str, labels: Mapping[str, str] | None) -> bool:
        """Return True if the grant is for the namespace. Unknown labels match no selector."""
        if namespace in self.namespaces or ANY_NAMESPACE in self.namespaces:
            return True
        return self.selector is not None and labels is not None and self.selector.matches(labels)


def _require_known(fields: Iterable[str], known: Iterable[str], prefix: str) -> None:
    for key in sorted(set(fields) - set(known)):
        close = difflib.get_close_matches(key, list(known), n=1)
        fix = f"Did you mean {close[0]}?" if close else "Remove it."
        raise InvalidGrant(prefix + key[:60], f"this release has no such field. {fix}")


def _each(spec: Json, key: str, parse: Callable[[str], T]) -> tuple[T, ...]:
    texts = spec.get(key) or []
    if not isinstance(texts, list) or not all(isinstance(t, str) and t.strip() for t in texts):
        raise InvalidGrant(key, "write a list of texts, of which none is empty.")
    return tuple(dict.fromkeys(_parsed(key, text.strip(), parse) for text in texts))


def _parsed(where: str, text: str, parse: Callable[[str], T]) -> T:
    try:
        return parse(text)
    except ValueError as error:
        raise InvalidGrant(where, f"{text[:60]!r} is not valid. {error}") from None


def _namespace(text: str) -> str:
    if not NAMESPACE_PATTERN.fullmatch(text):
        raise ValueError("Write the name of a namespace, or * for all.")
    return text


def _selector(raw: Any) -> Selector | None:
    if raw is None:
        return None
    try:
        selector = Selector.parse(raw)
    except ValueError as error:
        fix = "In and NotIn need values, and Exists and DoesNotExist take none."
        raise InvalidGrant("namespaceSelector", f"{error}. {fix}") from None
    if not selector.requirements:  # The API server may have dropped a misspelt field.
        raise InvalidGrant("namespaceSelector", 'is empty. For all, write namespaces: ["*"]')
    return selector


def _free_gateway(value: object) -> str | None:
    if value not in (None, "Take", "Leave"):
        raise InvalidGrant("freeGateway", "write Take or Leave.")
    return str(value).lower() if value else None


def _range(text: str) -> Range:
    try:
        return ip_network(text)
    except ValueError:
        raise ValueError("Write an address, or a range without host bits: 10.0.0.16/28") from None


def _floating_range(text: str) -> IPv4Network:
    if not isinstance(addresses := _range(text), IPv4Network):
        raise ValueError("Floating IPs are for IPv4 alone.")
    return addresses


def _mac_prefix(text: str) -> str:
    if not MAC_PREFIX.fullmatch(text.lower()):
        raise ValueError("Write the first octets of the MACs, or * for any, as in: 02:00:00:aa")
    return text.lower()


def _egress_ip(text: str) -> str:
    if not is_egress_ip(text):
        raise ValueError("Write auto, or an IPv4 address.")
    return text


def _vlans(raw: Json) -> list[str]:
    _require_known(raw, ("name", "vlans"), "bridges.")
    if raw.get("name") == _INTEGRATION_BRIDGE:
        raise InvalidGrant("bridges", "br-int has the ports of VMs and pods. Name another bridge.")
    if not raw.get("vlans"):
        raise InvalidGrant("bridges", "a bridge needs vlans. Write some, or all.")
    entries = [f"{raw.get('name', '')}:{vlans}".strip() for vlans in raw["vlans"]]
    for entry in entries:
        _parsed("bridges", entry, parse_granted_vlans)
    return entries


def _shares(raw: Json) -> tuple[tuple[str, Share], ...]:
    _require_known(raw, GRANT_FIELDS.values(), "shares.")
    return tuple(
        (resource, _parsed(f"shares.{key}", str(raw[key]), Share.parse))
        for resource, key in GRANT_FIELDS.items()
        if key in raw
    )
