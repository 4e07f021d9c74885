"""The annotation k8s-neutron.io/ip, with which a pod chooses its addresses."""

import re
from collections.abc import Sequence
from dataclasses import replace
from ipaddress import ip_address

from k8s_neutron.cloud.neutron.kept_ports import describe_expiry
from k8s_neutron.cloud.neutron.networks import Placement, Subnet
from k8s_neutron.cloud.neutron.ports import Port
from k8s_neutron.controller.annotation_values import Refusal, invalid, value_of
from k8s_neutron.controller.context import Context
from k8s_neutron.handlers.pod.address_choice import (
    AddressRefusedError,
    OutsideSubnetsError,
    check_address,
)
from k8s_neutron.handlers.pod.annotations.annotation import Annotation, PodCollaborators
from k8s_neutron.handlers.pod.port_allocator import AddressTakenError
from k8s_neutron.kube.pod import Pod, split_name
from k8s_neutron.runtime.addresses import family_of
from k8s_neutron.runtime.outcome import Requeue
from k8s_neutron.runtime.reasons import Reason

IP_ANNOTATION = "k8s-neutron.io/ip"


def parse(pod: Pod) -> tuple[str, ...]:
    """Return the addresses in their normal form: one, or one of each family."""
    text = value_of(pod, IP_ANNOTATION)
    fix = "Write an address without a prefix, or one of each family: 10.0.0.5, fd00::5"
    try:
        addresses = [ip_address(word) for word in re.findall(r"[^,\s]+", text)]
    except ValueError:
        raise invalid(pod, IP_ANNOTATION, fix) from None
    families = {address.version for address in addresses}
    has_ipv6_zone = "%" in text
    if not addresses or len(families) < len(addresses) or has_ipv6_zone:
        raise invalid(pod, IP_ANNOTATION, fix)
    return tuple(map(str, addresses))


def has_all(port: Port, addresses: Sequence[str]) -> bool:
    """Return True if the port has each of these addresses, which are in their normal form."""
    return set(addresses) <= {str(ip_address(address)) for _, address in port.addresses}


class IpAnnotation(Annotation):
    """Has a pod's port created with the addresses that the pod names."""

    keys = (IP_ANNOTATION,)

    def __init__(self, context: Context, collaborators: PodCollaborators) -> None:
        super().__init__(context, collaborators)
        self._project = context.project
        self._settings = context.settings.pods.annotations

    def validate(self, pod: Pod) -> None:
        parse(pod)

    def accepts_port(self, pod: Pod, port: Port) -> bool:
        return has_all(port, parse(pod))

    def adjust_placement(self, pod: Pod, placement: Placement) -> Placement:
        """Add the addresses, or raise a Refusal if the pod's namespace may not ask for them."""
        addresses = parse(pod)
        offered = None
        if not self._is_own_network(placement.network_id):
            offered = self.context.offers.named(pod.namespace).ranges
        for address in addresses:
            try:
                check_address(address, self._subnets(placement), offered)
            except OutsideSubnetsError as error:
                raise Refusal(Reason.ADDRESS_UNAVAILABLE, f"{IP_ANNOTATION}: {error}") from None
            except AddressRefusedError as error:
                raise Refusal(Reason.NOT_OFFERED, f"{IP_ANNOTATION}: {error}") from None
        return replace(placement, addresses=addresses)

    def obtain_port(self, pod: Pod, placement: Placement) -> Port | Requeue:
        families = set(map(family_of, placement.addresses))
        other_subnet_ids = [
            subnet.id for subnet in self._subnets(placement) if subnet.version not in families
        ]
        allocator = self.collaborators.allocator
        try:
            return allocator.create_with_addresses(pod, placement, other_subnet_ids)
        except AddressTakenError as taken:
            return self._wait_or_refuse(pod, taken.address, taken.port_id)

    def apply(self, pod: Pod, port: Port) -> None:
        if not self.accepts_port(pod, port):
            cause = f"{IP_ANNOTATION}: a pod keeps the addresses with which it has started."
            raise Refusal(Reason.FIELD_NOT_HONOURED, f"{cause} Replace the pod.")

    def _wait_or_refuse(self, pod: Pod, address: str, port_id: str) -> Requeue:
        """Wait for an address whose pod is ending. Raise a Refusal if another port has it."""
        for port in self._project.kept_ports.all():
            if port.id == port_id:
                raise Refusal(Reason.ADDRESS_UNAVAILABLE, self._describe_kept(pod, address, port))
        cause = f"{IP_ANNOTATION}: the port {port_id} has {address}."
        if not self._belongs_to_ending_pod(port_id):
            fix = "Choose another address, or free that one."
            raise Refusal(Reason.ADDRESS_UNAVAILABLE, f"{cause} {fix}")
        message = f"{cause} That port's pod is on its way out, and this pod then starts by itself."
        self.context.events.warn(pod.subject, Reason.ADDRESS_UNAVAILABLE, message)
        return Requeue("a pod that is ending has the address", 1)

    def _describe_kept(self, pod: Pod, address: str, port: Port) -> str:
        """Say for whom the address is kept, without naming a pod of another namespace."""
        namespace, name = split_name(port.name) or ("", "")
        if namespace == pod.namespace:
            whom = f"the pod {name} {describe_expiry(port.tags, self._settings.keep_seconds)}"
        else:
            whom = "a pod of another namespace"
        return f"{IP_ANNOTATION}: {address} is kept for {whom}. Choose another address."

    def _is_own_network(self, network_id: str) -> bool:
        """Return True for a network that was made for one namespace, and that no other may use."""
        topology = self.context.topology.latest
        for selection in (topology.shared, *topology.offers, *topology.attachable):
            if selection and selection.network.id == network_id:
                return False
        return self._project.networks.with_id(network_id) is not None

    def _belongs_to_ending_pod(self, port_id: str) -> bool:
        ports = self._project.pod_ports
        for owner in ports.owners():
            if any(port.id == port_id for port in ports.cached(owner)):
                pod = self.context.pods.get(owner)
                return pod is None or pod.terminating or pod.finished
        return False

    def _subnets(self, placement: Placement) -> list[Subnet]:
        network = self.context.pod_networks.network(placement.network_id)
        if network is None:
            return []
        if not placement.subnet_ids:
            return list(network.subnets)
        return [subnet for subnet in network.subnets if subnet.id in placement.subnet_ids]
