"""Which pods' ports an exposed Service needs opened."""

from collections.abc import Sequence

from k8s_neutron.cloud.balancers.model import family_of
from k8s_neutron.cloud.openings import Opening
from k8s_neutron.cloud.ports import OwnedPorts
from k8s_neutron.handlers.services.balancer_plan import MOST_PORTS
from k8s_neutron.handlers.services.member_plan import candidates
from k8s_neutron.kube.cache import Cache
from k8s_neutron.kube.endpoints import Slice
from k8s_neutron.kube.pod import Pod
from k8s_neutron.kube.service import Service


class BackendPorts:
    def __init__(self, pods: Cache[Pod], ports: OwnedPorts) -> None:
        self._pods = pods
        self._ports = ports

    def opening(self, service: Service, slices: Sequence[Slice]) -> Opening:
        """Ready or not, so that a pod is open for as long as it serves."""
        port_ids = self._ports_in(service.namespace)
        targets = [
            (port.protocol, member)
            for port in service.ports[:MOST_PORTS]
            for member, _ in candidates(port, slices)
            if family_of(member.address) == 4 and member.address in port_ids
        ]
        return Opening(
            frozenset((protocol, member.port) for protocol, member in targets),
            frozenset(port_ids[member.address] for _, member in targets),
        )

    def doomed(self) -> set[str]:
        owners = ((identity, self._pods.get(identity)) for identity in self._ports.owners())
        doomed = (identity for identity, pod in owners if pod is None or pod.terminating)
        return {port.id for identity in doomed for port in self._ports.remembered(identity)}

    def _ports_in(self, namespace: str) -> dict[str, str]:
        """By address. Anyone can write a slice with the pods of another namespace."""
        return {
            address: port.id
            for identity, pod in self._pods.snapshot().items()
            if pod.namespace == namespace
            for port in self._ports.remembered(identity)
            for _, address in port.addresses
        }
