"""What a new cluster needs in OpenStack. Each step looks first, so a rerun finishes the job."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network, ip_network

from k8s_neutron.cloud import networks
from k8s_neutron.cloud.mark import Owned
from k8s_neutron.cloud.networks import Placement
from k8s_neutron.cloud.session import Json
from k8s_neutron.config.settings import PodSettings
from k8s_neutron.runtime.outcome import BadSetting

LOG = logging.getLogger(__name__)

Range = IPv4Network | IPv6Network

DEFAULT_RANGE = "10.244.0.0/16"
_NAME = "k8s-neutron-pods"
_PURPOSE = "pods"


@dataclass(frozen=True)
class Wishes:
    network: str | None = None
    subnets: Sequence[str] = ()
    ranges: Sequence[Range] = ()


def ensure(owned: Owned, wishes: Wishes, configured: PodSettings) -> str:
    """Returns the configuration that matches what now exists."""
    placement = _ensure_placement(owned, wishes, configured)
    subnets = [
        subnet
        for subnet in networks.read_network(owned.neutron, placement.network_id).subnets
        if subnet.id in placement.subnet_ids or not placement.subnet_ids
    ]
    groups = placement.group_ids
    is_ours = {each["id"] for each in owned.find("security_group", _PURPOSE)}.intersection(groups)
    if placement.has_port_security and (is_ours or not groups):
        group = _ensure_group(owned, [subnet.cidr for subnet in subnets])
        groups = groups or (group,)
    where = placement.subnet_ids or (subnets[0].id if len(subnets) == 1 else placement.network_id,)
    return (
        "[neutron_defaults]\n"
        f"project = {owned.neutron.project_id}\n"
        f"# {', '.join(subnet.cidr for subnet in subnets)}\n"
        f"pod_subnet = {', '.join(where)}\n"
        f"pod_security_groups = {', '.join(groups)}\n"
    )


def _ensure_placement(owned: Owned, wishes: Wishes, configured: PodSettings) -> Placement:
    neutron, groups = owned.neutron, configured.security_groups
    if wishes.network:
        if network := neutron.named("network", wishes.network, "--network"):
            return networks.on_network(neutron, network, groups, "--network")
        raise networks.not_found(neutron, "--network", "network", wishes.network)
    if wishes.subnets:
        return networks.resolve(neutron, wishes.subnets, groups, "--subnet")
    if configured.subnets and not wishes.ranges:
        return networks.resolve(neutron, configured.subnets, groups)
    return networks.resolve(neutron, _ensure_subnets(owned, wishes.ranges), groups, "--cidr")


def _ensure_subnets(owned: Owned, ranges: Sequence[Range]) -> list[str]:
    by_family = {each["ip_version"]: each for each in reversed(owned.find("subnet", _PURPOSE))}
    if not ranges and not by_family:
        ranges = [ip_network(DEFAULT_RANGE)]
    if len({each.version for each in ranges}) < len(ranges):
        raise BadSetting("--cidr", "give at most one IPv4 and one IPv6 range.")
    for wanted in ranges:
        if (present := by_family.get(wanted.version)) and ip_network(present["cidr"]) != wanted:
            fix = f"Keep that, or first delete the subnet {present['id']}."
            raise BadSetting("--cidr", f"this cluster's pods have {present['cidr']}. {fix}")

    network = _ensure(owned, "network")
    for wanted in ranges:
        if wanted.version not in by_family:
            # Without DHCP there is no metadata port for pods to reach.
            by_family[wanted.version] = _create(
                owned,
                "subnet",
                name=f"{_NAME}-v{wanted.version}",
                network_id=network["id"],
                ip_version=wanted.version,
                cidr=str(wanted),
                enable_dhcp=False,
            )
    for subnet in by_family.values():
        owned.ensure_tags("subnet", subnet["id"], frozenset(subnet.get("tags", ())))
    return [by_family[family]["id"] for family in sorted(by_family)]


def _ensure_group(owned: Owned, ranges: Sequence[str]) -> str:
    """Admits the pods' subnets, VMs included. Neutron's own first rules let everything out."""
    group = _ensure(owned, "security_group")
    admitted = {
        rule["remote_ip_prefix"]
        for rule in group["security_group_rules"]
        if rule["direction"] == "ingress" and not rule["protocol"]
    }
    for cidr in ranges:
        if cidr not in admitted:
            owned.neutron.create(
                "security_group_rule",
                security_group_id=group["id"],
                direction="ingress",
                ethertype=f"IPv{ip_network(cidr).version}",
                remote_ip_prefix=cidr,
            )
            LOG.info("Admitted %s to the security group %s", cidr, group["name"])
    return str(group["id"])


def _ensure(owned: Owned, kind: str) -> Json:
    resource = next(iter(owned.find(kind, _PURPOSE)), None) or _create(owned, kind, name=_NAME)
    owned.ensure_tags(kind, resource["id"], frozenset(resource.get("tags", ())))
    return resource


def _create(owned: Owned, kind: str, /, **fields: object) -> Json:
    made = owned.create(kind, _PURPOSE, **fields)
    LOG.info("Created the %s %s (%s)", kind.replace("_", " "), made["name"], made["id"])
    return made
