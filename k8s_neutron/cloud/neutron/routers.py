"""The ports that connect subnets to the cluster's router.

Each port is created first and then added to the router. So it has its mark from the start, and one
port serves both families: adding a router interface is Neutron's most expensive request.

A distributed router of ML2/OVS wires, and gives SNAT to, only one subnet of each port. There, each
subnet gets a port of its own. A member can tell such a router only by the owner of its ports.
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
EGRESS_PORT = "egress-port"  # The purpose of a port on the router of an outgoing address.
_NAMES = {_PURPOSE: "k8s-neutron-router", EGRESS_PORT: "k8s-neutron-egress"}
_PENDING = "k8s-neutron-router-pending"
SNAT = "network:router_centralized_snat"
_DISTRIBUTED = "network:router_interface_distributed"
INTERFACES = ("network:router_interface", _DISTRIBUTED, "network:ha_router_replicated_interface")


@dataclass(frozen=True)
class RouterPort:
    """A router's interface, or a port of ours that is to become one."""

    id: str
    network_id: str
    router_id: str  # This is empty until a router has the port.
    addresses: tuple[tuple[str, str], ...]  # Subnet id and address.
    is_ours: bool
    is_pending: bool  # Nobody has seen its attachment finish.
    mac: str = ""
    is_enabled: bool = True
    is_distributed: bool = False
    is_egress: bool = False  # We have made it for an outgoing address. Then is_ours is False.

    @property
    def is_attached(self) -> bool:
        return bool(self.router_id) and not self.is_pending

    @property
    def needs_splitting(self) -> bool:
        """True for a port of ours that has both families on a distributed router."""
        families = {":" in address for _, address in self.addresses}
        return self.is_ours and self.is_distributed and len(families) > 1

    def serves(self, router_id: str | None) -> bool:
        return self.router_id == router_id and not self.is_pending and not self.needs_splitting


class InterfaceAddress(NamedTuple):
    """The address and MAC that a router interface has had on a subnet."""

    address: str
    mac: str


class KnownInterfaces:
    """The last address and MAC of our router interface on each subnet.

    An interface that replaces a deleted one gets its MAC, which the neighbours have cached.
    """

    def __init__(self) -> None:
        self.by_subnet: dict[str, InterfaceAddress] = {}

    def record(self, ports: Iterable[RouterPort]) -> None:
        for port in ports:
            if port.is_ours and port.router_id and not port.is_pending:
                for subnet_id, address in port.addresses:
                    self.by_subnet[subnet_id] = InterfaceAddress(address, port.mac)

    def keep_only(self, subnet_ids: Collection[str]) -> None:
        for gone in self.by_subnet.copy().keys() - subnet_ids:
            self.by_subnet.pop(gone, None)


def router_ports(owned: OwnedResources, raws: Iterable[Json]) -> list[RouterPort]:
    """Pick out the interfaces of any router, and our ports that are yet to become one."""
    found = []
    for raw in raws:
        is_attached = raw["device_owner"] in INTERFACES
        mark = owned.mark_of(raw) if is_attached or not raw["device_owner"] else None
        is_ours = mark is not None and mark.purpose == _PURPOSE
        is_egress = mark is not None and mark.purpose == EGRESS_PORT
        if is_attached or is_ours or is_egress:
            fixed_ips = raw["fixed_ips"]
            port = RouterPort(
                id=raw["id"],
                network_id=raw["network_id"],
                router_id=raw["device_id"] if is_attached else "",
                addresses=tuple((fixed["subnet_id"], fixed["ip_address"]) for fixed in fixed_ips),
                is_ours=is_ours,
                is_pending=(is_ours or is_egress) and raw["name"] == _PENDING,
                mac=raw["mac_address"],
                is_enabled=is_enabled(raw),
                is_distributed=raw["device_owner"] == _DISTRIBUTED,
                is_egress=is_egress,
            )
            found.append(port)
    return found


def addresses_of(ports: Iterable[RouterPort], router_id: str | None) -> dict[str, str]:
    """Return the router's address on each subnet that it serves."""
    return dict(pair for port in ports if port.serves(router_id) for pair in port.addresses)


def connect(
    owned: OwnedResources,
    router_id: str,
    network_id: str,
    subnets: Sequence[Subnet],
    not_as_gateway: Collection[str] = (),
    previous: Mapping[str, InterfaceAddress] | None = None,
    is_distributed: bool = False,
) -> None:
    """Connect the subnets to the router, which becomes the gateway of each.

    On the subnets whose ids are in not_as_gateway, the router takes another address. previous has
    the interfaces that the new ones replace, by subnet. is_distributed is True if that is known.
    """
    neutron, previous = owned.neutron, dict(previous or {})
    ports = router_ports(owned, neutron.search("port", network_id=network_id))
    is_distributed |= any(port.is_distributed and port.router_id == router_id for port in ports)
    for port in ports:
        # Neutron may have died halfway through attaching a pending port, and nothing shows that.
        if port.is_ours and not port.serves(router_id):
            disconnect(owned, port)
    ports = [port for port in ports if port.serves(router_id)]
    missing = [subnet for subnet in subnets if subnet.id not in addresses_of(ports, router_id)]
    has_v6_port = any(":" in address for port in ports for _, address in port.addresses)
    if not is_distributed and not ports and len(missing) > 1:
        is_distributed = _has_distributed_port(owned, router_id)

    by_port, by_subnet = [], []
    for subnet in missing:
        # Only Neutron may put another project's gateway address on a port. And a router that is not
        # distributed has just one IPv6 port on a network, which Neutron extends.
        is_foreign = subnet.project_id != neutron.project_id and not _is_tenants(owned, subnet)
        needs_second_v6_port = has_v6_port and subnet.version == 6 and not is_distributed
        if subnet.id not in not_as_gateway and (is_foreign or needs_second_v6_port):
            by_subnet.append(subnet)
        elif needs_second_v6_port:
            raise Problem(
                Reason.SUBNET_NOT_ROUTED,
                f"The router has an IPv6 port on the network {network_id}, and cannot get a "
                "second. Add the subnet to that port, or remove the port.",
            )
        else:
            by_port.append(subnet)

    macs_in_use = {port.mac for port in ports}
    for group in [[subnet] for subnet in by_port] if is_distributed else _group_by_port(by_port):
        fixed_ips = [_fixed_ip(subnet, not_as_gateway, previous) for subnet in group]
        old_macs = [previous[subnet.id].mac for subnet in group if subnet.id in previous]
        mac = next((old for old in old_macs if old not in macs_in_use), "")
        macs_in_use.add(mac)
        is_tenants = any(_is_tenants(owned, subnet) for subnet in group)
        attached = attach(owned, router_id, network_id, fixed_ips, mac, is_tenants=is_tenants)
        if attached.needs_splitting and not is_distributed:  # It is the router's first interface.
            disconnect(owned, attached)
            connect(owned, router_id, network_id, subnets, not_as_gateway, previous, True)
            return
    for subnet in by_subnet:
        neutron.act("router", router_id, "add_router_interface", subnet_id=subnet.id)
    if missing:
        LOG.info("Connected %s to the router", " and ".join(subnet.cidr for subnet in missing))


def _is_tenants(owned: OwnedResources, subnet: Subnet) -> bool:
    """Return True for a subnet of a project in which the controller is a member too."""
    return subnet.project_id in owned.tenants


def _has_distributed_port(owned: OwnedResources, router_id: str) -> bool:
    filters = {"device_id": router_id, "device_owner": _DISTRIBUTED}
    found = owned.neutron.first_page("port", fields=["id", "device_owner"], **filters)
    return any(raw["device_owner"] == _DISTRIBUTED for raw in found)


def _group_by_port(subnets: Sequence[Subnet]) -> list[list[Subnet]]:
    """Return the subnets for each new port. A router port has one IPv4 subnet at most."""
    v4 = [subnet for subnet in subnets if subnet.version == 4]
    v6 = [subnet for subnet in subnets if subnet.version == 6]
    if not subnets:
        return []
    return [[*v4[:1], *v6], *([subnet] for subnet in v4[1:])]


def _fixed_ip(
    subnet: Subnet, not_as_gateway: Collection[str], previous: Mapping[str, InterfaceAddress]
) -> Json:
    address = subnet.gateway
    if subnet.id in not_as_gateway:
        address = previous[subnet.id].address if subnet.id in previous else None
    if not address:
        return {"subnet_id": subnet.id}
    return {"subnet_id": subnet.id, "ip_address": address}


def disconnect(owned: OwnedResources, port: RouterPort) -> None:
    """Take the port off its router, if it has one, and delete it."""
    neutron = owned.neutron
    if port.router_id:
        try:
            if port.is_distributed and len(port.addresses) > 1:
                _remove_with_snat_ports(owned, port)
            else:
                neutron.act("router", port.router_id, "remove_router_interface", port_id=port.id)
            return
        except CloudError as error:
            if error.status != 404:
                raise
        if not neutron.search("port", id=port.id):
            return
        # The router never got the port, yet Neutron refuses to delete a port that names a router.
        neutron.update("port", port.id, device_owner="", device_id="")
    neutron.delete_if_exists("port", port.id)


def _remove_with_snat_ports(owned: OwnedResources, port: RouterPort) -> None:
    """Remove an interface that has several subnets from a distributed router.

    Neutron deletes only the SNAT port of the subnet that a request names. The L3 agent unplugs that
    port only if the whole interface goes, and a dead device would take the subnet's replies.
    """
    neutron, which = owned.neutron, {"port_id": port.id}
    snat_ports = neutron.search("port", network_id=port.network_id, device_owner=SNAT)
    with_snat = {fixed["subnet_id"] for raw in snat_ports for fixed in raw["fixed_ips"]}
    # IPv4 comes first, since Neutron takes only IPv6 subnets off an interface.
    in_order = sorted(port.addresses, key=lambda pair: ":" in pair[1])
    subnet_ids = [subnet_id for subnet_id, _ in in_order if subnet_id in with_snat]
    for subnet_id in subnet_ids[1:]:
        neutron.act("router", port.router_id, "remove_router_interface", subnet_id=subnet_id)
    if subnet_ids:
        which["subnet_id"] = subnet_ids[0]
    neutron.act("router", port.router_id, "remove_router_interface", **which)


def attach(
    owned: OwnedResources,
    router_id: str,
    network_id: str,
    addresses: list[Json],
    mac: str = "",
    purpose: str = _PURPOSE,
    is_tenants: bool = False,
) -> RouterPort:
    """Create a port with these fixed IPs, and make it an interface of the router.

    On a tenant project's subnet, Neutron attaches a port only with addresses from the allocation
    pools. So the port gets its addresses there once it is attached.
    """
    first = [{"subnet_id": fixed["subnet_id"]} for fixed in addresses] if is_tenants else addresses
    fields = {"network_id": network_id, "fixed_ips": first, "security_groups": []}
    late_fields: Json = {"fixed_ips": addresses} if is_tenants else {}
    if mac:
        fields["mac_address"] = mac
    port = owned.create("port", purpose, name=_PENDING, **fields)
    owned.neutron.act("router", router_id, "add_router_interface", port_id=port["id"])
    # With OVN, the port's change to ACTIVE races the attachment and can undo it for seconds.
    # After this newer revision that write is refused, so a gateway that answers stays alive.
    renamed = owned.neutron.update("port", port["id"], name=_NAMES[purpose], **late_fields)
    (attached,) = router_ports(owned, [renamed])
    return attached
