"""Looks up the networks, subnets and security groups that the operator names."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from ipaddress import ip_address, ip_network

from k8s_neutron.cloud.neutron.client import Neutron
from k8s_neutron.cloud.session import Json
from k8s_neutron.runtime.outcome import BadSetting

SUBNET_OPTION = "[neutron_defaults] pod_subnet"
GROUPS_OPTION = "[neutron_defaults] pod_security_groups"


@dataclass(frozen=True)
class Subnet:
    """A Neutron subnet."""

    id: str
    cidr: str
    gateway: str | None
    host_routes: tuple[tuple[str, str], ...] = ()  # Destination and next hop.
    name: str = ""
    project_id: str = ""
    description: str = ""
    pool_id: str | None = None
    allocation_pools: tuple[
        tuple[int, int], ...
    ] = ()  # The first and last address of each allocation pool.
    tags: frozenset[str] = frozenset()

    @property
    def ownership(self) -> Json:
        """The fields from which OwnedResources reads the subnet's mark."""
        return {"description": self.description, "project_id": self.project_id}

    @property
    def size(self) -> int:
        """The number of addresses in the allocation pools."""
        return sum(last - first + 1 for first, last in self.allocation_pools)

    @property
    def version(self) -> int:
        return 6 if ":" in self.cidr else 4

    def can_allocate(self, address: str) -> bool:
        """Return True if the address is in one of the allocation pools."""
        parsed = ip_address(address)
        is_inside = any(first <= int(parsed) <= last for first, last in self.allocation_pools)
        return is_inside and parsed.version == self.version

    @classmethod
    def parse(cls, raw: Json) -> "Subnet":
        routes = tuple((route["destination"], route["nexthop"]) for route in raw["host_routes"])
        allocation_pools = ((pool["start"], pool["end"]) for pool in raw["allocation_pools"])
        return cls(
            id=raw["id"],
            cidr=str(ip_network(raw["cidr"])),
            gateway=raw["gateway_ip"],
            host_routes=routes,
            name=raw["name"],
            project_id=raw["project_id"],
            description=raw.get("description") or "",
            pool_id=raw.get("subnetpool_id"),
            allocation_pools=tuple(
                (int(ip_address(first)), int(ip_address(last))) for first, last in allocation_pools
            ),
            tags=frozenset(raw.get("tags") or ()),
        )


@dataclass(frozen=True)
class Network:
    """A Neutron network with its subnets."""

    id: str
    mtu: int
    subnets: tuple[Subnet, ...]
    name: str = ""
    has_port_security: bool = True

    @property
    def size(self) -> int:
        """The number of ports that can get an address of each family."""
        sizes: Counter[int] = Counter()
        for subnet in self.subnets:
            sizes[subnet.version] += subnet.size
        return min(sizes.values(), default=0)

    def has_address(self, address: str) -> bool:
        return any(ip_address(address) in ip_network(subnet.cidr) for subnet in self.subnets)


@dataclass(frozen=True)
class Placement:
    """The network, subnets, security groups and addresses that a new port is to get."""

    network_id: str
    subnet_ids: tuple[str, ...] = ()  # If empty, Neutron chooses among the network's subnets.
    group_ids: tuple[str, ...] = ()  # If empty, Neutron gives the project's default group.
    is_isolated: bool = False  # The port gets just those groups, and always port security.
    lacks_security: bool = False  # The network has port security off.
    project: str = ""
    # The remaining fields are what a pod has asked for, or what a lost port had.
    addresses: tuple[str, ...] = ()
    other_subnet_ids: tuple[str, ...] = ()  # Subnets for the families that those addresses lack.
    mac: str = ""
    vlan: int | None = None

    def port_fields(self) -> Json:
        """Return the fields that place a new port. The VLAN is not among them."""
        fields: Json = {"network_id": self.network_id}
        if self.mac:
            fields["mac_address"] = self.mac
        if self.addresses:
            fields["fixed_ips"] = [{"ip_address": address} for address in self.addresses]
            fields["fixed_ips"] += [{"subnet_id": subnet_id} for subnet_id in self.other_subnet_ids]
        elif self.subnet_ids:
            fields["fixed_ips"] = [{"subnet_id": subnet_id} for subnet_id in self.subnet_ids]
        if self.group_ids or self.is_isolated:
            fields["security_groups"] = list(self.group_ids)
        if self.lacks_security and self.is_isolated:
            fields["port_security_enabled"] = True
        return fields


@dataclass(frozen=True)
class Selection:
    """A network with just those of its subnets that the operator has named."""

    network: Network
    is_whole: bool  # The network was named, so subnets that it gets later count too.

    @property
    def subnets(self) -> tuple[Subnet, ...]:
        return self.network.subnets

    @property
    def has_one_of_each_family(self) -> bool:
        return len({subnet.version for subnet in self.subnets}) == len(self.subnets)

    def only(self, subnet_ids: Iterable[str]) -> "Selection":
        """Return a selection of just these subnets, in this order."""
        by_id = {subnet.id: subnet for subnet in self.subnets}
        subnets = tuple(
            by_id[subnet_id] for subnet_id in dict.fromkeys(subnet_ids) if subnet_id in by_id
        )
        return Selection(replace(self.network, subnets=subnets), is_whole=False)

    def placement(self, group_ids: Sequence[str], option: str = GROUPS_OPTION) -> Placement:
        """Return the placement of a port with these groups. Groups need port security."""
        if group_ids and not self.network.has_port_security:
            fix = "Turn it on." if option != GROUPS_OPTION else "Turn it on, or remove the option."
            raise BadSetting(option, f"network {self.network.id} has port security off. {fix}")
        subnet_ids = () if self.is_whole else tuple(subnet.id for subnet in self.subnets)
        is_open = not self.network.has_port_security
        return Placement(self.network.id, subnet_ids, tuple(group_ids), lacks_security=is_open)


def read_network(neutron: Neutron, network_id: str) -> Network:
    return _read_subnets(neutron, neutron.get("network", network_id))


def select(neutron: Neutron, names: Sequence[str], option: str = SUBNET_OPTION) -> Selection:
    """Look up an option that names one network, or up to one subnet of each family on it."""
    if not names:
        fix = "Name a subnet, or let k8s-neutron bootstrap create one and print this option."
        raise BadSetting(option, f"is not set. {fix}")
    found = [neutron.named("subnet", name, option) for name in names]
    if len(names) == 1 and not _is_in_project(neutron, found[0]):
        # One name may mean a network. The project's own network wins over another's subnet.
        network = neutron.named("network", names[0], option)
        if network and (found[0] is None or _is_in_project(neutron, network)):
            return select_network(neutron, network, option)
    if None in found:
        raise neutron.not_found("subnet", names[found.index(None)], option)
    subnets = [raw for raw in found if raw]
    if len({raw["network_id"] for raw in subnets}) > 1:
        raise BadSetting(option, "these subnets are on several networks. Name subnets of one.")
    everything = Selection(read_network(neutron, subnets[0]["network_id"]), is_whole=True)
    selection = everything.only(raw["id"] for raw in subnets)
    if not selection.has_one_of_each_family:
        raise BadSetting(option, "name at most one IPv4 and one IPv6 subnet, or their network.")
    return selection


def select_network(neutron: Neutron, raw: Json, option: str) -> Selection:
    """Return a selection of the network with all of its subnets."""
    network = _read_subnets(neutron, raw)
    if not network.subnets:
        raise BadSetting(option, f"the network {network.name!r} has no subnet. Create one.")
    return Selection(network, is_whole=True)


def merged(selections: Iterable[Selection]) -> tuple[Selection, ...]:
    """Merge the selections that are on the same network into one."""
    by_network: dict[str, Selection] = {}
    for selection in selections:
        known = by_network.get(selection.network.id, selection)
        subnets = tuple(
            {subnet.id: subnet for subnet in (*known.subnets, *selection.subnets)}.values()
        )
        network = replace(selection.network, subnets=subnets)
        by_network[network.id] = Selection(network, known.is_whole or selection.is_whole)
    return tuple(by_network.values())


def group_ids(neutron: Neutron, names: Sequence[str], option: str) -> tuple[str, ...]:
    """Return the ids of the named security groups, in their order and without duplicates."""
    ids = (neutron.require("security_group", name, option)["id"] for name in names)
    return tuple(dict.fromkeys(ids))


def mtu_of(raw: Json) -> int:
    return raw.get("mtu") or 1500


def _read_subnets(neutron: Neutron, raw: Json) -> Network:
    return with_subnets(raw, neutron.search("subnet", network_id=raw["id"]))


def with_subnets(raw: Json, among: Iterable[Json]) -> Network:
    """Return the network with those of the subnets that are on it."""
    found = (Subnet.parse(subnet) for subnet in among if subnet["network_id"] == raw["id"])
    subnets = tuple(sorted(found, key=lambda subnet: (subnet.version, subnet.cidr)))
    has_port_security = raw.get("port_security_enabled", True)
    return Network(raw["id"], mtu_of(raw), subnets, raw["name"], has_port_security)


def _is_in_project(neutron: Neutron, raw: Json | None) -> bool:
    return raw is not None and raw["project_id"] == neutron.project_id
