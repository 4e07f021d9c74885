"""Gives each Ingress of this controller's class an L7 load balancer and a floating IP."""

from k8s_neutron.cloud import mark
from k8s_neutron.cloud.neutron.floating_ips import FloatingIps
from k8s_neutron.cloud.octavia import providers
from k8s_neutron.config.services import INGRESS_PROVIDER_OPTION
from k8s_neutron.controller.context import Context
from k8s_neutron.controller.floating_ip_owners import FloatingIpOwners
from k8s_neutron.controller.garbage_collector import INGRESS
from k8s_neutron.handlers.ingress.backends import IngressBackends
from k8s_neutron.handlers.ingress.reconciler import IngressReconciler
from k8s_neutron.handlers.service.backends import COALESCING_SECONDS, ServiceBackends
from k8s_neutron.handlers.service.resources import add_load_balancer_resources
from k8s_neutron.handlers.service.shares import LoadBalancerShares
from k8s_neutron.kube.ingress import INGRESS_CLASSES_BY_NAME, INGRESSES_BY_UID
from k8s_neutron.runtime.manager import Manager

_QUEUE = "ingress"


def setup(manager: Manager, context: Context, services: ServiceBackends) -> None:
    classes = context.informer(INGRESS_CLASSES_BY_NAME)
    ingresses = context.informer(INGRESSES_BY_UID)
    backends = IngressBackends(ingresses, services)
    resources = add_load_balancer_resources(
        context,
        purpose=mark.INGRESS,
        enqueue=manager.queue(_QUEUE).add,
        provider=providers.AMPHORA,  # An Ingress needs a proxy, so it gets that timeout.
        provider_option=INGRESS_PROVIDER_OPTION,
        floating_ips=FloatingIps(
            context.project.owned,
            is_offered=lambda address: False,
            purpose=mark.INGRESS,
            owners=FloatingIpOwners(context, INGRESS, ingresses.get),
        ),
        slices_of=backends.slices_of,
    )
    reconciler = IngressReconciler(context, ingresses, classes, backends, resources)
    LoadBalancerShares(context, resources, ingresses, reconciler.is_served)
    context.namespace_projects.follow(ingresses, reconciler.holds_namespace)
    guarded = context.gc.guard(ingresses, reconciler)
    controller = manager.add_controller(_QUEUE, guarded, workers=2, is_quiet=True)
    controller.watch(ingresses, delay=COALESCING_SECONDS)
    for index in (services.services, services.slices):
        controller.watch(index, keys=backends.ingresses_of_service, delay=COALESCING_SECONDS)
    classes.add_handler(lambda name: controller.request_resync())
