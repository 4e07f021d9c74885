"""Networks, subnets and security groups that the operator names."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from k8s_neutron.cloud.neutron import Neutron
from k8s_neutron.cloud.session import Json
from k8s_neutron.runtime.outcome import BadSetting

SUBNET_OPTION = "[neutron_defaults] pod_subnet"
GROUPS_OPTION = "[neutron_defaults] pod_security_groups"


@dataclass(frozen=True)
class Subnet:
    id: str
    cidr: str
    gateway: str | None
    host_routes: tuple[tuple[str, str], ...] = ()  # Destination and next hop.

    @classmethod
    def parse(cls, raw: Json) -> "Subnet":
        routes = tuple((each["destination"], each["nexthop"]) for each in raw["host_routes"])
        return cls(raw["id"], raw["cidr"], raw["gateway_ip"], routes)


@dataclass(frozen=True)
class Network:
    id: str
    mtu: int
    subnets: tuple[Subnet, ...]


@dataclass(frozen=True)
class Placement:
    """Where a new port goes."""

    network_id: str
    has_port_security: bool
    subnet_ids: tuple[str, ...] = ()  # None of them: Neutron chooses among the network's.
    group_ids: tuple[str, ...] = ()  # None of them: Neutron gives the project's default group.


def read_network(neutron: Neutron, network_id: str) -> Network:
    network = neutron.get("network", network_id)
    subnets = neutron.search("subnet", network_id=network_id)
    return Network(network_id, network.get("mtu") or 1500, tuple(map(Subnet.parse, subnets)))


def resolve(
    neutron: Neutron, subnets: Sequence[str], groups: Sequence[str], option: str = SUBNET_OPTION
) -> Placement:
    if not subnets:
        fix = "Name a subnet, or let k8s-neutron bootstrap create one and print this option."
        raise BadSetting(option, f"is not set. {fix}")
    found = [neutron.named("subnet", name, option) for name in subnets]
    if len(found) == 1 and not (found[0] and found[0]["project_id"] == neutron.project_id):
        network = neutron.named("network", subnets[0], option)
        if network and (found == [None] or network["project_id"] == neutron.project_id):
            return on_network(neutron, network, groups, option)
    chosen = list({each["id"]: each for each in found if each}.values())
    if None in found:
        raise not_found(neutron, option, "subnet", subnets[found.index(None)])
    if len({each["network_id"] for each in chosen}) > 1:
        raise BadSetting(option, "these subnets are on several networks. Name those of one.")
    if len({each["ip_version"] for each in chosen}) < len(chosen):
        raise BadSetting(option, "name at most one IPv4 and one IPv6 subnet, or their network.")
    network = neutron.get("network", chosen[0]["network_id"])
    return _placement(neutron, network, (each["id"] for each in chosen), groups)


def on_network(neutron: Neutron, network: Json, groups: Sequence[str], option: str) -> Placement:
    if not network["subnets"]:
        raise BadSetting(option, f"the network {network['name']!r} has no subnet. Create one.")
    return _placement(neutron, network, (), groups)


def not_found(neutron: Neutron, option: str, kind: str, name: str) -> BadSetting:
    message = f"project {neutron.project_name} sees no {kind} {name[:80]!r}."
    return BadSetting(option, f"{message} Choose from: openstack {kind} list")


def _placement(
    neutron: Neutron, network: Json, subnet_ids: Iterable[str], groups: Sequence[str]
) -> Placement:
    has_port_security = network.get("port_security_enabled", True)
    if groups and not has_port_security:
        fix = "Turn it on, or remove the option."
        raise BadSetting(GROUPS_OPTION, f"network {network['id']} has port security off. {fix}")
    group_ids = dict.fromkeys(_group_id(neutron, name) for name in groups)
    return Placement(network["id"], has_port_security, tuple(subnet_ids), tuple(group_ids))


def _group_id(neutron: Neutron, name: str) -> str:
    if group := neutron.named("security_group", name, GROUPS_OPTION):
        return str(group["id"])
    raise not_found(neutron, GROUPS_OPTION, "security group", name)
