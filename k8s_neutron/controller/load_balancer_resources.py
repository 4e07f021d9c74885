"""The load balancers of one kind of object, with their floating IPs."""

from collections.abc import Callable, Iterable, Iterator

from k8s_neutron.cloud.neutron.floating_ip_model import FloatingIpOwner
from k8s_neutron.cloud.neutron.floating_ips import FloatingIps
from k8s_neutron.cloud.octavia.change_slots import ChangeSlots
from k8s_neutron.cloud.octavia.load_balancers import LoadBalancerCache
from k8s_neutron.cloud.octavia.syncers import LoadBalancerSyncers
from k8s_neutron.cloud.octavia.vip_ports import VipPorts
from k8s_neutron.cloud.session import Json
from k8s_neutron.controller.cloud_resource import LOAD_BALANCER, CloudResource
from k8s_neutron.controller.current_topology import CurrentTopology
from k8s_neutron.kube.endpoints import Endpoint, EndpointSlice
from k8s_neutron.runtime.errors import try_all
from k8s_neutron.runtime.outcome import Problem

# The time that a deleted pod's address gets to leave the EndpointSlices.
_SECONDS_TO_LEAVE_SLICES = 10
# If the slice names a pod, the slice's controller or the watch is probably just late.
_SECONDS_IF_SLICE_NAMES_POD = 600


class LoadBalancerResources:
    """The caches and syncers for the load balancers of Services, or for those of Ingresses."""

    def __init__(
        self,
        *,
        load_balancers: LoadBalancerCache,
        floating_ips: FloatingIps,
        vip_ports: VipPorts,
        slots: ChangeSlots,
        topology: CurrentTopology,
        slices_of: Callable[[str], Iterable[EndpointSlice]],
        pending_timeout: float,
        clock: Callable[[], float],
    ) -> None:
        self.load_balancers = load_balancers
        self.floating_ips = floating_ips
        self.vip_ports = vip_ports
        self.syncers = LoadBalancerSyncers(load_balancers, vip_ports, slots, pending_timeout, clock)
        self.leaked_ports: list[Json] = []  # Of any load balancer on the Services' network.
        self._topology = topology
        self._slices_of = slices_of
        self._has_no_vip_ports = False  # Found out from Neutron while Octavia does not answer.

    def resync(self) -> None:
        self.leaked_ports = []
        try_all([self._list_load_balancers, self._list_floating_ips])

    def owners(self) -> set[str]:
        return {*self.load_balancers.owners(), *self.floating_ips.owners()}

    def may_have(self, owner: str) -> bool:
        return self.load_balancers.may_exist(owner) or self.floating_ips.may_exist(owner)

    def floating_ip_owner(self, owner: str) -> FloatingIpOwner:
        """Return the owner with its VIP ports, by which an offered address is found.

        An offered floating IP is the operator's, and has no mark.
        """
        load_balancers = self.load_balancers.cached(owner)
        if not load_balancers and not self.load_balancers.is_absent(owner):
            load_balancers = self.load_balancers.fetch(owner)
        return FloatingIpOwner(owner, [found.port_id for found in load_balancers if found.port_id])

    def resources_of(self, owner: str, cause: str) -> Iterator[CloudResource]:
        """Describe the cached resources of an owner that is gone, for k8s-neutron gc."""
        for load_balancer in self.load_balancers.cached(owner):
            yield CloudResource(LOAD_BALANCER, load_balancer.id, load_balancer.name, cause, owner)
        for floating_ip in self.floating_ips.cached(owner):
            if floating_ip.owner == owner and not floating_ip.is_kept:
                fate = f"{cause}, so it is to be detached and kept for a day"
                yield CloudResource("floatingip", floating_ip.id, floating_ip.address, fate, owner)

    def vip_ports_among(self, ports: Iterable[Json]) -> list[Json]:
        """Return the ports that a provider has created for the VIPs of these load balancers."""
        ids = {load_balancer.id for load_balancer in self.load_balancers.all()}
        return [port for port in ports if self.vip_ports.load_balancer_id(port) in ids]

    def read_members(self, owner: str) -> None:
        """Read a load balancer's members. Until they are known, no pod's port can be deleted."""
        if self.load_balancers.cached(owner):
            self.syncers.syncer(owner).fetch_targets()

    def may_wrongly_send_to(self, address: str, seconds_gone: float, project: str) -> bool:
        """Return True if a load balancer may still send to the address of a deleted pod.

        That of a tenant project holds up no pod of another project.
        """
        if not (self.load_balancers.is_listed or self._has_no_vip_ports):
            return True
        project_of = self.load_balancers.project_of
        senders = self.syncers.senders_to(address)
        senders = [owner for owner in senders if project_of(owner) in ("", project)]
        return not all(self._is_intended_member(owner, address, seconds_gone) for owner in senders)

    def _is_intended_member(self, owner: str, address: str, seconds_gone: float) -> bool:
        """Return True if the address has stayed in a slice so long that it is meant to be there."""
        for endpoint_slice in self._slices_of(owner):
            for endpoint in endpoint_slice.endpoints:
                if endpoint.address == address and seconds_gone >= _seconds_to_leave(endpoint):
                    return True
        return False

    def _list_load_balancers(self) -> None:
        selection = self._topology.latest.services.selection
        try:
            self.load_balancers.resync()
        except Problem:
            # A refusal says nothing about what exists, but every load balancer has a VIP port.
            if not self.load_balancers.is_listed:
                network = selection.network if selection else None
                self._has_no_vip_ports = not self.vip_ports.any_exists(network)
            raise
        if selection:
            known, owned = self.load_balancers.listed_ids, self.load_balancers.all()
            self.leaked_ports = self.vip_ports.find_leaked(selection.network, known, owned)

    def _list_floating_ips(self) -> None:
        if not self.load_balancers.is_listed:
            return  # Offered addresses are recognised by the VIP ports that they are attached to.
        owner_by_port = {
            load_balancer.port_id: owner
            for owner in self.load_balancers.owners()
            for load_balancer in self.load_balancers.cached(owner)
            if load_balancer.port_id
        }
        self.floating_ips.resync(owner_by_port)


def _seconds_to_leave(endpoint: Endpoint) -> float:
    return _SECONDS_IF_SLICE_NAMES_POD if endpoint.names_pod else _SECONDS_TO_LEAVE_SLICES
