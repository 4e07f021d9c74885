"""Gives each namespace that needs one a routed network, and keeps spare networks ready."""

from collections.abc import Callable

from k8s_neutron.cloud.neutron.namespace_networks import SPARE_PREFIX
from k8s_neutron.controller import queues
from k8s_neutron.controller.context import Context
from k8s_neutron.handlers.namespace.network_builder import NetworkBuilder
from k8s_neutron.handlers.namespace.reconciler import NamespaceReconciler
from k8s_neutron.handlers.namespace.spare_networks import SpareNetworks
from k8s_neutron.runtime.manager import Manager


def setup(manager: Manager, context: Context, on_network: Callable[[], object]) -> None:
    """on_network is called whenever a namespace's network has been made or extended."""
    networks = context.project.networks
    builder = NetworkBuilder(
        context.topology, networks, context.network_waiters, context.starting_pods
    )
    spares = SpareNetworks(
        count=context.settings.port_pool.spare_networks,
        topology=context.topology,
        networks=networks,
        builder=builder,
        starting_pods=context.starting_pods,
        enqueue=manager.queue(queues.NAMESPACE).add,
        clock=context.clock,
    )
    reconciler = NamespaceReconciler(context, builder, spares, on_network)
    guarded = context.gc.guard(context.namespaces, reconciler)
    controller = manager.add_controller(queues.NAMESPACE, guarded, workers=2)
    controller.route(SPARE_PREFIX, spares)
    controller.watch(context.namespaces)
