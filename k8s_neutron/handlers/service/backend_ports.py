"""Finds the pods' ports that need the security group of an exposed Service."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass

from k8s_neutron.cloud.neutron.port_lookup import PortLookup
from k8s_neutron.cloud.neutron.ports import OwnedPorts
from k8s_neutron.cloud.neutron.service_security_groups import ServiceGroupSpec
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
        self._ports = PortLookup(ports)

    def group_spec(self, service: Service, slices: Sequence[EndpointSlice]) -> ServiceGroupSpec:
        """Return the target ports to admit, and the Neutron ports that get the security group.

        Endpoints that are not ready count too, so that a pod admits clients as long as it serves.
        """
        served = {(port.name, port.protocol) for port in service.ports[:MOST_PORTS]}
        targets: set[tuple[str, int]] = set()
        port_ids: set[str] = set()
        for endpoint_slice in slices:
            slice_targets = {
                (port.protocol, port.number)
                for port in endpoint_slice.ports
                if (port.name, port.protocol) in served
            }
            slice_port_ids = set(self._port_ids(endpoint_slice, service.namespace))
            if slice_targets and slice_port_ids:
                targets |= slice_targets
                port_ids |= slice_port_ids
        admitted = sorted(targets)[:MOST_OPENED_TARGETS]
        return ServiceGroupSpec(frozenset(admitted), frozenset(port_ids))

    def ports_of_departing_pods(self) -> Container[str]:
        return _PortsOfDepartingPods(self._pods, self._ports)

    def _port_ids(self, endpoint_slice: EndpointSlice, namespace: str) -> Iterator[str]:
        """Yield the ports of this namespace's pods only, since a slice may name any address."""
        for endpoint in endpoint_slice.endpoints:
            if family_of(endpoint.address) == 4:
                for port in self._ports.with_address(endpoint.address):
                    pod = self._pods.get(port.owner)
                    if pod and pod.namespace == namespace:
                        yield port.id


@dataclass(frozen=True)
class _PortsOfDepartingPods:
    """Contains the id of each port whose pod has gone or is terminating."""

    pods: Informer[Pod]
    ports: PortLookup

    def __contains__(self, port_id: object) -> bool:
        pods = (self.pods.get(port.owner) for port in self.ports.with_id(str(port_id)))
        return any(pod is None or pod.terminating for pod in pods)
