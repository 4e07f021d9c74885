"""Reads the flows and features of an OVS bridge, with no need for the program ovs-ofctl.

It speaks OpenFlow 1.3, which OVN and Neutron's agent both turn on for their bridge.
"""

import socket
import struct
from collections.abc import Iterator
from pathlib import Path

_SECONDS_FOR_ANSWER = 5
_VERSION = 4
_HELLO, _ERROR, _MULTIPART_REQUEST, _MULTIPART_REPLY = 0, 1, 18, 19
_FLOWS, _AGGREGATE, _METER_FEATURES = 1, 2, 11
_MORE_PARTS = 1
_ANY = 0xFFFFFFFF
_OXM_MATCH, _OXM_ETH_SRC = 1, 0x80000806
_HEADER = struct.Struct("!BBHI")
_PART_HEADER = struct.Struct("!HH4x")
# These are OVS's vendor id, and the subtype of its action check_pkt_larger.
_CHECK_PKT_LARGER = struct.pack("!IH", 0x2320, 49)


def socket_of(ovsdb_address: str, bridge: str) -> Path:
    """Return where ovs-vswitchd keeps the bridge's socket, which is beside that of OVSDB."""
    return Path(ovsdb_address.removeprefix("unix:")).with_name(f"{bridge}.mgmt")


def count_flows(path: Path, table: int, source_mac: str | None = None) -> int:
    """Count the table's flows, or those for a MAC address. Raise OSError without an answer."""
    (totals,) = _ask(path, _AGGREGATE, _selection(table, source_mac))
    return int.from_bytes(totals[16:20])


def checks_packet_size(path: Path, table: int) -> bool:
    """Return True if a flow of the table has check_pkt_larger. Raise OSError without an answer."""
    return any(_CHECK_PKT_LARGER in flows for flows in _ask(path, _FLOWS, _selection(table, None)))


def has_meters(path: Path) -> bool:
    """Return True if the bridge's datapath has meters. Raise OSError without an answer."""
    (features,) = _ask(path, _METER_FEATURES, b"")
    return int.from_bytes(features[:4]) > 0


def _ask(path: Path, kind: int, question: bytes) -> Iterator[bytes]:
    """Send a multipart request, and yield the body of each part of the reply."""
    request = _PART_HEADER.pack(kind, 0) + question
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(_SECONDS_FOR_ANSWER)
        connection.connect(str(path))
        connection.sendall(_message(_HELLO) + _message(_MULTIPART_REQUEST, request))
        with connection.makefile("rb") as stream:

            def read(size: int) -> bytes:
                if len(data := stream.read(size)) < size:
                    raise OSError("it has hung up")
                return data

            flags = _MORE_PARTS
            while flags & _MORE_PARTS:
                _, message_type, length, _ = _HEADER.unpack(read(_HEADER.size))
                body = read(length - _HEADER.size)
                if message_type == _ERROR:
                    raise OSError("it refuses OpenFlow 1.3")
                if message_type == _MULTIPART_REPLY:
                    _, flags = _PART_HEADER.unpack_from(body)
                    yield body[_PART_HEADER.size :]


def _message(message_type: int, body: bytes = b"") -> bytes:
    return _HEADER.pack(_VERSION, message_type, _HEADER.size + len(body), 0) + body


def _selection(table: int, mac: str | None) -> bytes:
    field = struct.pack("!I", _OXM_ETH_SRC) + bytes.fromhex(mac.replace(":", "")) if mac else b""
    match = struct.pack("!HH", _OXM_MATCH, 4 + len(field)) + field
    return struct.pack("!B3xII20x", table, _ANY, _ANY) + match + bytes(-len(match) % 8)
