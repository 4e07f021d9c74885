"""Gives a namespace the outgoing address that it asks for, and shows it on the Namespace.

This handler has no queue of its own. It runs after the namespace's handler, for the same key, so a
network is never built or deleted while one of its subnets is being connected here.
"""

from collections.abc import Callable, Collection

from k8s_neutron.controller import queues
from k8s_neutron.controller.context import Context
from k8s_neutron.controller.object_reconciler import ObjectReconciler
from k8s_neutron.handlers.egress_ip.reconciler import EgressIpReconciler
from k8s_neutron.handlers.egress_ip.router_builder import EgressRouterBuilder
from k8s_neutron.kube.namespace import Namespace
from k8s_neutron.runtime.manager import Manager


def setup(
    manager: Manager,
    context: Context,
    of_networks: ObjectReconciler[Namespace],
    free_addresses: Callable[[str], object],
) -> ObjectReconciler[Namespace]:
    """Return the reconciler for both handlers. free_addresses drops warm ports of a network."""

    def enqueue_those_that_ask(names: Collection[str]) -> None:
        for uid, namespace in context.namespaces.snapshot().items():
            if namespace.egress_ip and namespace.name in names:
                manager.queue(queues.NAMESPACE).add(uid)

    context.offers.subscribe_to_names(enqueue_those_that_ask)
    reconciler = EgressIpReconciler(
        context, of_networks, EgressRouterBuilder(context, free_addresses)
    )
    context.gc.add_unneeded(reconciler.unneeded_resources)
    return reconciler
