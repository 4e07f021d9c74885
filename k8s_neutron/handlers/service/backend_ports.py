"""Finds the pods' ports that need the security group of an exposed Service."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass

from k8s_neutron.cloud.cache_index import CacheIndex
from k8s_neutron.cloud.neutron.ports import OwnedPorts, Port
from k8s_neutron.cloud.neutron.service_security_groups import ANYONE, ServiceGroupSpec
from k8s_neutron.handlers.network_policy.source_ranges import ExposedService
from k8s_neutron.handlers.service.spec.limitations import MOST_OPENED_TARGETS
from k8s_neutron.kube.endpoints import EndpointSlice
from k8s_neutron.kube.informer import Informer
from k8s_neutron.kube.pod import Pod
from k8s_neutron.kube.service import MOST_PORTS, Service
from k8s_neutron.runtime.addresses import family_of


class BackendPorts:
    """Finds the Neutron ports behind a Service's endpoints. The cost follows the endpoints."""

    def __init__(self, pods: Informer[Pod], ports: OwnedPorts) -> None:
        self._pods = pods
        self._ports = CacheIndex(ports, _id_and_addresses)

    def exposed_service(
        self, service: Service, slices: Sequence[EndpointSlice], source_ranges: Sequence[str]
    ) -> ExposedService:
        """Return what the Service's security group admits, and the pods that get the group.

        Endpoints that are not ready count too, so that a pod admits clients as long as it serves.
        """
        served = {(port.name, port.protocol) for port in service.ports[:MOST_PORTS]}
        targets: set[tuple[str, int]] = set()
        ports: list[Port] = []
        others: list[str] = []
        for endpoint_slice in slices:
            slice_targets = {
                (port.protocol, port.number)
                for port in endpoint_slice.ports
                if (port.name, port.protocol) in served
            }
            if not slice_targets:
                continue
            others += self._other_endpoints(endpoint_slice, service.namespace)
            if slice_ports := list(self._own_ports(endpoint_slice, service.namespace)):
                targets |= slice_targets
                ports += slice_ports
        admitted = frozenset(sorted(targets)[:MOST_OPENED_TARGETS])
        sources = tuple(cidr for cidr in source_ranges or [ANYONE] if family_of(cidr) == 4)
        group = ServiceGroupSpec(admitted, frozenset(port.id for port in ports), sources)
        pods = frozenset(port.owner for port in ports)
        return ExposedService(service.full_name, group, pods, min(others, default=None))

    def ports_of_departing_pods(self) -> Container[str]:
        return _PortsOfDepartingPods(self._pods, self._ports)

    def _own_ports(self, endpoint_slice: EndpointSlice, namespace: str) -> Iterator[Port]:
        """Yield the ports of this namespace's pods only, since a slice may name any address."""
        for endpoint in endpoint_slice.endpoints:
            if family_of(endpoint.address) == 4:
                for port in self._ports.of(endpoint.address):
                    pod = self._pods.get(port.owner)
                    if pod and pod.namespace == namespace:
                        yield port

    def _other_endpoints(self, endpoint_slice: EndpointSlice, namespace: str) -> Iterator[str]:
        """Yield each possible member that is no pod of this namespace, not even a departed one."""
        for endpoint in endpoint_slice.endpoints:
            if family_of(endpoint.address) == 4 and (endpoint.ready or endpoint.draining):
                pods = (self._pods.get(p.owner) for p in self._ports.of(endpoint.address))
                if not any(pod is None or pod.namespace == namespace for pod in pods):
                    yield endpoint.address


def _id_and_addresses(port: Port) -> tuple[str, ...]:
    return port.id, *(address for _, address in port.addresses)


@dataclass(frozen=True)
class _PortsOfDepartingPods:
    """Contains the id of each port whose pod has gone or is terminating."""

    pods: Informer[Pod]
    ports: CacheIndex[Port]

    def __contains__(self, port_id: object) -> bool:
        pods = (self.pods.get(port.owner) for port in self.ports.of(str(port_id)))
        return any(pod is None or pod.terminating for pod in pods)
