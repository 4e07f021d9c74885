"""The veth of an interface on a plain OVS bridge."""

import re
import socket
from collections.abc import Sequence
from typing import Any

from pyroute2 import IPRoute

from k8s_neutron.vif import netns
from k8s_neutron.vif.model import BRIDGED_PREFIX, Route
from k8s_neutron.vif.privileged import CONTEXT, doing, links

_LOW_PRIORITY = 2000  # Behind the kernel's default for IPv6 too.


@CONTEXT.entrypoint
def create_veth(
    device: str, sandbox: str, name: str, mac: str, mtu: int, checksum_in_pod: bool
) -> dict[str, Any]:
    """Returns the MACs of both ends, and the MTU. An empty MAC or an MTU of 0 is the kernel's."""
    _require_ours(device)
    size = {"mtu": mtu} if mtu else {}

    def finish() -> str:
        if checksum_in_pod:
            links.turn_off_checksum_offload(name)
        with IPRoute() as pod:
            pod.link("set", ifname=name, state="up")
            return str(pod.link("get", ifname=name)[0].get_attr("IFLA_ADDRESS"))

    with doing("create the veth"), netns.opened(sandbox) as descriptor, IPRoute() as host:
        peer = {
            "ifname": name,
            "net_ns_fd": descriptor,
            **size,
            **({"address": mac} if mac else {}),
        }
        host.link("add", kind="veth", ifname=device, peer=peer, **size)
        links.deafen(host, device)
        host.link("set", ifname=device, state="up")
        near = host.link("get", ifname=device)[0]
        return {
            "host_mac": near.get_attr("IFLA_ADDRESS"),
            "mac": netns.run_inside(descriptor, finish),
            "mtu": near.get_attr("IFLA_MTU"),
        }


@CONTEXT.entrypoint
def configure(
    sandbox: str, name: str, addresses: Sequence[str], routes: Sequence[tuple[str, str | None]]
) -> None:
    """A route to where another interface leads already comes behind that one's."""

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
    _require_ours(device)
    with doing("delete the veth"), IPRoute() as host:
        links.delete_if_exists(host, device)


def _require_ours(device: str) -> None:
    if not re.fullmatch(BRIDGED_PREFIX + "[0-9a-f]{11}", device):
        raise ValueError("not a device of ours")
