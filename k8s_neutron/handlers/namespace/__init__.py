"""Gives each namespace that needs one a routed network, and keeps spare networks ready."""

from collections.abc import Callable, Collection

from k8s_neutron.cloud.neutron.namespace_network_model import SPARE_PREFIX
from k8s_neutron.controller import queues
from k8s_neutron.controller.context import Context
from k8s_neutron.handlers import egress_ip
from k8s_neutron.handlers.namespace.network_builder import NetworkBuilder
from k8s_neutron.handlers.namespace.project_mover import ProjectMover
from k8s_neutron.handlers.namespace.reconciler import NamespaceReconciler
from k8s_neutron.handlers.namespace.spare_networks import SpareNetworks, WarmPortPools
from k8s_neutron.handlers.network_policy.reconciler import NetworkPolicyReconciler
from k8s_neutron.runtime.manager import Manager


def setup(
    manager: Manager,
    context: Context,
    policies: NetworkPolicyReconciler,
    port_pools: WarmPortPools,
    free_addresses: Callable[[str], object],
) -> None:
    builder = NetworkBuilder(context)
    spares = SpareNetworks(
        context, builder, port_pools, enqueue=manager.queue(queues.NAMESPACE).add
    )
    mover = ProjectMover(context, builder, port_pools, policies.pods_admit_only_members)
    reconciler = NamespaceReconciler(context, builder, spares, port_pools, mover)
    with_egress = egress_ip.setup(manager, context, reconciler, free_addresses)
    guarded = context.gc.guard(context.namespaces, with_egress)
    controller = manager.add_controller(queues.NAMESPACE, guarded, workers=2)
    controller.route(SPARE_PREFIX, spares)
    controller.watch(context.namespaces)

    def enqueue_with_project(names: Collection[str]) -> None:
        for uid, namespace in context.namespaces.snapshot().items():
            if namespace.project and namespace.name in names:
                controller.queue.add(uid)

    context.offers.subscribe_to_names(enqueue_with_project)
