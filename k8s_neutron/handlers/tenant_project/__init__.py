"""Offers a tenant project's own resources to its namespaces, and lets go of unused projects."""

from k8s_neutron.controller.context import Context
from k8s_neutron.handlers.network_policy.reconciler import NetworkPolicyReconciler
from k8s_neutron.handlers.tenant_project.reconciler import OFFERS_KEY, TenantProjectReconciler
from k8s_neutron.runtime.manager import Manager


def setup(manager: Manager, context: Context, policies: NetworkPolicyReconciler) -> None:
    reconciler = TenantProjectReconciler(context, policies.group_lister)
    controller = manager.add_controller("project", reconciler, workers=1, is_quiet=True)
    policies.on_groups_listed(reconciler.update_offers)
    context.namespace_projects.subscribe(lambda uid: controller.queue.add(OFFERS_KEY))
