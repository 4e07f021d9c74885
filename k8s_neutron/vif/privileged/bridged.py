"""The veth of an interface on a plain OVS bridge."""

import re
import socket
from collections.abc import Sequence
from typing import Any

from pyroute2 import IPRoute

from k8s_neutron.vif import netns
from k8s_neutron.vif.model import BRIDGED_PREFIX, Route
from k8s_neutron.vif.privileged import CONTEXT, doing, links

_LOW_PRIORITY = 2000  # This is behind the kernel's default for IPv6 too.


@CONTEXT.entrypoint
def create_veth(
    device: str, sandbox: str, name: str, mac: str, mtu: int, checksum_in_pod: bool
) -> dict[str, Any]:
    """Create the veth, and return the MACs of both ends and the MTU.

    With an empty MAC or an MTU of 0, the kernel chooses.
    """
    _require_bridged_name(device)
    size = {"mtu": mtu} if mtu else {}

    def finish() -> str:
        if checksum_in_pod:
            links.turn_off_checksum_offload(name)
        with IPRoute() as pod:
            pod.link("set", ifname=name, state="up")
            return str(pod.link("get", ifname=name)[0].get_attr("IFLA_ADDRESS"))

    with doing("create the veth"), netns.opened(sandbox) as descriptor, IPRoute() as host:
        peer: dict[str, Any] = {"ifname": name, "net_ns_fd": descriptor, **size}
        if mac:
            peer["address"] = mac
        host.link("add", kind="veth", ifname=device, peer=peer, **size)
        links.mute_kernel(host, device)
        host.link("set", ifname=device, state="up")
        host_end = host.link("get", ifname=device)[0]
        return {
            "host_mac": host_end.get_attr("IFLA_ADDRESS"),
            "mac": netns.run_inside(descriptor, finish),
            "mtu": host_end.get_attr("IFLA_MTU"),
        }


@CONTEXT.entrypoint
def configure(
    sandbox: str, name: str, addresses: Sequence[str], routes: Sequence[tuple[str, str | None]]
) -> None:
    """Add addresses and routes. Another interface's route to the same place stays preferred."""

    def apply() -> None:
        index = socket.if_nametoindex(name)
        if any(":" in address for address in addresses):
            links.sysctl("ipv6", name, "disable_ipv6", 0)
        with IPRoute() as pod:
            for address in addresses:
                pod.addr("add", index=index, **links.address_fields(address))
            for route in links.in_order(Route(*pair) for pair in routes):
                fields = links.route_fields(route)
                pod.route("replace", oif=index, priority=_LOW_PRIORITY + index, **fields)

    with doing(f"give {name} its addresses and routes"), netns.opened(sandbox) as descriptor:
        netns.run_inside(descriptor, apply)


@CONTEXT.entrypoint
def delete_veth_if_exists(device: str) -> None:
    _require_bridged_name(device)
    with doing("delete the veth"), IPRoute() as host:
        links.delete_if_exists(host, device)


def _require_bridged_name(device: str) -> None:
    if not re.fullmatch(BRIDGED_PREFIX + "[0-9a-f]{11}", device):
        raise ValueError("not the name of a device of k8s-neutron")
