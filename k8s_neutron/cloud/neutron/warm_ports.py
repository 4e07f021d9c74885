"""Ports that are bound to a node before any pod needs them. docs/formats.md defines their mark."""

import hashlib
import json
from dataclasses import replace

from k8s_neutron.cloud.cache import ResourceCache
from k8s_neutron.cloud.mark import OwnedResources, age
from k8s_neutron.cloud.neutron import ports
from k8s_neutron.cloud.neutron.networks import Placement
from k8s_neutron.cloud.neutron.port_binder import PortBinder
from k8s_neutron.cloud.neutron.ports import WARM, Port
from k8s_neutron.cloud.session import Json

_NAME_PREFIX = "k8s-neutron-warm-"


def pool_key(node_uid: str, placement: Placement) -> str:
    """The owner in the mark. Ports with the same one can stand in for each other."""
    subnets, groups = sorted(placement.subnet_ids), sorted(placement.group_ids)
    facts = json.dumps([placement.network_id, subnets, groups, placement.is_isolated])
    return f"{node_uid}/{hashlib.sha256(facts.encode()).hexdigest()[:16]}"


def node_of(pool: str) -> str:
    return pool.partition("/")[0]


class WarmPorts(ResourceCache[Port]):
    """By id, with those that pods have been promised and that still have this mark."""

    def __init__(self, owned: OwnedResources, binder: PortBinder) -> None:
        super().__init__()
        self._binder = binder
        self._owned = owned

    def resync(self, listing: ports.PortListing) -> None:
        found = filter(None, map(self._parse, sorted(listing.raws, key=age)))
        self._resync(lambda: ((port.id, port) for port in found), listing.began_at)

    def look_for(self, pool: str) -> None:
        for port in filter(None, map(self._parse, self._owned.fetch("port", WARM, pool))):
            self._store(port.id, (port,))

    def read(self, port_id: str) -> Port | None:
        """None if it is gone, or no longer a warm port of ours."""
        raw = ports.read(self._owned.neutron, port_id)
        port = self._parse(raw) if raw else None
        self._store(port_id, (port,) if port else None)
        return port

    def create(self, pool: str, node: str, host: str, placement: Placement) -> Port:
        name = _NAME_PREFIX + node
        port = ports.create(self._owned, self._binder, WARM, pool, name, host, placement)
        self._store(port.id, (port,))
        return port

    def lacks_tags(self, port: Port) -> bool:
        return not self._owned.has_tags(port.tags)

    def ensure_tags(self, port: Port) -> None:
        tags = self._owned.ensure_tags("port", port.id, port.tags)
        self._revise(port.id, lambda each: replace(each, tags=tags))

    def delete(self, port_id: str) -> None:
        self._binder.delete_if_exists(port_id)
        self.forget(port_id)

    def forget(self, port_id: str) -> None:
        self._store(port_id, None)

    def _parse(self, raw: Json) -> Port | None:
        pool = ports.owner_of(self._owned, raw, WARM)
        return Port.parse(raw, pool, self._binder) if pool else None
