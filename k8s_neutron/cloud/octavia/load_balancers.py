"""Finds, creates and caches the load balancers."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial

from k8s_neutron.cloud.mark import OwnedResources, age
from k8s_neutron.cloud.mark_repair import MarkRepair
from k8s_neutron.cloud.octavia import l7_requests
from k8s_neutron.cloud.octavia.client import Octavia
from k8s_neutron.cloud.octavia.fields import create_fields
from k8s_neutron.cloud.octavia.load_balancer_client import LoadBalancerClient
from k8s_neutron.cloud.octavia.model import LoadBalancer, LoadBalancerSpec
from k8s_neutron.cloud.projects_cache import ProjectsCache
from k8s_neutron.cloud.session import CloudError, Json, ProjectUnavailable
from k8s_neutron.runtime.outcome import BadSetting

_HIDDEN_SUBNET = re.compile(r"Subnet \S+ not found")
_SHOW_SUBNETS = (
    "Neutron 2024.2 hides the cluster's subnets from a tenant project. Its administrator can add "
    "this file to Neutron's policy.d: k8s-neutron print-file k8s-neutron-projects.yaml"
)


class LoadBalancerCache(ProjectsCache[LoadBalancer]):
    """The load balancers of one purpose, cached by the owner in their mark.

    Calls for one owner must not overlap, which the work queue ensures.
    """

    def __init__(self, owned: OwnedResources, octavia: Octavia, purpose: str, option: str) -> None:
        """Messages quote the option as the one that names the provider."""
        super().__init__(owned)
        self._purpose = purpose
        self._option = option
        self._octavia = octavia
        self._marks = MarkRepair(owned, purpose)
        self._listed_ids: dict[str, frozenset[str]] = {}  # By project.
        # This holds room in the share of an owner's namespace, or raises.
        self.reserve: Callable[[str], AbstractContextManager[None]] = lambda owner: nullcontext()

    @property
    def listed_ids(self) -> frozenset[str]:
        """The load balancers of all projects as last listed, with or without a mark."""
        return frozenset[str]().union(*self._listed_ids.copy().values())

    def resync(self) -> None:
        self._resync_projects("load balancers", self._list)

    def fetch(self, owner: str) -> tuple[LoadBalancer, ...]:
        """Ask Octavia for the owner's load balancers, and cache them. The oldest comes first."""
        project = self._owned.project_of(owner)
        raws = self._search(project, description=self._owned.description(self._purpose, owner))
        ours = (raw for raw in raws if self._owner_of(raw) == owner)
        found = tuple(LoadBalancer.parse(raw, project) for raw in sorted(ours, key=age))
        self._store(owner, found or None)
        return found

    def create(self, owner: str, spec: LoadBalancerSpec) -> LoadBalancer:
        """Create the load balancer with all of its children in one request."""
        project = self._owned.project_of(owner)
        fields = l7_requests.create_fields(spec) if spec.l7_listeners else create_fields(spec)
        fields["project_id"] = self._owned.neutron_in(project).project_id
        fields["description"] = self._owned.description(self._purpose, owner)
        fields["tags"] = sorted(self._owned.tags)
        self._store(owner, ())  # The create may succeed, and its answer be lost.
        try:
            answer = self._octavia_in(project).send(
                "POST", "loadbalancers", {"loadbalancer": fields}
            )
        except CloudError as error:
            if project and _HIDDEN_SUBNET.search(str(error)):
                raise ProjectUnavailable(f"{error} {_SHOW_SUBNETS}") from None
            raise
        self._marks.note(answer["loadbalancer"])
        return LoadBalancer.parse(answer["loadbalancer"], project)

    def client_for(self, load_balancer: LoadBalancer) -> LoadBalancerClient:
        project = load_balancer.project
        project_id = self._owned.neutron_in(project).project_id
        return LoadBalancerClient(self._octavia_in(project), project_id)

    def require_provider(self, name: str) -> None:
        if name not in (present := self._octavia.providers()):
            raise BadSetting(self._option, f"the cloud has no {name}, only: {', '.join(present)}.")

    def _list(self, project: str) -> list[tuple[str, LoadBalancer]]:
        write_mark = partial(self._write_mark, project)
        raws = self._marks.repaired(project, partial(self._search, project), write_mark)
        found = []
        for raw in sorted(raws, key=age):
            if owner := self._owner_of(raw):
                found.append((owner, LoadBalancer.parse(raw, project)))
        self._listed_ids[project] = frozenset(raw["id"] for raw in raws)
        return found

    def _search(self, project: str, **filters: str) -> list[Json]:
        project_id = self._owned.neutron_in(project).project_id
        raws = self._octavia_in(project).search("loadbalancers", project_id=project_id, **filters)
        return [raw for raw in raws if raw["project_id"] == project_id]

    def _write_mark(self, project: str, load_balancer_id: str, mark: str) -> None:
        body = {"loadbalancer": {"description": mark}}
        self._octavia_in(project).send("PUT", f"loadbalancers/{load_balancer_id}", body)

    def _octavia_in(self, project: str) -> Octavia:
        return self._owned.tenants.octavia_in(project, self._octavia)

    def _owner_of(self, raw: Json) -> str | None:
        return self._owned.owner_of(raw, self._purpose)
