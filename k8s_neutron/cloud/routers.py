"""The ports that join subnets to the cluster's router.

We create each port, then hand it to the router. So it is marked at birth, and one port serves
both families: a router interface is the dearest thing that we ask of Neutron.
"""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from ipaddress import ip_address

from k8s_neutron.cloud.mark import Owned
from k8s_neutron.cloud.networks import Subnet
from k8s_neutron.cloud.session import CloudError, Json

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

    def serves(self, router_id: str | None) -> bool:
        return self.router_id == router_id and not self.is_pending


def router_ports(owned: Owned, raws: Iterable[Json]) -> list[RouterPort]:
    """Of any ports, routers' interfaces and those that we have made to become one."""
    found = []
    for raw in raws:
        is_attached = raw["device_owner"] in _INTERFACES
        mark = owned.mark_of(raw)
        is_ours = mark is not None and mark.purpose == _PURPOSE
        if is_attached or (is_ours and not raw["device_owner"]):
            addresses = tuple((each["subnet_id"], each["ip_address"]) for each in raw["fixed_ips"])
            router = raw["device_id"] if is_attached else ""
            is_pending = is_ours and raw["name"] == _PENDING
            found.append(
                RouterPort(raw["id"], raw["network_id"], router, addresses, is_ours, is_pending)
            )
    return found


def addresses_of(ports: Iterable[RouterPort], router_id: str | None) -> dict[str, str]:
    """The router's address on each subnet that it serves."""
    return dict(pair for port in ports if port.serves(router_id) for pair in port.addresses)


def connect(
    owned: Owned, router_id: str, network_id: str, subnets: Sequence[Subnet], as_gateway: bool
) -> None:
    """Unless it is to be the gateway, the router takes any free address."""
    neutron = owned.neutron
    ports = router_ports(owned, neutron.search("port", network_id=network_id))
    for port in ports:
        # Neutron may have died halfway through a pending one, and nothing would show it.
        if port.is_ours and not port.serves(router_id):
            disconnect(owned, port)
    served = addresses_of(ports, router_id)
    has_v6_port = any(ip_address(each).version == 6 for each in served.values())
    missing = [each for each in subnets if each.id not in served]
    while missing:
        batch = list({each.version: each for each in reversed(missing)}.values())
        missing = [each for each in missing if each not in batch]
        together = []
        for subnet in sorted(batch, key=lambda each: each.version):
            # A router has one IPv6 port on a network. Another project's gateway address is
            # not ours to put on a port. In both cases Neutron must do it.
            is_foreign_gateway = as_gateway and subnet.project_id != neutron.project_id
            if is_foreign_gateway or (as_gateway and has_v6_port and subnet.version == 6):
                neutron.act("router", router_id, "add_router_interface", subnet_id=subnet.id)
            else:
                together.append(subnet)
            has_v6_port |= subnet.version == 6
        if together:
            _attach(owned, router_id, network_id, together, as_gateway)
        LOG.info("Connected %s to the router", " and ".join(sorted(each.cidr for each in batch)))


def disconnect(owned: Owned, port: RouterPort) -> None:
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
    owned: Owned, router_id: str, network_id: str, subnets: Sequence[Subnet], as_gateway: bool
) -> None:
    addresses = [
        {"subnet_id": each.id, **({"ip_address": each.gateway} if as_gateway else {})}
        for each in subnets
    ]
    fields = {"network_id": network_id, "fixed_ips": addresses, "security_groups": []}
    port = owned.create("port", _PURPOSE, name=_PENDING, **fields)
    owned.neutron.act("router", router_id, "add_router_interface", port_id=port["id"])
    # With OVN, the port's change to ACTIVE races the attachment and can undo it for seconds.
    # After this newer revision that write is refused, so a gateway that answers stays alive.
    owned.neutron.update("port", port["id"], name=_NAME)
