"""The routes of a pod whose namespace asks for an outgoing address.

The pod's default route leads to the namespace's router. The cluster's ranges keep the usual
gateway. So do replies, because only the cluster's router can translate them back to a floating IP.
"""

import contextlib
import socket
from collections.abc import Sequence
from typing import Any

from pyroute2 import IPRoute

from k8s_neutron.vif import netns, rtnetlink
from k8s_neutron.vif.model import Egress, Interface, Route
from k8s_neutron.vif.netfilter import nftables, reply_marks
from k8s_neutron.vif.netfilter.nfnetlink import NetfilterSocket
from k8s_neutron.vif.privileged import CONTEXT, doing, links, routing

_ANYWHERE = "0.0.0.0/0"
# This is the dummy address of RFC 7600, which no host has. An unreachable route in its place would
# also stop replies, since Linux looks their route up before they are marked.
_NOWHERE = "192.0.0.8"
_REPLY_TABLE = 999
_INSIDE_METRIC = 999  # It tells these routes from others, which win for the same range.
_MARKED = {"fwmark": reply_marks.REPLY_MARK, "fwmask": reply_marks.REPLY_MARK}
_SPECIFIC_ROUTES_PRIORITY, _REPLY_PRIORITY = routing.RULE_PRIORITY - 2, routing.RULE_PRIORITY - 1


@CONTEXT.entrypoint
def route(
    raw_interface: dict[str, Any], raw_egress: dict[str, Any] | None, sandbox: str, name: str
) -> None:
    """Give the pod this way out, or with None the usual one. This may be repeated."""
    interface = Interface.from_json(raw_interface)

    def change() -> None:
        with IPRoute() as pod:
            routes = _PodRoutes(pod, socket.if_nametoindex(name), interface.gateways[4])
            if raw_egress is not None:
                routes.divert(Egress.from_json(raw_egress), interface.address_of(4))
            elif routes.is_diverted():
                routes.restore()

    with doing("route the pod to its outgoing address"), netns.opened(sandbox) as descriptor:
        netns.run_inside(descriptor, change)


class _PodRoutes:
    """The IPv4 routes of one interface. The rule for replies comes first and goes last."""

    def __init__(self, pod: IPRoute, index: int, usual_gateway: str) -> None:
        self._pod = pod
        self._index = index
        self._usual_gateway = usual_gateway

    def is_diverted(self) -> bool:
        return bool(self._rules())

    def divert(self, egress: Egress, address: str) -> None:
        tables = self._own_routes()
        rule = {"family": socket.AF_INET, **_MARKED}
        # A reply takes any route that it would take otherwise, except for the default route.
        specific = {"table": max(tables), "suppress_prefixlen": 0}
        routing.add_rule(self._pod, priority=_SPECIFIC_ROUTES_PRIORITY, **specific, **rule)
        routing.add_rule(self._pod, priority=_REPLY_PRIORITY, table=_REPLY_TABLE, **rule)
        self._replace(_REPLY_TABLE, Route(_ANYWHERE, self._usual_gateway))
        _commit(reply_marks.table(address))
        for table, present in tables.items():
            self._set_routes(table, present, egress.gateway or _NOWHERE, egress.inside)

    def restore(self) -> None:
        for table, present in self._own_routes().items():
            self._set_routes(table, present, self._usual_gateway, ())
        _commit(reply_marks.no_table())
        self._pod.flush_routes(family=socket.AF_INET, table=_REPLY_TABLE)
        for priority in self._rules():
            self._pod.rule("del", family=socket.AF_INET, priority=priority, **_MARKED)

    def _rules(self) -> list[int]:
        return [
            rule.get_attr("FRA_PRIORITY")
            for rule in self._pod.get_rules(family=socket.AF_INET)
            if rule.get_attr("FRA_FWMARK") == reply_marks.REPLY_MARK
        ]

    def _own_routes(self) -> dict[int, set[tuple[str, int]]]:
        """Return the interface's destinations and metrics, in the main table and in its own."""
        tables: dict[int, set[tuple[str, int]]] = {rtnetlink.MAIN_TABLE: set()}
        for raw in self._pod.get_routes(family=socket.AF_INET, oif=self._index):
            table = raw.get_attr("RTA_TABLE")
            if table in (rtnetlink.MAIN_TABLE, routing.source_table(self._index)):
                destination = f"{raw.get_attr('RTA_DST') or '0.0.0.0'}/{raw['dst_len']}"
                tables.setdefault(table, set()).add(
                    (destination, raw.get_attr("RTA_PRIORITY") or 0)
                )
        return tables

    def _set_routes(
        self, table: int, present: set[tuple[str, int]], gateway: str, inside: Sequence[str]
    ) -> None:
        """Change one table, in an order in which the cluster's ranges never lose their way."""
        for cidr in inside:
            self._replace(table, Route(cidr, self._usual_gateway), _INSIDE_METRIC)
        if (_ANYWHERE, 0) in present:  # An extra interface may have taken the default route.
            self._replace(table, Route(_ANYWHERE, gateway))
        for cidr, metric in present:
            if metric == _INSIDE_METRIC and cidr not in inside:
                self._pod.route("del", dst=cidr, oif=self._index, table=table, priority=metric)

    def _replace(self, table: int, entry: Route, metric: int = 0) -> None:
        fields = links.route_fields(entry)
        self._pod.route("replace", oif=self._index, table=table, priority=metric, **fields)


def _commit(messages: bytes) -> None:
    with contextlib.closing(NetfilterSocket()) as connection:
        connection.send(nftables.transaction(messages))
