"""The routers that give namespaces their own outgoing addresses, and their ports.

Such a router has a port on each IPv4 subnet of a namespace, beside the cluster's router, which
stays the subnet's gateway. So floating IPs and load balancers stay where they are.
"""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace

from k8s_neutron.cloud.cache import ResourceCache
from k8s_neutron.cloud.mark import Mark, OwnedResources, age
from k8s_neutron.cloud.neutron import routers
from k8s_neutron.cloud.neutron.client import is_enabled
from k8s_neutron.cloud.neutron.routers import RouterPort
from k8s_neutron.cloud.session import Json
from k8s_neutron.runtime.addresses import family_of

LOG = logging.getLogger(__name__)

EGRESS_PURPOSE = "egress"
NAME_PREFIX = "k8s-neutron-egress-"

_KIND = "router"
_OTHERS = ""  # The cache has the project's other routers under this owner.


@dataclass(frozen=True)
class EgressRouter:
    """A router of the cluster's project, as far as it matters for an outgoing address."""

    id: str
    name: str
    owner: str = _OTHERS  # The UID of the namespace for which the controller has created it.
    is_marked: bool = False  # It has the mark of any cluster, for any purpose.
    external_network_id: str | None = None
    address: str | None = None
    has_snat: bool = True
    is_enabled: bool = True
    has_routes: bool = False
    tags: frozenset[str] = frozenset()

    @property
    def works(self) -> bool:
        return bool(self.address and self.has_snat and self.is_enabled)

    @classmethod
    def parse(cls, owned: OwnedResources, raw: Json) -> "EgressRouter":
        gateway = raw.get("external_gateway_info") or {}
        addresses = (fixed["ip_address"] for fixed in gateway.get("external_fixed_ips") or ())
        return cls(
            id=raw["id"],
            name=raw["name"],
            owner=owned.owner_of(raw, EGRESS_PURPOSE) or _OTHERS,
            is_marked=Mark.of(raw) is not None,
            external_network_id=gateway.get("network_id"),
            address=next((address for address in addresses if family_of(address) == 4), None),
            has_snat=gateway.get("enable_snat", True),
            is_enabled=is_enabled(raw),
            has_routes=bool(raw.get("routes")),
            tags=frozenset(raw.get("tags") or ()),
        )


class EgressRouters(ResourceCache[EgressRouter]):
    """The project's routers, cached by the namespace in their mark. The oldest comes first.

    Calls for one namespace must not overlap, which the work queue ensures.
    """

    def __init__(self, owned: OwnedResources) -> None:
        super().__init__()
        self._owned = owned
        self._neutron = owned.neutron

    def resync(self) -> None:
        self._resync(lambda: [(router.owner, router) for router in self._list()])

    def namespace_uids(self) -> list[str]:
        return [owner for owner in self.owners() if owner != _OTHERS]

    def visible_to(self, uid: str) -> tuple[EgressRouter, ...]:
        """Return the cached routers of this namespace, and those that belong to no namespace."""
        return self.cached(uid) + self.cached(_OTHERS)

    def fetch(self, uid: str) -> None:
        """Ask Neutron again for all that visible_to returns."""
        found = self._list()
        for owner in (uid, _OTHERS):
            self._store(owner, tuple(router for router in found if router.owner == owner) or None)

    def external_network_of(self, router_id: str) -> str | None:
        """Ask Neutron for the external network of a router, which may be another project's."""
        for raw in self._neutron.search(_KIND, id=router_id):
            return EgressRouter.parse(self._owned, raw).external_network_id
        return None

    def create(self, uid: str, namespace: str, external_network_id: str) -> EgressRouter:
        self._store(uid, ())
        fields = {"external_gateway_info": {"network_id": external_network_id}}
        raw = self._owned.create(_KIND, EGRESS_PURPOSE, uid, name=NAME_PREFIX + namespace, **fields)
        router = EgressRouter.parse(self._owned, raw)
        self._store(uid, (router,))
        LOG.info("Created the router %s with the address %s", router.name, router.address)
        return router

    def set_gateway(self, router: EgressRouter, external_network_id: str) -> EgressRouter:
        return self._update(router, external_gateway_info={"network_id": external_network_id})

    def undo_edits(self, router: EgressRouter) -> EgressRouter:
        """Enable a router of ours, and remove routes, which could lead to the cluster's router."""
        if not router.is_enabled:
            router = self._update(router, admin_state_up=True)
        return self._update(router, routes=[]) if router.has_routes else router

    def ensure_tags(self, router: EgressRouter) -> None:
        tags = self._owned.ensure_tags(_KIND, router.id, router.tags)
        if tags != router.tags:
            self._remember(replace(router, tags=tags))

    def delete(self, router: EgressRouter) -> None:
        """Delete a router of ours, with any port of ours that it still has."""
        raws = self._neutron.search("port", device_id=router.id)
        self.disconnect(port for port in routers.router_ports(self._owned, raws) if port.is_egress)
        self._neutron.delete_if_exists(_KIND, router.id)
        others = tuple(other for other in self.cached(router.owner) if other.id != router.id)
        self._store(router.owner, others or None)
        LOG.info("Deleted the router %s with the address %s", router.name, router.address)

    def connect(self, router: EgressRouter, network_id: str, subnet_id: str) -> None:
        addresses = [{"subnet_id": subnet_id}]
        routers.attach(self._owned, router.id, network_id, addresses, purpose=routers.EGRESS_PORT)

    def enable(self, port: RouterPort) -> None:
        self._neutron.update("port", port.id, admin_state_up=True)
        LOG.warning("Undid someone's change to the router's port %s", port.id)

    def disconnect(self, ports: Iterable[RouterPort]) -> None:
        for port in ports:
            routers.disconnect(self._owned, port)

    def _update(self, router: EgressRouter, **fields: object) -> EgressRouter:
        changed = EgressRouter.parse(self._owned, self._neutron.update(_KIND, router.id, **fields))
        self._remember(changed)
        LOG.warning("Undid someone's change to the router %s", router.name)
        return changed

    def _remember(self, router: EgressRouter) -> None:
        self._revise(router.owner, lambda known: router if known.id == router.id else known)

    def _list(self) -> list[EgressRouter]:
        project_id = self._neutron.project_id
        raws = sorted(self._neutron.search(_KIND, project_id=project_id), key=age)
        own = (raw for raw in raws if raw["project_id"] == project_id)
        return [EgressRouter.parse(self._owned, raw) for raw in own]
