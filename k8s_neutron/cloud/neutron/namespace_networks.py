"""The networks of namespaces, with their subnets and router interfaces."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from functools import partial
from ipaddress import ip_network

from k8s_neutron.cloud.cache import ResourceCache
from k8s_neutron.cloud.cache_index import CacheIndex
from k8s_neutron.cloud.mark import Mark, OwnedResources, age
from k8s_neutron.cloud.mark_repair import MarkRepair
from k8s_neutron.cloud.neutron import ports, routers, trunk_mtu
from k8s_neutron.cloud.neutron.networks import Network, Subnet, mtu_of, with_subnets
from k8s_neutron.cloud.neutron.routers import RouterPort
from k8s_neutron.cloud.neutron.topology import SubnetPool
from k8s_neutron.cloud.owner_keys import names_project
from k8s_neutron.cloud.session import POOL_EXHAUSTED, CloudError, Json
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.reasons import Reason

LOG = logging.getLogger(__name__)

SPARE_PREFIX = "spare-"  # A spare network's owner has this, in place of a namespace's UID.
NAMESPACE_PURPOSE = "namespace"
NAME_PREFIX = "k8s-neutron-ns-"
_UNMARKED = "unmarked"  # This stands for the owner of a subnet whose mark is to be put back.
_SPARE_NAME = "k8s-neutron-spare"
# Neutron makes these for itself, and deletes them with the network or the router interface.
NEUTRONS_OWN = ("network:dhcp", "network:distributed", routers.SNAT)


@dataclass(frozen=True)
class NamespaceNetwork:
    """A network that has this cluster's mark, for one namespace or as a spare."""

    id: str
    owner: str
    name: str
    tags: frozenset[str] = frozenset()
    subnets: tuple[Subnet, ...] = ()  # Those with our mark, the oldest first.
    router_ports: tuple[RouterPort, ...] = ()
    mtu: int = 1500
    project: str = ""

    @property
    def for_pods(self) -> Network:
        return Network(self.id, self.mtu, self.subnets, self.name)

    @property
    def namespace(self) -> str:
        """The name of the namespace, which is wrong if someone has renamed the network."""
        return self.name.removeprefix(NAME_PREFIX)

    @property
    def ipv4_subnets(self) -> list[Subnet]:
        return [subnet for subnet in self.subnets if subnet.version == 4]

    @property
    def egress_ports(self) -> list[RouterPort]:
        return [port for port in self.router_ports if port.is_egress]

    def routed(self, router_id: str | None) -> list[Subnet]:
        """Return the subnets that are connected to this router."""
        served = routers.addresses_of(self.router_ports, router_id)
        return [subnet for subnet in self.subnets if subnet.id in served]


@dataclass(frozen=True)
class Occupants:
    """The ports and subnets that keep a network from being deleted."""

    pods: int  # The number of pods' ports, including warm and kept ones.
    foreign: tuple[str, ...]  # What others have added, as "port ID" or "subnet ID".


class NamespaceNetworks(ResourceCache[NamespaceNetwork]):
    """The networks of namespaces and the spare ones, cached by the owner in their mark.

    Calls for one owner must not overlap, which the work queue ensures.
    """

    def __init__(self, owned: OwnedResources, interfaces: routers.KnownInterfaces) -> None:
        super().__init__()
        self._interfaces = interfaces
        self._maybe_stale: set[str] = set()
        self._owned = owned
        self._neutron = owned.neutron
        self._marks = MarkRepair(owned, NAMESPACE_PURPOSE)
        # Members of a tenant project cannot allocate from these, so no subnet of theirs has one.
        self.pool_ids: Callable[[], Collection[str]] = tuple
        self.tenants_own: dict[
            str, list[Network]
        ] = {}  # The networks without our mark, by project.
        self._by_id = CacheIndex(self, lambda network: [network.id])

    def resync(self, listing: ports.PortListing) -> None:
        """List the networks and subnets, and take their router ports from the listing."""
        unlisted = set(listing.unlisted)
        self._resync(
            partial(self._list, listing.raws, unlisted),
            listing.began_at,
            lambda owner: self._owned.project_of(owner) in unlisted,
        )

    def fetch(self, owner: str) -> tuple[NamespaceNetwork, ...]:
        """Ask Neutron for the owner's networks, and cache them. The oldest comes first."""
        networks = self._owned.fetch("network", NAMESPACE_PURPOSE, owner)
        found: tuple[NamespaceNetwork, ...] = ()
        if ids := [raw["id"] for raw in networks]:
            subnets = self._search_subnets(self._owned.project_of(owner), ids)
            found = self._assemble(networks, subnets, self._neutron.search("port", network_id=ids))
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
        return sorted(subnet.cidr for subnet in self.subnets() if subnet.pool_id not in known)

    def subnets(self) -> list[Subnet]:
        return [subnet for network in self.all() for subnet in network.subnets]

    def owner_of(self, subnet: Subnet) -> str | None:
        return self._subnet_owner(subnet.ownership | {"subnetpool_id": subnet.pool_id})

    def with_id(self, network_id: str) -> NamespaceNetwork | None:
        return next(iter(self._by_id.of(network_id)), None)

    def create(self, owner: str, namespace: str | None) -> NamespaceNetwork:
        """Create a network without subnets. Without a namespace, it is a spare network."""
        self._store(owner, ())
        name = NAME_PREFIX + namespace if namespace else _SPARE_NAME
        raw = self._owned.create("network", NAMESPACE_PURPOSE, owner, name=name)
        LOG.info("Created the network %s (%s)", name, raw["id"])
        self._marks.note(raw)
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
        found = self._neutron.search("network", id=spare.id)
        if [self._owner(raw) for raw in found] != [spare.owner]:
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
        owners = {self.owner_of(subnet) for subnet in network.subnets}
        return all(map(self._owned.has_tags, tags)) and owners <= {network.owner}

    def ensure_marks_and_tags(self, network: NamespaceNetwork) -> None:
        """Tag the network and its subnets. A former spare's subnets get their name and mark."""
        self._owned.ensure_tags("network", network.id, network.tags, network.project)
        for subnet in network.subnets:
            if self.owner_of(subnet) != network.owner:
                name = _subnet_name(network, subnet.version)
                self._owned.reassign(
                    "subnet", subnet.id, NAMESPACE_PURPOSE, network.owner, name=name
                )
            self._owned.ensure_tags("subnet", subnet.id, subnet.tags, network.project)

    def full_families(self, network: NamespaceNetwork) -> set[int]:
        """Ask Neutron for the IP versions in which the network has no free address."""
        raws = self._neutron.search("port", network_id=network.id, fields=["id", "fixed_ips"])
        subnets = list(map(Subnet.parse, self._search_subnets(network.project, [network.id])))
        gateways = {subnet.gateway for subnet in subnets}  # They lie outside the allocation pools.
        addresses = (fixed for raw in raws for fixed in raw["fixed_ips"])
        used = Counter(
            fixed["subnet_id"] for fixed in addresses if fixed["ip_address"] not in gateways
        )
        with_free = {subnet.version for subnet in subnets if used[subnet.id] < subnet.size}
        if network.project:
            _require_whole_allocation_pools(network.subnets)
        return {subnet.version for subnet in subnets} - with_free

    def occupants(self, network: NamespaceNetwork, router_id: str | None) -> Occupants:
        """Ask Neutron what keeps the network from being deleted."""
        raws = self._neutron.search("port", network_id=network.id)
        ours = {port.id for port in _removable(routers.router_ports(self._owned, raws), router_id)}
        pods = {
            raw["id"]
            for raw in raws
            for purpose in (ports.POD, ports.WARM, ports.EXTRA, ports.KEPT)
            if ports.owner_of(self._owned, raw, purpose)
        }
        others = (raw for raw in raws if raw["device_owner"] not in NEUTRONS_OWN)
        foreign = [f"port {raw['id']}" for raw in others if raw["id"] not in ours | pods]
        # Deleting the network would also delete the subnets that others have added.
        subnets = self._search_subnets(network.project, [network.id])
        foreign += [f"subnet {raw['id']}" for raw in subnets if not self._subnet_owner(raw)]
        return Occupants(len(pods), tuple(sorted(foreign)))

    def delete(self, network: NamespaceNetwork, router_id: str | None) -> None:
        known = self.cached(network.owner)
        # If this stops halfway, the network must not seem to have its router interface.
        cut_off = replace(network, router_ports=())
        self._store(
            network.owner, tuple(cut_off if other.id == network.id else other for other in known)
        )
        for port in _removable(network.router_ports, router_id):
            routers.disconnect(self._owned, port)
        self._owned.neutron_in(network.project).delete_if_exists("network", network.id)
        others = tuple(other for other in known if other.id != network.id)
        self._store(network.owner, others or None)
        LOG.info("Deleted the network %s (%s)", network.name, network.id)

    def _list(
        self, raw_ports: Iterable[Json], unlisted: set[str]
    ) -> list[tuple[str, NamespaceNetwork]]:
        """List all projects but the unlisted ones, to which this adds each that fails."""
        marked = [raw for raw in self._neutron.list_project("network") if self._owner(raw)]
        subnets = list(self._neutron.list_project("subnet")) if marked else []
        tenants_own = {}
        for tenant in self._owned.tenants:
            tenants_own[tenant.id] = self.tenants_own.get(tenant.id, [])
            if tenant.id in unlisted:
                continue
            unlisted.add(tenant.id)
            with tenant.listing("networks", is_required=not self.is_listed):
                raws = self._list_tenant_networks(tenant.id)
                its_subnets = tenant.neutron.list_project("subnet")
                marked += filter(self._owner, raws)
                subnets += its_subnets
                others = (raw for raw in raws if not Mark.of(raw))
                tenants_own[tenant.id] = [with_subnets(raw, its_subnets) for raw in others]
                unlisted.remove(tenant.id)
        self.tenants_own = tenants_own
        return [(network.owner, network) for network in self._assemble(marked, subnets, raw_ports)]

    def _search_subnets(self, project: str, network_ids: list[str]) -> list[Json]:
        """The cluster's login sees no tags of a tenant's subnet, and on 2024.2 no such subnet."""
        return self._owned.neutron_in(project).search("subnet", network_id=network_ids)

    def _list_tenant_networks(self, project: str) -> list[Json]:
        neutron = self._owned.neutron_in(project)
        return self._marks.repaired(
            project,
            partial(neutron.list_project, "network"),
            lambda network_id, mark: neutron.update("network", network_id, description=mark),
        )

    def _owner(self, raw: Json) -> str | None:
        owner = self._owned.owner_of(raw, NAMESPACE_PURPOSE)
        is_forged_spare = owner and is_spare(owner) and names_project(owner)
        return None if is_forged_spare else owner

    def _subnet_owner(self, raw: Json) -> str | None:
        """Return the owner. In a tenant project the subnet pool counts, since marks prove nothing.

        A forged subnet would get onto the router, and so draw the whole cluster's traffic.
        """
        if not self._owned.project_with(raw):
            return self._owner(raw)
        if (
            raw["project_id"] not in self._owned.tenants
            or raw.get("subnetpool_id") not in self.pool_ids()
        ):
            return None
        return self._owner(raw) or _UNMARKED

    def _assemble(
        self, networks: Iterable[Json], subnets: Iterable[Json], raw_ports: Iterable[Json]
    ) -> tuple[NamespaceNetwork, ...]:
        subnets_on: dict[str, list[Subnet]] = defaultdict(list)
        for raw in sorted(filter(self._subnet_owner, subnets), key=age):
            subnets_on[raw["network_id"]].append(Subnet.parse(raw))
        ports_on: dict[str, list[RouterPort]] = defaultdict(list)
        for port in routers.router_ports(self._owned, raw_ports):
            ports_on[port.network_id].append(port)

        def rank(raw: Json) -> tuple[bool, tuple[str, str]]:
            """A member could give old networks our mark, and have each get subnets in turn."""
            return bool(self._owned.project_with(raw)) and not subnets_on[raw["id"]], age(raw)

        return tuple(
            NamespaceNetwork(
                id=raw["id"],
                owner=str(self._owner(raw)),
                name=raw["name"],
                tags=frozenset(raw.get("tags") or ()),
                subnets=tuple(subnets_on[raw["id"]]),
                router_ports=tuple(ports_on[raw["id"]]),
                mtu=mtu_of(raw),
                project=self._owned.project_with(raw),
            )
            for raw in sorted(networks, key=rank)
        )


def _require_whole_allocation_pools(subnets: Iterable[Subnet]) -> None:
    """Refuse another subnet after a member has narrowed one, which could drain the subnet pool."""
    for subnet in subnets:
        if subnet.size < ip_network(subnet.cidr).num_addresses // 2:
            fix = f"Widen it again: openstack subnet set --allocation-pool ... {subnet.id}"
            cause = f"Someone has narrowed the allocation pool of {subnet.cidr}, which is full."
            raise Problem(Reason.SUBNET_FULL, f"{cause} {fix}")


def _subnet_name(network: NamespaceNetwork, version: int) -> str:
    return f"{network.name[:250]}-v{version}"


def _removable(router_ports: Iterable[RouterPort], router_id: str | None) -> list[RouterPort]:
    """Return the interfaces that go with the network: ours, and any on the cluster's router.

    The operator may have added one of the latter by hand.
    """
    return [
        port
        for port in router_ports
        if port.is_ours or port.is_egress or port.router_id == router_id
    ]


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


def is_spare(owner: str) -> bool:
    return owner.startswith(SPARE_PREFIX)
