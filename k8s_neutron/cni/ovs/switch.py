"""k8s-neutron's ports on plain OVS bridges. docs/formats.md defines their mark.

Each call is one transaction on a connection of its own. A standalone executable has no time for a
copy of the database, and VLANs must be set in the transaction that makes the port.
"""

import contextlib
import json
import socket
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from k8s_neutron.cni.ovs.definition import BridgePortSpec
from k8s_neutron.runtime.outcome import Outage, Problem

_OWNER = ["owner", "k8s-neutron/1"]
_SECONDS_FOR_ANSWER = 5
_SECONDS_BETWEEN_POLLS = 0.02


@dataclass(frozen=True)
class PortRow:
    """A row of OVSDB's table Port that has the mark."""

    uuid: str
    device: str


class Switch:
    """Sends single transactions to OVSDB. Each call raises an Outage if OVSDB does not answer."""

    def __init__(self, address: str) -> None:
        self._address = address

    def datapaths(self) -> dict[str, str]:
        """Return the datapath type of each bridge."""
        (found,) = self._transact(_select("Bridge", [], "name", "datapath_type"))
        return {row["name"]: row["datapath_type"] or "system" for row in found["rows"]}

    def settings(self) -> dict[str, str]:
        """Return the external ids of the switch itself, where OVN keeps its settings."""
        (found,) = self._transact(_select("Open_vSwitch", [], "external_ids"))
        return {key: value for row in found["rows"] for key, value in row["external_ids"][1]}

    def managers(self) -> list[str]:
        (found,) = self._transact(_select("Manager", [], "target"))
        return [row["target"] for row in found["rows"]]

    def rows(self) -> list[PortRow]:
        has_mark = ["external_ids", "includes", ["map", [_OWNER]]]
        (found,) = self._transact(_select("Port", [has_mark], "_uuid", "name"))
        return [PortRow(row["_uuid"][1], row["name"]) for row in found["rows"]]

    def is_free(self, bridge: str, ofport: int) -> bool:
        """Return True if no interface on the bridge has this OpenFlow port, or asks for it.

        OVS would renumber a port that has this number without having asked for it.
        """
        bridges, ports, interfaces = self._transact(
            _select("Bridge", [["name", "==", bridge]], "ports"),
            _select("Port", [], "_uuid", "interfaces"),
            _select("Interface", [], "_uuid", "name", "ofport", "ofport_request"),
        )
        port_ids = [port for row in bridges["rows"] for port in _members(row["ports"])]
        bridge_ports = [row for row in ports["rows"] if row["_uuid"] in port_ids]
        interface_ids = [uuid for row in bridge_ports for uuid in _members(row["interfaces"])]
        rows = [row for row in interfaces["rows"] if row["_uuid"] in interface_ids]
        return all(ofport not in (row["ofport"], row["ofport_request"]) for row in rows)

    def require_number(self, device: str, spec: BridgePortSpec) -> None:
        """Raise unless the device has the OpenFlow port that it has asked for.

        Of two devices that ask for one number at once, OVS gives one another number.
        """
        if spec.ofport:
            (found,) = self._transact(_select("Interface", [["name", "==", device]], "ofport"))
            if any(row["ofport"] != spec.ofport for row in found["rows"]):
                raise ofport_taken(spec)

    def plug(self, device: str, spec: BridgePortSpec, labels: Mapping[str, str]) -> None:
        interface: dict[str, Any] = {"name": device, "type": spec.interface_type}
        if spec.ofport:
            interface["ofport_request"] = spec.ofport
        if spec.ovn_port:
            interface["external_ids"] = ["map", [["iface-id", spec.ovn_port]]]
        vlans = {"vlan_mode": "trunk", "trunks": ["set", spec.trunks]}
        port = {
            "name": device,
            "interfaces": ["named-uuid", "interface"],
            "external_ids": ["map", [_OWNER, *labels.items()]],
            **(vlans if spec.tag is None else {"vlan_mode": "access", "tag": spec.tag}),
        }
        *_, joined = self._transact(
            {"op": "insert", "table": "Interface", "row": interface, "uuid-name": "interface"},
            {"op": "insert", "table": "Port", "row": port, "uuid-name": "port"},
            _change_ports([["name", "==", spec.bridge]], "insert", ["named-uuid", "port"]),
        )
        if not joined["count"]:  # OVSDB has dropped the two rows, which nothing refers to.
            raise no_bridge(spec.bridge)

    def obstacle_of(self, device: str) -> str | None:
        """Return why OVS does not forward the device's frames, or None if it does."""
        (found,) = self._transact(_select("Interface", [["name", "==", device]], "ofport", "error"))
        for row in found["rows"]:
            has_number = any(ofport > 0 for ofport in _members(row["ofport"]))
            cause = next(iter(_members(row["error"])), "ovs-vswitchd has not taken it")
            return None if has_number else str(cause)
        return "it is on no bridge"

    def error_of(self, device: str) -> str | None:
        """Return why ovs-vswitchd has refused the device, if it has."""
        (found,) = self._transact(_select("Interface", [["name", "==", device]], "error"))
        errors = [str(error) for row in found["rows"] for error in _members(row["error"])]
        return errors[0] if errors else None

    def await_forwarding(self, device: str, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while obstacle := self.obstacle_of(device):
            if time.monotonic() > deadline:
                message = f"OVS does not serve {device}: {obstacle}. Check Open vSwitch."
                raise Outage("NotPlugged", message)
            time.sleep(_SECONDS_BETWEEN_POLLS)

    def unplug(self, row: PortRow) -> None:
        port = ["uuid", row.uuid]
        self._transact(_change_ports([["ports", "includes", port]], "delete", port))

    def _transact(self, *operations: Mapping[str, Any]) -> list[Any]:
        request = {"method": "transact", "params": ["Open_vSwitch", *operations], "id": 0}
        try:
            answer = self._exchange(json.dumps(request).encode())
        except OSError:
            fix = "Start Open vSwitch, or set [os_vif_ovs] ovsdb_connection."
            raise Outage(
                "OvsUnavailable", f"OVSDB does not answer at {self._address}. {fix}"
            ) from None
        results: list[Any] = answer.get("result") or [answer]
        for result in results:
            if result and result.get("error"):
                cause = result.get("details") or result["error"]
                raise Problem("OvsRefused", f"OVSDB refuses: {cause}")
        return results

    def _exchange(self, request: bytes) -> Any:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(_SECONDS_FOR_ANSWER)
            connection.connect(self._address.removeprefix("unix:"))
            connection.sendall(request)
            received = b""
            while chunk := connection.recv(1 << 20):
                received += chunk
                with contextlib.suppress(ValueError):  # The answer ends where its JSON is whole.
                    return json.loads(received)
        raise ConnectionResetError


def no_bridge(name: str) -> Problem:
    fix = f"Create it, or have the pod request the resource ovs-cni.network.kubevirt.io/{name}."
    return Problem("NoBridge", f"This node has no bridge {name}. {fix}")


def ofport_taken(spec: BridgePortSpec) -> Problem:
    message = f"The OpenFlow port {spec.ofport} of {spec.bridge} is taken."
    return Problem("OfportTaken", f'{message} Choose another "ofport_request".')


def _select(table: str, where: list[Any], *columns: str) -> dict[str, Any]:
    return {"op": "select", "table": table, "where": where, "columns": columns}


def _change_ports(where: list[Any], how: str, port: list[str]) -> dict[str, Any]:
    return {"op": "mutate", "table": "Bridge", "where": where, "mutations": [["ports", how, port]]}


def _members(value: Any) -> list[Any]:
    """Return the members of an OVSDB set. OVSDB writes a set of one as that member alone."""
    return list(value[1]) if isinstance(value, list) and value[0] == "set" else [value]
