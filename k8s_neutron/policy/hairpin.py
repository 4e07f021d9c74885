"""The addresses that an isolated pod admits so that it can call itself through a Service.

With the ovn provider, such a call arrives from the cluster IP. An amphora's address may lie on the
same subnet, and its packets carry the requests of anyone, so that address must not be admitted.
"""

from collections.abc import Iterable, Iterator
from ipaddress import IPv4Address, IPv6Address, summarize_address_range

from k8s_neutron.cloud.neutron.networks import Subnet
from k8s_neutron.cloud.neutron.security_group_rules import Rule
from k8s_neutron.kube.network_policy import INGRESS
from k8s_neutron.policy.model import SECURITY_GROUP_KEY, DesiredSecurityGroup, NetworkFacts
from k8s_neutron.policy.ranges import Ranges, host_cidr
from k8s_neutron.runtime.addresses import family_of

HAIRPIN_KEY = f"{SECURITY_GROUP_KEY}from-services"


def given_by_neutron(subnets: Iterable[Subnet]) -> Ranges:
    """Return the allocation pools and gateways: the addresses that Neutron gives to others."""
    return Ranges.of(cidr for subnet in subnets for cidr in _pools_and_gateway(subnet))


def whole_ranges(network: NetworkFacts) -> list[str]:
    """Return the Service ranges in which Neutron gives out nothing. Each is a single rule."""
    return [
        cidr for cidr in network.service_ranges if network.has_hairpin and _is_clear(cidr, network)
    ]


def group_for_shared_ranges(
    network: NetworkFacts, vips: Iterable[str]
) -> DesiredSecurityGroup | None:
    """Return the group for the other Service ranges, if there are any.

    It admits what Neutron cannot give out, and those VIPs that our load balancers hold. That takes
    several rules, so the cluster has them once and not in the group of each node.
    """
    shared = [cidr for cidr in network.service_ranges if not _is_clear(cidr, network)]
    if not shared or not network.has_hairpin:
        return None
    rest = Ranges.of(shared).without(network.service_pools)
    held = (host_cidr(address) for address in vips if network.service_pools.has(address))
    cidrs = *rest.cidrs(4), *rest.cidrs(6), *held
    return DesiredSecurityGroup(
        "from-services", frozenset(Rule(INGRESS, family_of(c), cidr=c) for c in cidrs)
    )


def _is_clear(cidr: str, network: NetworkFacts) -> bool:
    whole = Ranges.of([cidr])
    return whole.without(network.service_pools) == whole


def _pools_and_gateway(subnet: Subnet) -> Iterator[str]:
    address = IPv6Address if subnet.version == 6 else IPv4Address
    for first, last in subnet.allocation_pools:
        yield from map(str, summarize_address_range(address(first), address(last)))
    if subnet.gateway:
        yield subnet.gateway
