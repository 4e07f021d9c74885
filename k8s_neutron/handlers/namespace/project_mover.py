"""Puts a namespace in the project that its annotation names, once nothing holds it elsewhere."""

import contextlib
import logging
from collections.abc import Callable

from k8s_neutron.cloud.neutron.networks import GROUPS_OPTION
from k8s_neutron.cloud.session import ProjectUnavailable
from k8s_neutron.cloud.tenant_projects import TenantProject
from k8s_neutron.controller.context import Context
from k8s_neutron.controller.namespace_projects import ProjectVerdict
from k8s_neutron.handlers.namespace.network_builder import NetworkBuilder
from k8s_neutron.handlers.namespace.project_choice import KeystoneProject, choose_project
from k8s_neutron.handlers.namespace.spare_networks import WarmPortPools
from k8s_neutron.kube.namespace import Namespace
from k8s_neutron.runtime.outcome import Outcome, Problem, Requeue
from k8s_neutron.runtime.reasons import Reason

LOG = logging.getLogger(__name__)

_SECONDS_BETWEEN_LISTS = 5
_NEEDED_ROLES = ("member", "service")


class ProjectMover:
    """Judges each namespace's annotation, and moves the namespace. Only its network has to go."""

    def __init__(
        self,
        context: Context,
        builder: NetworkBuilder,
        port_pools: WarmPortPools,
        pods_admit_only_members: Callable[[], bool],
    ) -> None:
        self._pods_admit_only_members = pods_admit_only_members
        self._context = context
        self._projects = context.namespace_projects
        self._owned = context.project.owned
        self._networks = context.project.networks
        self._builder = builder
        self._port_pools = port_pools
        self._with_a_role: list[KeystoneProject] = []
        self._listed_at = float("-inf")

    def reconcile(self, namespace: Namespace) -> Outcome:
        """Return a Requeue while the namespace moves, or raise if the annotation is refused."""
        try:
            wanted = self._wanted_project(namespace)
        except Problem as refusal:
            if not self._is_left_by_kuryr(namespace, refusal):
                self._set_verdict(namespace, ProjectVerdict(namespace.project, refusal=refusal))
                raise
            message = f"Kuryr's annotation is ignored. {refusal}"
            self._context.events.warn(namespace.subject, refusal.reason, message)
            wanted = None
        if (wanted.id if wanted else "") != self._projects.of(namespace.uid):
            if holder := self._projects.begin_move(namespace):
                self._warn_of_holder(namespace, holder)
                return None  # Each resync looks again.
            if requeue := self._move(namespace, wanted):
                return requeue
        self._set_verdict(namespace, ProjectVerdict(namespace.project))
        return None

    def _wanted_project(self, namespace: Namespace) -> TenantProject | None:
        """Return None for the cluster's own project. A namespace that stays costs no request."""
        neutron, tenants = self._owned.neutron, self._owned.tenants
        own = KeystoneProject(neutron.project_id, neutron.project_name)
        if not namespace.project or own.is_among([namespace.project]):
            return None
        offered = self._context.offers.of(namespace).projects
        if present_id := self._projects.of(namespace.uid):
            present = KeystoneProject(present_id, tenants[present_id].name)
            if present.is_among([namespace.project]) and present.is_among(offered):
                return tenants[present_id]
        chosen = choose_project(namespace.project, offered, self._known() if offered else ())
        if self._pods_admit_only_members():
            raise ProjectUnavailable(
                f"Pods of another project could not reach the cluster's, since {GROUPS_OPTION} "
                "admit only the members of groups. Add a rule for each range of the pods."
            )
        project = tenants.open(*chosen)
        _require_roles(project)
        return project

    def _is_left_by_kuryr(self, namespace: Namespace, refusal: Problem) -> bool:
        """Kuryr ignores its annotation by default, so one may be there that has never counted."""
        is_unoffered = refusal.reason == Reason.PROJECT_NOT_OFFERED
        return namespace.is_project_kuryrs and is_unoffered and not self._projects.of(namespace.uid)

    def _known(self) -> list[KeystoneProject]:
        if self._context.clock() - self._listed_at >= _SECONDS_BETWEEN_LISTS:
            raws = self._owned.tenants.with_a_role()
            self._with_a_role = [KeystoneProject(raw["id"], raw["name"]) for raw in raws]
            self._listed_at = self._context.clock()
        return self._with_a_role

    def _move(self, namespace: Namespace, project: TenantProject | None) -> Outcome:
        uid = namespace.uid
        self._port_pools.request_resize()  # Warm ports are in the way of the network's deletion.
        if self._networks.may_exist(uid):
            with contextlib.suppress(ProjectUnavailable):  # The network then stays as an orphan.
                if not self._builder.delete_if_empty(self._networks.fetch(uid)):
                    return Requeue("ports are still on the network in the former project", 1)
        self._projects.record(uid, project)
        self._networks.fetch(uid)
        name = project.name if project else self._owned.neutron.project_name
        LOG.info("The namespace %s is now in the project %s", namespace.name, name)
        return None

    def _set_verdict(self, namespace: Namespace, verdict: ProjectVerdict) -> None:
        if self._projects.set_verdict(namespace.uid, verdict):
            self._context.network_waiters.enqueue_pods(namespace.uid)
            self._port_pools.request_resize()

    def _warn_of_holder(self, namespace: Namespace, holder: str) -> None:
        present = self._owned.neutron_in(self._projects.of(namespace.uid)).project_name
        self._context.events.warn(
            namespace.subject,
            Reason.PROJECT_CHANGE_PENDING,
            f"The namespace stays in the project {present} because of {holder}, and new pods go "
            "there too. It moves once it has no pod, kept port, or Service or Ingress with an "
            "external address.",
        )


def _require_roles(project: TenantProject) -> None:
    roles = project.apis.roles() or set()
    if "admin" not in roles and (missing := [role for role in _NEEDED_ROLES if role not in roles]):
        cause = f"The controller's user lacks the role {missing[0]} in the project {project.name}."
        fix = f"Add it: openstack role add --user USER --project {project.id} {missing[0]}"
        raise ProjectUnavailable(f"{cause} {fix}")
