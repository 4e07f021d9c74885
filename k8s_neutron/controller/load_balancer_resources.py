"""The load balancers of one kind of object, with their floating IPs."""

from collections.abc import Callable, Iterable, Iterator

from k8s_neutron.cloud.neutron.floating_ip_model import FloatingIpOwner
from k8s_neutron.cloud.neutron.floating_ips import FloatingIps
from k8s_neutron.cloud.octavia.load_balancers import LoadBalancerCache
from k8s_neutron.cloud.octavia.syncers import LoadBalancerSyncers
from k8s_neutron.cloud.octavia.vip_ports import VipPorts
from k8s_neutron.cloud.session import Json
from k8s_neutron.controller.cloud_resource import LOAD_BALANCER, CloudResource
from k8s_neutron.controller.current_topology import CurrentTopology
from k8s_neutron.kube.endpoints import EndpointSlice
from k8s_neutron.runtime.errors import try_all
from k8s_neutron.runtime.outcome import Problem

_SECONDS_TO_LEAVE = 10  # For a departed pod's address, its slices.
_SECONDS_FOR_A_POD = 600  # If the slice names a pod, its controller or our watch is just late.


class LoadBalancerResources:
    def __init__(
        self,
        *,
        load_balancers: LoadBalancerCache,
        floating_ips: FloatingIps,
        vip_ports: VipPorts,
        topology: CurrentTopology,
        slices_of: Callable[[str], Iterable[EndpointSlice]],
        patience: float,
        clock: Callable[[], float],
    ) -> None:
        self.load_balancers = load_balancers
        self.floating_ips = floating_ips
        self.vip_ports = vip_ports
        self.syncers = LoadBalancerSyncers(load_balancers, vip_ports, patience, clock)
        self.leaked_ports: list[Json] = []  # Of any load balancer on the Services' network.
        self._topology = topology
        self._slices_of = slices_of
        self._has_no_vip_ports = False  # Found out from Neutron while Octavia does not answer.

    def resync(self) -> None:
        self.leaked_ports = []
        try_all([self._list_balancers, self._list_floating_ips])

    def owners(self) -> set[str]:
        return {*self.load_balancers.owners(), *self.floating_ips.owners()}

    def may_have(self, owner: str) -> bool:
        return self.load_balancers.may_exist(owner) or self.floating_ips.may_exist(owner)

    def floating_ip_owner(self, owner: str) -> FloatingIpOwner:
        """A lent address has no mark, and is found by the VIP's port."""
        load_balancers = self.load_balancers.cached(owner)
        if not load_balancers and not self.load_balancers.is_absent(owner):
            load_balancers = self.load_balancers.fetch(owner)
        return FloatingIpOwner(owner, [each.port_id for each in load_balancers if each.port_id])

    def resources_of(self, owner: str, cause: str) -> Iterator[CloudResource]:
        for load_balancer in self.load_balancers.cached(owner):
            yield CloudResource(LOAD_BALANCER, load_balancer.id, load_balancer.name, cause, owner)
        for each in self.floating_ips.cached(owner):
            if each.owner == owner and not each.is_kept:
                fate = f"{cause}, so it is to be detached and kept for a day"
                yield CloudResource("floatingip", each.id, each.address, fate, owner)

    def read_members(self, owner: str) -> None:
        """Read a load balancer's members. Until they are known, no pod's port can be deleted."""
        if self.load_balancers.cached(owner):
            self.syncers.syncer(owner).fetch_targets()

    def may_wrongly_send_to(self, address: str, seconds_gone: float) -> bool:
        """For the address of a pod that has gone."""
        senders = self.syncers.senders_to(address)
        are_meant = all(self._is_meant(owner, address, seconds_gone) for owner in senders)
        return not (self.load_balancers.is_listed or self._has_no_vip_ports) or not are_meant

    def _is_meant(self, owner: str, address: str, seconds_gone: float) -> bool:
        """An address that stays in a slice is meant to get the traffic."""
        slices = self._slices_of(owner)
        endpoints = (one for each in slices for one in each.endpoints if one.address == address)
        graces = (_SECONDS_FOR_A_POD if each.names_pod else _SECONDS_TO_LEAVE for each in endpoints)
        return any(seconds_gone >= each for each in graces)

    def _list_balancers(self) -> None:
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
            known, ours = self.load_balancers.ids_in_project, self.load_balancers.all()
            self.leaked_ports = self.vip_ports.find_leaked(selection.network, known, ours)

    def _list_floating_ips(self) -> None:
        if self.load_balancers.is_listed:  # Lent addresses are known by the VIPs' ports.
            owners = self.load_balancers.owners()
            ports = ((e.port_id, uid) for uid in owners for e in self.load_balancers.cached(uid))
            self.floating_ips.resync({port: uid for port, uid in ports if port})
