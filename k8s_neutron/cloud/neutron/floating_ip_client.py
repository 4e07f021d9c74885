"""The requests to Neutron for floating IPs. This module caches nothing."""

import logging
from collections.abc import Iterable
from dataclasses import replace

from k8s_neutron.cloud.mark import Mark, OwnedResources, age
from k8s_neutron.cloud.neutron import floating_ip_tags
from k8s_neutron.cloud.neutron.client import Neutron
from k8s_neutron.cloud.neutron.floating_ip_model import FloatingIp, FloatingIpSpec
from k8s_neutron.cloud.neutron.floating_ip_tags import OwnerName
from k8s_neutron.cloud.session import Json

LOG = logging.getLogger(__name__)

_KIND = "floatingip"


class FloatingIpClient:
    """Reads and changes floating IPs, and returns them parsed."""

    def __init__(self, owned: OwnedResources) -> None:
        self._owned = owned

    def search(self, project: str, /, **filters: object) -> list[FloatingIp]:
        """Return the project's floating IPs that match, the oldest first."""
        neutron = self._owned.neutron_in(project)
        if filters:
            raws = neutron.search(_KIND, project_id=neutron.project_id, **filters)
        else:
            raws = neutron.list_project(_KIND)
        in_project = (raw for raw in raws if raw["project_id"] == neutron.project_id)
        return list(map(self._parse, sorted(in_project, key=age)))

    def search_beside(self, uid: str, /, **filters: object) -> list[FloatingIp]:
        """Search the project in which this owner has its resources."""
        return self.search(self._owned.project_of(uid), **filters)

    def get(self, floating_id: str, project: str = "") -> FloatingIp:
        return self._parse(self._owned.neutron_in(project).get(_KIND, floating_id))

    def create(self, purpose: str, uid: str, spec: FloatingIpSpec) -> FloatingIp:
        fields = {"floating_network_id": spec.network_id}
        if spec.subnet_id:
            fields["subnet_id"] = spec.subnet_id
        if spec.address:
            fields["floating_ip_address"] = spec.address
        floating = self._parse(self._owned.create(_KIND, purpose, uid, **fields))
        LOG.info("Created the floating IP %s", floating.address)
        return floating

    def attach(self, floating: FloatingIp, port_id: str) -> FloatingIp:
        return self._parse(self._neutron_of(floating).update(_KIND, floating.id, port_id=port_id))

    def detach(self, floating: FloatingIp) -> None:
        self._neutron_of(floating).update(_KIND, floating.id, port_id=None)
        LOG.info("Detached the floating IP %s", floating.address)

    def fetch(self, purposes: Iterable[str], uid: str) -> list[FloatingIp]:
        """Return the floating IPs with this owner's mark, for one of the purposes."""
        marks = [self._owned.description(purpose, uid) for purpose in purposes]
        found = self.search_beside(uid, description=marks)
        found += self.search_beside(uid, **{"tags-any": ",".join(marks)})
        return [floating for floating in found if floating.owner == uid]

    def remark(self, floating: FloatingIp, purpose: str, uid: str) -> FloatingIp:
        """Give the floating IP another mark, and leave it where it is.

        An attached one gets the mark as a tag. On any other update, Neutron takes the address out
        of OVN for a moment, and the connections that begin in that moment are lost.
        """
        if floating.port_id is None:
            return self.detach_and_remark(floating, purpose, uid)
        tags = _without_mark(floating.tags) | {self._owned.description(purpose, uid)}
        self._neutron_of(floating).set_tags(_KIND, floating.id, tags)
        return replace(floating, owner=uid, purpose=purpose, tags=tags)

    def detach_and_remark(self, floating: FloatingIp, purpose: str, uid: str) -> FloatingIp:
        """Detach the floating IP, and put this mark in its description and none in its tags."""
        changed = self._parse(self._owned.reassign(_KIND, floating.id, purpose, uid, port_id=None))
        if (tags := _without_mark(changed.tags)) != changed.tags:
            self._neutron_of(floating).set_tags(_KIND, floating.id, tags)
        return replace(changed, owner=uid, purpose=purpose, tags=tags)

    def ensure_tags(
        self, floating: FloatingIp, name: OwnerName | None, expiry: int | None
    ) -> FloatingIp:
        """Give the floating IP the cluster's tags, and those for this owner's name and expiry."""
        tags = floating_ip_tags.rewrite(floating.tags, name, expiry) | self._owned.tags
        if tags != floating.tags:
            self._neutron_of(floating).set_tags(_KIND, floating.id, tags)
        return replace(floating, tags=tags)

    def delete_if_exists(self, floating: FloatingIp) -> None:
        self._neutron_of(floating).delete_if_exists(_KIND, floating.id)

    def _neutron_of(self, floating: FloatingIp) -> Neutron:
        return self._owned.neutron_in(floating.project)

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
            project=self._owned.project_with(raw),
        )


def _without_mark(tags: frozenset[str]) -> frozenset[str]:
    return frozenset(tag for tag in tags if not Mark.parse(tag))
