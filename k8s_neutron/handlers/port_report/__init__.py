"""Checks the daemons' reports of ports that have lost their binding."""

from k8s_neutron.controller import queues
from k8s_neutron.controller.context import Context
from k8s_neutron.handlers.port_report.reconciler import PortOwners, PortReportReconciler
from k8s_neutron.kube.port_report import PORT_REPORTS
from k8s_neutron.runtime.manager import Manager


def setup(manager: Manager, context: Context) -> None:
    project, reports = context.project, context.informer(PORT_REPORTS)
    owners = [
        PortOwners(project.pod_ports, manager.queue(queues.POD)),
        PortOwners(project.extra_ports, manager.queue(queues.POD)),
        PortOwners(project.node_ports, manager.queue(queues.NODE)),
    ]
    reconciler = PortReportReconciler(reports, owners, context.clock)
    controller = manager.add_controller("port-report", reconciler.reconcile, workers=1)
    controller.watch(reports, keys=reconciler.take_report)
