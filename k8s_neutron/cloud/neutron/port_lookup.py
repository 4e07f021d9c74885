"""Finds cached ports by address or by id, without a search through all of them."""

import threading

from k8s_neutron.cloud.neutron.ports import OwnedPorts, Port


class PortLookup:
    """A second view of an OwnedPorts, which is updated for each owner whose ports change."""

    def __init__(self, ports: OwnedPorts) -> None:
        self._ports = ports
        self._lock = threading.Lock()
        self._by_owner: dict[str, tuple[Port, ...]] = {}
        # A key is an address or a port's id. Networks can overlap, so an address can have several.
        self._by_key: dict[str, tuple[Port, ...]] = {}
        ports.subscribe(self._update)
        for owner in ports.owners():
            self._update(owner)

    def with_address(self, address: str) -> tuple[Port, ...]:
        return self._by_key.get(address, ())

    def with_id(self, port_id: str) -> tuple[Port, ...]:
        return self._by_key.get(port_id, ())

    def _update(self, owner: str) -> None:
        with self._lock:
            before, now = self._by_owner.pop(owner, ()), self._ports.cached(owner)
            if now:
                self._by_owner[owner] = now
            # Each key is written once, so a reader never misses a port that stays.
            for key in {key for port in (*before, *now) for key in _keys(port)}:
                others = (port for port in self._by_key.get(key, ()) if port not in before)
                current = (port for port in now if key in _keys(port))
                if ports := (*others, *current):
                    self._by_key[key] = ports
                else:
                    self._by_key.pop(key, None)


def _keys(port: Port) -> tuple[str, ...]:
    return port.id, *(address for _, address in port.addresses)
