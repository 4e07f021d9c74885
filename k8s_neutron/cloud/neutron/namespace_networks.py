"""Creates, changes and caches the networks of namespaces, with subnets and router interfaces."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from k8s_neutron.cloud.cache import ResourceCache
from k8s_neutron.cloud.cache_index import CacheIndex
from k8s_neutron.cloud.mark import OwnedResources
from k8s_neutron.cloud.neutron import ports, routers, trunk_mtu
from k8s_neutron.cloud.neutron.namespace_network_model import (
    NAME_PREFIX,
    NAMESPACE_PURPOSE,
    NamespaceNetwork,
    removable_ports,
)
from k8s_neutron.cloud.neutron.namespace_network_reader import NamespaceNetworkReader
from k8s_neutron.cloud.neutron.networks import Subnet, mtu_of
from k8s_neutron.cloud.neutron.topology import SubnetPool
from k8s_neutron.cloud.session import POOL_EXHAUSTED, CloudError
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.reasons import Reason

LOG = logging.getLogger(__name__)

_SPARE_NAME = "k8s-neutron-spare"


class NamespaceNetworks(ResourceCache[NamespaceNetwork]):
    """The networks of namespaces and the spare ones, cached by the owner in their mark.

    Calls for one owner must not overlap, which the work queue ensures.
    """

    def __init__(self, owned: OwnedResources, interfaces: routers.KnownInterfaces) -> None:
        super().__init__()
        self._interfaces = interfaces
        self._maybe_stale: set[str] = set()
        self._owned = owned
        self.reader = NamespaceNetworkReader(owned)
        self._by_id = CacheIndex(self, lambda network: [network.id])
        self._by_pool = CacheIndex(
            self, lambda network: [subnet.pool_id or "" for subnet in network.subnets]
        )

    def resync(self, listing: ports.PortListing) -> None:
        """List the networks and subnets, and take their router ports from the listing."""
        unlisted = set(listing.unlisted)
        self._resync(
            partial(self.reader.list_all, listing.raws, unlisted, not self.is_listed),
            listing.began_at,
            lambda owner: self._owned.project_of(owner) in unlisted,
        )

    def fetch(self, owner: str) -> tuple[NamespaceNetwork, ...]:
        """Ask Neutron for the owner's networks, and cache them. The oldest comes first."""
        found = self.reader.fetch(owner)
        self._interfaces.record(port for network in found for port in network.router_ports)
        self._store(owner, found or None)
        self._maybe_stale.discard(owner)
        return found

    def may_be_stale(self, owner: str) -> bool:
        """Return True if a write since the last fetch, such as a new subnet, may not be cached."""
        return owner in self._maybe_stale

    def ranges_outside(self, pools: Iterable[SubnetPool]) -> list[str]:
        """Return the ranges of the subnets that come from none of these pools."""
        known = {pool.id for pool in pools}
        networks = (each for key in self._by_pool.keys() - known for each in self._by_pool.of(key))
        subnets = (subnet for network in networks for subnet in network.subnets)
        return sorted({subnet.cidr for subnet in subnets if subnet.pool_id not in known})

    def subnets(self) -> list[Subnet]:
        return [subnet for network in self.all() for subnet in network.subnets]

    def with_id(self, network_id: str) -> NamespaceNetwork | None:
        return next(iter(self._by_id.of(network_id)), None)

    def create(self, owner: str, namespace: str | None) -> NamespaceNetwork:
        """Create a network without subnets. Without a namespace, it is a spare network."""
        self._store(owner, ())
        name = NAME_PREFIX + namespace if namespace else _SPARE_NAME
        raw = self._owned.create("network", NAMESPACE_PURPOSE, owner, name=name)
        LOG.info("Created the network %s (%s)", name, raw["id"])
        self.reader.note_created(raw)
        project = self._owned.project_with(raw)
        return NamespaceNetwork(raw["id"], owner, raw["name"], mtu=mtu_of(raw), project=project)

    def lower_mtu(self, network: NamespaceNetwork, mtu: int) -> None:
        """The cache changes first, so that no pod that a trunk then accepts gets the old MTU."""
        self._maybe_stale.add(network.owner)
        self._revise(
            network.owner,
            lambda known: replace(known, mtu=mtu) if known.id == network.id else known,
        )
        trunk_mtu.lower(self._owned.neutron_in(network.project), network.for_pods, mtu)

    def assign_spare(self, spare: NamespaceNetwork, owner: str, namespace: str) -> bool:
        """Give the spare network to a namespace. Return False if the spare is gone.

        One write is enough, since the network's mark decides who owns its subnets.
        """
        self._maybe_stale.add(spare.owner)
        if self.reader.fetch_owner(spare.id) != spare.owner:
            return False
        self._store(owner, ())
        name = NAME_PREFIX + namespace
        raw = self._owned.reassign("network", spare.id, NAMESPACE_PURPOSE, owner, name=name)
        self._store(spare.owner, None)
        self._store(owner, (replace(spare, owner=owner, name=name, mtu=mtu_of(raw)),))
        LOG.info("Gave the spare network %s to the namespace %s", spare.id, namespace)
        return True

    def add_subnet(self, network: NamespaceNetwork, pool: SubnetPool) -> Subnet:
        fields = {
            "name": _subnet_name(network, pool.version),
            "network_id": network.id,
            "subnetpool_id": pool.id,
            "ip_version": pool.version,
            "enable_dhcp": False,  # Without DHCP, there is no metadata port for pods to reach.
        }
        self._maybe_stale.add(network.owner)
        try:
            subnet = Subnet.parse(
                self._owned.create("subnet", NAMESPACE_PURPOSE, network.owner, **fields)
            )
        except CloudError as error:
            raise _explained(error, pool) from None
        LOG.info("Created the subnet %s on %s", subnet.cidr, network.name)
        return subnet

    def connect(self, network: NamespaceNetwork, router_id: str) -> None:
        previous = self._interfaces.by_subnet
        routers.connect(self._owned, router_id, network.id, network.subnets, previous=previous)

    def has_marks_and_tags(self, network: NamespaceNetwork) -> bool:
        tags = (network.tags, *(subnet.tags for subnet in network.subnets))
        owners = {self.reader.owner_of(subnet) for subnet in network.subnets}
        return all(map(self._owned.has_tags, tags)) and owners <= {network.owner}

    def ensure_marks_and_tags(self, network: NamespaceNetwork) -> None:
        """Tag the network and its subnets. A former spare's subnets get their name and mark."""
        self._owned.ensure_tags("network", network.id, network.tags, network.project)
        for subnet in network.subnets:
            if self.reader.owner_of(subnet) != network.owner:
                name = _subnet_name(network, subnet.version)
                self._owned.reassign(
                    "subnet", subnet.id, NAMESPACE_PURPOSE, network.owner, name=name
                )
            self._owned.ensure_tags("subnet", subnet.id, subnet.tags, network.project)

    def delete(self, network: NamespaceNetwork, router_id: str | None) -> None:
        known = self.cached(network.owner)
        # If this stops halfway, the network must not seem to have its router interface.
        cut_off = replace(network, router_ports=())
        self._store(
            network.owner, tuple(cut_off if other.id == network.id else other for other in known)
        )
        for port in removable_ports(network.router_ports, router_id):
            routers.disconnect(self._owned, port)
        self._owned.neutron_in(network.project).delete_if_exists("network", network.id)
        others = tuple(other for other in known if other.id != network.id)
        self._store(network.owner, others or None)
        LOG.info("Deleted the network %s (%s)", network.name, network.id)


def _subnet_name(network: NamespaceNetwork, version: int) -> str:
    return f"{network.name[:250]}-v{version}"


def _explained(error: CloudError, pool: SubnetPool) -> Problem:
    which = f"The subnet pool {pool.name} ({', '.join(pool.prefixes)})"
    if error.kind == POOL_EXHAUSTED:
        if pool.is_ours:
            grow = "k8s-neutron bootstrap --pool RANGE"
        else:
            grow = f"openstack subnet pool set --pool-prefix RANGE {pool.id}; k8s-neutron bootstrap"
        fix = f"Delete namespaces, or add a range: {grow}"
        return Problem(
            Reason.SUBNET_POOL_EXHAUSTED, f"{which} has no free /{pool.prefix_length}. {fix}"
        )
    if error.kind == "SubnetPoolQuotaExceeded":
        fix = f"Raise it: openstack subnet pool set --default-quota N {pool.id}"
        return Problem(
            Reason.SUBNET_POOL_EXHAUSTED, f"{which} has given this project its quota. {fix}"
        )
    return error
