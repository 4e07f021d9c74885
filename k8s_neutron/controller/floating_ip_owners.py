"""Tells the floating IPs of Services or Ingresses what has become of their owners."""

from collections.abc import Callable
from dataclasses import dataclass

from k8s_neutron.cloud.neutron.floating_ip_tags import OwnerName
from k8s_neutron.controller.context import Context
from k8s_neutron.kube.client import find
from k8s_neutron.kube.ingress import Ingress
from k8s_neutron.kube.service import Service

_SECONDS_KEPT = 24 * 3600  # After a restore of etcd, people need time to apply what it has lost.


@dataclass(frozen=True)
class FloatingIpOwners:
    """The Services or the Ingresses of the cluster, looked up by UID."""

    context: Context
    kind: str  # SERVICE or INGRESS, as the garbage collector has them.
    cached: Callable[[str], Service | Ingress | None]

    def name_of(self, uid: str) -> OwnerName | None:
        owner = self.cached(uid)
        return OwnerName.of(self.kind.lower(), owner.namespace, owner.name) if owner else None

    def is_confirmed(self, uid: str) -> bool:
        """Return True if the API server, and not just the informer, has the owner."""
        owner = self.cached(uid)
        raw = find(self.context.kube, owner.path) if owner else None
        return raw is not None and raw["metadata"]["uid"] == uid

    def expiry_if_lost(self, uid: str) -> int | None:
        """Return until when to keep the address of an owner that is missing but not deleted."""
        if self.cached(uid) or self.context.gc.has_seen_deleted(self.kind, uid):
            return None
        return int(self.context.wall_clock()) + _SECONDS_KEPT
