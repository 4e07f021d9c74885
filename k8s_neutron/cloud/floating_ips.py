"""The floating IPs of Services: those that we create, and those that the operator lends."""

import logging
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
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
    is_to_be_kept: bool = False

    @property
    def purpose(self) -> str:
        return _KEPT if self.is_to_be_kept else SERVICE


@dataclass(frozen=True)
class FloatingIp:
    id: str
    address: str
    network_id: str
    port_id: str | None
    mark: Mark | None
    tags: frozenset[str]

    def purpose_for(self, owner: str) -> str | None:
        """None unless we have created it for this owner."""
        return self.mark.purpose if self.mark and self.mark.owner == owner else None


class FloatingIps(Index[FloatingIp]):
    """An owner's are those with its mark, and any that is on its VIP."""

    def __init__(self, owned: Owned, offered: Sequence[IPv4Network]) -> None:
        super().__init__()
        self._owned = owned
        self._neutron = owned.neutron
        self._offered = offered
        self._lending = threading.Lock()

    def list_all(self, owners_by_port: Mapping[str | None, str]) -> None:
        self.begin_listing()
        found = []
        for each in self._search():
            is_to_go = each.mark and each.mark.purpose == SERVICE
            owners = {owners_by_port.get(each.port_id), each.mark and is_to_go and each.mark.owner}
            found += [(owner, each) for owner in owners if isinstance(owner, str)]
        self.end_listing(found)

    def ensure(self, owner: str, wish: Wish, port_id: str) -> str:
        """Returns the address that now leads to the port."""
        known = self.remembered(owner)
        if len(known) == 1 and self._is_done(known[0], owner, wish, port_id):
            return known[0].address
        known = self._find(owner, [port_id])
        self._remember(owner, ())
        # A kept one may have been lent to another Service since.
        known = tuple(
            e for e in known if e.port_id in (None, port_id) or e.purpose_for(owner) != _KEPT
        )
        suitable = [each for each in known if self._suits(each, owner, wish)]
        chosen = max(suitable, key=lambda each: each.port_id == port_id, default=None)
        with self._lending:  # Two Services may ask for one address.
            # The old one stays until the new one is certain.
            chosen = chosen or self._borrow(wish) or self._create(owner, wish)
            for other in known:
                if other.id != chosen.id:
                    self._let_go(other, owner, [port_id])
            chosen = self._attach(chosen, owner, wish, port_id)
        self._remember(owner, (chosen,))
        return chosen.address

    def release(self, owner: str, port_ids: Sequence[str], *, for_now: bool = False) -> None:
        """Released for now, an address is taken off the VIP and stays the owner's."""
        known = self.remembered(owner)
        if self.is_absent(owner) or (for_now and known and not any(e.port_id for e in known)):
            return
        known = self._find(owner, port_ids)
        self._remember(owner, known or None)
        for each in known:
            self._let_go(each, owner, port_ids, may_delete=not for_now)
        self._remember(owner, self._find(owner, ()) or None if for_now else None)

    def _is_done(self, known: FloatingIp, owner: str, wish: Wish, port_id: str) -> bool:
        purpose = known.purpose_for(owner)
        is_marked = purpose is None or (
            purpose == wish.purpose and self._owned.has_tags(known.tags)
        )
        return known.port_id == port_id and is_marked and self._suits(known, owner, wish)

    def _suits(self, known: FloatingIp, owner: str, wish: Wish) -> bool:
        if known.purpose_for(owner):
            return known.network_id == wish.network_id and wish.address in (None, known.address)
        return known.address == wish.address and self._is_offered(known.address)

    def _is_offered(self, address: str) -> bool:
        return any(IPv4Address(address) in each for each in self._offered)

    def _borrow(self, wish: Wish) -> FloatingIp | None:
        if wish.address is None:
            return None
        if not self._is_offered(wish.address):
            fix = f"Remove the field, or have the operator add the address to {FLOATING_OPTION}."
            raise NotOffered(f"loadBalancerIP {wish.address} is not on offer. {fix}")
        for found in self._search(floating_ip_address=wish.address):
            if found.address != wish.address:
                continue
            if found.port_id or (found.mark and found.mark.purpose == SERVICE):
                fix = "Choose another, or free that one."
                raise NotOffered(f"loadBalancerIP {wish.address} is in use elsewhere. {fix}")
            return found
        return None

    def _create(self, owner: str, wish: Wish) -> FloatingIp:
        asked = {"subnet_id": wish.subnet_id, "floating_ip_address": wish.address}
        fields = {name: value for name, value in asked.items() if value}
        try:
            raw = self._owned.create(
                _KIND, wish.purpose, owner, floating_network_id=wish.network_id, **fields
            )
        except CloudError as error:
            if wish.address is None:
                raise
            flaw = f"loadBalancerIP {wish.address} is no floating IP of the project. {error}"
            fix = "The cloud's administrator can create it there: openstack floating ip create "
            fix += f"--project {self._neutron.project_name} --floating-ip-address {wish.address}"
            raise NotOffered(f"{flaw} {fix} {wish.network_id}") from None
        LOG.info("Created the floating IP %s", raw["floating_ip_address"])
        return self._parse(raw)

    def _attach(self, chosen: FloatingIp, owner: str, wish: Wish, port_id: str) -> FloatingIp:
        fields = {} if chosen.port_id == port_id else {"port_id": port_id}
        if purpose := chosen.purpose_for(owner):
            self._owned.ensure_tags(_KIND, chosen.id, chosen.tags)
            if purpose != wish.purpose:
                # Without the port, some releases of Neutron take an update for a detachment.
                mark = Mark(self._owned.cluster, wish.purpose, owner)
                fields = {"port_id": port_id, "description": str(mark)}
        if not fields:
            return self._parse(self._neutron.get(_KIND, chosen.id))
        return self._parse(self._neutron.update(_KIND, chosen.id, **fields))

    def _let_go(
        self, known: FloatingIp, owner: str, port_ids: Sequence[str], may_delete: bool = True
    ) -> None:
        purpose = known.purpose_for(owner)
        if purpose == SERVICE and may_delete:
            self._neutron.delete_if_exists(_KIND, known.id)
            LOG.info("Deleted the floating IP %s", known.address)
        elif known.port_id in port_ids and (known.mark or self._is_offered(known.address)):
            self._neutron.update(_KIND, known.id, port_id=None)
            LOG.info("Detached the floating IP %s", known.address)

    def _find(self, owner: str, port_ids: Sequence[str]) -> tuple[FloatingIp, ...]:
        marks = [str(Mark(self._owned.cluster, purpose, owner)) for purpose in (SERVICE, _KEPT)]
        found = self._search(description=marks) + (
            self._search(port_id=port_ids) if port_ids else []
        )
        ours = (each for each in found if each.purpose_for(owner) or each.port_id in port_ids)
        return tuple(dict.fromkeys(ours))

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
            mark=mark if mark and mark.purpose in (SERVICE, _KEPT) else None,
            tags=frozenset(raw.get("tags") or ()),
        )


class NotOffered(Problem):
    def __init__(self, message: str) -> None:
        super().__init__("AddressUnavailable", message)
