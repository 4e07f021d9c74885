"""The reference bridge plugin, with a route between the nodes. No network starts pods sooner."""

import contextlib
from collections.abc import Iterator

from .. import hosts
from ..layout import ADDRESS, NODES
from ..rest import Json
from ..shell import LabError

_BRIDGE = "cni0"
_RANGES = {node: f"10.252.{number}.0/24" for number, node in enumerate(NODES)}


def plugin(node: str) -> Json:
    ipam = {"type": "host-local", "subnet": _RANGES[node]}
    return {"type": "bridge", "bridge": _BRIDGE, "isDefaultGateway": True, "ipam": ipam}


def up() -> None:
    for node, other in _pairs():
        hosts.on(node, "ip", "route", "replace", _RANGES[other], "via", ADDRESS[other])


def down() -> None:
    for node, other in _pairs():
        for words in (("route", "del", _RANGES[other]), ("link", "del", _BRIDGE)):
            with contextlib.suppress(LabError):  # It may never have been made.
                hosts.on(node, "ip", *words)


def _pairs() -> Iterator[tuple[str, str]]:
    return ((node, other) for node in NODES for other in NODES if node != other)
