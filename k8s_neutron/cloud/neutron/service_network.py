"""The subnets that hold the cluster IPs, and the network that floating IPs come from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from ipaddress import ip_address, ip_network

from k8s_neutron.cloud.neutron import networks
from k8s_neutron.cloud.neutron.client import Neutron
from k8s_neutron.cloud.neutron.networks import Selection, Subnet
from k8s_neutron.config.services import (
    EXTERNAL_OPTION,
    EXTERNAL_SUBNET_OPTION,
    SUBNET_OPTION,
    ServiceSettings,
)
from k8s_neutron.runtime.outcome import BadSetting

LAYOUT_FIX = (
    "Use a subnet twice the size of the Service range, with its gateway and allocation pool in "
    "the other half. k8s-neutron bootstrap makes one if service_subnet is not set."
)


@dataclass(frozen=True)
class ServiceNetwork:
    """The Services' subnets and the external network, or the reasons why they are unusable."""

    selection: Selection | None = None
    error: str | None = None  # Why there is no selection.
    external_id: str | None = None
    external_subnet_id: str | None = None
    external_error: str | None = None  # Why there is no external network.

    @property
    def subnets(self) -> tuple[Subnet, ...]:
        return self.selection.subnets if self.selection else ()

    def subnet_of(self, address: str) -> Subnet | None:
        inside = (
            subnet for subnet in self.subnets if ip_address(address) in ip_network(subnet.cidr)
        )
        return next(inside, None)


def resolve(neutron: Neutron, settings: ServiceSettings) -> ServiceNetwork:
    """Look up the Services' options. A wrong one is recorded, since it must not stop pods."""
    found = ServiceNetwork()
    try:
        if settings.subnets:
            found = ServiceNetwork(networks.select(neutron, settings.subnets, SUBNET_OPTION))
    except BadSetting as error:
        return ServiceNetwork(error=str(error))
    try:
        return _with_external(neutron, settings, found) if settings.external_network else found
    except BadSetting as error:
        return replace(found, external_error=str(error))


def conflicts(subnets: Sequence[Subnet], service_ranges: Sequence[str]) -> Iterator[str]:
    """Yield a warning for each way in which Neutron could take an address of the Service range."""
    for subnet in subnets:
        for cidr in map(ip_network, service_ranges):
            if cidr.version != subnet.version:
                continue
            low, high = int(cidr[0]) + 1, int(cidr[-1])  # Kubernetes never gives out the first.
            where = f"the Service range {cidr}. {LAYOUT_FIX}"
            if subnet.gateway and low <= int(ip_address(subnet.gateway)) <= high:
                gateway = f"{subnet.gateway}, the gateway of {subnet.cidr},"
                yield f"{SUBNET_OPTION}: {gateway} is in {where}"
            if any(first <= high and low <= last for first, last in subnet.allocation_pools):
                yield f"{SUBNET_OPTION}: the allocation pool of {subnet.cidr} overlaps {where}"


def _with_external(
    neutron: Neutron, settings: ServiceSettings, found: ServiceNetwork
) -> ServiceNetwork:
    network = neutron.require("network", str(settings.external_network), EXTERNAL_OPTION)
    if not network.get("router:external"):
        fix = "Choose from: openstack network list --external"
        raise BadSetting(EXTERNAL_OPTION, f"{network['name']!r} is not an external network. {fix}")
    subnet = settings.external_subnet
    # Many clouds hide an external network's subnets, and show just their ids.
    if subnet and subnet not in network.get("subnets", ()):
        subnet = neutron.require("subnet", subnet, EXTERNAL_SUBNET_OPTION)["id"]
    return replace(found, external_id=network["id"], external_subnet_id=subnet)
