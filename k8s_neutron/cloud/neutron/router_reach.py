"""Finds the addresses that a router reaches without the SNAT of its external gateway.

A load balancer of OVN can have only these as members. For any other member, OVN mistakes the
replies for a new connection and stops applying SNAT, even on direct connections to that address.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from ipaddress import IPv4Address, IPv4Network, collapse_addresses

from k8s_neutron.cloud.neutron.client import Neutron
from k8s_neutron.cloud.neutron.routers import INTERFACES
from k8s_neutron.cloud.pages import id_batches
from k8s_neutron.cloud.session import Json
from k8s_neutron.runtime.addresses import family_of


@dataclass(frozen=True)
class RouterReach:
    """The IPv4 ranges on this side of a router's gateway. By default, that is every address."""

    ranges: Sequence[str] = ("0.0.0.0/0",)

    def includes(self, address: str) -> bool:
        if family_of(address) == 6:  # Neutron has no SNAT for IPv6.
            return True
        parsed = IPv4Address(address)
        return any(parsed in network for network in self._networks)

    @cached_property
    def _networks(self) -> list[IPv4Network]:
        return list(collapse_addresses(map(IPv4Network, self.ranges)))


def resolve(neutron: Neutron, network_id: str, known_ranges: Sequence[str]) -> RouterReach:
    """Return the reach of this network's routers, which is known to include these ranges."""
    router_ids = sorted({port["device_id"] for port in _interfaces(neutron, network_id=network_id)})
    visible = neutron.search("router", id=router_ids) if router_ids else []
    if len(visible) == len(router_ids) and not any(map(_has_snat, visible)):
        return RouterReach()
    return _behind(neutron, router_ids, visible, known_ranges)


def behind(neutron: Neutron, router_id: str, known_ranges: Sequence[str]) -> RouterReach:
    """Return the ranges on this side of the router's gateway, whether or not that has SNAT."""
    return _behind(neutron, [router_id], neutron.search("router", id=router_id), known_ranges)


def _behind(
    neutron: Neutron, router_ids: list[str], visible: list[Json], known_ranges: Sequence[str]
) -> RouterReach:
    known = RouterReach([cidr for cidr in known_ranges if family_of(cidr) == 4])
    # Known ranges hold the namespaces' subnets, so a new namespace does not change the result.
    subnet_ids = {
        fixed_ip["subnet_id"]
        for port in _interfaces(neutron, device_id=router_ids)
        for fixed_ip in port["fixed_ips"]
        if not known.includes(fixed_ip["ip_address"])
    }
    attached = RouterReach([*known.ranges, *_cidrs(neutron, sorted(subnet_ids))])
    routed = (
        route["destination"]
        for router in visible
        for route in router.get("routes") or ()
        if family_of(route["nexthop"]) == 4 and attached.includes(route["nexthop"])
    )
    return RouterReach(tuple(sorted({*attached.ranges, *routed})))


def _interfaces(neutron: Neutron, **filters: str | list[str]) -> list[Json]:
    fields = ["id", "device_id", "device_owner", "fixed_ips"]
    ports = neutron.search("port", fields=fields, device_owner=list(INTERFACES), **filters)
    return [port for port in ports if port["device_owner"] in INTERFACES]


def _has_snat(router: Json) -> bool:
    gateway = router.get("external_gateway_info")
    return bool(gateway and gateway.get("enable_snat", True))


def _cidrs(neutron: Neutron, subnet_ids: Sequence[str]) -> Iterator[str]:
    for ids in id_batches(subnet_ids):
        for subnet in neutron.search("subnet", id=ids):
            yield subnet["cidr"]
