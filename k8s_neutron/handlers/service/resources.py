"""Builds the caches and syncers for the load balancers of Services, or of Ingresses."""

from collections.abc import Callable, Iterable

from k8s_neutron.cloud.neutron.floating_ips import FloatingIps
from k8s_neutron.cloud.octavia.change_slots import ChangeSlots
from k8s_neutron.cloud.octavia.load_balancers import LoadBalancerCache
from k8s_neutron.cloud.octavia.providers import Provider
from k8s_neutron.cloud.octavia.vip_ports import VipPorts
from k8s_neutron.controller.context import Context
from k8s_neutron.controller.load_balancer_resources import LoadBalancerResources
from k8s_neutron.kube.endpoints import EndpointSlice


def add_load_balancer_resources(
    context: Context,
    *,
    purpose: str,
    enqueue: Callable[[str], object],
    provider: Provider,
    provider_option: str,
    floating_ips: FloatingIps,
    slices_of: Callable[[str], Iterable[EndpointSlice]],
) -> LoadBalancerResources:
    """Build the resources whose marks have this purpose, and add them to the pool membership.

    Messages name provider_option as the setting to correct. enqueue and slices_of take an
    owner's UID.
    """
    project = context.project
    pending_timeout = context.settings.services.activation_timeout or provider.pending_timeout
    resources = LoadBalancerResources(
        load_balancers=LoadBalancerCache(project.owned, project.octavia, purpose, provider_option),
        floating_ips=floating_ips,
        vip_ports=VipPorts(project.owned, project.octavia, pending_timeout, context.clock),
        slots=ChangeSlots(provider.changes_at_once, enqueue, context.clock),
        topology=context.topology,
        slices_of=slices_of,
        pending_timeout=pending_timeout,
        clock=context.clock,
    )
    context.pool_membership.add(resources)
    return resources
