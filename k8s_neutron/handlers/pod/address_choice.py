"""Decides whether a pod may ask for a given address, on any of its interfaces. No I/O.

Neutron would give out any free address. On a network that a namespace shares with others or with
VMs, a free address may have been another's a moment ago, and rules and clients may still trust it.
"""

from collections.abc import Sequence
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from k8s_neutron.cloud.neutron.networks import Subnet
from k8s_neutron.config.address_offers import ADDRESSES_OPTION, Range

_MOST_LISTED = 6


class AddressRefusedError(Exception):
    """Says in whole sentences why a pod cannot have an address, and what it can ask for."""


class OutsideSubnetsError(AddressRefusedError):
    """The address is in none of the subnets, so no offer would help."""


def check_address(address: str, subnets: Sequence[Subnet], offered: Sequence[Range] | None) -> None:
    """Raise AddressRefusedError unless a pod on these subnets may ask for the address.

    `offered` holds the ranges that are offered to the pod's namespace. It is None on the
    namespace's own network, which needs no offer.
    """
    parsed = ip_address(address)
    subnet = next((subnet for subnet in subnets if parsed in ip_network(subnet.cidr)), None)
    if subnet is None:
        cidrs = _listing([subnet.cidr for subnet in subnets])
        plural = "s" if len(subnets) > 1 else ""
        raise OutsideSubnetsError(
            f"{address} is outside the subnet{plural} {cidrs}. Choose another."
        )
    matching = [offer for offer in offered or () if parsed in offer]
    if offered is not None and not matching:
        raise AddressRefusedError(_not_offered(address, subnet, offered))
    is_reserved = any(not _overlaps_pools(offer, subnet) for offer in matching)
    if not (subnet.can_allocate(address) or (is_reserved and _is_host_address(address, subnet))):
        kind = IPv4Address if subnet.version == 4 else IPv6Address
        pools = _listing([f"{kind(first)}-{kind(last)}" for first, last in subnet.allocation_pools])
        fix = f"Ask for one in {pools}." if pools else "Use another subnet."
        raise AddressRefusedError(f"{address} is outside the subnet's allocation pools. {fix}")


def _not_offered(address: str, subnet: Subnet, offered: Sequence[Range]) -> str:
    cidr = ip_network(subnet.cidr)
    usable = _listing([str(offer) for offer in offered if offer.overlaps(cidr)])
    choice = f"Ask for one in {usable}, or have" if usable else "Have"
    cause = f"{address} is on a shared subnet, and is not on offer to this namespace."
    return f"{cause} {choice} the operator add it to {ADDRESSES_OPTION}, or to a NetworkGrant."


def _overlaps_pools(offer: Range, subnet: Subnet) -> bool:
    """Return True if the offer overlaps an allocation pool, and so counts only inside the pools.

    A wide offer must not include what the subnet's owner holds back outside the pools.
    """
    return any(
        first <= int(offer[-1]) and int(offer[0]) <= last for first, last in subnet.allocation_pools
    )


def _is_host_address(address: str, subnet: Subnet) -> bool:
    cidr = ip_network(subnet.cidr)
    gateways = [ip_address(subnet.gateway)] if subnet.gateway else []
    return ip_address(address) not in (cidr[0], cidr[-1], *gateways)


def _listing(texts: Sequence[str]) -> str:
    return ", ".join(texts[:_MOST_LISTED])
