"""Floating IPs: those that we create, and those that the operator lends."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from ipaddress import IPv4Address, IPv4Network

from k8s_neutron.cloud.index import Index
from k8s_neutron.cloud.mark import SERVICE, Mark, Owned, age
from k8s_neutron.cloud.session import CloudError, Json
from k8s_neutron.config.services import FLOATING_OPTION
from k8s_neutron.runtime.outcome import Problem

LOG = logging.getLogger(__name__)

_KIND = "floatingip"
_KEPT = "kept"  # The purpose of one that is to outlive its Service.


@dataclass(frozen=True)
class Wish:
    network_id: str
    subnet_id: str | None = None
    address: str | None = None


@dataclass(frozen=True)
class FloatingIp:
    id: str
    address: str
    network_id: str
    port_id: str | None
    owner: str | None  # What we have created it for.
    purpose: str | None
    tags: frozenset[str]

    @property
    def is_kept(self) -> bool:
        return self.purpose == _KEPT


@dataclass(frozen=True)
class Holder:
    """A Service, an Ingress or a pod, as far as its floating IPs are concerned."""

    uid: str
    port_ids: Sequence[str] = ()  # Its own, or those of its VIPs.
    named: Sequence[str] = ()  # Addresses in its spec and status. Their offer may have ended.
    keeps: bool | None = None  # Whether its own is to outlive it. None leaves that as it is.


class FloatingIps(Index[FloatingIp]):
    """An owner's are those with its mark, and any that is on its port."""

    def __init__(
        self,
        owned: Owned,
        offered: Sequence[IPv4Network],
        is_alive: Callable[[str], bool] = lambda owner: True,
        purpose: str = SERVICE,
        field: str = "loadBalancerIP",
    ) -> None:
        """is_alive is for the owners of kept ones. field is where users name an address."""
        super().__init__()
        self._purpose = purpose
        self._purposes = (SERVICE, _KEPT) if purpose == SERVICE else (purpose,)
        self._field = field
        self._owned = owned
        self._neutron = owned.neutron
        self._offered = offered
        self._is_alive = is_alive

    def list_all(self, owners_by_port: Mapping[str, str]) -> None:
        self.begin_listing()
        found = []
        for each in self._search():
            owners = set(filter(None, [owners_by_port.get(each.port_id or "")]))
            is_of_purpose = each.purpose in self._purposes
            if each.owner and is_of_purpose and (not each.is_kept or self._is_alive(each.owner)):
                owners.add(each.owner)
            found += [(owner, each) for owner in owners]
        self.end_listing(found)

    def has_ours(self, holder: Holder) -> bool:
        """As far as we remember. Someone else may have put one on its port."""
        known = self.remembered(holder.uid)
        is_any_ours = not known or any(self._is_ours(each, holder) for each in known)
        return self.may_exist(holder.uid) and is_any_ours

    def obtain(self, holder: Holder, wish: Wish) -> FloatingIp:
        """One that suits, whether it is attached or not."""
        known = self.remembered(holder.uid)
        if (chosen := self._choose(known, holder, wish)) is None:
            known = self._find(holder)
            chosen = self._choose(known, holder, wish) or self._borrow(wish)
        if chosen is None:
            self._remember(holder.uid, known)  # The create may get through, and its reply be lost.
            chosen = self._create(holder, wish)
        chosen = self._marked(chosen, holder)
        self._remember(holder.uid, (chosen, *(each for each in known if each.id != chosen.id)))
        return chosen

    def attach(self, holder: Holder, chosen: FloatingIp, port_id: str) -> None:
        """The holder's others are deleted only once this one works."""
        if self.remembered(holder.uid) == (chosen,) and chosen.port_id == port_id:
            return
        self._remember(holder.uid, ())
        others = [each for each in self._find(holder) if each.id != chosen.id]
        for each in others:
            self._detach(each, holder)
        with self._neutron.claims.of(chosen.id):
            chosen = self._parse(self._neutron.get(_KIND, chosen.id))
            if chosen.port_id != port_id:
                if chosen.port_id and chosen.owner != holder.uid:
                    raise self._in_use(chosen.address)
                chosen = self._parse(self._neutron.update(_KIND, chosen.id, port_id=port_id))
        for each in others:
            self._delete_unless_kept(each, holder)
        self._remember(holder.uid, (chosen,))

    def detach(self, holder: Holder) -> None:
        """Its own address stays its own."""
        known = self.remembered(holder.uid)
        is_done = known and not any(each.port_id or _is_mismarked(each, holder) for each in known)
        if not is_done and not self.is_absent(holder.uid):
            for each in self._find(holder):
                self._detach(self._marked(each, holder), holder)
            self._remember(holder.uid, self._find(holder) or None)

    def release(self, holder: Holder) -> None:
        if not self.is_absent(holder.uid):
            for each in self._find(holder):
                each = self._marked(each, holder)
                if not self._delete_unless_kept(each, holder):
                    self._detach(each, holder)
            self._remember(holder.uid, None)

    def _choose(self, known: Sequence[FloatingIp], holder: Holder, wish: Wish) -> FloatingIp | None:
        def suits(each: FloatingIp) -> bool:
            if each.owner == holder.uid:
                return wish.address in (None, each.address)
            return each.address == wish.address and self._is_offered(each.address)

        suitable = (each for each in known if each.network_id == wish.network_id and suits(each))
        return max(suitable, key=lambda each: each.port_id in holder.port_ids, default=None)

    def _is_offered(self, address: str) -> bool:
        return any(IPv4Address(address) in each for each in self._offered)

    def _borrow(self, wish: Wish) -> FloatingIp | None:
        if wish.address is None:
            return None
        if not self._is_offered(wish.address):
            fix = f"Remove that, or have the operator add the address to {FLOATING_OPTION}."
            raise UnavailableError(f"{self._field} {wish.address} is not on offer. {fix}")
        for found in self._search(floating_ip_address=wish.address):
            if (found.address, found.network_id) == (wish.address, wish.network_id):
                has_owner = found.owner and (not found.is_kept or self._is_alive(found.owner))
                if found.port_id or has_owner:
                    raise self._in_use(wish.address)
                return found
        return None

    def _create(self, holder: Holder, wish: Wish) -> FloatingIp:
        asked = {"subnet_id": wish.subnet_id, "floating_ip_address": wish.address}
        fields = {name: value for name, value in asked.items() if value}
        purpose = _KEPT if holder.keeps else self._purpose
        try:
            raw = self._owned.create(
                _KIND, purpose, holder.uid, floating_network_id=wish.network_id, **fields
            )
        except CloudError as error:
            if wish.address is None:
                raise
            flaw = f"{self._field} {wish.address} is no floating IP of the project. {error}"
            fix = "The cloud's administrator can create it there: openstack floating ip create "
            fix += f"--project {self._neutron.project_name} --floating-ip-address {wish.address}"
            raise UnavailableError(f"{flaw} {fix} {wish.network_id}") from None
        LOG.info("Created the floating IP %s", raw["floating_ip_address"])
        return self._parse(raw)

    def _marked(self, known: FloatingIp, holder: Holder) -> FloatingIp:
        if _is_mismarked(known, holder):
            mark = Mark(self._owned.cluster, _KEPT if holder.keeps else SERVICE, holder.uid)
            # Without the port, some releases of Neutron take an update for a detachment.
            fields = {"description": str(mark), "port_id": known.port_id}
            known = self._parse(self._neutron.update(_KIND, known.id, **fields))
        if known.owner == holder.uid:
            known = replace(known, tags=self._owned.ensure_tags(_KIND, known.id, known.tags))
        return known

    def _detach(self, known: FloatingIp, holder: Holder) -> None:
        if known.port_id in holder.port_ids and self._is_ours(known, holder):
            self._neutron.update(_KIND, known.id, port_id=None)
            LOG.info("Detached the floating IP %s", known.address)

    def _is_ours(self, known: FloatingIp, holder: Holder) -> bool:
        return bool(known.owner) or known.address in holder.named or self._is_offered(known.address)

    def _in_use(self, address: str) -> "UnavailableError":
        fix = "Choose another, or free that one."
        return UnavailableError(f"{self._field} {address} is in use elsewhere. {fix}")

    def _delete_unless_kept(self, known: FloatingIp, holder: Holder) -> bool:
        if is_to_go := known.owner == holder.uid and not known.is_kept:
            self._neutron.delete_if_exists(_KIND, known.id)
            LOG.info("Deleted the floating IP %s", known.address)
        return is_to_go

    def _find(self, holder: Holder) -> tuple[FloatingIp, ...]:
        marks = [str(Mark(self._owned.cluster, each, holder.uid)) for each in self._purposes]
        found = self._search(description=marks)
        found += self._search(port_id=holder.port_ids) if holder.port_ids else []
        its = (
            each for each in found if each.owner == holder.uid or each.port_id in holder.port_ids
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


class UnavailableError(Problem):
    def __init__(self, message: str) -> None:
        super().__init__("AddressUnavailable", message)


def _is_mismarked(known: FloatingIp, holder: Holder) -> bool:
    return known.owner == holder.uid and holder.keeps not in (None, known.is_kept)
