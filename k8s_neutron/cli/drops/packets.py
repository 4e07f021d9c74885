"""Parses the lines in which ovn-controller logs a dropped packet. No I/O."""

import re
from collections.abc import Iterable
from ipaddress import ip_address
from typing import NamedTuple

from k8s_neutron.cli.trace.model import ICMP, Traffic
from k8s_neutron.kube.drops_map import LoggedPort
from k8s_neutron.kube.network_policy import EGRESS, INGRESS

# The log's name is not compared. Of two logs that cover a port, OVN names either one.
_LINE = re.compile(
    r'\|acl_log\(\w+\)\|INFO\|name="[^"]*", verdict=drop, severity=\w+, '
    r"direction=(?P<side>from|to)-lport: (?P<protocol>\w+),(?P<fields>\S+)"
)
_WITH_PORTS = ("tcp", "udp", "sctp")


class DroppedPacket(NamedTuple):
    """A packet, without what differs between the attempts to make one connection."""

    direction: str  # As the port that has dropped the packet sees it.
    mac: str  # That port's.
    source: str
    destination: str
    traffic: Traffic

    @classmethod
    def parse(cls, line: str) -> "DroppedPacket | None":
        """Return None for any other line, and for a later fragment, which has no port numbers."""
        if (match := _LINE.search(line)) is None:
            return None
        fields = dict(field.partition("=")[::2] for field in match["fields"].split(","))
        if fields.get("nw_frag") == "later":
            return None
        is_egress, prefix = match["side"] == "from", "nw" if "nw_src" in fields else "ipv6"
        try:
            return cls(
                direction=EGRESS if is_egress else INGRESS,
                mac=fields["dl_src" if is_egress else "dl_dst"],
                source=str(ip_address(fields[f"{prefix}_src"])),
                destination=str(ip_address(fields[f"{prefix}_dst"])),
                traffic=_traffic(match["protocol"].removesuffix("6"), fields),
            )
        except (KeyError, ValueError):
            return None

    def port_among(self, ports: Iterable[LoggedPort]) -> LoggedPort | None:
        """Return the port that has dropped this. Another network may use its MAC or its address."""
        address = self.source if self.direction == EGRESS else self.destination
        return next((p for p in ports if p.mac == self.mac and address in p.addresses), None)


def _traffic(protocol: str, fields: dict[str, str]) -> Traffic:
    if protocol in _WITH_PORTS:
        return Traffic(protocol, int(fields["tp_dst"]))
    if protocol == ICMP:
        return Traffic(ICMP, None)
    return Traffic(
        f"protocol-{int(fields['nw_proto'])}" if "nw_proto" in fields else protocol, None
    )
