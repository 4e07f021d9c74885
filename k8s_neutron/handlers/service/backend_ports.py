"""Which pods' ports an exposed Service needs opened."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass

from k8s_neutron.cloud.neutron.port_lookup import PortLookup
from k8s_neutron.cloud.neutron.ports import OwnedPorts
from k8s_neutron.cloud.neutron.service_security_groups import ServiceGroupSpec
from k8s_neutron.handlers.service.spec.load_balancer import MOST_OPENED_TARGETS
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

    def opening(self, service: Service, slices: Sequence[EndpointSlice]) -> ServiceGroupSpec:
        """Ready or not, so that a pod is open for as long as it serves."""
        served = {(port.name, port.protocol) for port in service.ports[:MOST_PORTS]}
        targets: set[tuple[str, int]] = set()
        port_ids: set[str] = set()
        for each in slices:
            its_targets = {
                (port.protocol, port.number)
                for port in each.ports
                if (port.name, port.protocol) in served
            }
            its_port_ids = set(self._port_ids(each, service.namespace))
            if its_targets and its_port_ids:
                targets |= its_targets
                port_ids |= its_port_ids
        return ServiceGroupSpec(
            frozenset(sorted(targets)[:MOST_OPENED_TARGETS]), frozenset(port_ids)
        )

    def doomed(self) -> Container[str]:
        return _DoomedPorts(self._pods, self._ports)

    def _port_ids(self, endpoint_slice: EndpointSlice, namespace: str) -> Iterator[str]:
        """Anyone can write a slice with the pods of another namespace, so those do not count."""
        for endpoint in endpoint_slice.endpoints:
            if family_of(endpoint.address) == 4:
                for port in self._ports.with_address(endpoint.address):
                    pod = self._pods.get(port.owner)
                    if pod and pod.namespace == namespace:
                        yield port.id


@dataclass(frozen=True)
class _DoomedPorts:
    """Contains the id of each port whose pod has gone or is terminating."""

    pods: Informer[Pod]
    ports: PortLookup

    def __contains__(self, port_id: object) -> bool:
        pods = (self.pods.get(port.owner) for port in self.ports.with_id(str(port_id)))
        return any(pod is None or pod.terminating for pod in pods)
