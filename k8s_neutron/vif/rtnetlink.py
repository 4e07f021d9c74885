"""The few requests about links, addresses and routes for which a starting pod waits.

pyroute2 takes about a millisecond for each socket and each request, so it does only the others.
"""

import errno
import socket
import struct
from dataclasses import dataclass
from ipaddress import ip_address, ip_interface, ip_network

from k8s_neutron.vif import netlink
from k8s_neutron.vif.model import Route
from k8s_neutron.vif.netlink import ACK, CREATE, EXCLUSIVE, FAMILIES, REPLACE, attribute, text

IFF_UP, IFF_NOARP = 0x1, 0x80
IFA_F_NODAD = 0x2
RTNH_F_ONLINK = 0x4
MAIN_TABLE = 254

_RTM_NEWLINK, _RTM_GETLINK, _RTM_NEWADDR, _RTM_NEWROUTE = 16, 18, 20, 24
_IFLA_ADDRESS, _IFLA_IFNAME, _IFLA_MTU, _IFLA_NET_NS_FD = 1, 3, 4, 28
_IFA_ADDRESS, _IFA_LOCAL = 1, 2
_RTA_DST, _RTA_OIF, _RTA_GATEWAY = 1, 4, 5
_RTPROT_STATIC, _RTN_UNICAST = 4, 1
_SCOPE_UNIVERSE, _SCOPE_LINK = 0, 253
_IFINFOMSG = struct.Struct("=4xiII")  # The index, the flags, and which flags are to change.
_IFADDRMSG = struct.Struct("=BBBBI")
_RTMSG = struct.Struct("=BB2xBBBBI")
_NUMBER = struct.Struct("=I")


@dataclass(frozen=True)
class LinkState:
    """What the kernel tells of a device."""

    index: int
    mac: str
    mtu: int
    is_up: bool


def gateway_flags(gateway: str) -> int:
    """Return a route's flags. Neutron allows a gateway outside the subnet, which is on the link."""
    address = ip_address(gateway)
    return 0 if address.version == 6 and address.is_link_local else RTNH_F_ONLINK


class RouteSocket(netlink.NetlinkSocket):
    """A netlink socket for the links, addresses and routes of one namespace."""

    def __init__(self) -> None:
        super().__init__(socket.NETLINK_ROUTE)

    def link(self, name: str) -> LinkState | None:
        """Return the state of an Ethernet device, or None if there is none of that name."""
        try:
            [reply] = self._ask(_RTM_GETLINK, 0, _IFINFOMSG.pack(0, 0, 0), text(_IFLA_IFNAME, name))
        except OSError as error:
            if error.errno == errno.ENODEV:
                return None
            raise
        index, flags, _ = _IFINFOMSG.unpack_from(reply)
        fields = netlink.parse(reply[_IFINFOMSG.size :])
        [mtu] = _NUMBER.unpack(fields[_IFLA_MTU])
        return LinkState(index, fields.get(_IFLA_ADDRESS, b"").hex(":"), mtu, bool(flags & IFF_UP))

    def move(self, index: int, namespace: int, name: str) -> None:
        """Move a device into the namespace of this descriptor, rename it, and turn its ARP on."""
        target = attribute(_IFLA_NET_NS_FD, _NUMBER.pack(namespace))
        header = _IFINFOMSG.pack(index, 0, IFF_NOARP)
        self._ask(_RTM_NEWLINK, 0, header, target, text(_IFLA_IFNAME, name))

    def switch_on(self, index: int) -> None:
        self._ask(_RTM_NEWLINK, 0, _IFINFOMSG.pack(index, IFF_UP, IFF_UP))

    def add_address(self, index: int, with_prefix: str) -> None:
        address = ip_interface(with_prefix)
        family, flags = FAMILIES[address.version], IFA_F_NODAD if address.version == 6 else 0
        header = _IFADDRMSG.pack(family, address.network.prefixlen, flags, _SCOPE_UNIVERSE, index)
        fields = (attribute(kind, address.packed) for kind in (_IFA_LOCAL, _IFA_ADDRESS))
        self._ask(_RTM_NEWADDR, CREATE | EXCLUSIVE, header, *fields)

    def replace_route(self, index: int, route: Route) -> None:
        """Put a route into the main table, in place of any to the same destination."""
        destination = ip_network(route.destination)
        fields = [
            attribute(_RTA_DST, destination.network_address.packed),
            attribute(_RTA_OIF, _NUMBER.pack(index)),
        ]
        scope, flags = _SCOPE_LINK, 0
        if route.gateway:
            scope, flags = _SCOPE_UNIVERSE, gateway_flags(route.gateway)
            fields.append(attribute(_RTA_GATEWAY, ip_address(route.gateway).packed))
        family, length = FAMILIES[destination.version], destination.prefixlen
        header = _RTMSG.pack(family, length, MAIN_TABLE, _RTPROT_STATIC, scope, _RTN_UNICAST, flags)
        self._ask(_RTM_NEWROUTE, CREATE | REPLACE, header, *fields)

    def _ask(self, kind: int, flags: int, *parts: bytes) -> list[bytes]:
        return self.exchange(netlink.request(kind, flags | ACK, *parts))
