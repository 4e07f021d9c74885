"""Says which warm ports no pod has taken, and whether a pod could still use them."""

from collections.abc import Callable

from k8s_neutron.cloud.neutron.networks import Placement
from k8s_neutron.cloud.neutron.ports import Port
from k8s_neutron.controller.context import Context
from k8s_neutron.handlers.port_pool.entries import PortPoolEntries
from k8s_neutron.handlers.port_pool.spec import CLUSTER, PROJECT_SCOPE
from k8s_neutron.kube.node import Node


class FreePorts:
    """The cached warm ports that are promised to no pod. No method sends a request."""

    def __init__(
        self, context: Context, entries: PortPoolEntries, is_group_current: Callable[[str], bool]
    ) -> None:
        """is_group_current says whether new pods may still get the security group with an id."""
        self._warm_ports = context.project.warm_ports
        self._pod_ports = context.project.pod_ports
        self._hosts = context.hosts
        self._entries = entries
        self._is_group_current = is_group_current
        # The ids of ports that this process has just created, and that have no entry yet.
        # Only these may get an entry, since any other port may have served a pod.
        self.awaiting_entry: set[str] = set()

    def in_scope(self, scope: str = CLUSTER) -> list[Port]:
        """Return the free ports of a scope, oldest first."""
        if scope == CLUSTER:
            ports = self._warm_ports.all()
        elif scope.startswith(PROJECT_SCOPE):
            project = scope.removeprefix(PROJECT_SCOPE)
            ports = [port for port in self._warm_ports.all() if port.project == project]
        else:
            ports = self._warm_ports.by_scope.of(scope)
        return [port for port in ports if not self._pod_ports.is_promised(port.id)]

    def count(self) -> int:
        """Count the cluster's free ports, without a look at each."""
        promised = map(self._warm_ports.may_exist, self._pod_ports.promised_ids())
        return self._warm_ports.size - sum(promised)

    def is_usable(self, port: Port, node: Node, placement: Placement | None) -> bool:
        """Return True if the port is still as a pod needs it. Someone may have changed it."""
        binding = port.binding
        if binding.host != self._hosts.host_of(node.name) or not binding.is_pluggable:
            return False
        if not port.is_enabled or port.has_address_pairs or self._entries.is_outdated(node, port):
            return False
        if placement and not (port.has_security or placement.lacks_security):
            return False
        if placement and (placement.group_ids or placement.is_isolated):
            return port.group_ids == set(placement.group_ids)
        return all(self._is_group_current(group_id) for group_id in port.group_ids)
