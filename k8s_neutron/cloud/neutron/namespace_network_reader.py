"""Finds the networks of namespaces in Neutron, and decides which of their subnets are ours."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import partial
from ipaddress import ip_network

from k8s_neutron.cloud.mark import Mark, OwnedResources, age
from k8s_neutron.cloud.mark_repair import MarkRepair
from k8s_neutron.cloud.neutron import ports, routers
from k8s_neutron.cloud.neutron.namespace_network_model import (
    NAMESPACE_PURPOSE,
    NEUTRONS_OWN,
    NamespaceNetwork,
    is_spare,
    removable_ports,
)
from k8s_neutron.cloud.neutron.networks import Network, Subnet, mtu_of, with_subnets
from k8s_neutron.cloud.neutron.routers import RouterPort
from k8s_neutron.cloud.owner_keys import names_project
from k8s_neutron.cloud.session import Json
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.reasons import Reason

_UNMARKED = "unmarked"  # This stands for the owner of a subnet whose mark is to be put back.


@dataclass(frozen=True)
class Occupants:
    """The ports and subnets that keep a network from being deleted."""

    pods: int  # The number of pods' ports, including warm and kept ones.
    foreign: tuple[str, ...]  # What others have added, as "port ID" or "subnet ID".


class NamespaceNetworkReader:
    """Asks Neutron about the networks, and keeps none of them. It writes only a changed mark."""

    def __init__(self, owned: OwnedResources) -> None:
        self._owned = owned
        self._neutron = owned.neutron
        self._marks = MarkRepair(owned, NAMESPACE_PURPOSE)
        # Members of a tenant project cannot allocate from these, so no subnet of theirs has one.
        self.pool_ids: Callable[[], Collection[str]] = tuple
        # The networks without our mark, by project.
        self.tenants_own: dict[str, list[Network]] = {}

    def fetch(self, owner: str) -> tuple[NamespaceNetwork, ...]:
        """Return the owner's networks. The oldest comes first."""
        networks = self._owned.fetch("network", NAMESPACE_PURPOSE, owner)
        if not (ids := [raw["id"] for raw in networks]):
            return ()
        subnets = self._search_subnets(self._owned.project_of(owner), ids)
        return self._assemble(networks, subnets, self._neutron.search("port", network_id=ids))

    def fetch_owner(self, network_id: str) -> str | None:
        return next(map(self._owner, self._neutron.search("network", id=network_id)), None)

    def note_created(self, raw: Json) -> None:
        self._marks.note(raw)

    def owner_of(self, subnet: Subnet) -> str | None:
        return self._subnet_owner(subnet.ownership | {"subnetpool_id": subnet.pool_id})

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
        ours = {
            port.id for port in removable_ports(routers.router_ports(self._owned, raws), router_id)
        }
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

    def list_all(
        self, raw_ports: Iterable[Json], unlisted: set[str], is_first: bool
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
            with tenant.listing("networks", is_required=is_first):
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
