"""ARP and neighbour discovery frames, which no security group stops. No I/O."""

import struct
from ipaddress import IPv4Address, IPv6Address, ip_address

_BROADCAST = b"\xff" * 6
_ALL_NODES = IPv6Address("ff02::1")
_SOLICITED_NODES = IPv6Address("ff02::1:ff00:0")
_ARP, _IPV6 = b"\x08\x06", b"\x86\xdd"
_ICMPV6 = 58
_SOLICITATION, _ADVERTISEMENT = 135, 136
_SOURCE_MAC, _TARGET_MAC = b"\x01\x01", b"\x02\x01"
_OVERRIDE = 0x20000000


def announcement(mac: str, address: str) -> bytes:
    """Return a frame that tells an address's new MAC, since neighbours may have cached the last."""
    sender, ip = _octets(mac), ip_address(address)
    if isinstance(ip, IPv4Address):
        return _arp_request(sender, ip.packed, ip.packed)
    body = struct.pack("!I", _OVERRIDE) + ip.packed + _TARGET_MAC + sender
    return _icmpv6(sender, ip, _ALL_NODES, _ADVERTISEMENT, body)


def solicitation(mac: str, address: str, neighbour: str) -> bytes:
    """Return a frame that asks for a neighbour's MAC."""
    sender, ip, target = _octets(mac), ip_address(address), ip_address(neighbour)
    if isinstance(ip, IPv4Address):
        return _arp_request(sender, ip.packed, target.packed)
    group = _SOLICITED_NODES + (int(target) & 0xFFFFFF)
    body = bytes(4) + target.packed + _SOURCE_MAC + sender
    return _icmpv6(sender, ip, group, _SOLICITATION, body)


def is_reply(frame: bytes, neighbour: str) -> bool:
    """Return True if the frame tells the neighbour's MAC."""
    target = ip_address(neighbour)
    if isinstance(target, IPv4Address):
        return (frame[12:14], frame[20:22], frame[28:32]) == (_ARP, b"\0\x02", target.packed)
    kind = frame[12:14], frame[20:21] + frame[54:55]
    return kind == (_IPV6, bytes([_ICMPV6, _ADVERTISEMENT])) and frame[62:78] == target.packed


def _octets(mac: str) -> bytes:
    return bytes.fromhex(mac.replace(":", ""))


def _arp_request(mac: bytes, source: bytes, target: bytes) -> bytes:
    request = struct.pack("!HHBBH", 1, 0x0800, 6, 4, 1)
    return _BROADCAST + mac + _ARP + request + mac + source + bytes(6) + target


def _icmpv6(mac: bytes, source: IPv6Address, group: IPv6Address, kind: int, body: bytes) -> bytes:
    def message(checksum: int) -> bytes:
        return struct.pack("!BBH", kind, 0, checksum) + body

    ends, length = source.packed + group.packed, len(message(0))
    checksum = _checksum(ends + struct.pack("!II", length, _ICMPV6) + message(0))
    header = struct.pack("!IHBB", 6 << 28, length, _ICMPV6, 255) + ends
    return b"\x33\x33" + group.packed[-4:] + mac + _IPV6 + header + message(checksum)


def _checksum(data: bytes) -> int:
    total: int = sum(struct.unpack(f"!{len(data) // 2}H", data))
    while total > 0xFFFF:
        total = (total & 0xFFFF) + (total >> 16)
    return total ^ 0xFFFF
