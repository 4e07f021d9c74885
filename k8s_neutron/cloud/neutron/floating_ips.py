"""Floating IPs: those that we create, and those that the operator lends.

An address cannot be had again once it is deleted. So if its Service or Ingress is missing and
nobody has seen that deleted, the address is kept for a while, and returns to a namesake.
"""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from ipaddress import IPv4Address, IPv4Network

from k8s_neutron.cloud.cache import ResourceCache
from k8s_neutron.cloud.mark import SERVICE, Mark, OwnedResources, age
from k8s_neutron.cloud.neutron import floating_ip_tags
from k8s_neutron.cloud.neutron.floating_ip_model import (
    KEPT,
    FloatingIp,
    FloatingIpOwner,
    FloatingIpSpec,
    OwnerLookup,
    PermitChecker,
    UnavailableError,
)
from k8s_neutron.cloud.neutron.floating_ip_tags import OwnerName
from k8s_neutron.cloud.session import CloudError, Json
from k8s_neutron.config.services import FLOATING_OPTION
from k8s_neutron.runtime.errors import try_all
from k8s_neutron.runtime.outcome import Outage
from k8s_neutron.runtime.reasons import Reason

LOG = logging.getLogger(__name__)

_KIND = "floatingip"


class FloatingIps(ResourceCache[FloatingIp]):
    """An owner's are those with its mark, and any that is on its port."""

    def __init__(
        self,
        owned: OwnedResources,
        offered: Sequence[IPv4Network],
        purpose: str = SERVICE,
        field: str = "loadBalancerIP",
        *,
        owners: OwnerLookup | None = None,
        permits: PermitChecker | None = None,
    ) -> None:
        """field is where users name an address.

        Pods have no owners, since their addresses belong to ports. Ingresses need no permits,
        since they can neither name nor keep an address.
        """
        super().__init__()
        self._purpose = purpose
        self._purposes = (SERVICE, KEPT) if purpose == SERVICE else (purpose,)
        self._field = field
        self._owned = owned
        self._neutron = owned.neutron
        self._offered = offered
        self._owners = owners
        self._permits = permits
        self._expiring: list[FloatingIp] = []  # As of the last listing, and of either kind.

    def resync(self, owners_by_port: Mapping[str, str], *, may_be_missing: bool = False) -> None:
        """With may_be_missing, a cloud without the API for floating IPs counts as having none."""
        self._resync(partial(self._list, owners_by_port, may_be_missing))

    def delete_expired(self, now: float) -> None:
        """Delete the addresses whose lost Service or Ingress has not come back in time."""
        due = [floating for floating in self._expiring if (floating.expiry or 0) <= now]
        try_all(partial(self._delete_if_unchanged, floating) for floating in due)

    def attached_to(self, owner: FloatingIpOwner) -> list[str]:
        """Return the addresses on the holder's ports that we have created or lent to it."""
        known = self.cached(owner.uid) if self.is_listed else self._find(owner)
        return [
            floating.address
            for floating in known
            if floating.port_id and (floating.owner or self._is_offered(floating.address))
        ]

    def has_ours(self, owner: FloatingIpOwner) -> bool:
        """As far as we remember. Someone else may have put one on its port."""
        known = self.cached(owner.uid)
        is_any_ours = not known or any(self._is_ours(other, owner) for other in known)
        return self.may_exist(owner.uid) and is_any_ours

    def obtain(self, owner: FloatingIpOwner, spec: FloatingIpSpec) -> FloatingIp:
        """One that suits, whether it is attached or not."""
        known, in_namespace = self.cached(owner.uid), list[FloatingIp]()
        if (chosen := self._choose(known, owner, spec)) is None:
            known = self._find(owner)
            chosen = self._choose(known, owner, spec)
        if chosen is None:
            in_namespace = self._find_in_namespace(owner)
            chosen = self._inherit(in_namespace, owner, spec) or self._borrow(spec)
        if self._permits and spec.address and self._is_offered(spec.address):
            self._permits.claim(owner, spec.address, chosen)
        if chosen is None:
            if self._permits:
                counted = [other for other in in_namespace if _counts_against_quota(other, owner)]
                self._permits.require_quota(owner.namespace, counted)
            self._store(owner.uid, known)  # The create may get through, and its reply be lost.
            chosen = self._create(owner, spec)
        chosen = self._marked(chosen, owner)
        self._store(owner.uid, (chosen, *(other for other in known if other.id != chosen.id)))
        return chosen

    def attach(self, owner: FloatingIpOwner, chosen: FloatingIp, port_id: str) -> None:
        """The holder's others are deleted only once this one works."""
        if self.cached(owner.uid) == (chosen,) and chosen.port_id == port_id:
            return
        self._store(owner.uid, ())
        others = [other for other in self._find(owner) if other.id != chosen.id]
        for other in others:
            self._detach(other, owner)
        with self._neutron.floating_ip_locks.of(chosen.id):
            chosen = self._parse(self._neutron.get(_KIND, chosen.id))
            if chosen.port_id != port_id:
                if chosen.port_id and chosen.owner != owner.uid:
                    raise self._in_use(chosen.address)
                chosen = self._parse(self._neutron.update(_KIND, chosen.id, port_id=port_id))
        for other in others:
            self._delete_unless_kept(other, owner)
        self._store(owner.uid, (chosen,))

    def detach(self, owner: FloatingIpOwner) -> None:
        """Its own address stays its own."""
        known = self.cached(owner.uid)
        is_done = known and not any(
            floating.port_id or _is_mismarked(floating, owner) for floating in known
        )
        if not is_done and not self.is_absent(owner.uid):
            for floating in self._find(owner):
                self._detach(self._marked(floating, owner), owner)
            self._store(owner.uid, self._find(owner) or None)

    def release(self, owner: FloatingIpOwner) -> None:
        if self.is_absent(owner.uid):
            return
        expiry = self._owners.expiry_if_lost(owner.uid) if self._owners else None
        with self._neutron.floating_ip_locks.of(
            owner.uid
        ):  # A namesake may be taking the address over.
            for floating in self._find(owner):
                floating = self._marked(floating, owner)
                if expiry is not None and floating.owner == owner.uid and not floating.is_kept:
                    self._keep_until(floating, expiry)
                elif not self._delete_unless_kept(floating, owner):
                    self._detach(floating, owner)
        self._store(owner.uid, None)

    def _list(
        self, owners_by_port: Mapping[str, str], may_be_missing: bool
    ) -> Iterator[tuple[str, FloatingIp]]:
        try:
            listed = self._search()
        except CloudError as error:
            if error.status == 404 and may_be_missing:  # The cloud has no routers.
                return
            raise
        self._expiring = [floating for floating in listed if floating.expiry is not None]
        for floating in listed:
            owners = set()
            if port_owner := owners_by_port.get(floating.port_id or ""):
                owners.add(port_owner)
            marked_for = floating.owner if floating.purpose in self._purposes else None
            if marked_for and (not floating.is_kept or self._is_alive(marked_for)):
                owners.add(marked_for)
            for owner in owners:
                yield owner, floating

    def _keep_until(self, known: FloatingIp, expiry: int) -> None:
        # The tag comes first, since a kept address without it would stay for ever.
        self._ensure_tags(known, known.owner_name, expiry)
        self._owned.reassign(_KIND, known.id, KEPT, str(known.owner), port_id=None)
        owner = known.owner_name or known.owner
        LOG.warning("Detached the floating IP %s, and keeping it for %s", known.address, owner)

    def _delete_if_unchanged(self, expired: FloatingIp) -> None:
        """Someone may have attached the address by hand, or its owner may be back."""
        with self._neutron.floating_ip_locks.of(str(expired.owner)):
            is_unused = not expired.port_id and not self._is_alive(str(expired.owner))
            if is_unused and expired in self._search(id=expired.id):
                self._neutron.delete_if_exists(_KIND, expired.id)
                LOG.info("Deleted the floating IP %s, whose time was up", expired.address)

    def _find_in_namespace(self, owner: FloatingIpOwner) -> list[FloatingIp]:
        """Return the addresses that we have created for this kind in the holder's namespace."""
        if (name := self._name_of(owner.uid)) is None:
            return []
        return [
            floating
            for floating in self._search(tags=floating_ip_tags.namespace_tag(name.namespace))
            if (last := floating.owner_name)
            and (last.kind, last.namespace) == (name.kind, name.namespace)
        ]

    def _inherit(
        self, in_namespace: Sequence[FloatingIp], owner: FloatingIpOwner, spec: FloatingIpSpec
    ) -> FloatingIp | None:
        """Give the holder the address that a namesake has left, or a left one that it names."""
        name = self._name_of(owner.uid)
        for left in in_namespace:
            is_meant = left.address == spec.address if spec.address else left.owner_name == name
            is_owned = left.owner != owner.uid and self._is_alive(str(left.owner))
            is_used_by_hand = left.is_kept and left.port_id
            if not is_meant or is_owned or is_used_by_hand or left.network_id != spec.network_id:
                continue
            if left.is_kept_for_good and not owner.takes_kept:
                continue
            with self._neutron.floating_ip_locks.of(str(left.owner)):
                # If our cache lags, the holder is the predecessor and the missing owner is alive.
                if not (self._owners and self._owners.is_confirmed(owner.uid)):
                    raise Outage(
                        Reason.KUBERNETES_UNAVAILABLE, "The watch lags behind the API server."
                    )
                for current in self._search(id=left.id):
                    if (current.id, current.owner) == (left.id, left.owner):
                        purpose = KEPT if owner.keeps_address else self._purpose
                        raw = self._owned.reassign(_KIND, left.id, purpose, owner.uid, port_id=None)
                        LOG.info("Returned the floating IP %s to %s", left.address, name)
                        return self._parse(raw)
        return None

    def _name_of(self, uid: str) -> OwnerName | None:
        return self._owners.name_of(uid) if self._owners else None

    def _is_alive(self, uid: str) -> bool:
        return self._owners is None or self._owners.name_of(uid) is not None

    def _ensure_tags(
        self, known: FloatingIp, name: OwnerName | None, expiry: int | None
    ) -> FloatingIp:
        tags = floating_ip_tags.rewrite(known.tags, name, expiry) | self._owned.tags
        if tags != known.tags:
            self._neutron.set_tags(_KIND, known.id, tags)
        return replace(known, tags=tags)

    def _choose(
        self, known: Sequence[FloatingIp], owner: FloatingIpOwner, spec: FloatingIpSpec
    ) -> FloatingIp | None:
        def suits(each: FloatingIp) -> bool:
            if each.owner == owner.uid:
                return spec.address in (None, each.address)
            return each.address == spec.address and self._is_offered(each.address)

        suitable = (
            floating
            for floating in known
            if floating.network_id == spec.network_id and suits(floating)
        )
        return max(suitable, key=lambda floating: floating.port_id in owner.port_ids, default=None)

    def _is_offered(self, address: str) -> bool:
        return any(IPv4Address(address) in offer for offer in self._offered)

    def _borrow(self, spec: FloatingIpSpec) -> FloatingIp | None:
        if spec.address is None:
            return None
        if not self._is_offered(spec.address):
            fix = f"Remove that, or have the operator add the address to {FLOATING_OPTION}."
            raise UnavailableError(f"{self._field} {spec.address} is not on offer. {fix}")
        for found in self._search(floating_ip_address=spec.address):
            if (found.address, found.network_id) == (spec.address, spec.network_id):
                has_owner = found.owner and (
                    not found.is_kept_for_good or self._is_alive(found.owner)
                )
                if found.port_id or has_owner:
                    raise self._in_use(spec.address)
                return found
        return None

    def _create(self, owner: FloatingIpOwner, spec: FloatingIpSpec) -> FloatingIp:
        asked = {"subnet_id": spec.subnet_id, "floating_ip_address": spec.address}
        fields = {name: value for name, value in asked.items() if value}
        purpose = KEPT if owner.keeps_address else self._purpose
        try:
            raw = self._owned.create(
                _KIND, purpose, owner.uid, floating_network_id=spec.network_id, **fields
            )
        except CloudError as error:
            if spec.address is None:
                raise
            flaw = f"{self._field} {spec.address} is no floating IP of the project. {error}"
            fix = "The cloud's administrator can create it there: openstack floating ip create "
            fix += f"--project {self._neutron.project_name} --floating-ip-address {spec.address}"
            raise UnavailableError(f"{flaw} {fix} {spec.network_id}") from None
        LOG.info("Created the floating IP %s", raw["floating_ip_address"])
        return self._parse(raw)

    def _marked(self, known: FloatingIp, owner: FloatingIpOwner) -> FloatingIp:
        if _is_mismarked(known, owner):
            mark = Mark(self._owned.cluster, KEPT if owner.keeps_address else SERVICE, owner.uid)
            # Without the port, some releases of Neutron take an update for a detachment.
            fields = {"description": str(mark), "port_id": known.port_id}
            known = self._parse(self._neutron.update(_KIND, known.id, **fields))
        if known.owner == owner.uid:
            name = self._name_of(owner.uid)
            expiry = None if name else known.expiry
            known = self._ensure_tags(known, name or known.owner_name, expiry)
        return known

    def _detach(self, known: FloatingIp, owner: FloatingIpOwner) -> None:
        if known.port_id in owner.port_ids and self._is_ours(known, owner):
            self._neutron.update(_KIND, known.id, port_id=None)
            LOG.info("Detached the floating IP %s", known.address)

    def _is_ours(self, known: FloatingIp, owner: FloatingIpOwner) -> bool:
        return bool(known.owner) or known.address in owner.named or self._is_offered(known.address)

    def _in_use(self, address: str) -> UnavailableError:
        fix = "Choose another, or free that one."
        return UnavailableError(f"{self._field} {address} is in use elsewhere. {fix}")

    def _delete_unless_kept(self, known: FloatingIp, owner: FloatingIpOwner) -> bool:
        if is_to_go := known.owner == owner.uid and not known.is_kept:
            self._neutron.delete_if_exists(_KIND, known.id)
            LOG.info("Deleted the floating IP %s", known.address)
        return is_to_go

    def _find(self, owner: FloatingIpOwner) -> tuple[FloatingIp, ...]:
        marks = [str(Mark(self._owned.cluster, purpose, owner.uid)) for purpose in self._purposes]
        found = self._search(description=marks)
        found += self._search(port_id=owner.port_ids) if owner.port_ids else []
        its = (
            floating
            for floating in found
            if floating.owner == owner.uid or floating.port_id in owner.port_ids
        )
        return tuple(dict.fromkeys(its))

    def _search(self, **filters: object) -> list[FloatingIp]:
        project = self._neutron.project_id
        raws = sorted(self._neutron.search(_KIND, project_id=project, **filters), key=age)
        return [self._parse(raw) for raw in raws if raw["project_id"] == project]

    def _parse(self, raw: Json) -> FloatingIp:
        mark = self._owned.mark_of(raw)
        return FloatingIp(
            id=raw["id"],
            address=raw["floating_ip_address"],
            network_id=raw["floating_network_id"],
            port_id=raw.get("port_id"),
            owner=mark.owner if mark else None,
            purpose=mark.purpose if mark else None,
            tags=frozenset(raw.get("tags") or ()),
        )


def _counts_against_quota(floating: FloatingIp, owner: FloatingIpOwner) -> bool:
    """A restore is not the tenant's doing, and the holder's own goes once it has the new one."""
    return floating.is_kept_for_good or not (floating.is_kept or floating.owner == owner.uid)


def _is_mismarked(known: FloatingIp, owner: FloatingIpOwner) -> bool:
    return known.owner == owner.uid and owner.keeps_address not in (None, known.is_kept)
