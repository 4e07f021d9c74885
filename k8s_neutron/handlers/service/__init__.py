"""Gives Services their load balancers, and an exposed one a floating IP."""

import logging
from functools import partial

from k8s_neutron.cloud import mark
from k8s_neutron.cloud.neutron.floating_ips import FloatingIps
from k8s_neutron.cloud.octavia import providers
from k8s_neutron.config.services import PROVIDER_OPTION, ServiceSettings
from k8s_neutron.controller import queues
from k8s_neutron.controller.context import Context
from k8s_neutron.controller.floating_ip_owners import FloatingIpOwners
from k8s_neutron.controller.floating_ip_permits import FloatingIpPermits
from k8s_neutron.controller.garbage_collector import SERVICE
from k8s_neutron.controller.load_balancer_resources import LoadBalancerResources
from k8s_neutron.handlers.network_policy.reconciler import NetworkPolicyReconciler
from k8s_neutron.handlers.service.backends import COALESCING_SECONDS, ServiceBackends
from k8s_neutron.handlers.service.leftovers import LEFTOVERS_KEY, LeftoverReconciler
from k8s_neutron.handlers.service.reconciler import ServiceReconciler
from k8s_neutron.handlers.service.resources import add_load_balancer_resources
from k8s_neutron.handlers.service.shares import LoadBalancerShares
from k8s_neutron.handlers.service.spec import demand
from k8s_neutron.handlers.service.spec.load_balancer import Defaults
from k8s_neutron.kube.endpoints import ENDPOINT_SLICES_BY_UID
from k8s_neutron.kube.indexed_informer import IndexedInformer
from k8s_neutron.kube.service import SERVICES_BY_UID
from k8s_neutron.runtime.manager import Manager
from k8s_neutron.runtime.outcome import BadSetting

LOG = logging.getLogger(__name__)


def setup(manager: Manager, context: Context, policies: NetworkPolicyReconciler) -> ServiceBackends:
    services = context.informer(SERVICES_BY_UID)
    slices = context.informer(ENDPOINT_SLICES_BY_UID)
    backends = ServiceBackends(
        IndexedInformer(services, lambda service: service.full_name),
        IndexedInformer(slices, lambda endpoint_slice: endpoint_slice.service),
        _provider(context.settings.services),
    )
    resources = _resources(manager, context, backends)
    gets_one = partial(demand.gets_load_balancer, settings=context.settings.services)
    LoadBalancerShares(context, resources, services, gets_one)
    reconciler = ServiceReconciler(context, backends, resources, policies.service_groups)
    context.namespace_projects.follow(services, reconciler.holds_namespace)
    policies.on_recovery(reconciler.recover)
    controller = manager.add_controller(
        queues.SERVICE,
        context.gc.guard(services, reconciler),
        workers=4,
        resync_keys_per_second=200,
        is_quiet=True,
    )
    controller.watch(services, delay=COALESCING_SECONDS)
    controller.watch(backends.slices, keys=backends.uids_named, delay=COALESCING_SECONDS)
    leftovers = LeftoverReconciler(resources, context.wall_clock)
    controller.route(LEFTOVERS_KEY, leftovers)
    context.gc.add_unneeded(leftovers.unneeded_resources)
    return backends


def _resources(
    manager: Manager, context: Context, backends: ServiceBackends
) -> LoadBalancerResources:
    return add_load_balancer_resources(
        context,
        purpose=mark.SERVICE,
        enqueue=manager.queue(queues.SERVICE).add,
        provider=backends.provider,
        provider_option=PROVIDER_OPTION,
        floating_ips=FloatingIps(
            context.project.owned,
            context.offers.includes_floating_ip,
            owners=FloatingIpOwners(context, SERVICE, backends.services.informer.get),
            permits=FloatingIpPermits(context, SERVICE),
        ),
        slices_of=backends.slices_of,
    )


def _provider(settings: ServiceSettings) -> providers.Provider:
    """Return the configured provider. A wrong setting stops no pod, and Services get an Event."""
    try:
        return Defaults.read(settings).provider
    except BadSetting as error:
        LOG.warning("Services get no load balancers: %s", error)
        return providers.AMPHORA
