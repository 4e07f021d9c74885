"""Tells the controller of this node's ports that lose their binding, as a deleted one does.

OVN then takes ovn-installed from the row, and Neutron's OVS agent puts it on the dead VLAN.
"""

from collections.abc import Callable, Iterator

from k8s_neutron.cni.pod_watch import NodePods
from k8s_neutron.cni.records import Records
from k8s_neutron.kube import port_report
from k8s_neutron.kube.port_report import MOST_PORTS_IN_A_REPORT, ReportedPort
from k8s_neutron.runtime.periodic_task import PeriodicTask
from k8s_neutron.vif.drivers.table import VifDrivers
from k8s_neutron.vif.model import OVN_INSTALLED, Interface

_COALESCING_SECONDS = 0.5  # A restart of ovn-controller unbinds all ports. They share a report.


class PortReporter(PeriodicTask):
    """Reports each port of a running pod, and the node's own, once each time that it is unbound."""

    def __init__(
        self,
        pods: NodePods,
        records: Records,
        drivers: VifDrivers,
        node_port: Callable[[], tuple[str, Interface] | None],
    ) -> None:
        """Take node_port to return the Node's UID and its interface, if it has one."""
        super().__init__("port-reports", "Unbound ports are not reported", _COALESCING_SECONDS)
        self._pods = pods
        self._records = records
        self._drivers = drivers
        self._node_port = node_port
        self._reported: set[ReportedPort] = set()

    def _reconcile(self) -> None:
        unbound = set(self._unbound())
        self._reported &= unbound
        while batch := sorted(unbound - self._reported)[:MOST_PORTS_IN_A_REPORT]:
            port_report.send(self._pods.as_kubelet, self._pods.node, batch)
            self._reported.update(batch)

    def _unbound(self) -> Iterator[ReportedPort]:
        plugs = {plug.port: plug for plug in self._drivers.plugs()}
        for owner, interface in self._interfaces():
            plug = plugs.get(interface.port)
            if plug is None or plug.installed:
                continue
            if interface.liveness == OVN_INSTALLED or self._drivers.is_isolated(plug):
                yield ReportedPort(owner, interface.port)

    def _interfaces(self) -> Iterator[tuple[str, Interface]]:
        """Yield each interface that should be bound, with the owner that its port's mark names."""
        for record in self._records.all():
            if record.ready and (pod := self._pods.pods.get(record.pod)):
                yield pod.identity, record.interface
        if node_port := self._node_port():
            yield node_port
