"""Frames that tell neighbours an address's new MAC. Its last holder may be in their caches."""

import struct
from ipaddress import IPv4Address, IPv6Address, ip_address

_BROADCAST = b"\xff" * 6
_ALL_NODES = IPv6Address("ff02::1")
_ALL_NODES_MAC = bytes.fromhex("333300000001")
_ICMPV6 = 58
_NEIGHBOUR_ADVERTISEMENT = 136
_OVERRIDE = 0x20000000


def frame(mac: str, address: str) -> bytes:
    sender, ip = bytes.fromhex(mac.replace(":", "")), ip_address(address)
    if isinstance(ip, IPv4Address):
        return _gratuitous_arp(sender, ip)
    return _neighbour_advertisement(sender, ip)


def _gratuitous_arp(mac: bytes, ip: IPv4Address) -> bytes:
    request = struct.pack("!HHBBH", 1, 0x0800, 6, 4, 1)
    return _BROADCAST + mac + b"\x08\x06" + request + mac + ip.packed + bytes(6) + ip.packed


def _neighbour_advertisement(mac: bytes, ip: IPv6Address) -> bytes:
    def message(checksum: int) -> bytes:
        header = struct.pack("!BBHI", _NEIGHBOUR_ADVERTISEMENT, 0, checksum, _OVERRIDE)
        return header + ip.packed + b"\x02\x01" + mac

    ends, length = ip.packed + _ALL_NODES.packed, len(message(0))
    checksum = _checksum(ends + struct.pack("!II", length, _ICMPV6) + message(0))
    header = struct.pack("!IHBB", 6 << 28, length, _ICMPV6, 255) + ends
    return _ALL_NODES_MAC + mac + b"\x86\xdd" + header + message(checksum)


def _checksum(data: bytes) -> int:
    total: int = sum(struct.unpack(f"!{len(data) // 2}H", data))
    while total > 0xFFFF:
        total = (total & 0xFFFF) + (total >> 16)
    return total ^ 0xFFFF
