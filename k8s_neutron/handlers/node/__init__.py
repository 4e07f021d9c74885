"""Gives each Node a Neutron port, and its daemon a signed ConfigMap that describes it."""

from k8s_neutron.controller import queues
from k8s_neutron.controller.context import Context
from k8s_neutron.handlers.network_policy.reconciler import NetworkPolicyReconciler
from k8s_neutron.handlers.node.reconciler import NodeReconciler
from k8s_neutron.runtime.manager import Manager


def setup(manager: Manager, context: Context, policies: NetworkPolicyReconciler) -> None:
    reconciler = NodeReconciler(context, on_port=policies.observe_node)
    guarded = context.gc.guard(context.nodes, reconciler)
    controller = manager.add_controller(queues.NODE, guarded, workers=2)
    controller.watch(context.nodes)
    controller.watch(context.node_maps, keys=reconciler.nodes_of_map)
