"""The requests to Neutron for floating IPs. This module caches nothing."""

import logging
from dataclasses import replace

from k8s_neutron.cloud.mark import OwnedResources, age
from k8s_neutron.cloud.neutron import floating_ip_tags
from k8s_neutron.cloud.neutron.floating_ip_model import FloatingIp, FloatingIpSpec
from k8s_neutron.cloud.neutron.floating_ip_tags import OwnerName
from k8s_neutron.cloud.session import Json

LOG = logging.getLogger(__name__)

_KIND = "floatingip"


class FloatingIpClient:
    """Reads and changes the project's floating IPs, and returns them parsed."""

    def __init__(self, owned: OwnedResources) -> None:
        self._owned = owned
        self._neutron = owned.neutron

    def search(self, **filters: object) -> list[FloatingIp]:
        """Return the project's floating IPs that match, the oldest first."""
        project = self._neutron.project_id
        raws = sorted(self._neutron.search(_KIND, project_id=project, **filters), key=age)
        return [self._parse(raw) for raw in raws if raw["project_id"] == project]

    def get(self, floating_id: str) -> FloatingIp:
        return self._parse(self._neutron.get(_KIND, floating_id))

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
        return self._parse(self._neutron.update(_KIND, floating.id, port_id=port_id))

    def detach(self, floating: FloatingIp) -> None:
        self._neutron.update(_KIND, floating.id, port_id=None)
        LOG.info("Detached the floating IP %s", floating.address)

    def reassign(
        self, floating: FloatingIp, purpose: str, uid: str, *, port_id: str | None
    ) -> FloatingIp:
        """Give the floating IP another mark and this port, where None detaches it.

        The port is always sent, since some releases of Neutron detach on an update without one.
        """
        return self._parse(self._owned.reassign(_KIND, floating.id, purpose, uid, port_id=port_id))

    def ensure_tags(
        self, floating: FloatingIp, name: OwnerName | None, expiry: int | None
    ) -> FloatingIp:
        """Give the floating IP the cluster's tags, and those for this owner's name and expiry."""
        tags = floating_ip_tags.rewrite(floating.tags, name, expiry) | self._owned.tags
        if tags != floating.tags:
            self._neutron.set_tags(_KIND, floating.id, tags)
        return replace(floating, tags=tags)

    def delete_if_exists(self, floating: FloatingIp) -> None:
        self._neutron.delete_if_exists(_KIND, floating.id)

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
