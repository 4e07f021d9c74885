"""A port with the addresses that a pod has asked for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from ipaddress import ip_address

from k8s_neutron.cloud.neutron.kept_ports import KeptPorts, describe_expiry
from k8s_neutron.cloud.neutron.networks import Placement, Subnet
from k8s_neutron.cloud.neutron.ports import OwnedPorts, Port, SubnetFull
from k8s_neutron.config.pod_annotations import PodAnnotationSettings
from k8s_neutron.controller.annotation_values import Refusal
from k8s_neutron.handlers.pod.address_choice import (
    AddressRefusedError,
    OutsideSubnetsError,
    check_address,
)
from k8s_neutron.handlers.pod.port_allocator import PortAllocator
from k8s_neutron.kube.events import EventRecorder
from k8s_neutron.kube.informer import Informer
from k8s_neutron.kube.pod import IP_ANNOTATION, Pod, split_name
from k8s_neutron.runtime.addresses import family_of
from k8s_neutron.runtime.outcome import Requeue
from k8s_neutron.runtime.reasons import Reason


@dataclass
class Addresses:
    pods: Informer[Pod]
    ports: OwnedPorts
    kept: KeptPorts
    allocator: PortAllocator
    events: EventRecorder
    settings: PodAnnotationSettings

    def check(self, pod: Pod, asked: Sequence[str], placement: Placement) -> None:
        """Raise a Refusal unless the pod's namespace may ask for each of these addresses."""
        is_own = self._is_own_network(placement.network_id)
        offered = None if is_own else self.settings.address_offers.ranges_of(pod.namespace)
        for address in asked:
            try:
                check_address(address, self._subnets(placement), offered)
            except OutsideSubnetsError as error:
                raise Refusal(Reason.ADDRESS_UNAVAILABLE, f"{IP_ANNOTATION}: {error}") from None
            except AddressRefusedError as error:
                raise Refusal(Reason.NOT_OFFERED, f"{IP_ANNOTATION}: {error}") from None

    def create(self, pod: Pod, asked: Sequence[str], placement: Placement) -> Port | Requeue:
        for address in asked:
            if holder := self.ports.port_id_at(placement.network_id, address):
                return self._await_holder(pod, address, holder)
        families = set(map(family_of, asked))
        others = (each for each in self._subnets(placement) if each.version not in families)
        choices: list[tuple[str, ...]] = [(each.id,) for each in others]
        *sooner, last = choices or [()]
        placement = replace(placement, addresses=tuple(asked))
        for subnet_ids in sooner:
            try:
                return self.allocator.create(pod, replace(placement, other_subnet_ids=subnet_ids))
            except SubnetFull:
                continue
        return self.allocator.create(pod, replace(placement, other_subnet_ids=last))

    def _await_holder(self, pod: Pod, address: str, holder: str) -> Requeue:
        if self.allocator.warm_ports and self.allocator.warm_ports.evict(holder):
            return Requeue("a warm port has the address, and is about to go", 1)
        for port in self.kept.all():
            if port.id == holder:
                raise Refusal(Reason.ADDRESS_UNAVAILABLE, self._describe_kept(pod, address, port))
        flaw = f"{IP_ANNOTATION}: the port {holder} has {address}."
        if not self._is_departing(holder):
            raise Refusal(Reason.ADDRESS_UNAVAILABLE, f"{flaw} Choose another, or free that one.")
        self.events.warn(
            pod.subject, Reason.ADDRESS_UNAVAILABLE, f"{flaw} Its pod is on its way out."
        )
        return Requeue("a pod that is ending has the address", 1)

    def _describe_kept(self, pod: Pod, address: str, port: Port) -> str:
        """A tenant learns no name of another namespace."""
        namespace, name = split_name(port.name) or ("", "")
        if namespace == pod.namespace:
            whose = f"the pod {name} {describe_expiry(port.tags, self.settings.keep_seconds)}"
        else:
            whose = "a pod of another namespace"
        return f"{IP_ANNOTATION}: {address} is kept for {whose}. Choose another address."

    def _is_own_network(self, network_id: str) -> bool:
        """Return True for a network that we made for one namespace, and that none other may use."""
        topology = self.allocator.topology.latest
        shared = filter(None, (topology.shared, *topology.offers, *topology.attachable))
        if any(selection.network.id == network_id for selection in shared):
            return False
        return self.allocator.networks.with_id(network_id) is not None

    def _is_departing(self, port_id: str) -> bool:
        for owner in self.ports.owners():
            if any(each.id == port_id for each in self.ports.cached(owner)):
                pod = self.pods.get(owner)
                return pod is None or pod.terminating or pod.finished
        return False

    def _subnets(self, placement: Placement) -> list[Subnet]:
        network = self.allocator.pod_networks.network(placement.network_id)
        subnets = network.subnets if network else ()
        return [e for e in subnets if not placement.subnet_ids or e.id in placement.subnet_ids]


def has_all(port: Port, addresses: Sequence[str]) -> bool:
    return set(addresses) <= {str(ip_address(each)) for _, each in port.addresses}
