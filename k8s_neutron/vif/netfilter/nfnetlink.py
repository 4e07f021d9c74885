"""The header of netfilter's netlink messages, and a socket that exchanges them."""

import struct

from k8s_neutron.vif import netlink

_NETLINK_NETFILTER = 12
_HEADER = struct.Struct("!BxH")


def message(kind: int, family: int, *attributes: bytes, flags: int = 0, resource: int = 0) -> bytes:
    return netlink.request(kind, flags, _HEADER.pack(family, resource), *attributes)


class NetfilterSocket(netlink.NetlinkSocket):
    """A netlink socket for nftables and conntrack."""

    def __init__(self) -> None:
        super().__init__(_NETLINK_NETFILTER)

    def ask(self, request: bytes) -> list[bytes]:
        """Return the attributes of each reply to a request that has the flag ACK or DUMP."""
        return [reply[_HEADER.size :] for reply in self.exchange(request)]
