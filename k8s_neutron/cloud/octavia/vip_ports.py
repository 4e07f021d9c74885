"""The ports that providers create for VIPs, and leak when a create or a delete fails.

These ports have no mark. One counts as leaked if it is in a project of the cluster, is on a
Services' subnet, and is named after a load balancer that does not exist.
"""

import logging
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial

from k8s_neutron.cloud.mark import OwnedResources
from k8s_neutron.cloud.neutron.networks import Network
from k8s_neutron.cloud.neutron.ports import last_listed
from k8s_neutron.cloud.octavia.client import Octavia
from k8s_neutron.cloud.octavia.model import LoadBalancer
from k8s_neutron.cloud.pages import id_batches
from k8s_neutron.cloud.session import Json
from k8s_neutron.runtime.errors import try_all
from k8s_neutron.runtime.outcome import Problem, Requeue
from k8s_neutron.runtime.reasons import Reason

LOG = logging.getLogger(__name__)

_PREFIXES = ("ovn-lb-vip-", "ovn-lb-vip-additional-1-", "octavia-lb-")
_NAME = re.compile(f"(?:{'|'.join(_PREFIXES)})([0-9a-f-]{{36}})")
_IN_USE = ("compute:", "network:", "trunk:")
_FIELDS = ["id", "name", "project_id", "device_owner", "fixed_ips"]
# While Octavia handles a create, the port exists and the load balancer does not yet.
_SECONDS_IF_NEEDED, _SECONDS_IF_UNNEEDED = 5, 120


class ServedByOther(Problem):
    """A load balancer without this cluster's mark has the Service's address."""

    def __init__(self, message: str) -> None:
        super().__init__(Reason.CLUSTER_IP_TAKEN, message)


class VipPorts:
    """Deletes leaked VIP ports, and notices load balancers that have lost theirs."""

    def __init__(
        self,
        owned: OwnedResources,
        octavia: Octavia,
        pending_timeout: float,
        clock: Callable[[], float],
    ) -> None:
        self._owned = owned
        self._neutron = owned.neutron
        self._octavia = octavia
        self._pending_timeout = pending_timeout
        self._clock = clock
        self._orphan_since: dict[str, float] = {}
        self._in_the_way_since: dict[str, float] = {}
        self._suspects: set[str] = set()  # The ids of load balancers that seem to lack a port.

    def free_address(self, network_id: str, address: str) -> Requeue | None:
        """Delete a leaked port that has the address. Return None once the address is free."""
        if (port := self._port_at(network_id, address)) is None:
            return None
        load_balancer_id = self.load_balancer_id(port)
        occupant = self._occupant(port, load_balancer_id) if load_balancer_id else {}
        if occupant is None:
            is_gone = self._delete_after(port, _SECONDS_IF_NEEDED)
            return None if is_gone else Requeue("a leaked port has the address", 1)
        # An address has one Service at a time, so a load balancer with our mark is being deleted.
        since = self._in_the_way_since.setdefault(port["id"], self._clock())
        if self._owned.mark_of(occupant) and self._clock() - since < self._pending_timeout:
            return Requeue("the address's last load balancer is being deleted", 1)
        if occupant and not self._owned.mark_of(occupant):
            fix = (
                "Unless that load balancer serves this Service, delete it, "
                "or give the Service another address."
            )
            raise ServedByOther(
                f"The load balancer {load_balancer_id} has {address}, "
                f"on the port {port['id']}. {fix}"
            )
        which = f"{port['id']} ({port['name'] or port['device_owner'] or 'no name'})"
        fix = "Delete that port or its load balancer, or give the Service another address."
        raise Problem(Reason.CLUSTER_IP_TAKEN, f"The Neutron port {which} has {address}. {fix}")

    def delete_left_by(self, load_balancer_id: str) -> None:
        """Delete the ports that a deleted load balancer of ours has left behind."""
        for port in self._list(name=[prefix + load_balancer_id for prefix in _PREFIXES]):
            if self.load_balancer_id(port) == load_balancer_id:
                self._delete(port)

    def find_leaked(
        self, network: Network, known: Collection[str], ours: Iterable[LoadBalancer]
    ) -> list[Json]:
        """Return the leaked ports on the network's subnets, and note which of ours lack a port.

        known has the ids of load balancers that exist, for which Octavia need not be asked.
        """
        listed = last_listed(self._neutron)
        ports = [port for port in listed if port["network_id"] == network.id]
        ports = [*ports, *self._of_tenants(network)] if ports else self._list(network_id=network.id)
        subnet_ids = {subnet.id for subnet in network.subnets}
        for times in (self._orphan_since, self._in_the_way_since):
            for gone in times.copy().keys() - {port["id"] for port in ports}:
                times.pop(gone, None)
        by_address = {fixed["ip_address"]: port for port in ports for fixed in port["fixed_ips"]}
        self._suspects = {
            load_balancer.id
            for load_balancer in ours
            if load_balancer.vips[0].subnet_id in subnet_ids
            and not self._has_its_ports(load_balancer, by_address.get)
        }
        leaked = []
        for port in ports:
            load_balancer_id = self.load_balancer_id(port)
            if not load_balancer_id or load_balancer_id in known:
                continue
            is_here = any(fixed["subnet_id"] in subnet_ids for fixed in port["fixed_ips"])
            if is_here and self._occupant(port, load_balancer_id) is None:
                leaked.append(port)
        return leaked

    def any_exists(self, network: Network | None) -> bool:
        """Return True if Neutron has a VIP port on the network, or without one, in the project."""
        where = {"network_id": network.id} if network else {"project_id": self._neutron.project_id}
        return any(map(self.load_balancer_id, self._list(**where)))

    def delete_leaked(self, leaked: Iterable[Json]) -> None:
        try_all(partial(self._delete_after, port, _SECONDS_IF_UNNEEDED) for port in leaked)

    def is_suspect(self, load_balancer: LoadBalancer) -> bool:
        """Return True if find_leaked has missed a port of this load balancer."""
        return load_balancer.id in self._suspects

    def has_lost(self, load_balancer: LoadBalancer, network_id: str) -> bool:
        """Return True if a VIP has lost its port. Neutron is asked only about a suspect."""
        if self.is_suspect(load_balancer):
            if not self._has_its_ports(load_balancer, partial(self._port_at, network_id)):
                return True
            self._suspects.discard(load_balancer.id)
        return False

    def load_balancer_id(self, port: Json) -> str | None:
        """Return the id in the name of a VIP port of our projects, or None for any other port."""
        project = self._owned.project_with(port)
        is_in_project = not project or project in self._owned.tenants
        name = _NAME.fullmatch(port["name"])
        is_free = not port["device_owner"].startswith(_IN_USE)
        return name[1] if name and is_in_project and is_free else None

    def _has_its_ports(
        self, load_balancer: LoadBalancer, port_at: Callable[[str], Json | None]
    ) -> bool:
        """Return True if each VIP is on a port that belongs to this load balancer."""
        for vip in load_balancer.vips:
            if not vip.address:
                continue
            port = port_at(vip.address)
            if port is None:
                return False
            if port["id"] != load_balancer.port_id and load_balancer.id not in port["name"]:
                return False
        return True

    def _occupant(self, port: Json, load_balancer_id: str) -> Json | None:
        """Return the port's load balancer, None if it does not exist, or {} if that is unknown."""
        project = self._owned.project_with(port)
        try:
            octavia = self._owned.tenants.octavia_in(project, self._octavia)
            return octavia.load_balancer(load_balancer_id)
        except Problem:
            if not project:
                raise
            return {}  # The listing of the project's load balancers reports the failure.

    def _of_tenants(self, network: Network) -> Iterator[Json]:
        for batch in id_batches(tenant.id for tenant in self._owned.tenants):
            found = self._list(network_id=network.id, project_id=batch)
            yield from (port for port in found if port["project_id"] in batch)

    def _port_at(self, network_id: str, address: str) -> Json | None:
        return self._neutron.port_at(network_id, address, _FIELDS)

    def _list(self, **filters: object) -> list[Json]:
        return self._neutron.search("port", fields=_FIELDS, **filters)

    def _delete_after(self, port: Json, seconds: float) -> bool:
        """Delete the port and return True if it has been an orphan for this many seconds."""
        since = self._orphan_since.setdefault(port["id"], self._clock())
        if self._clock() - since < seconds:
            return False
        self._delete(port)
        return True

    def _delete(self, port: Json) -> None:
        self._neutron.delete_if_exists("port", port["id"])
        self._orphan_since.pop(port["id"], None)
        LOG.info("Deleted the port %s, which its load balancer had left behind", port["name"])
