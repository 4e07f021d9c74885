"""Enforces NetworkPolicies: applies the compiler's output in an order that is safe at every step.

The package k8s_neutron.policy is this handler's spec. A change passes through these modules:
1. inputs feeds the compiler, and state enqueues each key that differs from observed_state.
2. step_planner and port_planner choose the next request, or the keys that it must wait for.
3. group_reconciler and port_groups_reconciler send the request.
4. failures, policy_warnings and report tell users what is not in force. progress and status_writer
   tell each policy when it is.

cluster_inputs and cluster_status do steps 1 and 4 for ClusterNetworkPolicies.

service_group_reconciler keeps the groups of exposed Services, which are on the same ports, and
source_range_guard sees to it that no other group voids their source ranges.
"""

from k8s_neutron.controller import queues
from k8s_neutron.controller.context import Context
from k8s_neutron.handlers.network_policy.reconciler import NetworkPolicyReconciler
from k8s_neutron.runtime.manager import Manager

_GROUPS_QUEUE, _PORTS_QUEUE, _STATUS_QUEUE = queues.POLICY, "policy-port", "policy-status"


def setup(manager: Manager, context: Context) -> NetworkPolicyReconciler:
    reconciler = NetworkPolicyReconciler(
        context,
        groups_queue=manager.queue(_GROUPS_QUEUE),
        ports_queue=manager.queue(_PORTS_QUEUE),
        status_queue=manager.queue(_STATUS_QUEUE),
        enqueue_pod=manager.queue(queues.POD).add,
        enqueue_service=manager.queue(queues.SERVICE).add,
    )
    manager.add_controller(_GROUPS_QUEUE, reconciler, workers=3)
    manager.add_controller(_PORTS_QUEUE, reconciler.port_groups.reconcile, workers=4)
    manager.add_controller(
        _STATUS_QUEUE, reconciler.status_writer.reconcile, workers=2, is_quiet=True
    )
    context.gc.add_unneeded(reconciler.unneeded_resources)
    return reconciler
