"""Ports that are bound to a node before any pod needs them. docs/formats.md defines their mark."""

import hashlib
import json
from dataclasses import replace

from k8s_neutron.cloud.cache_index import CacheIndex
from k8s_neutron.cloud.mark import OwnedResources
from k8s_neutron.cloud.neutron.networks import Placement
from k8s_neutron.cloud.neutron.port_binder import PortBinder
from k8s_neutron.cloud.neutron.ports import WARM, OwnedPorts, Port
from k8s_neutron.cloud.owner_keys import key_in

_NAME_PREFIX = "k8s-neutron-warm-"


def pool_key(node_uid: str, placement: Placement) -> str:
    """Return the owner in a warm port's mark. Ports with the same one are interchangeable."""
    return f"{node_uid}/{placement_digest(placement)}"


def placement_digest(placement: Placement) -> str:
    subnets, groups = sorted(placement.subnet_ids), sorted(placement.group_ids)
    facts = json.dumps([placement.network_id, subnets, groups, placement.is_isolated])
    return key_in(placement.project, hashlib.sha256(facts.encode()).hexdigest()[:16])


def placement_digest_of(pool: str) -> str:
    return pool.partition("/")[2]


def node_of(pool: str) -> str:
    """Return the UID of the pool's Node."""
    return pool.partition("/")[0]


def warm_port_name(node_name: str) -> str:
    return _NAME_PREFIX + node_name


class WarmPorts(OwnedPorts):
    """The warm ports, with those that are promised to a pod and still have a warm port's mark.

    A port's owner is its pool. Pods take the ports of one pool at the same time, so the cache
    holds each port under its own id.
    """

    def __init__(self, owned: OwnedResources, binder: PortBinder) -> None:
        super().__init__(owned, binder, WARM)
        self.by_scope = CacheIndex(
            self, lambda port: [port.network_id, node_of(port.owner), port.owner]
        )

    def fetch(self, owner: str) -> tuple[Port, ...]:
        """Ask Neutron for a pool's ports, and add them to the cache."""
        found = self._search(owner)
        for port in found:
            self._store(port.id, (port,))
        return found

    def read(self, port_id: str) -> Port | None:
        """Read one port. Return None if it is gone, or is no warm port of this cluster any more."""
        raw = self._read(port_id)
        if raw and (pool := self._owner_of(raw)):
            port = self._parse(raw, pool)
            self._store(port_id, (port,))
            return port
        self.forget(port_id)
        return None

    def ensure_tags(self, port: Port) -> None:
        tags = self._owned.ensure_tags("port", port.id, port.tags, port.project)
        self._revise(port.id, lambda cached: replace(cached, tags=tags))

    def forget(self, port_id: str) -> None:
        self._store(port_id, None)

    def _key(self, port: Port) -> str:
        return port.id

    def _project_of(self, key: str) -> str:
        return next((port.project for port in self.cached(key)), "")

    def _note_create(self, owner: str) -> tuple[Port, ...]:
        """Record nothing, since the caller fetches a pool again after a create without answer."""
        return ()
