"""Draws a Sketch as an SVG. The picture grows downwards, so that a large cluster stays legible."""

import math
from collections.abc import Sequence
from xml.etree import ElementTree

from k8s_neutron.cli.report import counted, printable
from k8s_neutron.cli.topology.sketch import (
    LOAD_BALANCER,
    NODE,
    POD,
    VM,
    DrawnNetwork,
    DrawnResource,
    Router,
    Sketch,
)
from k8s_neutron.cloud.octavia.model import ACTIVE

MOST_ON_A_NETWORK = 60
_WIDTH, _MARGIN, _GAP = 920, 16, 10
_ROUTER_LINE_X, _LEFT = 40, 72  # A router's line runs left of its networks.
_COLUMNS, _BOX_HEIGHT, _HEADING_HEIGHT = 3, 44, 32
_BOX_WIDTH = (_WIDTH - _MARGIN - _LEFT - _GAP) // _COLUMNS - _GAP
_INK, _FAINT, _LINE, _ALARM = "#1f2933", "#52606d", "#7b8794", "#c62828"
_STYLES = {  # Each kind has a label, a fill and a stroke.
    NODE: ("node", "#eceff1", "#607d8b"),
    POD: ("pod", "#e3f2fd", "#1e6fba"),
    VM: ("VM", "#fff3e0", "#d9730d"),
    LOAD_BALANCER: ("LB", "#e8f5e9", "#2e7d32"),
}


def draw(sketch: Sketch) -> str:
    canvas = _Canvas()
    for router in sketch.routers:
        canvas.router(router, [net for net in sketch.networks if net.router == router.id])
    for network in sketch.networks:
        if network.router is None:
            canvas.network(network)
    return canvas.finish()


class _Canvas:
    """An SVG to which each call adds a router or a network, below what it has so far."""

    def __init__(self) -> None:
        fields = {"xmlns": "http://www.w3.org/2000/svg", "font-family": "sans-serif"}
        self._root = ElementTree.Element("svg", fields)
        self._background = self._add(self._root, "rect", width=_WIDTH, fill="white")
        self._y = _MARGIN

    def router(self, router: Router, networks: Sequence[DrawnNetwork]) -> None:
        lines = self._add(self._root, "path", stroke=_LINE, stroke_width=2, fill="none")
        joints = []
        top = self._y + _HEADING_HEIGHT
        if router.external_network:
            self._banner(f"external network {router.external_network}", "", _FAINT)
        self._banner(f"router {router.name}", ", ".join(router.external_addresses), _INK)
        for network in networks:
            joints.append(self._y + _HEADING_HEIGHT // 2)
            self.network(network)
        vertical = f"M{_ROUTER_LINE_X} {top}V{max(joints, default=self._y - _MARGIN)}"
        lines.set("d", vertical + "".join(f"M{_ROUTER_LINE_X} {y}H{_LEFT}" for y in joints))

    def network(self, network: DrawnNetwork) -> None:
        shown = network.tenants[:MOST_ON_A_NETWORK]
        height = _HEADING_HEIGHT + math.ceil(len(shown) / _COLUMNS) * (_BOX_HEIGHT + _GAP)
        width, top = _WIDTH - _MARGIN - _LEFT, self._y
        group = self._box(_LEFT, top, width, height, "#fafbfc", _LINE, network.name, network.id)
        notes = [counted(network.warm_ports, "warm port")] if network.warm_ports else []
        if network.egress_ip:
            notes.insert(0, f"leaves from {network.egress_ip}")
        if network.project:
            notes.append(f"project {network.project}")
        if hidden := len(network.tenants) - len(shown):
            notes.insert(0, f"{hidden} more not drawn")
        self._text(group, _LEFT + _GAP, top + 21, network.name, 40, font_weight="bold")
        right = "  ·  ".join([*notes, *network.ranges[:3]])
        self._text(group, _LEFT + width - _GAP, top + 21, right, 76, 12, _FAINT, text_anchor="end")
        for number, resource in enumerate(shown):
            row, column = divmod(number, _COLUMNS)
            x = _LEFT + _GAP + column * (_BOX_WIDTH + _GAP)
            self._resource(resource, x, top + _HEADING_HEIGHT + row * (_BOX_HEIGHT + _GAP))
        self._y += height + _GAP

    def finish(self) -> str:
        height = self._y + _MARGIN - _GAP
        self._background.set("height", str(height))
        size = {"width": _WIDTH, "height": height, "viewBox": f"0 0 {_WIDTH} {height}"}
        self._root.attrib |= {name: str(value) for name, value in size.items()}
        ElementTree.indent(self._root)
        return str(ElementTree.tostring(self._root, "us-ascii"), "ascii")

    def _banner(self, title: str, note: str, fill: str) -> None:
        width, top = _WIDTH - 2 * _MARGIN, self._y
        group = self._box(_MARGIN, top, width, _HEADING_HEIGHT, fill, fill, title)
        self._text(group, _MARGIN + _GAP, top + 21, title, 56, fill="white", font_weight="bold")
        self._text(
            group, _MARGIN + width - _GAP, top + 21, note, 56, 12, "white", text_anchor="end"
        )
        self._y += _HEADING_HEIGHT + _MARGIN

    def _resource(self, resource: DrawnResource, x: int, y: int) -> None:
        label, fill, stroke = _STYLES[resource.kind]
        facts = (
            resource.name,
            resource.id,
            resource.status,
            *resource.addresses,
            *resource.floating_ips,
        )
        is_active = resource.status == ACTIVE
        edge = stroke if is_active else _ALARM
        group = self._box(x, y, _BOX_WIDTH, _BOX_HEIGHT, fill, edge, *facts)
        self._text(group, x + 8, y + 18, resource.name, 30, 12, font_weight="bold")
        words = resource.addresses[:1]
        if not is_active:
            words.append(resource.status)
        elif resource.floating_ips:
            words.append(resource.floating_ips[0])
        elif resource.host:
            words.append(f"on {resource.host}")
        note = " ".join(words)
        self._text(group, x + 8, y + 35, note, 34, 11, _FAINT if is_active else _ALARM)
        self._text(group, x + _BOX_WIDTH - 6, y + 35, label, 4, 11, stroke, text_anchor="end")

    def _box(
        self, x: int, y: int, width: int, height: int, fill: str, stroke: str, *tooltip: str
    ) -> ElementTree.Element:
        group = self._add(self._root, "g")
        self._add(group, "title").text = "\n".join(map(printable, tooltip))
        size = {"x": x, "y": y, "width": width, "height": height}
        self._add(group, "rect", **size, rx=6, fill=fill, stroke=stroke)
        return group

    def _text(
        self,
        group: ElementTree.Element,
        x: int,
        y: int,
        text: str,
        most: int,
        size: int = 13,
        fill: str = _INK,
        **more: str,
    ) -> None:
        """Add a text. A long one loses its middle, since names differ at both ends."""
        if len(text) > most:
            tail = most // 4
            text = f"{text[: most - tail - 1]}…{text[-tail:]}"
        self._add(group, "text", x=x, y=y, font_size=size, fill=fill, **more).text = printable(text)

    def _add(self, parent: ElementTree.Element, tag: str, **fields: object) -> ElementTree.Element:
        named = {name.replace("_", "-"): str(value) for name, value in fields.items()}
        return ElementTree.SubElement(parent, tag, named)
