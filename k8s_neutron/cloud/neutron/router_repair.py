"""Puts back what someone has done to the router interfaces that we have made."""

import logging
from collections.abc import Iterable, Sequence
from functools import partial

from k8s_neutron.cloud.mark import OwnedResources
from k8s_neutron.cloud.neutron import networks, routers
from k8s_neutron.cloud.neutron.networks import Selection, Subnet
from k8s_neutron.cloud.neutron.topology import Topology
from k8s_neutron.cloud.session import Json
from k8s_neutron.runtime.errors import try_all

LOG = logging.getLogger(__name__)


class RouterRepair:
    def __init__(self, owned: OwnedResources, memory: routers.KnownInterfaces) -> None:
        self._owned = owned
        self._memory = memory

    def undo_edits(self, raws: Sequence[Json], topology: Topology, more: Iterable[Subnet]) -> None:
        """With all of the project's ports, and the namespaces' subnets.

        In place, since Neutron lets no interface go that a floating IP needs.
        """
        subnets = {
            subnet.id: subnet
            for subnet in (*more, *(s for c in topology.configured for s in c.subnets))
        }
        ports = routers.router_ports(self._owned, raws)
        ports = [port for port in ports if port.is_ours and port.serves(topology.router_id)]
        self._memory.note(ports)
        self._memory.keep_only(subnets)
        try_all(partial(self._undo, port, subnets, raws) for port in ports)

    def disconnected(self, topology: Topology) -> list[Selection]:
        """The subnets that bootstrap may have connected, and that are not on the router."""
        lacking = (
            selection.only(
                s.id for s in selection.subnets if self._is_owed(s) and not topology.is_routed(s)
            )
            for selection in networks.merged(topology.configured)
        )
        return [selection for selection in lacking if selection.subnets]

    def _undo(
        self, port: routers.RouterPort, subnets: dict[str, Subnet], raws: Sequence[Json]
    ) -> None:
        def proper(subnet_id: str, address: str) -> str:
            subnet = subnets.get(subnet_id)
            gateway = subnet.gateway if subnet and self._is_ours(subnet) else None
            is_due = gateway not in (None, address) and not _is_taken(subnet_id, gateway, raws)
            return str(gateway) if is_due else address

        fields: Json = {} if port.is_enabled else {"admin_state_up": True}
        wanted = tuple((subnet, proper(subnet, address)) for subnet, address in port.addresses)
        if wanted != port.addresses:
            fields["fixed_ips"] = [{"subnet_id": s, "ip_address": address} for s, address in wanted]
        if fields:
            self._owned.neutron.update("port", port.id, **fields)
            LOG.warning("Someone had changed the router's port %s, which is put right", port.id)

    def _is_ours(self, subnet: Subnet) -> bool:
        return self._owned.mark_of(subnet.ownership) is not None

    def _is_owed(self, subnet: Subnet) -> bool:
        """Of another's subnet, only our memory tells whether we were on it, and where."""
        return self._is_ours(subnet) or subnet.id in self._memory.former

    def reconnect(self, router_id: str, lacking: Selection) -> None:
        raws = self._owned.neutron.search("port", network_id=lacking.network.id)
        ours = {
            port.id: port.router_id
            for port in routers.router_ports(self._owned, raws)
            if port.is_ours
        }
        if set(ours.values()) - {"", router_id}:
            return  # The option may name the wrong router. Only bootstrap moves a subnet.
        others, former = [raw for raw in raws if raw["id"] not in ours], self._memory.former
        places = {
            subnet.id: former[subnet.id].address if subnet.id in former else subnet.gateway
            for subnet in lacking.subnets
        }
        free = [subnet for subnet in lacking.subnets if places[subnet.id]]
        free = [subnet for subnet in free if not _is_taken(subnet.id, places[subnet.id], others)]
        if free:
            LOG.warning("%s is no longer on the router, and is connected again", free[0].cidr)
            beside = [subnet.id for subnet in free if places[subnet.id] != subnet.gateway]
            routers.connect(self._owned, router_id, lacking.network.id, free, beside, former)


def _is_taken(subnet_id: str, address: str | None, raws: Iterable[Json]) -> bool:
    held = (fixed for raw in raws for fixed in raw["fixed_ips"])
    return any((fixed["subnet_id"], fixed["ip_address"]) == (subnet_id, address) for fixed in held)
