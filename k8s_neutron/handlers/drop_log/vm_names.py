"""Finds the names of the VMs that may talk to the logged pods, which a node cannot look up."""

from collections.abc import Iterable, Mapping
from itertools import islice

from k8s_neutron.cloud.neutron import vm_ports
from k8s_neutron.cloud.neutron.ports import Port
from k8s_neutron.cloud.neutron.vm_ports import PortQuery
from k8s_neutron.controller.context import Context
from k8s_neutron.kube.drops_map import DropsRequest

# Together these keep the answer under the 1 MiB that a ConfigMap may hold, even in JSON's escapes.
_MOST_ADDRESSES, _LONGEST_NAME = 1000, 63
_SECONDS_BETWEEN_READS = 60


class VmNames:
    """Names only the VMs of the cluster's project, and of the namespace's own."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._names: Mapping[str, str] = {}
        self._read_for: tuple[str, frozenset[str]] | None = None
        self._read_at = 0.0

    def near(self, request: DropsRequest, ports: Iterable[Port]) -> Mapping[str, str]:
        """Return the names by address, for the ports' subnets and those on offer to pods."""
        now, topology = self._context.clock(), self._context.topology.latest
        offered = (each.subnets for each in (topology.shared, *topology.offers) if each)
        subnet_ids = frozenset(subnet.id for subnets in offered for subnet in subnets)
        subnet_ids |= {subnet_id for port in ports for subnet_id, _ in port.addresses}
        is_old = now - self._read_at >= _SECONDS_BETWEEN_READS
        if is_old or self._read_for != (request.id, subnet_ids):
            self._names = self._read(request.namespace, subnet_ids) if subnet_ids else {}
            self._read_for, self._read_at = (request.id, subnet_ids), now
        return self._names

    def _read(self, namespace: str, subnet_ids: frozenset[str]) -> dict[str, str]:
        owned = self._context.project.owned
        project_ids = {owned.neutron.project_id, self._context.namespace_projects.named(namespace)}
        names = (
            (address, (port.name or port.id)[:_LONGEST_NAME])
            for project_id in sorted(project_ids - {""})
            for port in vm_ports.find(
                owned, PortQuery(subnet_ids=subnet_ids, project_id=project_id)
            )
            if port.device_owner.startswith("compute:")
            for _, address in port.addresses
        )
        return dict(islice(names, _MOST_ADDRESSES))
