"""The rules by which a pod's packet for an open port gets back the address that the pod called.

The pod's Service table has sent the packet to the node's Neutron port. The process on the node may
listen only on the Node's InternalIP, or on the address of a DNS cache.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_interface

from k8s_neutron.runtime.protocols import DNS_PORT, PORT_PROTOCOLS
from k8s_neutron.vif.model import NodeVif

_Address = IPv4Address | IPv6Address
_PROTOCOLS = {name: name.lower() for name in PORT_PROTOCOLS}


@dataclass
class OpeningRules:
    """The rules before conntrack, those of the destination NAT, and those after all NAT."""

    arriving: list[str] = field(default_factory=list)
    translated: list[str] = field(default_factory=list)
    leaving: list[str] = field(default_factory=list)

    def translate(self, called: _Address, listening: _Address, protocol: str, port: int) -> None:
        ip = _header(called)
        self.translated.append(
            f"{ip} daddr {called} {protocol} dport {port:d} dnat {ip} to {listening}"
        )

    def rewrite(self, called: _Address, listening: _Address, protocol: str, port: int) -> None:
        """Do without conntrack.

        A DNS cache turns conntrack off for its address. And a UDP server that listens on all
        addresses replies from the port's, which conntrack would not take for a reply.
        """
        ip = _header(called)
        self.arriving.append(
            f"{ip} daddr {called} {protocol} dport {port:d} {ip} daddr set {listening}"
        )
        self.leaving.append(
            f"{ip} saddr {listening} {protocol} sport {port:d} {ip} saddr set {called}"
        )


def opening_rules(
    vif: NodeVif,
    internal_addresses: Sequence[str],
    open_ports: Sequence[tuple[str, int]],
    dns_addresses: Sequence[str],
) -> OpeningRules:
    rules = OpeningRules()
    for called, listening in _pairs(vif.interface.addresses, internal_addresses):
        for protocol, port in open_ports:
            add = rules.rewrite if protocol == "UDP" else rules.translate
            add(called, listening, _PROTOCOLS[protocol], port)
    for called, listening in _pairs(vif.forwarding, dns_addresses):
        for protocol in ("tcp", "udp"):
            rules.rewrite(called, listening, protocol, DNS_PORT)
    return rules


def _pairs(of_port: Iterable[str], of_node: Sequence[str]) -> list[tuple[_Address, _Address]]:
    """Pair each of the port's addresses with the node's first address of that IP version."""
    first = {address.version: address for address in map(ip_address, reversed(of_node))}
    called = (ip_interface(text).ip for text in of_port)
    return [(address, first[address.version]) for address in called if address.version in first]


def _header(address: _Address) -> str:
    return "ip" if address.version == 4 else "ip6"
