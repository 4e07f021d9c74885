"""The node's own end of its port. Each call changes only what differs."""

import socket
from ipaddress import ip_network
from typing import Any

from pyroute2 import IPRoute

from k8s_neutron.vif import rtnetlink
from k8s_neutron.vif.model import NODE_DEVICE, Interface, NodeVif, Route
from k8s_neutron.vif.privileged import CONTEXT, doing, links

_METRIC = 4096  # A route of the operator's to the same place wins.
_SCOPE_GLOBAL = 0


@CONTEXT.entrypoint
def is_built(raw_interface: dict[str, Any]) -> bool:
    """Return True if the node's device is a veth with the interface's host end, MAC and MTU."""
    interface = Interface.from_json(raw_interface)
    with doing(f"look at {NODE_DEVICE}"), IPRoute() as host:
        node_ends = host.link_lookup(ifname=NODE_DEVICE)
        host_ends = host.link_lookup(ifname=interface.host_device)
        if not (node_ends and host_ends):
            return False
        link = host.link("get", index=node_ends[0])[0]
        seen = [link.get_attr(f"IFLA_{name}") for name in ("LINK", "ADDRESS", "MTU")]
        return seen == [host_ends[0], interface.mac, interface.mtu]


@CONTEXT.entrypoint
def create_veth(raw_interface: dict[str, Any]) -> None:
    with doing(f"create {NODE_DEVICE}"), IPRoute() as host:
        links.add_veth(host, Interface.from_json(raw_interface), NODE_DEVICE)


@CONTEXT.entrypoint
def delete_device_if_exists() -> None:
    with doing(f"delete {NODE_DEVICE}"), IPRoute() as host:
        if host.link_lookup(ifname=NODE_DEVICE):
            links.delete_if_exists(host, NODE_DEVICE)


@CONTEXT.entrypoint
def other_addresses() -> list[tuple[str, str]]:
    """Return the device and address of each of the node's addresses, except those of its port."""
    with doing("list the node's addresses"), IPRoute() as host:
        names = dict(socket.if_nameindex())
        found = ((names.get(address["index"], ""), address) for address in host.get_addr())
        return [
            (name, links.address_text(address)) for name, address in found if name != NODE_DEVICE
        ]


@CONTEXT.entrypoint
def configure(raw_vif: dict[str, Any], computes_checksums: bool, is_veth: bool) -> None:
    """Switch the node's device on, with its host end if any, and set its addresses and routes."""
    vif = NodeVif.from_json(raw_vif)
    with doing(f"configure {NODE_DEVICE}"), IPRoute() as host:
        index = socket.if_nametoindex(NODE_DEVICE)
        links.prepare_end(vif.interface, NODE_DEVICE, computes_checksums)
        if is_veth:
            links.mute_kernel(host, vif.interface.host_device)
            host.link("set", ifname=vif.interface.host_device, state="up")
        host.link("set", index=index, state="up")
        _ensure_addresses(host, index, (*vif.interface.addresses, *vif.forwarding))
        _ensure_routes(host, index, vif.interface)


def _ensure_addresses(host: IPRoute, index: int, wanted: tuple[str, ...]) -> None:
    def present() -> list[str]:
        found = (
            address for address in host.get_addr(index=index) if address["scope"] == _SCOPE_GLOBAL
        )
        return list(map(links.address_text, found))

    # The list is read anew each time, since a primary address takes the others of its subnet along.
    while stale := set(present()).difference(wanted):
        host.addr("del", index=index, **links.address_fields(stale.pop()))
    there = present()
    for address in wanted:
        if address not in there:
            host.addr("add", index=index, **links.address_fields(address))


def _ensure_routes(host: IPRoute, index: int, interface: Interface) -> None:
    wanted = {
        (route, interface.address_of(ip_network(route.destination).version))
        for route in interface.routes
    }
    present = {
        (
            Route(
                f"{raw.get_attr('RTA_DST') or anywhere}/{raw['dst_len']}",
                raw.get_attr("RTA_GATEWAY"),
            ),
            raw.get_attr("RTA_PREFSRC"),
        )
        for family, anywhere in links.FAMILIES
        for raw in host.get_routes(family=family, table=rtnetlink.MAIN_TABLE, oif=index)
        if raw.get_attr("RTA_PRIORITY") == _METRIC
    }
    # The new routes come first, since two ranges may have become one.
    for route, source in wanted - present:
        fields = links.route_fields(route)
        host.route("replace", oif=index, priority=_METRIC, prefsrc=source, **fields)
    destinations = {route.destination for route, _ in wanted}
    for route, _ in present:
        if route.destination not in destinations:
            host.route("del", oif=index, priority=_METRIC, **links.route_fields(route))
