"""Keeps the EndpointSlices of each Service that names a security group or a tag of VMs' ports."""

from k8s_neutron.controller.context import Context
from k8s_neutron.handlers.network_policy.reconciler import NetworkPolicyReconciler
from k8s_neutron.handlers.vm_service.reconciler import VmServiceReconciler
from k8s_neutron.runtime.manager import Manager

_QUEUE = "vm-service"


def setup(manager: Manager, context: Context, policies: NetworkPolicyReconciler) -> None:
    queue = manager.queue(_QUEUE)
    reconciler = VmServiceReconciler(context, policies.group_lister.has_listed)
    controller = manager.add_controller(_QUEUE, reconciler, workers=2, is_quiet=True)
    controller.watch(reconciler.services)
    controller.watch(reconciler.slices)

    def enqueue_all(keys: list[str]) -> None:
        for key in keys:
            queue.add(key)

    context.vm_ports.subscribe(lambda query: enqueue_all(reconciler.keys_holding(query)))
    context.offers.subscribe_to_names(lambda names: enqueue_all(reconciler.keys_in(names)))
