"""Pods' floating IPs. One belongs to a network and MAC, so it follows a kept or restored port."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial

from k8s_neutron.cloud.mark import OwnedResources
from k8s_neutron.cloud.neutron.floating_ip_model import (
    FloatingIp,
    FloatingIpOwner,
    FloatingIpSpec,
    UnavailableError,
)
from k8s_neutron.cloud.neutron.floating_ips import FloatingIps
from k8s_neutron.cloud.neutron.ports import POD, Port
from k8s_neutron.cloud.session import CloudError
from k8s_neutron.config import pod_annotations
from k8s_neutron.config.pod_annotations import PodAnnotationSettings
from k8s_neutron.config.services import EXTERNAL_OPTION, ServiceSettings
from k8s_neutron.controller import garbage_collector
from k8s_neutron.controller.annotation_values import Refusal
from k8s_neutron.controller.current_topology import CurrentTopology
from k8s_neutron.controller.floating_ip_permits import FloatingIpPermits
from k8s_neutron.handlers.pod.annotations import reading
from k8s_neutron.kube.client import Kube
from k8s_neutron.kube.pod import FLOATING_ADDRESS_ANNOTATION, FLOATING_ANNOTATION, Pod, annotate
from k8s_neutron.runtime.addresses import family_of
from k8s_neutron.runtime.errors import try_all
from k8s_neutron.runtime.locks import KeyedLocks
from k8s_neutron.runtime.reasons import Reason

_SECONDS_WITHOUT_A_PORT = 120  # Its port may be about to be made again.


@dataclass
class Floating:
    kube: Kube
    owned: OwnedResources
    topology: CurrentTopology
    settings: PodAnnotationSettings
    for_services: ServiceSettings
    clock: Callable[[], float]

    def __post_init__(self) -> None:
        offered = self.for_services.offered
        permits = FloatingIpPermits(
            self.kube, self.owned.neutron, self.for_services, garbage_collector.POD
        )
        self._ips = FloatingIps(self.owned, offered, POD, FLOATING_ANNOTATION, permits=permits)
        self._locks = KeyedLocks()
        self._portless_since: dict[str, float] = {}

    def wish_of(self, pod: Pod) -> FloatingIpSpec | None:
        if FLOATING_ANNOTATION not in pod.annotations:
            return None
        if not self.settings.offers_floating_to(pod.namespace):
            fix = f"The operator can add it to {pod_annotations.FLOATING_NAMESPACES_OPTION}."
            raise Refusal(
                Reason.NOT_OFFERED, f"Floating IPs are not on offer to this namespace. {fix}"
            )
        address, network = reading.floating_address(pod), self.topology.latest.services
        if network.external_id is None:
            flaw = network.external_error or network.error or f"{EXTERNAL_OPTION} is not set."
            raise Refusal(Reason.NOT_OFFERED, f"There is no network for floating IPs. {flaw}")
        return FloatingIpSpec(network.external_id, network.external_subnet_id, address)

    def concerns(self, pod: Pod, port: Port) -> bool:
        return bool(pod.floating_address) or self._ips.has_ours(_holder(port))

    def ensure(self, pod: Pod, port: Port) -> None:
        """An edit that is refused leaves the pod the address that it has."""
        if not (
            FLOATING_ANNOTATION in pod.annotations
            and self.settings.offers_floating_to(pod.namespace)
        ):
            self.release(port)
            self._show(pod, None)
        if (wish := self.wish_of(pod)) is None:
            return
        if all(family_of(address) != 4 for _, address in port.addresses):
            fix = "Remove the annotation, or use a namespace with an IPv4 subnet."
            raise Refusal(Reason.ADDRESS_UNAVAILABLE, f"Floating IPs are for IPv4 alone. {fix}")
        holder = replace(_holder(port), namespace=pod.namespace)
        with self._locks.of(holder.uid):
            try:
                chosen = self._ips.obtain(holder, wish)
                self._ips.attach(holder, chosen, port.id)
            except UnavailableError as error:
                raise Refusal(error.reason, str(error)) from None
        self._show(pod, chosen.address)

    def release(self, port: Port) -> None:
        holder = _holder(port)
        with self._locks.of(holder.uid):
            if self._ips.has_ours(holder):
                self._ips.release(holder)

    def list_cloud(self, ports: Collection[Port]) -> None:
        """A cluster that has no use for them asks until it has had one answer."""
        is_in_use = self.settings.floating_namespaces or self._ips.owners()
        if is_in_use or not self._ips.is_listed:
            try:
                self._ips.resync(
                    {port.id: _holder(port).uid for port in ports}, may_be_missing=True
                )
            except CloudError as error:
                if is_in_use or error.status != 403:
                    raise

    def without_port(self, ports: Collection[Port]) -> Iterator[FloatingIp]:
        owners = set(self._ips.owners())
        for owner in owners and owners - {_holder(each).uid for each in ports}:
            yield from (each for each in self._ips.cached(owner) if each.owner == owner)

    def collect(self, ports: Collection[Port]) -> None:
        now, known = self.clock(), self._portless_since
        owners = {str(each.owner) for each in self.without_port(ports)}
        self._portless_since = since = {each: known.get(each, now) for each in owners}
        due = (each for each in owners if now - since[each] >= _SECONDS_WITHOUT_A_PORT)
        try_all(partial(self._release_portless, each) for each in due)

    def _release_portless(self, owner: str) -> None:
        with self._locks.of(owner):
            self._ips.release(FloatingIpOwner(owner))

    def _show(self, pod: Pod, address: str | None) -> None:
        if pod.floating_address != address:
            annotate(self.kube, pod, FLOATING_ADDRESS_ANNOTATION, address)


def _holder(port: Port) -> FloatingIpOwner:
    return FloatingIpOwner(f"{port.network_id}/{port.mac}", [port.id])
