"""Keeps the floating IP of a Service or Ingress that is gone, and returns it to a successor.

An address cannot be had again once it is deleted. So if its owner is missing and nobody has seen
that owner's deletion, the address is kept for a while, and returns to an object of the same name.
"""

import logging
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain

from k8s_neutron.cloud.neutron import floating_ip_tags
from k8s_neutron.cloud.neutron.floating_ip_client import FloatingIpClient
from k8s_neutron.cloud.neutron.floating_ip_model import (
    KEPT,
    FloatingIp,
    FloatingIpOwner,
    FloatingIpSpec,
    OwnerLookup,
)
from k8s_neutron.cloud.neutron.floating_ip_tags import OwnerName
from k8s_neutron.runtime.errors import try_all
from k8s_neutron.runtime.locks import KeyedLocks
from k8s_neutron.runtime.outcome import Outage
from k8s_neutron.runtime.reasons import Reason

LOG = logging.getLogger(__name__)


class KeptFloatingIps:
    """The floating IPs that have outlived their owners.

    Without an OwnerLookup, as for pods, every owner counts as alive and nothing is kept.
    """

    def __init__(
        self, client: FloatingIpClient, locks: KeyedLocks, owners: OwnerLookup | None
    ) -> None:
        self._client = client
        self._locks = locks  # The key is the UID of the address's last owner.
        self._owners = owners
        # Those of Services and Ingresses, by project, as last listed.
        self._expiring: dict[str, list[FloatingIp]] = {}

    def name_of(self, uid: str) -> OwnerName | None:
        return self._owners.name_of(uid) if self._owners else None

    def is_alive(self, uid: str) -> bool:
        return self._owners is None or self._owners.name_of(uid) is not None

    def expiry_if_lost(self, uid: str) -> int | None:
        return self._owners.expiry_if_lost(uid) if self._owners else None

    def keep_until(self, floating: FloatingIp, expiry: int) -> None:
        """Detach the address, and keep it until this time, in seconds since 1970."""
        # The tag comes first, since a kept address without it would stay for ever.
        self._client.ensure_tags(floating, floating.owner_name, expiry)
        self._client.detach_and_remark(floating, KEPT, str(floating.owner))
        name = floating.owner_name or floating.owner
        LOG.warning("Detached the floating IP %s, and keeping it for %s", floating.address, name)

    def note_listing(self, project: str, listed: Iterable[FloatingIp]) -> None:
        self._expiring[project] = [floating for floating in listed if floating.expiry is not None]

    def delete_expired(self, now: float) -> None:
        expiring = chain.from_iterable(self._expiring.copy().values())
        due = [floating for floating in expiring if (floating.expiry or 0) <= now]
        try_all(partial(self._delete_if_unchanged, floating) for floating in due)

    def fetch_in_namespace(self, owner: FloatingIpOwner) -> list[FloatingIp]:
        """Return the addresses that were created for objects of the owner's kind and namespace."""
        if (name := self.name_of(owner.uid)) is None:
            return []
        found = []
        tag = floating_ip_tags.namespace_tag(name.namespace)
        for floating in self._client.search_beside(owner.uid, tags=tag):
            last = floating.owner_name
            if last and (last.kind, last.namespace) == (name.kind, name.namespace):
                found.append(floating)
        return found

    def inherit(
        self,
        in_namespace: Sequence[FloatingIp],
        owner: FloatingIpOwner,
        spec: FloatingIpSpec,
        purpose: str,
    ) -> FloatingIp | None:
        """Give the owner the address that its predecessor has left, or a left one that it names."""
        name = self.name_of(owner.uid)
        for left in in_namespace:
            is_meant = left.address == spec.address if spec.address else left.owner_name == name
            if not is_meant or left.network_id != spec.network_id:
                continue
            if self._may_take(left, owner) and (taken := self._take(left, owner, purpose)):
                LOG.info("Returned the floating IP %s to %s", left.address, name)
                return taken
        return None

    def _may_take(self, left: FloatingIp, owner: FloatingIpOwner) -> bool:
        if left.owner != owner.uid and self.is_alive(str(left.owner)):
            return False
        if left.is_kept and left.port_id:  # Someone has attached the address by hand.
            return False
        return owner.takes_kept or not left.is_kept_for_good

    def _take(self, left: FloatingIp, owner: FloatingIpOwner, purpose: str) -> FloatingIp | None:
        """Give the address the owner's mark. Return None if it is gone or has changed hands."""
        with self._locks.of(str(left.owner)):
            # If the informer lags, this owner is the predecessor, and the missing one is alive.
            if not (self._owners and self._owners.is_confirmed(owner.uid)):
                raise Outage(Reason.KUBERNETES_UNAVAILABLE, "The watch lags behind the API server.")
            for current in self._client.search(left.project, id=left.id):
                if (current.id, current.owner) == (left.id, left.owner):
                    return self._client.detach_and_remark(left, purpose, owner.uid)
        return None

    def _delete_if_unchanged(self, expired: FloatingIp) -> None:
        """Delete the address, unless someone has attached it by hand or its owner is back."""
        with self._locks.of(str(expired.owner)):
            is_unused = not expired.port_id and not self.is_alive(str(expired.owner))
            if is_unused and expired in self._client.search(expired.project, id=expired.id):
                self._client.delete_if_exists(expired)
                LOG.info("Deleted the floating IP %s, which had expired", expired.address)
