"""The ports that providers make for VIPs, and leave behind when a create or a delete fails.

They bear no mark. One is ours if it is in our project, on a Services' subnet, and named after a
load balancer that does not exist.
"""

import logging
import re
from collections.abc import Callable, Collection, Iterable
from functools import partial

from k8s_neutron.cloud.mark import OwnedResources
from k8s_neutron.cloud.neutron.networks import Network
from k8s_neutron.cloud.octavia.client import Octavia
from k8s_neutron.cloud.octavia.model import LoadBalancer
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
_SECONDS_IF_NEEDED, _SECONDS_IF_NOT = 5, 120


class ServedByOther(Problem):
    def __init__(self, message: str) -> None:
        super().__init__(Reason.CLUSTER_IP_TAKEN, message)


class VipPorts:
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
        self._suspects: set[str] = set()  # Load balancers.

    def free_address(self, network_id: str, address: str) -> Requeue | None:
        """None if the address is free."""
        if (port := self._holder(network_id, address)) is None:
            return None
        balancer_id = self._balancer_of(port)
        holder = self._octavia.load_balancer(balancer_id) if balancer_id else {}
        if holder is None:
            is_gone = self._delete_after(port, _SECONDS_IF_NEEDED)
            return None if is_gone else Requeue("a leaked port has the address", 1)
        # An address has one Service at a time, so one of ours is on its way out.
        since = self._in_the_way_since.setdefault(port["id"], self._clock())
        if self._owned.mark_of(holder) and self._clock() - since < self._pending_timeout:
            return Requeue("the address's last load balancer is being deleted", 1)
        if holder and not self._owned.mark_of(holder):
            fix = "Unless that serves this Service, delete it, or give the Service another address."
            raise ServedByOther(
                f"The load balancer {balancer_id} has {address}, on the port {port['id']}. {fix}"
            )
        which = f"{port['id']} ({port['name'] or port['device_owner'] or 'no name'})"
        fix = "Delete that port or its load balancer, or give the Service another address."
        raise Problem(Reason.CLUSTER_IP_TAKEN, f"The Neutron port {which} has {address}. {fix}")

    def delete_left_by(self, balancer_id: str) -> None:
        """For a load balancer of ours that has gone."""
        for port in self._list(name=[prefix + balancer_id for prefix in _PREFIXES]):
            if self._balancer_of(port) == balancer_id:
                self._delete(port)

    def find_leaked(
        self, network: Network, known: Collection[str], ours: Iterable[LoadBalancer]
    ) -> list[Json]:
        """Returns the leaked ports of its subnets. known has load balancers that exist."""
        ports, subnets = (
            self._list(network_id=network.id),
            {subnet.id for subnet in network.subnets},
        )
        for times in (self._orphan_since, self._in_the_way_since):
            for gone in times.copy().keys() - {port["id"] for port in ports}:
                times.pop(gone, None)
        holders = {fixed["ip_address"]: port for port in ports for fixed in port["fixed_ips"]}
        here = (
            load_balancer for load_balancer in ours if load_balancer.vips[0].subnet_id in subnets
        )
        self._suspects = {
            load_balancer.id
            for load_balancer in here
            if not self._has_its_ports(load_balancer, holders.get)
        }
        leaked = []
        for port in ports:
            balancer_id = self._balancer_of(port)
            is_here = any(fixed["subnet_id"] in subnets for fixed in port["fixed_ips"])
            is_unknown = is_here and balancer_id not in known
            if balancer_id and is_unknown and self._octavia.load_balancer(balancer_id) is None:
                leaked.append(port)
        return leaked

    def any_exists(self, network: Network | None) -> bool:
        """Return True if Neutron has a VIP port on the network, or without one, in the project."""
        where = {"network_id": network.id} if network else {"project_id": self._neutron.project_id}
        return any(map(self._balancer_of, self._list(**where)))

    def delete_leaked(self, leaked: Iterable[Json]) -> None:
        try_all(partial(self._delete_after, port, _SECONDS_IF_NOT) for port in leaked)

    def is_suspect(self, load_balancer: LoadBalancer) -> bool:
        return load_balancer.id in self._suspects

    def has_lost(self, load_balancer: LoadBalancer, network_id: str) -> bool:
        """Asks Neutron only if the last survey has missed a port of it."""
        if self.is_suspect(load_balancer):
            if not self._has_its_ports(load_balancer, partial(self._holder, network_id)):
                return True
            self._suspects.discard(load_balancer.id)
        return False

    def _has_its_ports(
        self, load_balancer: LoadBalancer, holder_of: Callable[[str], Json | None]
    ) -> bool:
        holders = (holder_of(vip.address) for vip in load_balancer.vips if vip.address)
        return all(
            port and (port["id"] == load_balancer.port_id or load_balancer.id in port["name"])
            for port in holders
        )

    def _holder(self, network_id: str, address: str) -> Json | None:
        return self._neutron.port_at(network_id, address, _FIELDS)

    def _list(self, **filters: object) -> list[Json]:
        return self._neutron.search("port", fields=_FIELDS, **filters)

    def _balancer_of(self, port: Json) -> str | None:
        is_in_project = port["project_id"] == self._neutron.project_id
        name = _NAME.fullmatch(port["name"])
        is_free = not port["device_owner"].startswith(_IN_USE)
        return name[1] if name and is_in_project and is_free else None

    def _delete_after(self, port: Json, seconds: float) -> bool:
        since = self._orphan_since.setdefault(port["id"], self._clock())
        if is_due := self._clock() - since >= seconds:
            self._delete(port)
        return is_due

    def _delete(self, port: Json) -> None:
        self._neutron.delete_if_exists("port", port["id"])
        self._orphan_since.pop(port["id"], None)
        LOG.info("Deleted the port %s, which its load balancer had left behind", port["name"])
