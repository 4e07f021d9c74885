"""The ports that join subnets to the cluster's router.

We create each port, then hand it to the router. So it is marked at birth, and one port serves
both families: a router interface is the dearest thing that we ask of Neutron.
"""

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from k8s_neutron.cloud.mark import OwnedResources
from k8s_neutron.cloud.neutron.client import is_enabled
from k8s_neutron.cloud.neutron.networks import Subnet
from k8s_neutron.cloud.session import CloudError, Json
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.reasons import Reason

LOG = logging.getLogger(__name__)

_PURPOSE = "router-port"
_NAME = "k8s-neutron-router"
_PENDING = "k8s-neutron-router-pending"
_INTERFACES = (
    "network:router_interface",
    "network:router_interface_distributed",
    "network:ha_router_replicated_interface",
)


@dataclass(frozen=True)
class RouterPort:
    id: str
    network_id: str
    router_id: str  # Empty until the router has it.
    addresses: tuple[tuple[str, str], ...]  # Subnet id and address.
    is_ours: bool
    is_pending: bool  # Nobody has seen its attachment finish.
    mac: str = ""
    is_enabled: bool = True

    def serves(self, router_id: str | None) -> bool:
        return self.router_id == router_id and not self.is_pending


class InterfaceAddress(NamedTuple):
    address: str
    mac: str


class KnownInterfaces:
    """Our interface on each subnet. A successor gets its MAC, which the neighbours have cached."""

    def __init__(self) -> None:
        self.former: dict[str, InterfaceAddress] = {}  # By subnet.

    def note(self, ports: Iterable[RouterPort]) -> None:
        for port in (
            port for port in ports if port.is_ours and port.serves(port.router_id or None)
        ):
            self.former.update(
                {s: InterfaceAddress(address, port.mac) for s, address in port.addresses}
            )

    def keep_only(self, subnet_ids: Collection[str]) -> None:
        for gone in self.former.copy().keys() - subnet_ids:
            self.former.pop(gone, None)


def router_ports(owned: OwnedResources, raws: Iterable[Json]) -> list[RouterPort]:
    """Of any ports, routers' interfaces and those that we have made to become one."""
    found = []
    for raw in raws:
        is_attached = raw["device_owner"] in _INTERFACES
        mark = owned.mark_of(raw)
        is_ours = mark is not None and mark.purpose == _PURPOSE
        if is_attached or (is_ours and not raw["device_owner"]):
            addresses = tuple(
                (fixed["subnet_id"], fixed["ip_address"]) for fixed in raw["fixed_ips"]
            )
            router = raw["device_id"] if is_attached else ""
            is_pending = is_ours and raw["name"] == _PENDING
            facts = addresses, is_ours, is_pending, raw["mac_address"], is_enabled(raw)
            found.append(RouterPort(raw["id"], raw["network_id"], router, *facts))
    return found


def addresses_of(ports: Iterable[RouterPort], router_id: str | None) -> dict[str, str]:
    """The router's address on each subnet that it serves."""
    return dict(pair for port in ports if port.serves(router_id) for pair in port.addresses)


def connect(
    owned: OwnedResources,
    router_id: str,
    network_id: str,
    subnets: Sequence[Subnet],
    beside: Collection[str] = (),
    former: Mapping[str, InterfaceAddress] | None = None,
) -> None:
    """The router becomes each subnet's gateway. On those in beside, it takes another address."""
    neutron, known = owned.neutron, dict(former or {})
    ports = router_ports(owned, neutron.search("port", network_id=network_id))
    for port in ports:
        # Neutron may have died halfway through a pending one, and nothing would show it.
        if port.is_ours and not port.serves(router_id):
            disconnect(owned, port)
    ports = [port for port in ports if port.serves(router_id)]
    missing = [subnet for subnet in subnets if subnet.id not in addresses_of(ports, router_id)]
    has_v6_port = any(":" in address for port in ports for _, address in port.addresses)

    def is_for_neutron(subnet: Subnet) -> bool:
        """Another project's gateway address is not ours to put on a port, and a router has just
        one IPv6 port on a network, which Neutron extends."""
        is_foreign = subnet.project_id != neutron.project_id
        return subnet.id not in beside and (is_foreign or (has_v6_port and subnet.version == 6))

    by_port = [subnet for subnet in missing if not is_for_neutron(subnet)]
    v4, v6 = (
        [_ask(s, beside, known) for s in by_port if s.version == version] for version in (4, 6)
    )
    if v6 and has_v6_port:
        flaw = f"The router has an IPv6 port on the network {network_id}, and cannot get a second."
        raise Problem(
            Reason.SUBNET_NOT_ROUTED, f"{flaw} Add the subnet to that port, or remove the port."
        )
    macs_in_use = {port.mac for port in ports}
    # A router port has one IPv4 subnet at most.
    for addresses in filter(None, ([*v4[:1], *v6], *([fixed] for fixed in v4[1:]))):
        macs = (known[fixed["subnet_id"]].mac for fixed in addresses if fixed["subnet_id"] in known)
        mac = next((candidate for candidate in macs if candidate not in macs_in_use), "")
        macs_in_use.add(mac)
        _attach(owned, router_id, network_id, addresses, mac)
    for subnet in filter(is_for_neutron, missing):
        neutron.act("router", router_id, "add_router_interface", subnet_id=subnet.id)
    if missing:
        LOG.info("Connected %s to the router", " and ".join(subnet.cidr for subnet in missing))


def _ask(subnet: Subnet, beside: Collection[str], former: Mapping[str, InterfaceAddress]) -> Json:
    address = subnet.gateway
    if subnet.id in beside:
        address = former[subnet.id].address if subnet.id in former else None
    return {"subnet_id": subnet.id, **({"ip_address": address} if address else {})}


def disconnect(owned: OwnedResources, port: RouterPort) -> None:
    neutron = owned.neutron
    if port.router_id:
        try:
            neutron.act("router", port.router_id, "remove_router_interface", port_id=port.id)
            return
        except CloudError as error:
            if error.status != 404:
                raise
        if not neutron.search("port", id=port.id):
            return
        # The router never got it, yet Neutron refuses to delete a port that names a router.
        neutron.update("port", port.id, device_owner="", device_id="")
    neutron.delete_if_exists("port", port.id)


def _attach(
    owned: OwnedResources, router_id: str, network_id: str, addresses: list[Json], mac: str
) -> None:
    fields = {"network_id": network_id, "fixed_ips": addresses, "security_groups": []}
    fields |= {"mac_address": mac} if mac else {}
    port = owned.create("port", _PURPOSE, name=_PENDING, **fields)
    owned.neutron.act("router", router_id, "add_router_interface", port_id=port["id"])
    # With OVN, the port's change to ACTIVE races the attachment and can undo it for seconds.
    # After this newer revision that write is refused, so a gateway that answers stays alive.
    owned.neutron.update("port", port["id"], name=_NAME)
