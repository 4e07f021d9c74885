"""The pod's end of a veth."""

import contextlib
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

from pyroute2 import IPRoute

from k8s_neutron.vif import neighbours, netns, rtnetlink
from k8s_neutron.vif.model import Interface
from k8s_neutron.vif.privileged import CONTEXT, doing, links
from k8s_neutron.vif.rtnetlink import RouteSocket

_ALL_FRAMES = 3
_SECONDS_FOR_ANSWERS = (0.005, 0.01, 0.02, 0.04, 0.08, 0.16, 0.16)


@CONTEXT.entrypoint
def create_veth(
    raw_interface: dict[str, Any], sandbox: str, name: str, checksum_in_pod: bool
) -> str:
    """Build the pod's interface, all but its place on a bridge. Return the host end's MAC."""
    interface = Interface.from_json(raw_interface)
    with doing("create the veth"), netns.opened(sandbox) as descriptor, IPRoute() as host:
        links.add_veth(host, interface, name, net_ns_fd=descriptor)
        netns.run_inside(descriptor, lambda: configure(interface, name, checksum_in_pod))
        return str(host.link("get", ifname=interface.host_device)[0].get_attr("IFLA_ADDRESS"))


@CONTEXT.entrypoint
def take_parked(
    raw_interface: dict[str, Any], sandbox: str, name: str, checksum_in_pod: bool
) -> str | None:
    """Do as create_veth does, with a warm port's veth. Return None if there is none that fits."""
    interface = Interface.from_json(raw_interface)
    with (
        doing("move the parked veth"),
        netns.opened(sandbox) as descriptor,
        contextlib.closing(RouteSocket()) as host,
    ):
        host_end, parked_end = host.link(interface.host_device), host.link(interface.parked_device)
        if not (host_end and host_end.is_up and parked_end and parked_end.mac == interface.mac):
            return None
        if any(end.mtu != interface.mtu for end in (parked_end, host_end)):
            return None
        host.move(parked_end.index, descriptor, name)
        netns.run_inside(descriptor, lambda: configure(interface, name, checksum_in_pod))
        return host_end.mac


@CONTEXT.entrypoint
def announce_addresses(mac: str, addresses: Sequence[str], sandbox: str, name: str) -> None:
    """Send a gratuitous ARP or an unsolicited neighbour advertisement for each address."""

    def send() -> None:
        with _raw_socket(name, 0) as link:
            for address in addresses:
                link.send(neighbours.announcement(mac, address))

    with doing("announce the address"), netns.opened(sandbox) as descriptor:
        netns.run_inside(descriptor, send)


@CONTEXT.entrypoint
def silent_gateways(raw_interface: dict[str, Any], sandbox: str, name: str) -> list[str]:
    """Ask each gateway for its MAC, and return those that do not answer.

    The first questions follow each other closely, since the link has only just come up.
    """
    interface = Interface.from_json(raw_interface)

    def ask() -> list[str]:
        silent = list(interface.gateways.values())
        with _raw_socket(name, _ALL_FRAMES) as link:
            for seconds in _SECONDS_FOR_ANSWERS:
                for version, gateway in interface.gateways.items():
                    if gateway in silent:
                        address = interface.address_of(version)
                        link.send(neighbours.solicitation(interface.mac, address, gateway))
                silent = _unanswered(link, silent, seconds)
        return silent

    with doing("ask for the gateway"), netns.opened(sandbox) as descriptor:
        return netns.run_inside(descriptor, ask)


@CONTEXT.entrypoint
def inspect(sandbox: str, name: str) -> dict[str, Any] | None:
    """Return the state of an interface in a pod, or None if there is none."""

    def look() -> dict[str, Any] | None:
        try:
            index = socket.if_nametoindex(name)
        except OSError:
            return None
        with IPRoute() as pod:
            link = pod.link("get", index=index)[0]
            return {
                "mac": link.get_attr("IFLA_ADDRESS"),
                "up": bool(link["flags"] & rtnetlink.IFF_UP),
                "addresses": list(map(links.address_text, pod.get_addr(index=index))),
                "routes": [
                    f"{route.get_attr('RTA_DST') or anywhere}/{route['dst_len']}"
                    for family, anywhere in links.FAMILIES
                    for route in pod.get_routes(family=family, table=rtnetlink.MAIN_TABLE)
                ],
            }

    with doing("look into the pod"), netns.opened(sandbox) as descriptor:
        return netns.run_inside(descriptor, look)


@contextlib.contextmanager
def _raw_socket(device: str, protocol: int) -> Iterator[socket.socket]:
    link = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
    try:
        link.bind((device, protocol))
        yield link
    finally:
        threading.Thread(target=link.close).start()  # The kernel takes 15 ms for that.


def _unanswered(link: socket.socket, gateways: list[str], seconds: float) -> list[str]:
    """Read frames for so many seconds, and return the gateways that have not replied."""
    deadline = time.monotonic() + seconds
    with contextlib.suppress(TimeoutError):
        while gateways and (left := deadline - time.monotonic()) > 0:
            link.settimeout(left)
            frame = link.recv(128)
            gateways = [gateway for gateway in gateways if not neighbours.is_reply(frame, gateway)]
    return gateways


def configure(interface: Interface, name: str, checksum_in_pod: bool) -> None:
    """Switch the interface on, with its addresses and routes. Call this in the pod's namespace."""
    links.prepare_end(interface, name, checksum_in_pod)
    index = socket.if_nametoindex(name)
    with contextlib.closing(RouteSocket()) as pod:
        pod.switch_on(index)
        for address in interface.addresses:
            pod.add_address(index, address)
        for route in links.in_order(interface.routes):
            # An earlier plugin of the chain may have a route to the same place.
            pod.replace_route(index, route)
