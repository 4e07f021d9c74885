"""The IP and MAC addresses of the scale benchmark's ports."""

import itertools
from ipaddress import ip_address, ip_network

from ...rest import Json
from .table import Refusal, Table


class AddressAllocator:
    """Chooses a port's addresses, or checks those that a request asks for.

    No two subnets of the benchmark overlap, so an IP address is unique in the whole cloud.
    """

    def __init__(self, subnets: Table, ports: Table) -> None:
        self._subnets = subnets
        self._ports = ports
        self._serial = itertools.count(1)

    def mac_address(self, network_id: str, asked: str | None) -> str:
        if not asked:
            return "fa:16:3e:" + next(self._serial).to_bytes(3).hex(":")
        holders = self._ports.having("mac_address", asked)
        if any(port["network_id"] == network_id for port in holders):
            raise Refusal(409, "MacAddressInUse", f"{asked} is taken")
        return asked

    def fixed_ips(self, network_id: str, asked: list[Json], port_id: str = "") -> list[Json]:
        """Return a port's fixed_ips. A port that asks for none gets an address of each family."""
        subnets = self._subnets.having("network_id", network_id)
        by_family = {subnet["ip_version"]: {"subnet_id": subnet["id"]} for subnet in subnets}
        chosen: list[Json] = []
        for request in asked or by_family.values():
            subnet_id = request.get("subnet_id") or _subnet_with(request["ip_address"], subnets)
            address = request.get("ip_address") or self._free_address(subnet_id, chosen)
            if any(port["id"] != port_id for port in self._holders(address)):
                raise Refusal(409, "IpAddressAlreadyAllocated", f"{address} is taken")
            chosen.append({"subnet_id": subnet_id, "ip_address": address})
        return chosen

    def _free_address(self, subnet_id: str, chosen: list[Json]) -> str:
        span = self._subnets.get(subnet_id)["allocation_pools"][0]
        first, last = ip_address(span["start"]), ip_address(span["end"])
        own = {fixed["ip_address"] for fixed in chosen}
        for address in (str(first + step) for step in range(int(last) - int(first) + 1)):
            if not self._holders(address) and address not in own:
                return address
        raise Refusal(409, "IpAddressGenerationFailure", "The subnet is full")

    def _holders(self, address: str) -> list[Json]:
        return self._ports.having("fixed_ips", f"ip_address={address}")


def _subnet_with(address: str, subnets: list[Json]) -> str:
    for subnet in subnets:
        if ip_address(address) in ip_network(subnet["cidr"]):
            return str(subnet["id"])
    raise Refusal(400, "InvalidIpForNetwork", f"No subnet of the network has {address}")
