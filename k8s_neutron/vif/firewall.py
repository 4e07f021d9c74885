"""Tells if Neutron's OVS agent enforces security groups on this node.

Its option firewall_driver has no default, and no binding shows that the agent filters nothing.
"""

import socket
import struct
from collections.abc import Iterable
from pathlib import Path

NO_DRIVER_FIX = "Set [securitygroup] firewall_driver = openvswitch for that agent."

_BRIDGE_SYSCTLS = Path("/proc/sys/net/bridge")
_CALLS = {4: "bridge-nf-call-iptables", 6: "bridge-nf-call-ip6tables"}

_EGRESS_TABLE = 71  # Only the driver openvswitch puts flows there.
_SECONDS_FOR_ANSWER = 5
# These are from OpenFlow 1.3, which the agent turns on for its bridge.
_VERSION = 4
_HELLO, _ERROR, _MULTIPART_REQUEST, _MULTIPART_REPLY = 0, 1, 18, 19
_AGGREGATE = 2
_ANY = 0xFFFFFFFF
_OXM_MATCH, _OXM_ETH_SRC = 1, 0x80000806
_HEADER = struct.Struct("!BBHI")


def missing_sysctls(ip_versions: Iterable[int]) -> list[str]:
    """Return the sysctls that are off or absent, and that the driver iptables_hybrid needs."""
    files = (_BRIDGE_SYSCTLS / _CALLS[version] for version in sorted(set(ip_versions)))
    return [
        f"net.bridge.{file.name}"
        for file in files
        if not file.exists() or file.read_text().strip() == "0"
    ]


def sysctl_fix(missing: Iterable[str]) -> str:
    return f"Load the module br_netfilter, and set {' and '.join(missing)} to 1."


def has_flows(ovsdb_address: str, bridge: str, mac: str | None = None) -> bool | None:
    """Return True if the driver openvswitch has flows for this MAC, or without a MAC any flows.

    Return None if the bridge has no socket beside OVSDB's. Raise OSError if it does not answer.
    """
    path = Path(ovsdb_address.removeprefix("unix:")).with_name(f"{bridge}.mgmt")
    if not path.exists():
        return None
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(_SECONDS_FOR_ANSWER)
        connection.connect(str(path))
        connection.sendall(_message(_HELLO) + _message(_MULTIPART_REQUEST, _count_request(mac)))
        with connection.makefile("rb") as stream:
            try:
                while True:
                    _, kind, length, _ = _HEADER.unpack(stream.read(_HEADER.size))
                    body = stream.read(length - _HEADER.size)
                    if kind == _MULTIPART_REPLY:
                        return bool(struct.unpack_from("!24xI", body)[0])
                    if kind == _ERROR:
                        raise OSError("it refuses OpenFlow 1.3")
            except struct.error:
                raise OSError("it has hung up") from None


def _message(kind: int, body: bytes = b"") -> bytes:
    return _HEADER.pack(_VERSION, kind, _HEADER.size + len(body), 0) + body


def _count_request(mac: str | None) -> bytes:
    field = struct.pack("!I", _OXM_ETH_SRC) + bytes.fromhex(mac.replace(":", "")) if mac else b""
    match = struct.pack("!HH", _OXM_MATCH, 4 + len(field)) + field
    request = struct.pack("!HH4xB3xII20x", _AGGREGATE, 0, _EGRESS_TABLE, _ANY, _ANY)
    return request + match + bytes(-len(match) % 8)
