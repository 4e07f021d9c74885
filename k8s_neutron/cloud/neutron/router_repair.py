"""Repairs drift in the router interfaces that have this cluster's mark."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from k8s_neutron.cloud.mark import OwnedResources
from k8s_neutron.cloud.neutron import networks, routers
from k8s_neutron.cloud.neutron.networks import Selection, Subnet
from k8s_neutron.cloud.neutron.topology import Topology
from k8s_neutron.cloud.session import Json
from k8s_neutron.runtime.errors import try_all

LOG = logging.getLogger(__name__)


class RouterRepair:
    """Restores router interfaces that someone has disabled, given another address or removed."""

    def __init__(self, owned: OwnedResources, interfaces: routers.KnownInterfaces) -> None:
        self._owned = owned
        self._interfaces = interfaces

    def undo_edits(
        self, raw_ports: Sequence[Json], topology: Topology, namespace_subnets: Iterable[Subnet]
    ) -> None:
        """Enable each interface, and give it its gateway address, given all ports of the project.

        An interface is repaired in place, since Neutron removes none that a floating IP needs.
        """
        subnets = {subnet.id: subnet for subnet in namespace_subnets}
        for selection in topology.configured:
            subnets |= {subnet.id: subnet for subnet in selection.subnets}
        ports = routers.router_ports(self._owned, raw_ports)
        ports = [port for port in ports if port.is_ours and port.serves(topology.router_id)]
        self._interfaces.record(ports)
        self._interfaces.keep_only(subnets)
        try_all(partial(self._undo, port, subnets, raw_ports) for port in ports)

    def disconnected(self, topology: Topology) -> list[Selection]:
        """Return the subnets that bootstrap may have connected, and that are not on the router."""
        found = []
        for selection in networks.merged(topology.configured):
            subnet_ids = [
                subnet.id
                for subnet in selection.subnets
                if self._should_be_connected(subnet) and not topology.is_routed(subnet)
            ]
            if subnet_ids:
                found.append(selection.only(subnet_ids))
        return found

    def reconnect(self, router_id: str, selection: Selection) -> None:
        """Connect each subnet again, unless another port has taken the interface's address."""
        network_id, previous = selection.network.id, self._interfaces.by_subnet
        raw_ports = self._owned.neutron.search("port", network_id=network_id)
        ours = [port for port in routers.router_ports(self._owned, raw_ports) if port.is_ours]
        if any(port.router_id not in ("", router_id) for port in ours):
            return  # The option may name the wrong router. Only bootstrap moves a subnet.
        our_ids = {port.id for port in ours}
        others = [raw for raw in raw_ports if raw["id"] not in our_ids]
        subnets, not_as_gateway = [], []
        for subnet in selection.subnets:
            address = previous[subnet.id].address if subnet.id in previous else subnet.gateway
            if address and not _is_taken(subnet.id, address, others):
                subnets.append(subnet)
                if address != subnet.gateway:
                    not_as_gateway.append(subnet.id)
        if subnets:
            LOG.warning("%s was taken off the router, and is connected again", subnets[0].cidr)
            routers.connect(self._owned, router_id, network_id, subnets, not_as_gateway, previous)

    def _undo(
        self, port: routers.RouterPort, subnets: Mapping[str, Subnet], raw_ports: Sequence[Json]
    ) -> None:
        fields: Json = {} if port.is_enabled else {"admin_state_up": True}
        wanted = tuple(
            (subnet_id, self._proper_address(subnets.get(subnet_id), address, raw_ports))
            for subnet_id, address in port.addresses
        )
        if wanted != port.addresses:
            fields["fixed_ips"] = [
                {"subnet_id": subnet_id, "ip_address": address} for subnet_id, address in wanted
            ]
        if fields:
            self._owned.neutron.update("port", port.id, **fields)
            LOG.warning("Undid someone's change to the router's port %s", port.id)

    def _proper_address(
        self, subnet: Subnet | None, address: str, raw_ports: Sequence[Json]
    ) -> str:
        """Return the gateway of a subnet of ours if it is free, and otherwise the given address."""
        if subnet is None or subnet.gateway is None or not self._is_ours(subnet):
            return address
        if subnet.gateway == address or _is_taken(subnet.id, subnet.gateway, raw_ports):
            return address
        return subnet.gateway

    def _is_ours(self, subnet: Subnet) -> bool:
        return self._owned.mark_of(subnet.ownership) is not None

    def _should_be_connected(self, subnet: Subnet) -> bool:
        """Return True for a subnet of ours, or another one that our interface was seen on."""
        return self._is_ours(subnet) or subnet.id in self._interfaces.by_subnet


def _is_taken(subnet_id: str, address: str, raw_ports: Iterable[Json]) -> bool:
    return any(
        (fixed["subnet_id"], fixed["ip_address"]) == (subnet_id, address)
        for raw in raw_ports
        for fixed in raw["fixed_ips"]
    )
