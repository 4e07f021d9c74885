"""A security group's rule, in one form for all the ways in which Neutron can show it."""

from functools import lru_cache
from ipaddress import ip_network
from typing import NamedTuple

from k8s_neutron.cloud.session import Json
from k8s_neutron.runtime.sharing import shared

_PROTOCOLS = {"6": "tcp", "17": "udp", "132": "sctp", "1": "icmp", "0": None, "any": None}
_ICMP_OF_V6 = ("icmp", "icmpv6", "1", "58")


class Rule(NamedTuple):
    """A security group rule. A rule without a CIDR, address group or group admits anyone."""

    direction: str
    version: int
    protocol: str | None = None
    first: int | None = None  # This field and the next are the range of ports.
    last: int | None = None
    cidr: str | None = None
    address_group: str | None = None
    group: str | None = None

    @classmethod
    def parse(cls, raw: Json) -> "Rule":
        protocol = str(raw.get("protocol") or "any").lower()
        if raw["ethertype"] == "IPv6" and protocol in _ICMP_OF_V6:
            protocol = "ipv6-icmp"
        ports = raw.get("port_range_min"), raw.get("port_range_max")
        first, last = (None, None) if ports == (1, 65535) else ports
        prefix = raw.get("remote_ip_prefix")
        return cls(
            direction=shared(raw["direction"]),
            version=6 if raw["ethertype"] == "IPv6" else 4,
            protocol=shared(_PROTOCOLS.get(protocol, protocol)),
            first=first,
            last=last,
            cidr=_cidr(prefix) if prefix else None,
            address_group=raw.get("remote_address_group_id"),
            group=raw.get("remote_group_id"),
        )

    @property
    def fields(self) -> Json:
        """The fields of a request that creates this rule."""
        fields = {
            "direction": self.direction,
            "ethertype": f"IPv{self.version}",
            "protocol": self.protocol,
            "port_range_min": self.first,
            "port_range_max": self.last,
            "remote_ip_prefix": self.cidr,
            "remote_address_group_id": self.address_group,
            "remote_group_id": self.group,
        }
        return {name: value for name, value in fields.items() if value is not None}


class SecurityGroup(NamedTuple):
    """A Neutron security group with its rules."""

    id: str
    rules: dict[Rule, str]  # With their ids.
    is_stateful: bool = True

    @classmethod
    def parse(cls, raw: Json) -> "SecurityGroup":
        rules = {Rule.parse(rule): rule["id"] for rule in raw["security_group_rules"]}
        return cls(raw["id"], rules, raw.get("stateful", True))

    @property
    def directions(self) -> frozenset[str]:
        """The directions in which a pod cannot be isolated while it has this group."""
        if not self.is_stateful:  # Neutron lets no port have it beside ours.
            return frozenset({"ingress", "egress"})
        return frozenset(rule.direction for rule in self.rules)


@lru_cache(maxsize=2**15)  # Each resync reads every rule again.
def _cidr(prefix: str) -> str | None:
    """Return the prefix in its normal form, or None if it covers all addresses."""
    network = ip_network(prefix, strict=False)
    return str(network) if network.prefixlen else None
