"""The veth of a port, whether its other end is a pod's or the node's own."""

import array
import contextlib
import errno
import fcntl
import re
import socket
import struct
from collections.abc import Iterable
from ipaddress import ip_interface, ip_network
from pathlib import Path
from typing import Any

from pyroute2 import IPRoute, NetlinkError

from k8s_neutron.vif.model import SHORT_ID, Interface, Route, device_name
from k8s_neutron.vif.privileged import CONTEXT, doing
from k8s_neutron.vif.rtnetlink import IFA_F_NODAD, IFF_NOARP, gateway_flags

FAMILIES = ((socket.AF_INET, "0.0.0.0"), (socket.AF_INET6, "::"))

_SIOCETHTOOL, _ETHTOOL_STXCSUM = 0x8946, 0x17


@CONTEXT.entrypoint
def join_hybrid_bridge(raw_interface: dict[str, Any]) -> None:
    """Put the veth's host end on the Linux bridge that os-vif has made for hybrid plug."""
    interface = Interface.from_json(raw_interface)
    with doing("join the Linux bridge"), IPRoute() as host:
        for prefix in ("qvo", "qvb", "qbr"):
            mute_kernel(host, device_name(prefix, interface.port))
        bridge = socket.if_nametoindex(interface.hybrid_bridge)
        host.link("set", ifname=interface.host_device, master=bridge)


@CONTEXT.entrypoint
def delete_devices_if_exist(port: str) -> None:
    """Delete a port's devices. A veth takes its other end along, so no sandbox need exist."""
    _require_port_id(port)
    with doing("delete the veth"), IPRoute() as host:
        for prefix in ("tap", "qvo", "qbr"):
            delete_if_exists(host, device_name(prefix, port))


@CONTEXT.entrypoint
def delete_ovs_end_if_exists(port: str) -> None:
    """Delete the veth between a hybrid port's Linux bridge and OVS. The pod's own veth stays."""
    _require_port_id(port)
    with doing("delete the veth"), IPRoute() as host:
        delete_if_exists(host, device_name("qvo", port))


@CONTEXT.entrypoint
def rename_veth(former_port: str, raw_interface: dict[str, Any]) -> None:
    """Name a former port's host end after another port.

    Before Linux 6.2, only a device that is down can be renamed.
    """
    _require_port_id(former_port)
    name = Interface.from_json(raw_interface).host_device
    with doing("rename the veth"), IPRoute() as host:
        for index in host.link_lookup(ifname=device_name("tap", former_port)):
            host.link("set", index=index, state="down")
            host.link("set", index=index, ifname=name)
        host.link("set", ifname=name, state="up")


def _require_port_id(text: str) -> None:
    if not re.match(SHORT_ID, text):
        raise ValueError("not a port's id")


def delete_if_exists(host: IPRoute, device: str) -> None:
    try:
        host.link("del", ifname=device)
    except NetlinkError as error:
        if error.code != errno.ENODEV:
            raise


def add_veth(host: IPRoute, interface: Interface, name: str, **where: int) -> None:
    peer = {"ifname": name, "address": interface.mac, "mtu": interface.mtu, **where}
    host.link("add", kind="veth", peer=peer, ifname=interface.host_device, mtu=interface.mtu)
    mute_kernel(host, interface.host_device)
    host.link("set", ifname=interface.host_device, state="up")


def mute_kernel(host: IPRoute, device: str) -> None:
    """Keep the node's kernel from acting on the frames that arrive on this device.

    With the userspace datapath, the kernel gets a pod's frames too.
    """
    host.link("set", ifname=device, flags=IFF_NOARP, change=IFF_NOARP)
    sysctl("ipv4", device, "rp_filter", 1)
    sysctl("ipv6", device, "disable_ipv6", 1)


def prepare_end(interface: Interface, name: str, computes_checksums: bool) -> None:
    """Ready the end that gets the addresses. Call this in that end's namespace."""
    if any(ip_interface(address).version == 6 for address in interface.addresses):
        sysctl("ipv6", name, "disable_ipv6", 0)
    # Neutron has chosen the addresses, and port security would drop any other.
    sysctl("ipv6", name, "accept_ra", 0)
    sysctl("ipv6", name, "accept_dad", 0)
    sysctl("ipv6", name, "addr_gen_mode", 0)
    if computes_checksums:
        turn_off_checksum_offload(name)


def address_fields(text: str) -> dict[str, Any]:
    """Return pyroute2's arguments for an address with its prefix length."""
    address = ip_interface(text)
    flags = {"flags": IFA_F_NODAD} if address.version == 6 else {}
    return {"address": str(address.ip), "prefixlen": address.network.prefixlen, **flags}


def address_text(raw: Any) -> str:
    return f"{raw.get_attr('IFA_ADDRESS')}/{raw['prefixlen']}"


def in_order(routes: Iterable[Route]) -> list[Route]:
    """Put the routes without a gateway first, since a gateway may be reached by one of them."""
    return sorted(routes, key=lambda route: route.gateway is not None)


def route_fields(route: Route) -> dict[str, Any]:
    """Return pyroute2's arguments for a route."""
    destination = ip_network(route.destination)
    family = socket.AF_INET if destination.version == 4 else socket.AF_INET6
    fields: dict[str, Any] = {"family": family, "dst": route.destination}
    if route.gateway is None:
        return {**fields, "scope": "link"}
    return {**fields, "gateway": route.gateway, "flags": gateway_flags(route.gateway)}


def turn_off_checksum_offload(name: str) -> None:
    command = array.array("I", [_ETHTOOL_STXCSUM, 0])
    request = struct.pack("16sP16x", name.encode(), command.buffer_info()[0])
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        fcntl.ioctl(handle, _SIOCETHTOOL, request)


def sysctl(family: str, device: str, name: str, value: int) -> None:
    """Set one of a device's sysctls, if it differs."""
    with contextlib.suppress(FileNotFoundError):  # The kernel may lack IPv6.
        file = Path("/proc/sys/net", family, "conf", device, name)
        if file.read_text().strip() != str(value):
            file.write_text(str(value))
