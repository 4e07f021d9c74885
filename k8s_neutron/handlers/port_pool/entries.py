"""Reads and writes the entries of warm ports in their node's ConfigMap.

An entry says that no pod has ever had the port. An entry is added once, and is removed before a
pod gets the port. Each write names the version that it changes, so no late write can undo that.
"""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from k8s_neutron.cloud.neutron.ports import Port
from k8s_neutron.controller.signing_key import SigningKey
from k8s_neutron.kube.client import Kube, KubeError, find
from k8s_neutron.kube.cluster import CONFIG_MAPS
from k8s_neutron.kube.informer import Informer
from k8s_neutron.kube.node import WARM_ENTRY, Node, NodeMap, node_map_name
from k8s_neutron.runtime.locks import KeyedLocks
from k8s_neutron.runtime.outcome import Outage, Problem
from k8s_neutron.runtime.reasons import Reason
from k8s_neutron.vif.annotation import WarmEntry

_TRIES = 3
_SECONDS_AFTER_FAILURE = 60


class _EntryText(NamedTuple):
    """All that decides what an entry of one node says."""

    port_id: str
    text: str
    key_id: str


class PortPoolEntries:
    """The entries on all nodes. Callers hold lock(node.uid), unless a method says otherwise."""

    def __init__(
        self, kube: Kube, maps: Informer[NodeMap], key: SigningKey, clock: Callable[[], float]
    ) -> None:
        self._kube = kube
        self._maps = maps
        self._key = key
        self._clock = clock
        self._locks = KeyedLocks()
        # Both are by the ConfigMap's name.
        self._failed_at: dict[str, float] = {}
        self._ahead_of_watch: dict[str, NodeMap] = {}
        # Each step for a node would otherwise check all of its signatures.
        self._decoded: dict[str, dict[_EntryText, WarmEntry | None]] = {}  # By the Node's UID.

    def lock(self, node_uid: str) -> threading.RLock:
        return self._locks.of(node_uid)

    def verify(self, node: Node) -> dict[str, bool]:
        """Return for the port id of each entry whether the entry's signature is valid."""
        name = node_map_name(node.name)
        if name in self._ahead_of_watch and self._ahead_of_watch[name] != self._maps.get(name):
            self._fetch(node)
        else:
            self._ahead_of_watch.pop(name, None)
        node_map = self._latest(node)
        decoded = {
            self._text(node_map, port_id): self._decode(node, node_map, port_id)
            for port_id in node_map.warm
        }
        self._decoded[node.uid] = decoded
        return {text.port_id: bool(entry) for text, entry in decoded.items()}

    def forget(self, node_uid: str) -> None:
        self._decoded.pop(node_uid, None)

    def is_outdated(self, node: Node, port: Port) -> bool:
        """Return True if the port's entry names other addresses or another VLAN. Needs no lock."""
        entry = self._decode(node, self._latest(node), port.id)
        if entry is None:
            return False
        actual = port.mac, port.binding.vlan, {address for _, address in port.addresses}
        interface = entry.interface
        return (interface.mac, interface.vlan, set(interface.bare_addresses)) != actual

    def with_own_key(self, node: Node) -> dict[str, WarmEntry]:
        """Return by port id the valid entries that no former key has signed. Needs no lock."""
        return self._with_own_key(node, self._latest(node))

    def has_any(self, node: Node) -> bool:
        """Return True if the watch shows an entry on the node. Needs no lock."""
        node_map = self._maps.get(node_map_name(node.name))
        return bool(node_map and node_map.warm)

    def has_failed_lately(self, node: Node) -> bool:
        """Return True just after a failed write. Needs no lock, which a hanging write may hold."""
        failed_at = self._failed_at.get(node_map_name(node.name), float("-inf"))
        return self._clock() - failed_at < _SECONDS_AFTER_FAILURE

    def add(self, node: Node, entry: WarmEntry) -> None:
        self._write(node, {entry.interface.port: self._key.sign_warm(node.name, entry)})

    def revise(self, node: Node, entries: Iterable[WarmEntry]) -> None:
        """Replace those of these entries that are still there. A conflict changes nothing."""
        node_map = self._latest(node)
        present = self._with_own_key(node, node_map)
        changes = {
            entry.interface.port: self._key.sign_warm(node.name, entry)
            for entry in entries
            if entry.interface.port in present
        }
        if changes:
            self._try_write(node, node_map, changes)

    def remove(self, node: Node, port_ids: Iterable[str]) -> None:
        self._write(node, dict.fromkeys(port_ids))

    def take_first(self, node: Node, port_ids: Sequence[str]) -> str | None:
        """Remove the first valid entry that one of these ports has, and return that port's id."""
        for _ in range(_TRIES):
            node_map = self._latest(node)
            with_entry = (port_id for port_id in port_ids if self._decode(node, node_map, port_id))
            if (port_id := next(with_entry, None)) is None:
                return None
            if self._try_write(node, node_map, {port_id: None}):
                return port_id
        return None

    def _with_own_key(self, node: Node, node_map: NodeMap) -> dict[str, WarmEntry]:
        return {
            port_id: entry
            for port_id, text in node_map.warm.items()
            if (entry := self._decode(node, node_map, port_id)) and self._key.is_by_own_key(text)
        }

    def _decode(self, node: Node, node_map: NodeMap, port_id: str) -> WarmEntry | None:
        """Return what the port's entry says, or None if it is missing or wrongly signed."""
        text, decoded = self._text(node_map, port_id), self._decoded.setdefault(node.uid, {})
        if text not in decoded:
            decoded[text] = self._key.warm_entry(text.text, node.name, port_id)
        return decoded[text]

    def _text(self, node_map: NodeMap, port_id: str) -> _EntryText:
        return _EntryText(port_id, node_map.warm.get(port_id, ""), self._key.id)

    def _write(self, node: Node, changes: Mapping[str, str | None]) -> None:
        for _ in range(_TRIES):
            if self._try_write(node, self._latest(node), changes):
                return
        name = node_map_name(node.name)
        raise Outage(Reason.KUBERNETES_UNAVAILABLE, f"The ConfigMap {name} keeps changing.")

    def _try_write(self, node: Node, node_map: NodeMap, changes: Mapping[str, str | None]) -> bool:
        """Set entries by port id, or remove them with None. Return False after a conflict."""
        data = {WARM_ENTRY + port_id: text for port_id, text in changes.items()}
        try:
            if node_map.version:
                metadata = {**node.map_metadata, "resourceVersion": node_map.version}
                path = f"{CONFIG_MAPS}/{node_map.name}"
                raw = self._kube.patch(path, {"metadata": metadata, "data": data})
            elif all(data.values()):
                raw = self._kube.create(CONFIG_MAPS, {"metadata": node.map_metadata, "data": data})
            else:
                return True  # A missing ConfigMap has no entry to remove.
        except Problem as error:
            if not isinstance(error, KubeError) or error.status not in (404, 409):
                self._failed_at[node_map.name] = self._clock()
                raise
            self._fetch(node)
            return False
        self._failed_at.pop(node_map.name, None)
        self._ahead_of_watch[node_map.name] = NodeMap.parse(raw)
        return True

    def _fetch(self, node: Node) -> None:
        name = node_map_name(node.name)
        raw = find(self._kube, f"{CONFIG_MAPS}/{name}")
        self._ahead_of_watch[name] = NodeMap.parse(raw) if raw else NodeMap(name, (), None)

    def _latest(self, node: Node) -> NodeMap:
        """Return the newest known version of the node's ConfigMap, or else an empty one."""
        name = node_map_name(node.name)
        return self._ahead_of_watch.get(name) or self._maps.get(name) or NodeMap(name, (), None)
