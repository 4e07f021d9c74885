"""Gives each Ingress of our class a load balancer with L7 policies, and a floating IP."""

from k8s_neutron.controller.context import Context
from k8s_neutron.handlers.ingress.reconciler import IngressReconciler
from k8s_neutron.handlers.service.backends import COALESCING_SECONDS, ServiceBackends
from k8s_neutron.kube.ingress import INGRESS_CLASSES_BY_NAME, INGRESSES_BY_UID
from k8s_neutron.runtime.manager import Manager


def setup(manager: Manager, context: Context, backends: ServiceBackends) -> None:
    classes, ingresses = (
        context.informer(INGRESS_CLASSES_BY_NAME),
        context.informer(INGRESSES_BY_UID),
    )
    reconciler = IngressReconciler(context, ingresses, classes, backends)
    context.pool_membership.add(reconciler.load_balancer_resources)
    controller = manager.add_controller(
        "ingress", context.gc.guard(ingresses, reconciler), workers=2
    )
    controller.watch(ingresses, delay=COALESCING_SECONDS)
    for index in (backends.services, backends.slices):
        controller.watch(index, keys=reconciler.users_of_service, delay=COALESCING_SECONDS)
    classes.add_handler(lambda name: controller.request_resync())
