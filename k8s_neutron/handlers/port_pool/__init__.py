"""Keeps warm ports, which are created, bound and plugged before a pod needs them."""

from k8s_neutron.controller import queues
from k8s_neutron.controller.context import Context
from k8s_neutron.handlers.network_policy.reconciler import NetworkPolicyReconciler
from k8s_neutron.handlers.port_pool.reconciler import PortPoolReconciler
from k8s_neutron.runtime.manager import Manager

_QUEUE = "warm"


def setup(
    manager: Manager, context: Context, policies: NetworkPolicyReconciler
) -> PortPoolReconciler:
    reconciler = PortPoolReconciler(
        context,
        manager.queue(_QUEUE),
        enqueue_pod=manager.queue(queues.POD).add,
        is_group_current=policies.is_group_current,
        security_without_policy=policies.pod_isolation.security_without_policy,
    )
    manager.add_controller(_QUEUE, reconciler, workers=2)
    for informer in (context.nodes, context.namespaces):
        informer.add_handler(lambda key: reconciler.request_resize())
    policies.add_group_user(reconciler.drain_group)
    context.gc.add_unneeded(reconciler.unneeded_resources)
    return reconciler
