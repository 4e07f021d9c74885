"""VLAN interfaces on the trunk of a node that is a VM: the pods', and the node's own."""

import contextlib
import errno
import socket
from ipaddress import ip_address, ip_network
from typing import Any

from pyroute2 import IPRoute, NetlinkError

from k8s_neutron.vif import netns, rtnetlink
from k8s_neutron.vif.model import NODE_DEVICE, Interface
from k8s_neutron.vif.privileged import CONTEXT, LinkError, doing, links, pod, routing
from k8s_neutron.vif.privileged.forwarding import REPLY_MARK

_REPLY_TABLE = 0x6B38  # "k8"
_SCOPE_GLOBAL = 0
_LOOSE = 2  # A value of rp_filter.
_MARKED_REPLIES = {
    "fwmark": REPLY_MARK,
    "fwmask": REPLY_MARK,
    "priority": routing.RULE_PRIORITY - 1,
    "table": rtnetlink.MAIN_TABLE,
}


@CONTEXT.entrypoint
def find_parent(mac: str, preferred: str | None) -> tuple[str, int] | None:
    """Return the name and MTU of the device that has the preferred name, or else the MAC.

    A bond or bridge has the MAC of a member, and wins over that. A VLAN may have it too, and never
    counts.
    """
    with doing("look for the trunk's interface"), IPRoute() as host:
        devices = [link for link in host.get_links() if _vlan_of(link) is None]
    with_name = [link for link in devices if link.get_attr("IFLA_IFNAME") == preferred]
    with_mac = [link for link in devices if link.get_attr("IFLA_ADDRESS") == mac]
    with_mac.sort(key=lambda link: bool(link.get_attr("IFLA_MASTER")))
    candidates = with_name or with_mac
    if not candidates:
        return None
    return candidates[0].get_attr("IFLA_IFNAME"), candidates[0].get_attr("IFLA_MTU")


@CONTEXT.entrypoint
def create_in_pod(raw_interface: dict[str, Any], parent: str, sandbox: str, name: str) -> bool:
    """Create and configure the pod's interface. Return False while another one has its VLAN."""
    interface = Interface.from_json(raw_interface)

    def finish() -> None:
        with IPRoute() as inside:
            inside.link("set", index=socket.if_nametoindex(interface.host_device), ifname=name)
        pod.configure(interface, name, checksum_in_pod=False)

    with doing("create the VLAN interface"), netns.opened(sandbox) as descriptor, IPRoute() as host:
        # It gets another name at first, since older kernels find the node's own eth0 in the way.
        if not _add(host, interface, parent, interface.host_device, net_ns_fd=descriptor):
            return False
        netns.run_inside(descriptor, finish)
    return True


@CONTEXT.entrypoint
def delete_in_pod(vlan: int, sandbox: str) -> None:
    """Delete the VLAN's interface, whatever the pod has called it.

    If the namespace has gone, the interface has gone with it.
    """

    def delete() -> None:
        with IPRoute() as inside:
            for link in list(inside.get_links()):
                if _vlan_of(link) == vlan and link.get_attr("IFLA_LINK_NETNSID") is not None:
                    links.delete_if_exists(inside, link.get_attr("IFLA_IFNAME"))

    is_gone = contextlib.suppress(netns.NotANamespace, netns.NodesOwnNamespace)
    with doing("delete the VLAN interface"), is_gone, netns.opened(sandbox) as descriptor:
        netns.run_inside(descriptor, delete)


@CONTEXT.entrypoint
def has_namespace(sandbox: str) -> bool:
    try:
        with netns.opened(sandbox):
            return True
    except (netns.NotANamespace, netns.NodesOwnNamespace):
        return False


@CONTEXT.entrypoint
def is_built_on_node(raw_interface: dict[str, Any], parent: str) -> bool:
    interface = Interface.from_json(raw_interface)
    with doing(f"look at {NODE_DEVICE}"), IPRoute() as host:
        for index in host.link_lookup(ifname=NODE_DEVICE):
            link = host.link("get", index=index)[0]
            seen = [link.get_attr(f"IFLA_{name}") for name in ("LINK", "ADDRESS", "MTU")]
            wanted = [socket.if_nametoindex(parent), interface.mac, interface.mtu]
            return seen == wanted and _vlan_of(link) == interface.vlan
    return False


@CONTEXT.entrypoint
def create_on_node(raw_interface: dict[str, Any], parent: str) -> bool:
    """Create the node's own interface. Return False while another one has its VLAN."""
    with doing(f"create {NODE_DEVICE}"), IPRoute() as host:
        return _add(host, Interface.from_json(raw_interface), parent, NODE_DEVICE)


@CONTEXT.entrypoint
def route_replies(raw_interface: dict[str, Any], parent: str) -> None:
    """Make what the node sends from its parent port's addresses leave through that port.

    Otherwise its answers to pods would take its routes to the cluster, and be dropped as spoofed.
    Marked replies are exempt, since their connections have come through the node's own port.
    """
    interface = Interface.from_json(raw_interface)
    with doing(f"route the replies of {parent}"), IPRoute() as host:
        index = socket.if_nametoindex(parent)
        # A strict check would expect a packet for an open port on the parent.
        links.sysctl("ipv4", NODE_DEVICE, "rp_filter", _LOOSE)
        for family, _ in links.FAMILIES:
            routes = host.get_routes(family=family, table=rtnetlink.MAIN_TABLE, oif=index)
            default_routes = [route for route in routes if route["dst_len"] == 0]
            for route in default_routes:
                if gateway := route.get_attr("RTA_GATEWAY"):
                    _route_replies(host, interface, index, family, gateway)
                    break


@CONTEXT.entrypoint
def delete_reply_routes() -> None:
    with doing("delete the routes of replies"), IPRoute() as host:
        for family, _ in links.FAMILIES:
            for _ in list(host.get_rules(family=family, table=_REPLY_TABLE)):
                host.rule("del", family=family, table=_REPLY_TABLE)
            for _ in list(host.get_rules(family=family, **_MARKED_REPLIES)):
                host.rule("del", family=family, **_MARKED_REPLIES)
            for destination in _reply_destinations(host, family):
                host.route("del", family=family, table=_REPLY_TABLE, dst=destination)


def _route_replies(host: IPRoute, own: Interface, index: int, family: int, gateway: str) -> None:
    version = ip_address(gateway).version
    ranges = (route.destination for route in own.routes)
    wanted = {cidr for cidr in ranges if ip_network(cidr).version == version}
    for destination in wanted:
        host.route(
            "replace",
            family=family,
            table=_REPLY_TABLE,
            dst=destination,
            oif=index,
            gateway=gateway,
        )
    for destination in _reply_destinations(host, family) - wanted:
        host.route("del", family=family, table=_REPLY_TABLE, dst=destination)
    routing.add_rule(host, family=family, **_MARKED_REPLIES)
    for address in list(host.get_addr(family=family, index=index)):
        if address["scope"] == _SCOPE_GLOBAL:
            routing.ensure_rule(host, address.get_attr("IFA_ADDRESS"), _REPLY_TABLE)


def _reply_destinations(host: IPRoute, family: int) -> set[str]:
    found = (
        route
        for route in host.get_routes(family=family)
        if route.get_attr("RTA_TABLE") == _REPLY_TABLE
    )
    return {f"{route.get_attr('RTA_DST')}/{route['dst_len']}" for route in found}


def _add(host: IPRoute, interface: Interface, parent: str, name: str, **where: int) -> bool:
    """Add a VLAN interface. Return False if another one has its VLAN or its name."""
    fields = {"ifname": name, "address": interface.mac, "mtu": interface.mtu, **where}
    try:
        host.link(
            "add", kind="vlan", link=socket.if_nametoindex(parent), vlan_id=interface.vlan, **fields
        )
    except NetlinkError as error:
        if error.code == errno.EOPNOTSUPP:
            raise LinkError("This kernel makes no VLAN interface. Run: modprobe 8021q") from None
        if error.code != errno.EEXIST:
            raise
        return False
    return True


def _vlan_of(link: Any) -> int | None:
    if link.get_nested("IFLA_LINKINFO", "IFLA_INFO_KIND") != "vlan":
        return None
    return int(link.get_nested("IFLA_LINKINFO", "IFLA_INFO_DATA", "IFLA_VLAN_ID"))
