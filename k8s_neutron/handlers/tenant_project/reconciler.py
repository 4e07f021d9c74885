"""Keeps the offers of the tenant projects current, and forgets a project that holds nothing."""

import contextlib
import logging
from collections.abc import Iterator

from k8s_neutron.cloud.neutron.group_listing import GroupLister
from k8s_neutron.cloud.session import Json, NotInCatalog
from k8s_neutron.cloud.tenant_projects import TenantProject
from k8s_neutron.controller.context import Context
from k8s_neutron.handlers.tenant_project import spec
from k8s_neutron.runtime.controller import Reconciler
from k8s_neutron.runtime.outcome import Outcome

LOG = logging.getLogger(__name__)

OFFERS_KEY = "offers"  # Any other key is the id of a project without a namespace.

_KINDS = ("network", "port", "security_group", "floatingip")


class TenantProjectReconciler(Reconciler):
    """Works from the listings of the other handlers, which also delete what a project holds."""

    def __init__(self, context: Context, groups: GroupLister) -> None:
        self._context = context
        self._owned = context.project.owned
        self._projects = context.namespace_projects
        self._groups = groups

    def reconcile(self, key: str) -> Outcome:
        if key == OFFERS_KEY:
            self.update_offers()
        elif key in self._projects.unused_projects():
            project = self._owned.tenants[key]
            if not any(map(self._owned.mark_of, self._resources_in(project))):
                self._projects.forget_project(key)
                LOG.info("The project %s holds nothing of the cluster any more", project.name)
        return None

    def resync(self) -> None:
        self._projects.resync()

    def resync_keys(self) -> set[str]:
        return self._projects.unused_projects()

    def update_offers(self) -> None:
        context = self._context
        networks, groups = context.project.networks.reader.tenants_own, self._groups.tenants_own
        ranges = context.topology.latest.ranges
        by_project = {
            tenant.id: spec.own_offers(
                networks.get(tenant.id, ()), groups.get(tenant.id, ()), ranges
            )
            for tenant in self._owned.tenants
        }
        context.offers.set_of_projects(
            {
                namespace.name: by_project[project]
                for uid in self._projects.recorded_namespaces()
                if (namespace := context.namespaces.get(uid))
                and (project := self._projects.of(uid)) in by_project
            }
        )

    def _resources_in(self, project: TenantProject) -> Iterator[Json]:
        settings = self._context.settings
        for kind in (*_KINDS, *(["address_group"] if settings.pods.address_groups else ())):
            yield from project.neutron.list_project(kind)
        if settings.services.subnets:
            with contextlib.suppress(NotInCatalog):
                yield from project.octavia.search("loadbalancers", project_id=project.id)
