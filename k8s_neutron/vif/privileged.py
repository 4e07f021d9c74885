"""All that the daemon does with privileges of its own. It runs in an oslo.privsep helper.

On the node, it touches only devices that are named after a port's id.
"""

import array
import contextlib
import errno
import fcntl
import socket
import struct
import uuid
from collections.abc import Iterator
from ipaddress import ip_address, ip_interface, ip_network
from pathlib import Path
from typing import Any

from oslo_privsep import capabilities, priv_context
from pyroute2 import IPRoute, NetlinkError

from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.vif import announcement, model, netns
from k8s_neutron.vif.model import Interface

CONTEXT = priv_context.PrivContext(
    __name__,
    cfg_section="k8s_neutron_privileged",
    pypath=f"{__name__}.CONTEXT",
    capabilities=[
        capabilities.CAP_NET_ADMIN,
        capabilities.CAP_NET_RAW,  # Announcements.
        capabilities.CAP_SYS_ADMIN,  # Entering a namespace.
        capabilities.CAP_SYS_PTRACE,  # Opening one as /proc/PID/ns/net.
    ],
    timeout=30,
)

_IFF_UP, _IFF_NOARP = 0x1, 0x80
_IFA_F_NODAD = 0x2
_RTNH_F_ONLINK = 0x4
_MAIN_TABLE = 254
_SIOCETHTOOL, _ETHTOOL_STXCSUM = 0x8946, 0x17


class LinkError(Problem):
    """privsep rebuilds an exception from its arguments, so this one takes just its message."""

    def __init__(self, message: str) -> None:
        super().__init__("LinkError", message)


@CONTEXT.entrypoint
def create_veth(described: dict[str, Any], sandbox: str, name: str, checksum_in_pod: bool) -> str:
    """Builds the pod's interface, all but its place on a bridge. Returns the host end's MAC."""
    interface = Interface.from_json(described)
    with _doing("create the veth"), netns.opened(sandbox) as descriptor, IPRoute() as host:
        peer = {"ifname": name, "address": interface.mac, "mtu": interface.mtu}
        device = {"ifname": interface.host_device, "mtu": interface.mtu}
        host.link("add", kind="veth", peer={**peer, "net_ns_fd": descriptor}, **device)
        _deafen(host, interface.host_device)
        host.link("set", ifname=interface.host_device, state="up")
        netns.run_inside(descriptor, lambda: _configure(interface, name, checksum_in_pod))
        return str(host.link("get", ifname=interface.host_device)[0].get_attr("IFLA_ADDRESS"))


@CONTEXT.entrypoint
def join_hybrid_bridge(described: dict[str, Any]) -> None:
    interface = Interface.from_json(described)
    with _doing("join the Linux bridge"), IPRoute() as host:
        for device in (interface.ovs_device, f"qvb{interface.port[:11]}", interface.hybrid_bridge):
            _deafen(host, device)
        bridge = socket.if_nametoindex(interface.hybrid_bridge)
        host.link("set", ifname=interface.host_device, master=bridge)


@CONTEXT.entrypoint
def delete_devices_if_exist(port: str) -> None:
    """A veth takes its other end along, so the pod's namespace need not exist."""
    with _doing("delete the veth"), IPRoute() as host:
        for prefix in ("tap", "qvo", "qbr"):
            try:
                host.link("del", ifname=f"{prefix}{str(uuid.UUID(port))[:11]}")
            except NetlinkError as error:
                if error.code != errno.ENODEV:
                    raise


@CONTEXT.entrypoint
def announce(described: dict[str, Any], sandbox: str, name: str) -> None:
    interface = Interface.from_json(described)

    def send() -> None:
        with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as link:
            link.bind((name, 0))
            for address in interface.addresses:
                link.send(announcement.frame(interface.mac, address.partition("/")[0]))

    with _doing("announce the address"), netns.opened(sandbox) as descriptor:
        netns.run_inside(descriptor, send)


@CONTEXT.entrypoint
def inspect(sandbox: str, name: str) -> dict[str, Any] | None:
    """The state of an interface in a pod, or None if there is none."""

    def look() -> dict[str, Any] | None:
        try:
            index = socket.if_nametoindex(name)
        except OSError:
            return None
        with IPRoute() as pod:
            link = pod.link("get", index=index)[0]
            return {
                "mac": link.get_attr("IFLA_ADDRESS"),
                "up": bool(link["flags"] & _IFF_UP),
                "addresses": [
                    f"{each.get_attr('IFA_ADDRESS')}/{each['prefixlen']}"
                    for each in pod.get_addr(index=index)
                ],
                "routes": [
                    f"{each.get_attr('RTA_DST') or anywhere}/{each['dst_len']}"
                    for family, anywhere in ((socket.AF_INET, "0.0.0.0"), (socket.AF_INET6, "::"))
                    for each in pod.get_routes(family=family, table=_MAIN_TABLE)
                ],
            }

    with _doing("look into the pod"), netns.opened(sandbox) as descriptor:
        return netns.run_inside(descriptor, look)


@contextlib.contextmanager
def _doing(what: str) -> Iterator[None]:
    try:
        yield
    except (OSError, NetlinkError) as error:
        raise LinkError(f"Cannot {what}: {error}") from None


def _deafen(host: IPRoute, device: str) -> None:
    """With the userspace datapath, the node's kernel also gets the pod's frames."""
    host.link("set", ifname=device, flags=_IFF_NOARP, change=_IFF_NOARP)
    _sysctl("ipv4", device, "rp_filter", 1)
    _sysctl("ipv6", device, "disable_ipv6", 1)


def _configure(interface: Interface, name: str, checksum_in_pod: bool) -> None:
    addresses = [ip_interface(each) for each in interface.addresses]
    if any(each.version == 6 for each in addresses):
        _sysctl("ipv6", name, "disable_ipv6", 0)
    # Neutron has chosen the addresses, and port security would drop any other.
    _sysctl("ipv6", name, "accept_ra", 0)
    _sysctl("ipv6", name, "accept_dad", 0)
    if checksum_in_pod:
        _turn_off_checksum_offload(name)
    index = socket.if_nametoindex(name)
    with IPRoute() as pod:
        pod.link("set", index=index, state="up")
        for address in addresses:
            flags = {"flags": _IFA_F_NODAD} if address.version == 6 else {}
            length = address.network.prefixlen
            pod.addr("add", index=index, address=str(address.ip), prefixlen=length, **flags)
        for route in sorted(interface.routes, key=lambda route: route.gateway is not None):
            # Not "add": an earlier plugin of the chain may have a route to the same place.
            pod.route("replace", oif=index, **_route_fields(route))


def _route_fields(route: model.Route) -> dict[str, Any]:
    destination = ip_network(route.destination)
    family = socket.AF_INET if destination.version == 4 else socket.AF_INET6
    fields: dict[str, Any] = {"family": family, "dst": route.destination}
    if route.gateway is None:
        return {**fields, "scope": "link"}
    # Neutron allows a gateway outside the subnet. It is on the link all the same.
    is_link_local = destination.version == 6 and ip_address(route.gateway).is_link_local
    return {**fields, "gateway": route.gateway, "flags": 0 if is_link_local else _RTNH_F_ONLINK}


def _turn_off_checksum_offload(name: str) -> None:
    command = array.array("I", [_ETHTOOL_STXCSUM, 0])
    request = struct.pack("16sP16x", name.encode(), command.buffer_info()[0])
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        fcntl.ioctl(handle, _SIOCETHTOOL, request)


def _sysctl(family: str, device: str, name: str, value: int) -> None:
    with contextlib.suppress(FileNotFoundError):  # A kernel without IPv6.
        Path("/proc/sys/net", family, "conf", device, name).write_text(str(value))
