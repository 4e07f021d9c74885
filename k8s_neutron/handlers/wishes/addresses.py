"""A port with the addresses that a pod has asked for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from ipaddress import IPv4Address, IPv6Address, ip_address

from k8s_neutron.cloud.balancers.model import family_of
from k8s_neutron.cloud.networks import Placement, Subnet
from k8s_neutron.cloud.ports import OwnedPorts, Port, SubnetFull
from k8s_neutron.handlers.placement import Placer
from k8s_neutron.handlers.wishes.reading import Refusal
from k8s_neutron.kube.cache import Cache
from k8s_neutron.kube.events import Events
from k8s_neutron.kube.pod import IP_ANNOTATION, Pod
from k8s_neutron.runtime.outcome import Wait

_LISTED = 6


@dataclass
class Addresses:
    pods: Cache[Pod]
    ports: OwnedPorts
    placer: Placer
    events: Events

    def check(self, asked: Sequence[str], placement: Placement) -> None:
        """Outside the allocation pools lie the gateway, and what the subnet's owner holds back."""
        subnets = self._subnets(placement)
        for address in asked:
            if not any(each.hands_out(address) for each in subnets):
                ranges = ", ".join([text for each in subnets for text in _pools(each)][:_LISTED])
                flaw = f"{IP_ANNOTATION}: {address} is not on offer to this namespace."
                raise Refusal("NotOffered", f"{flaw} Choose from: {ranges}")

    def create(self, pod: Pod, asked: Sequence[str], placement: Placement) -> Port | Wait:
        for address in asked:
            if holder := self.ports.holder_of(placement.network_id, address):
                return self._await_holder(pod, address, holder)
        families = set(map(family_of, asked))
        others = (each for each in self._subnets(placement) if each.version not in families)
        choices: list[tuple[str, ...]] = [(each.id,) for each in others]
        *sooner, last = choices or [()]
        placement = replace(placement, addresses=tuple(asked))
        for subnet_ids in sooner:
            try:
                return self.placer.create(pod, replace(placement, also_on=subnet_ids))
            except SubnetFull:
                continue
        return self.placer.create(pod, replace(placement, also_on=last))

    def _await_holder(self, pod: Pod, address: str, holder: str) -> Wait:
        if self.placer.stock and self.placer.stock.evict(holder):
            return Wait("a warm port has the address, and is about to go", 1)
        flaw = f"{IP_ANNOTATION}: the port {holder} has {address}."
        if not self._is_departing(holder):
            raise Refusal("AddressUnavailable", f"{flaw} Choose another, or free that one.")
        self.events.warn(pod.subject, "AddressUnavailable", f"{flaw} Its pod is on its way out.")
        return Wait("a pod that is ending has the address", 1)

    def _is_departing(self, port_id: str) -> bool:
        for owner in self.ports.owners():
            if any(each.id == port_id for each in self.ports.remembered(owner)):
                pod = self.pods.get(owner)
                return pod is None or pod.terminating or pod.finished
        return False

    def _subnets(self, placement: Placement) -> list[Subnet]:
        network = self.placer.places.network(placement.network_id)
        subnets = network.subnets if network else ()
        return [e for e in subnets if not placement.subnet_ids or e.id in placement.subnet_ids]


def has_all(port: Port, addresses: Sequence[str]) -> bool:
    return set(addresses) <= {str(ip_address(each)) for _, each in port.addresses}


def _pools(subnet: Subnet) -> list[str]:
    kind = IPv4Address if subnet.version == 4 else IPv6Address
    return [f"{kind(first)}-{kind(last)}" for first, last in subnet.spans]
