"""Lists and deletes the UDP flows in a pod's conntrack."""

import contextlib
import socket
import struct
from collections.abc import Callable
from typing import NamedTuple

from k8s_neutron.vif import netlink
from k8s_neutron.vif.netfilter import nfnetlink
from k8s_neutron.vif.netfilter.nfnetlink import NetfilterSocket
from k8s_neutron.vif.netlink import nested, parse
from k8s_neutron.vif.service_table import Backend, Frontend

_GET, _DELETE, _GET_STATISTICS = 0x101, 0x102, 0x105
_ORIGINAL, _REPLY, _ID, _ZONE, _FILTER = 1, 2, 12, 18, 25
_ADDRESSES, _PORTS = 1, 2
_PROTOCOL, _SOURCE_PORT, _DESTINATION_PORT = 1, 2, 3
_SOURCE, _DESTINATION = {4: 1, 6: 3}, {4: 2, 6: 4}
_UDP = bytes([socket.IPPROTO_UDP])
# Before Linux 5.8, the kernel ignores this filter.
_ONLY_UDP = (
    nested(_ORIGINAL, nested(_PORTS, netlink.attribute(_PROTOCOL, _UDP))),
    nested(_FILTER, netlink.attribute(1, struct.pack("=I", 1 << 3))),
)


class UdpFlow(NamedTuple):
    """Where a pod sends its datagrams, and where they go."""

    destination: Frontend
    backend: Backend


def delete_udp_flows(
    connection: NetfilterSocket, version: int, is_stale: Callable[[UdpFlow], bool]
) -> None:
    family = netlink.FAMILIES[version]
    # A dump walks the table of all namespaces, so an idle pod is spared it.
    (statistics,) = connection.ask(nfnetlink.message(_GET_STATISTICS, family, flags=netlink.ACK))
    if not any(parse(statistics)[1]):
        return
    dump = nfnetlink.message(_GET, family, *_ONLY_UDP, flags=netlink.DUMP)
    for entry in map(parse, connection.ask(dump)):
        if (flow := _udp_flow(entry, version)) and is_stale(flow):
            same = (netlink.attribute(kind, entry[kind]) for kind in (_ID, _ZONE) if kind in entry)
            deletion = nfnetlink.message(
                _DELETE, family, nested(_ORIGINAL, entry[_ORIGINAL]), *same
            )
            with contextlib.suppress(FileNotFoundError):  # It has just expired.
                connection.send(deletion)


def _udp_flow(entry: dict[int, bytes], version: int) -> UdpFlow | None:
    original, reply = parse(entry[_ORIGINAL]), parse(entry[_REPLY])
    ports = parse(original[_PORTS])
    if ports[_PROTOCOL] != _UDP:
        return None
    family = netlink.FAMILIES[version]
    address = socket.inet_ntop(family, parse(original[_ADDRESSES])[_DESTINATION[version]])
    backend_address = socket.inet_ntop(family, parse(reply[_ADDRESSES])[_SOURCE[version]])
    return UdpFlow(
        Frontend(address, "UDP", int.from_bytes(ports[_DESTINATION_PORT], "big")),
        Backend(backend_address, int.from_bytes(parse(reply[_PORTS])[_SOURCE_PORT], "big")),
    )
