"""The routes of a pod with several interfaces."""

import errno
import socket
from collections.abc import Sequence
from ipaddress import ip_address, ip_interface
from typing import Any

from pyroute2 import IPRoute, NetlinkError

from k8s_neutron.vif import netns, rtnetlink
from k8s_neutron.vif.model import Interface, Route
from k8s_neutron.vif.privileged import CONTEXT, doing, links

_FIRST_TABLE = 1000  # The interface's index is added.
RULE_PRIORITY = 32000  # Just before the main table's.


@CONTEXT.entrypoint
def route_by_source(raw_interface: dict[str, Any], sandbox: str, name: str) -> None:
    """Give the interface a routing table for packets from its addresses. This may be repeated."""
    interface = Interface.from_json(raw_interface)
    on_link = [Route(str(ip_interface(address).network)) for address in interface.addresses]

    def route() -> None:
        index = socket.if_nametoindex(name)
        table = source_table(index)
        with IPRoute() as pod:
            for entry in links.in_order((*on_link, *interface.routes)):
                pod.route("replace", oif=index, table=table, **links.route_fields(entry))
            for address in interface.bare_addresses:
                ensure_rule(pod, address, table)

    with doing(f"route the traffic of {name}"), netns.opened(sandbox) as descriptor:
        netns.run_inside(descriptor, route)


@CONTEXT.entrypoint
def take_default_route(gateways: Sequence[str], sandbox: str, name: str) -> None:
    """Replace the default routes of these gateways' families. The first gateway is preferred."""

    def route() -> None:
        index = socket.if_nametoindex(name)
        with IPRoute() as pod:
            for version, (family, anywhere) in zip((4, 6), links.FAMILIES, strict=True):
                own = [gateway for gateway in gateways if ip_address(gateway).version == version]
                default = {"family": family, "dst": f"{anywhere}/0"}
                for present in list(pod.get_routes(family=family, table=rtnetlink.MAIN_TABLE)):
                    if own and present["dst_len"] == 0:
                        pod.route("del", **default)
                for place, gateway in enumerate(own):
                    pod.route("add", oif=index, gateway=gateway, priority=place + 1, **default)

    what = f"give {name} the default route through {', '.join(gateways)}"
    with doing(what), netns.opened(sandbox) as descriptor:
        netns.run_inside(descriptor, route)


def source_table(index: int) -> int:
    """Return the number of the routing table for the addresses of the device with this index."""
    return _FIRST_TABLE + index


def ensure_rule(routes: IPRoute, source: str, table: int) -> None:
    """Have packets from this source look up this routing table."""
    address = ip_address(source)
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
    fields = {"src": source, "src_len": address.max_prefixlen, "priority": RULE_PRIORITY}
    add_rule(routes, family=family, table=table, **fields)


def add_rule(routes: IPRoute, **fields: Any) -> None:
    """Add a routing rule, unless it exists."""
    try:
        routes.rule("add", **fields)
    except NetlinkError as error:
        if error.code != errno.EEXIST:
            raise
