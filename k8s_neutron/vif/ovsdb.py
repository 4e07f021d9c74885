"""A live view of the node's OVSDB. os-vif makes and removes the rows."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ovs import poller
from ovs.db import idl
from ovsdbapp.backend.ovs_idl import idlutils

from k8s_neutron.runtime.outcome import Outage

_COLUMNS = {
    "Bridge": ["name", "datapath_type", "ports"],
    "Port": ["name", "tag"],
    "Interface": ["name", "external_ids", "error"],
}
_RECONNECT_MILLISECONDS = 1000
_INSTANCE = "vm-uuid"


@dataclass(frozen=True)
class InterfaceRow:
    """The part of a row of OVSDB's table Interface that the daemon reads."""

    name: str
    port: str | None
    instance: str | None  # The row's owner: a VM's UUID, or k8s-neutron's mark.
    installed: bool
    error: str | None


class Ovsdb:
    """Keeps a copy of the bridges, ports and interfaces. A read of a stale copy is an Outage."""

    def __init__(self, address: str, on_change: Callable[[], object]) -> None:
        self._address = address
        self._on_change = on_change
        self._lock = threading.Lock()
        self._idl: Any = None
        self._parsed: dict[str, InterfaceRow] = {}
        self._parsed_at: int | None = None
        self.has_answered = threading.Event()

    def run(self, stopping: threading.Event) -> None:
        """Follow the database until the process stops, and call on_change after each change."""
        while self._idl is None:
            try:
                self._idl = self._open()
            except Exception:  # The library's choice of type depends on its version.
                if stopping.wait(0.5):
                    return
        while not stopping.is_set():
            with self._lock:
                has_changed = self._idl.run()
            if has_changed:
                self.has_answered.set()
                self._on_change()
            waiter = poller.Poller()
            self._idl.wait(waiter)
            waiter.timer_wait(_RECONNECT_MILLISECONDS)
            waiter.block()

    @property
    def last_error(self) -> str | None:
        view = self._idl
        if view and view._session.is_connected() and view.state == view.IDL_S_MONITORING:
            return None
        fix = "Start Open vSwitch, or set [os_vif_ovs] ovsdb_connection."
        return f"OVSDB does not answer at {self._address}. {fix}"

    def rows(self) -> list[InterfaceRow]:
        with self._lock:
            return list(self._interfaces().values())

    def row(self, name: str) -> InterfaceRow | None:
        with self._lock:
            return self._interfaces().get(name)

    def datapath_of(self, bridge: str) -> str | None:
        """Return the bridge's datapath type, or None if there is no such bridge."""
        with self._lock:
            row = self._find("Bridge", bridge)
            return None if row is None else str(row.datapath_type or "system")

    def vlan_of(self, name: str) -> int | None:
        with self._lock:
            row = self._find("Port", name)
            return None if row is None else next(iter(row.tag), None)

    def bridge_of(self, name: str) -> str | None:
        with self._lock:
            for bridge in self._table("Bridge"):
                if any(port.name == name for port in bridge.ports):
                    return str(bridge.name)
            return None

    def replace_instance(self, name: str, old: str, new: str) -> None:
        """Ask OVSDB to change a row's owner, without waiting. The caller looks again later."""
        with self._lock:
            for row in self._table("Interface"):
                if row.name == name and row.external_ids.get(_INSTANCE) == old:
                    change = idl.Transaction(self._idl)
                    row.verify("external_ids")
                    row.external_ids = {**row.external_ids, _INSTANCE: new}
                    change.commit()
                    return

    def _interfaces(self) -> dict[str, InterfaceRow]:
        """Return the rows by name. The library is slow, so they are read once for each change."""
        table = self._table("Interface")
        if self._parsed_at != self._idl.change_seqno:
            self._parsed = {row.name: row for row in map(_parse, table)}
            self._parsed_at = self._idl.change_seqno
        return self._parsed

    def _find(self, table: str, name: str) -> Any:
        """Return the row of that name, or None. Each of these tables has unique names."""
        return next((row for row in self._table(table) if row.name == name), None)

    def _table(self, name: str) -> Any:
        if last_error := self.last_error:
            raise Outage("OvsUnavailable", last_error)
        return self._idl.tables[name].rows.values()

    def _open(self) -> Any:
        schema = idlutils.get_schema_helper(self._address, "Open_vSwitch")
        for table, columns in _COLUMNS.items():
            schema.register_columns(table, columns)
        view = idl.Idl(self._address, schema)
        _reconnect_soon(view)
        return view


def _reconnect_soon(view: Any) -> None:
    """Shorten the library's pause of up to 8 s, since pods would wait as long."""
    view._session.reconnect.set_backoff(_RECONNECT_MILLISECONDS // 4, _RECONNECT_MILLISECONDS)


def _parse(row: Any) -> InterfaceRow:
    ids = row.external_ids
    return InterfaceRow(
        name=row.name,
        port=ids.get("iface-id"),
        instance=ids.get(_INSTANCE),
        installed=ids.get("ovn-installed") == "true",
        error=next(iter(row.error), None),
    )
