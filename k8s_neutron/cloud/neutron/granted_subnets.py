"""Does for a granted subnet what bootstrap does for an offered one, and undoes it."""

import logging
from collections.abc import Collection, Container, Iterable, Sequence
from ipaddress import ip_network

from k8s_neutron.cloud.mark import OwnedResources
from k8s_neutron.cloud.neutron import routers
from k8s_neutron.cloud.neutron.namespace_network_model import NEUTRONS_OWN
from k8s_neutron.cloud.neutron.networks import Subnet
from k8s_neutron.cloud.session import CloudError, Json

LOG = logging.getLogger(__name__)

_PODS = "pods"  # The purpose of the security group that bootstrap creates for pods.
_PURPOSE = "grant"
_RULE = "security_group_rule"


def admit(owned: OwnedResources, pod_group_ids: Collection[str], subnets: Sequence[Subnet]) -> bool:
    """Have the pods' group admit the subnets. Return False if that group is the operator's."""
    group = _pods_group(owned, pod_group_ids)
    if group is None:
        return False
    admitted = {
        ip_network(rule["remote_ip_prefix"], strict=False)
        for rule in group["security_group_rules"]
        if rule["direction"] == "ingress" and not rule["protocol"] and rule["remote_ip_prefix"]
    }
    for subnet in subnets:
        if ip_network(subnet.cidr) not in admitted:
            owned.create(
                _RULE,
                _PURPOSE,
                subnet.id,
                security_group_id=group["id"],
                direction="ingress",
                ethertype=f"IPv{subnet.version}",
                remote_ip_prefix=subnet.cidr,
            )
            LOG.info("Admitted %s to the security group %s", subnet.cidr, group["name"])
    return True


def admit_only(owned: OwnedResources, pod_group_ids: Collection[str], ids: Container[str]) -> None:
    """Delete the rules that admit() has created for other subnets than these."""
    group = _pods_group(owned, pod_group_ids)
    for rule in group["security_group_rules"] if group else ():
        subnet_id = owned.owner_of(rule, _PURPOSE)
        if subnet_id and subnet_id not in ids:
            owned.neutron.delete_if_exists(_RULE, rule["id"])
            LOG.info("The pods' security group no longer admits %s", rule["remote_ip_prefix"])


def disconnect(
    owned: OwnedResources, router_id: str, network_id: str, subnet_id: str, needed: Collection[str]
) -> bool:
    """Take the subnet off the router, and return True if it is off.

    The interface stays if it also serves a needed subnet, or is the gateway of others' ports.
    """
    raws = owned.neutron.search("port", network_id=network_id)
    for port in routers.router_ports(owned, raws):
        addresses = dict(port.addresses)
        if port.router_id not in (router_id, "") or subnet_id not in addresses:
            continue
        if not port.is_ours or not addresses.keys().isdisjoint(needed):
            return False
        others = [raw for raw in raws if raw["id"] != port.id]
        if any(_is_gateway_of(owned, others, *pair) for pair in port.addresses):
            return False
        try:
            routers.disconnect(owned, port)
        except CloudError as error:
            if error.status != 409:  # A floating IP or a route needs the interface.
                raise
            return False
        LOG.info("Took the subnet %s off the router", subnet_id)
    return True


def _pods_group(owned: OwnedResources, pod_group_ids: Collection[str]) -> Json | None:
    groups = owned.fetch("security_group", _PODS) if pod_group_ids else []
    return next((group for group in groups if group["id"] in pod_group_ids), None)


def _is_gateway_of(
    owned: OwnedResources, raw_ports: Iterable[Json], subnet_id: str, address: str
) -> bool:
    has_users = any(
        fixed_ip["subnet_id"] == subnet_id
        for raw in raw_ports
        if raw["device_owner"] not in NEUTRONS_OWN
        for fixed_ip in raw["fixed_ips"]
    )
    return has_users and owned.neutron.get("subnet", subnet_id)["gateway_ip"] == address
