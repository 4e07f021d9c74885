"""Gives a Service, an Ingress or a pod its floating IP: a new one, or one that is on offer."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial

from k8s_neutron.cloud.mark import SERVICE, OwnedResources
from k8s_neutron.cloud.neutron.floating_ip_client import FloatingIpClient
from k8s_neutron.cloud.neutron.floating_ip_model import (
    KEPT,
    FloatingIp,
    FloatingIpOwner,
    FloatingIpSpec,
    OwnerLookup,
    PermitChecker,
    UnavailableError,
)
from k8s_neutron.cloud.neutron.kept_floating_ips import KeptFloatingIps
from k8s_neutron.cloud.projects_cache import ProjectsCache
from k8s_neutron.cloud.session import CloudError
from k8s_neutron.config.services import FLOATING_OPTION

LOG = logging.getLogger(__name__)


class FloatingIps(ProjectsCache[FloatingIp]):
    """The floating IPs of one kind of owner: those with an owner's mark, and any on its ports."""

    def __init__(
        self,
        owned: OwnedResources,
        is_offered: Callable[[str], bool],
        purpose: str = SERVICE,
        field: str = "loadBalancerIP",
        *,
        owners: OwnerLookup | None = None,
        permits: PermitChecker | None = None,
    ) -> None:
        """Messages quote the field as the place where users name an address.

        Pods need no OwnerLookup, since their addresses belong to ports. Ingresses need no permits,
        since they can neither name nor keep an address.
        """
        super().__init__(owned)
        self._purpose = purpose
        self._purposes = (SERVICE, KEPT) if purpose == SERVICE else (purpose,)
        self._field = field
        self._is_offered = is_offered
        self._permits = permits
        # Takes an owner, and the number of addresses that its namespace keeps for no object.
        self.reserve: Callable[[FloatingIpOwner, int], AbstractContextManager[None]]
        self.reserve = lambda owner, kept: nullcontext()
        self._client = FloatingIpClient(owned)
        self._locks = owned.neutron.floating_ip_locks
        self._kept = KeptFloatingIps(self._client, self._locks, owners)

    def resync(self, owners_by_port: Mapping[str, str], *, may_be_missing: bool = False) -> None:
        """List the floating IPs. With may_be_missing, a cloud without their API has none."""
        self._resync_projects("floating IPs", partial(self._list, owners_by_port, may_be_missing))

    def delete_expired(self, now: float) -> None:
        """Delete the addresses whose lost Service or Ingress has not come back in time."""
        self._kept.delete_expired(now)

    def attached_to(self, owner: FloatingIpOwner) -> list[str]:
        """Return the addresses on the owner's ports that have our mark or are on offer."""
        known = self.cached(owner.uid) if self.is_listed else self._fetch(owner)
        return [
            floating.address
            for floating in known
            if floating.port_id and (floating.owner or self._may_borrow(floating))
        ]

    def has_ours(self, owner: FloatingIpOwner) -> bool:
        """Return True if the owner may have a floating IP other than one attached by hand."""
        known = self.cached(owner.uid)
        is_any_ours = not known or any(self._is_ours(floating, owner) for floating in known)
        return self.may_exist(owner.uid) and is_any_ours

    def obtain(self, owner: FloatingIpOwner, spec: FloatingIpSpec) -> FloatingIp:
        """Return a floating IP that fits the spec, whether it is attached or not.

        The owner's own comes first, then a predecessor's, then one on offer, then a new one.
        """
        purpose = KEPT if owner.keeps_address else self._purpose
        in_namespace: list[FloatingIp] = []
        known = self.cached(owner.uid)
        chosen = self._choose(known, owner, spec)
        if chosen is None:
            known = self._fetch(owner)
            chosen = self._choose(known, owner, spec)
        if chosen is None:
            in_namespace = self._kept.fetch_in_namespace(owner)
            chosen = self._kept.inherit(in_namespace, owner, spec, purpose) or self._borrow(
                owner, spec
            )
        if self._permits and spec.address and self._is_offered(spec.address):
            self._permits.claim(owner, spec.address, chosen)
        if chosen is None:
            if self._permits:
                counted = [other for other in in_namespace if _counts_against_quota(other, owner)]
                self._permits.require_quota(owner.namespace, counted)
            kept = [other for other in in_namespace if not self.cached(str(other.owner))]
            with self.reserve(owner, sum(other.is_kept_for_good for other in kept)):
                self._store(owner.uid, known)  # The create may succeed, and its answer be lost.
                chosen = self._create(owner, spec, purpose)
                self._store(owner.uid, (chosen, *known))
        chosen = self._ensure_mark_and_tags(chosen, owner)
        self._store(owner.uid, (chosen, *(other for other in known if other.id != chosen.id)))
        return chosen

    def attach(self, owner: FloatingIpOwner, chosen: FloatingIp, port_id: str) -> None:
        """Attach the floating IP to the port. The owner's others are deleted only afterwards."""
        if self.cached(owner.uid) == (chosen,) and chosen.port_id == port_id:
            return
        self._store(owner.uid, ())
        others = [other for other in self._fetch(owner) if other.id != chosen.id]
        for other in others:
            self._detach(other, owner)
        with self._locks.of(chosen.id):
            chosen = self._client.get(chosen.id, chosen.project)
            if chosen.port_id != port_id:
                if chosen.port_id and chosen.owner != owner.uid:
                    raise self._in_use(chosen.address)
                chosen = self._client.attach(chosen, port_id)
        for other in others:
            if _ends_with_owner(other, owner):
                self._delete(other)
        self._store(owner.uid, (chosen,))

    def detach(self, owner: FloatingIpOwner) -> None:
        """Take the floating IPs off the owner's ports. One with its mark stays the owner's."""
        known = self.cached(owner.uid)
        needs_write = any(floating.port_id or _is_mismarked(floating, owner) for floating in known)
        if (known and not needs_write) or self.is_absent(owner.uid):
            return
        for floating in self._fetch(owner):
            self._detach(self._ensure_mark_and_tags(floating, owner), owner)
        self._store(owner.uid, self._fetch(owner) or None)

    def release(self, owner: FloatingIpOwner) -> None:
        """Delete the owner's floating IPs, but only detach those that are kept or on offer."""
        if self.is_absent(owner.uid):
            return
        expiry = self._kept.expiry_if_lost(owner.uid)
        with self._locks.of(owner.uid):  # A successor may be taking the address over.
            for found in self._fetch(owner):
                floating = self._ensure_mark_and_tags(found, owner)
                if not _ends_with_owner(floating, owner):
                    self._detach(floating, owner)
                elif expiry is not None:
                    self._kept.keep_until(floating, expiry)
                else:
                    self._delete(floating)
        self._store(owner.uid, None)

    def _list(
        self, owners_by_port: Mapping[str, str], may_be_missing: bool, project: str
    ) -> Iterator[tuple[str, FloatingIp]]:
        try:
            listed = self._client.search(project)
        except CloudError as error:
            if error.status == 404 and may_be_missing:  # The cloud has no routers.
                return
            raise
        self._kept.note_listing(project, listed)
        for floating in listed:
            uids = set()
            if port_owner := owners_by_port.get(floating.port_id or ""):
                uids.add(port_owner)
            marked_for = floating.owner if floating.purpose in self._purposes else None
            if marked_for and (not floating.is_kept or self._kept.is_alive(marked_for)):
                uids.add(marked_for)
            for uid in uids:
                yield uid, floating

    def _fetch(self, owner: FloatingIpOwner) -> tuple[FloatingIp, ...]:
        """Ask Neutron for the floating IPs that have the owner's mark or are on its ports."""
        found = self._client.fetch(self._purposes, owner.uid)
        if owner.port_ids:
            found += self._client.search_beside(owner.uid, port_id=owner.port_ids)
        return tuple(
            floating
            for floating in dict.fromkeys(found)
            if floating.owner == owner.uid or floating.port_id in owner.port_ids
        )

    def _choose(
        self, known: Sequence[FloatingIp], owner: FloatingIpOwner, spec: FloatingIpSpec
    ) -> FloatingIp | None:
        """Return one of these that fits the spec, by preference one that is attached."""

        def fits(floating: FloatingIp) -> bool:
            if floating.network_id != spec.network_id:
                return False
            if floating.owner == owner.uid:
                return spec.address in (None, floating.address)
            return floating.address == spec.address and self._may_borrow(floating)

        fitting = filter(fits, known)
        return max(fitting, key=lambda floating: floating.port_id in owner.port_ids, default=None)

    def _borrow(self, owner: FloatingIpOwner, spec: FloatingIpSpec) -> FloatingIp | None:
        """Return the project's floating IP with the spec's address. It must be offered and free."""
        if spec.address is None:
            return None
        is_offered, project = self._is_offered(spec.address), self._owned.project_of(owner.uid)
        if is_offered or project:
            for found in self._client.search(project, floating_ip_address=spec.address):
                if (found.address, found.network_id) == (spec.address, spec.network_id):
                    if found.port_id or self._is_reserved(found):
                        raise self._in_use(spec.address)
                    return found
        if not is_offered:
            fix = f"Remove that, or have the operator add the address to {FLOATING_OPTION}."
            raise UnavailableError(f"{self._field} {spec.address} is not on offer. {fix}")
        return None

    def _may_borrow(self, floating: FloatingIp) -> bool:
        """Return True for an offered address, and for any of the owner's own tenant project."""
        return bool(floating.project) or self._is_offered(floating.address)

    def _create(self, owner: FloatingIpOwner, spec: FloatingIpSpec, purpose: str) -> FloatingIp:
        try:
            return self._client.create(purpose, owner.uid, spec)
        except CloudError as error:
            if spec.address is None:
                raise
            project = self._owned.neutron_in(self._owned.project_of(owner.uid)).project_name
            raise UnavailableError(
                f"{self._field} {spec.address} is no floating IP of the project. {error} "
                "The cloud's administrator can create it there: openstack floating ip create "
                f"--project {project} "
                f"--floating-ip-address {spec.address} {spec.network_id}"
            ) from None

    def _ensure_mark_and_tags(self, floating: FloatingIp, owner: FloatingIpOwner) -> FloatingIp:
        """Record on the owner's own floating IP whether it is to be kept, and for what name."""
        if _is_mismarked(floating, owner):
            purpose = KEPT if owner.keeps_address else SERVICE
            floating = self._client.remark(floating, purpose, owner.uid)
        if floating.owner != owner.uid:
            return floating
        if name := self._kept.name_of(owner.uid):
            return self._client.ensure_tags(floating, name, expiry=None)
        return self._client.ensure_tags(floating, floating.owner_name, floating.expiry)

    def _detach(self, floating: FloatingIp, owner: FloatingIpOwner) -> None:
        if floating.port_id in owner.port_ids and self._is_ours(floating, owner):
            self._client.detach(floating)

    def _delete(self, floating: FloatingIp) -> None:
        self._client.delete_if_exists(floating)
        LOG.info("Deleted the floating IP %s", floating.address)

    def _is_ours(self, floating: FloatingIp, owner: FloatingIpOwner) -> bool:
        """Return False for a floating IP that someone else has attached to the owner's port."""
        address = floating.address
        return bool(floating.owner) or address in owner.named or self._is_offered(address)

    def _is_reserved(self, floating: FloatingIp) -> bool:
        """Return True if the address has an owner, or waits for a lost one to come back."""
        if not floating.owner:
            return False
        return not floating.is_kept_for_good or self._kept.is_alive(floating.owner)

    def _in_use(self, address: str) -> UnavailableError:
        fix = "Choose another address, or free that one."
        return UnavailableError(f"{self._field} {address} is in use elsewhere. {fix}")


def _ends_with_owner(floating: FloatingIp, owner: FloatingIpOwner) -> bool:
    return floating.owner == owner.uid and not floating.is_kept


def _counts_against_quota(floating: FloatingIp, owner: FloatingIpOwner) -> bool:
    """Return True if the floating IP counts against the quota of the owner's namespace.

    One that waits for a lost owner does not, since a restore of etcd is not the tenant's doing.
    Nor does the owner's own, which is deleted once the new one is attached.
    """
    return floating.is_kept_for_good or not (floating.is_kept or floating.owner == owner.uid)


def _is_mismarked(floating: FloatingIp, owner: FloatingIpOwner) -> bool:
    """Return True if the owner's floating IP is marked as kept and should not be, or vice versa."""
    return floating.owner == owner.uid and owner.keeps_address not in (None, floating.is_kept)
