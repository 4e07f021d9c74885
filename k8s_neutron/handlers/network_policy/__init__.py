"""Applies what the policy compiler wants, in an order that is safe at every step."""

from k8s_neutron.controller import queues
from k8s_neutron.controller.context import Context
from k8s_neutron.handlers.network_policy.reconciler import NetworkPolicyReconciler
from k8s_neutron.runtime.manager import Manager

_GROUPS_QUEUE, _PORTS_QUEUE = queues.POLICY, "policy-port"


def setup(manager: Manager, context: Context) -> NetworkPolicyReconciler:
    reconciler = NetworkPolicyReconciler(
        context,
        groups_queue=manager.queue(_GROUPS_QUEUE),
        ports_queue=manager.queue(_PORTS_QUEUE),
        enqueue_pod=manager.queue(queues.POD).add,
    )
    manager.add_controller(_GROUPS_QUEUE, reconciler, workers=3)
    manager.add_controller(_PORTS_QUEUE, reconciler.port_groups.reconcile, workers=4)
    context.gc.add_unneeded(reconciler.unneeded_resources)
    return reconciler
