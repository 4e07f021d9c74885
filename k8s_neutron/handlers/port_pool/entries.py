"""The entries of warm ports in their node's ConfigMap.

An entry says that no pod has ever had the port. It is written once, and taken out before a pod
gets the port. Each write names the version that it changes, so none that comes late can undo that.
"""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence

from k8s_neutron.cloud.neutron.ports import Port
from k8s_neutron.controller.signing_key import SigningKey
from k8s_neutron.kube.client import Kube, KubeError, find
from k8s_neutron.kube.cluster import CONFIG_MAPS
from k8s_neutron.kube.informer import Informer
from k8s_neutron.kube.node import WARM_ENTRY, Node, NodeMap, node_map_name
from k8s_neutron.runtime.locks import KeyedLocks
from k8s_neutron.runtime.outcome import Outage, Problem
from k8s_neutron.runtime.reasons import Reason
from k8s_neutron.vif.model import Interface

_TRIES = 3
_SECONDS_OF_DISTRUST = 60


class PortPoolEntries:
    """Whoever calls it for a node holds that node's lock."""

    def __init__(
        self, kube: Kube, maps: Informer[NodeMap], key: SigningKey, clock: Callable[[], float]
    ) -> None:
        self._clock = clock
        self._failed_at: dict[str, float] = {}  # By name.
        self._kube = kube
        self._maps = maps
        self._key = key
        self._locks = KeyedLocks()
        self._newer: dict[str, NodeMap] = {}  # What the watch may have yet to show.

    def lock(self, node_uid: str) -> threading.RLock:
        return self._locks.of(node_uid)

    def entries(self, node: Node) -> dict[str, bool]:
        """For each port's id, whether its entry is really ours."""
        name = node_map_name(node.name)
        if name in self._newer and self._newer[name] != self._maps.get(name):
            self._read(node)
        else:
            self._newer.pop(name, None)
        warm = self._shelf(node).warm
        return {each: bool(self._key.warm_interface(warm[each], node.name, each)) for each in warm}

    def misdescribes(self, node: Node, port: Port) -> bool:
        """Whether its entry names addresses or a VLAN that it does not have. This needs no lock."""
        offered = self._key.warm_interface(
            self._shelf(node).warm.get(port.id, ""), node.name, port.id
        )
        if offered is None:
            return False
        now = port.mac, port.binding.vlan, {each for _, each in port.addresses}
        return (offered.mac, offered.vlan, set(offered.bare_addresses)) != now

    def has_entries(self, node: Node) -> bool:
        """As the watch has it. This needs no lock."""
        found = self._maps.get(node_map_name(node.name))
        return bool(found and found.warm)

    def has_failed_lately(self, node: Node) -> bool:
        """This needs no lock either, which a write that hangs may hold."""
        failed_at = self._failed_at.get(node_map_name(node.name), float("-inf"))
        return self._clock() - failed_at < _SECONDS_OF_DISTRUST

    def offer(self, node: Node, interface: Interface) -> None:
        self._insist(node, {interface.port: self._key.sign_warm(node.name, interface)})

    def withdraw(self, node: Node, port_ids: Iterable[str]) -> None:
        self._insist(node, dict.fromkeys(port_ids))

    def take_one(self, node: Node, port_ids: Sequence[str]) -> str | None:
        """The first that is on offer, which it then is no longer."""
        for _ in range(_TRIES):
            warm = self._shelf(node).warm
            ours = (e for e in port_ids if self._key.warm_interface(warm.get(e, ""), node.name, e))
            if (port_id := next(ours, None)) is None or self._write(node, {port_id: None}):
                return port_id
        return None

    def _insist(self, node: Node, change: Mapping[str, str | None]) -> None:
        if not any(self._write(node, change) for _ in range(_TRIES)):
            name = node_map_name(node.name)
            raise Outage(Reason.KUBERNETES_UNAVAILABLE, f"The ConfigMap {name} keeps changing.")

    def _write(self, node: Node, change: Mapping[str, str | None]) -> bool:
        """False if someone else has been quicker."""
        shelf = self._shelf(node)
        data = {WARM_ENTRY + port_id: text for port_id, text in change.items()}
        try:
            if shelf.version:
                metadata = {**node.map_metadata, "resourceVersion": shelf.version}
                path = f"{CONFIG_MAPS}/{shelf.name}"
                raw = self._kube.patch(path, {"metadata": metadata, "data": data})
            elif all(data.values()):
                raw = self._kube.create(CONFIG_MAPS, {"metadata": node.map_metadata, "data": data})
            else:
                return True
        except Problem as error:
            if not isinstance(error, KubeError) or error.status not in (404, 409):
                self._failed_at[shelf.name] = self._clock()
                raise
            self._read(node)
            return False
        self._failed_at.pop(shelf.name, None)
        self._newer[shelf.name] = NodeMap.parse(raw)
        return True

    def _read(self, node: Node) -> None:
        name = node_map_name(node.name)
        raw = find(self._kube, f"{CONFIG_MAPS}/{name}")
        self._newer[name] = NodeMap.parse(raw) if raw else NodeMap(name, (), None)

    def _shelf(self, node: Node) -> NodeMap:
        name = node_map_name(node.name)
        return self._newer.get(name) or self._maps.get(name) or NodeMap(name, (), None)
