"""The mark in the description of each resource that k8s-neutron creates. See docs/formats.md.

Any project can copy a description, so a resource is "ours" only if it has this cluster's mark and
is in the cluster's project, or in a tenant project. Owners are given by their keys, which
owner_keys.py defines.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from k8s_neutron.cloud.neutron.client import Neutron
from k8s_neutron.cloud.owner_keys import key_of_misplaced, names_project, owner_in, project_in
from k8s_neutron.cloud.pages import id_batches
from k8s_neutron.cloud.session import Json
from k8s_neutron.cloud.tenant_projects import TenantProjects

CLUSTER_TAG = "k8s-neutron"  # Each resource that k8s-neutron creates gets this tag.
# These are purposes in a mark.
SERVICE, INGRESS, DROPS, PEER_GROUP = "service", "ingress", "drops", "peer-group"
MARK_FIELDS = ("id", "description", "project_id")  # These tell whose a resource is.

# All else is in the cluster's project, such as routers and the ports of nodes.
_PURPOSES_IN_TENANT_PROJECTS = frozenset(
    ("namespace", "pod", "extra", "warm", "kept", "policy", SERVICE, INGRESS, DROPS, PEER_GROUP)
)
_FORMAT = re.compile(r"k8s-neutron/1 cluster=(\S+) purpose=(\S+)(?: owner=(\S+))?")


@dataclass(frozen=True)
class Mark:
    """Says which cluster has created a resource, for what purpose, and for which owner."""

    cluster: str
    purpose: str
    owner: str | None = None

    def __str__(self) -> str:
        owner = f" owner={self.owner}" if self.owner else ""
        return f"k8s-neutron/1 cluster={self.cluster} purpose={self.purpose}{owner}"

    @staticmethod
    def parse(description: str | None) -> "Mark | None":
        match = _FORMAT.fullmatch(description or "")
        return Mark(*match.groups()) if match else None

    @staticmethod
    def of(resource: Json) -> "Mark | None":
        """Return the resource's mark. A floating IP may have a newer one among its tags."""
        if "floating_ip_address" in resource:
            for tag in resource.get("tags") or ():
                if mark := Mark.parse(tag):
                    return mark
        return Mark.parse(resource.get("description"))


class OwnedResources:
    """Finds and creates the Neutron resources that have this cluster's mark."""

    def __init__(
        self,
        neutron: Neutron,
        cluster: str,
        more_tags: Sequence[str] = (),
        tenants: TenantProjects | None = None,
    ) -> None:
        self.neutron = neutron
        self.tenants = TenantProjects(neutron) if tenants is None else tenants
        self.cluster = cluster
        self.cluster_tag = f"k8s-neutron-cluster={cluster}"
        self.tags = frozenset({CLUSTER_TAG, self.cluster_tag, *more_tags})

    def neutron_in(self, project: str) -> Neutron:
        return self.tenants[project].neutron if project else self.neutron

    def project_of(self, owner: str) -> str:
        """Return the project in which the owner with this key has its resources."""
        if names_project(owner):
            return project_in(owner)
        return self.tenants.locate(owner) if self.tenants else ""

    def project_with(self, resource: Json) -> str:
        """Return the project of a resource."""
        project_id = resource["project_id"]
        return "" if project_id == self.neutron.project_id else project_id

    def mark_of(self, resource: Json) -> Mark | None:
        """Return the resource's mark, or None if the resource does not belong to this cluster."""
        mark = Mark.of(resource)
        if mark is None or mark.cluster != self.cluster or names_project(mark.owner or ""):
            return None
        project_id = resource.get("project_id")
        is_in_own_project = project_id == self.neutron.project_id
        if not (self.tenants and mark.owner and mark.purpose in _PURPOSES_IN_TENANT_PROJECTS):
            return mark if is_in_own_project else None
        if not is_in_own_project and project_id not in self.tenants:
            return None
        project = self.project_with(resource)
        if project == self.tenants.locate(mark.owner):
            return mark
        return replace(mark, owner=key_of_misplaced(project, mark.owner))

    def description(self, purpose: str, owner: str | None) -> str:
        """Return the text of the mark for the owner with this key."""
        return str(Mark(self.cluster, purpose, owner and owner_in(owner)))

    def owner_of(self, resource: Json, purpose: str) -> str | None:
        """Return the owner in the mark, if the resource is ours and has this purpose."""
        mark = self.mark_of(resource)
        return mark.owner if mark and mark.purpose == purpose else None

    def fetch(self, kind: str, purpose: str, owner: str | None = None) -> list[Json]:
        """Ask Neutron for the resources with exactly this mark. The oldest comes first."""
        mark, neutron = Mark(self.cluster, purpose, owner), self._neutron_for(purpose, owner)
        description = self.description(purpose, owner)
        found = neutron.search(kind, project_id=neutron.project_id, description=description)
        # Neutron ignores a filter that it does not know, and MySQL ignores case.
        return sorted((raw for raw in found if self.mark_of(raw) == mark), key=age)

    def list_marks(
        self, kind: str, purpose: str, project: str, known_ids: Iterable[str]
    ) -> list[Json]:
        """Return the MARK_FIELDS of the project's resources that have this purpose.

        In a large project, only the known ones and those of the last whole listing are read. A
        create whose answer was lost is then found one resync later.
        """
        neutron = self.neutron_in(project)
        if listed := neutron.last_listed(kind):
            ids = {*known_ids, *(raw["id"] for raw in listed if self.owner_of(raw, purpose))}
            search = partial(neutron.search, kind, fields=list(MARK_FIELDS))
            raws = [raw for batch in id_batches(ids) for raw in search(id=batch)]
        else:
            raws = neutron.list_project(kind, MARK_FIELDS)
        in_project = (raw for raw in raws if self.project_with(raw) == project)
        return [raw for raw in in_project if self.owner_of(raw, purpose)]

    def create(
        self, kind: str, purpose: str, owner: str | None = None, /, **fields: object
    ) -> Json:
        description = self.description(purpose, owner)
        return self._neutron_for(purpose, owner).create(kind, description=description, **fields)

    def reassign(
        self, kind: str, resource_id: str, purpose: str, owner: str, /, **fields: object
    ) -> Json:
        """Give a resource of ours another mark, and change the fields in the same request."""
        neutron, description = self._neutron_for(purpose, owner), self.description(purpose, owner)
        return neutron.update(kind, resource_id, description=description, **fields)

    def has_tags(self, present: frozenset[str]) -> bool:
        return self.tags <= present

    def ensure_tags(
        self, kind: str, resource_id: str, present: frozenset[str], project: str = ""
    ) -> frozenset[str]:
        """Add the cluster's tags if any is missing, and return all tags of the resource.

        These tags only help people to find resources. Tags that others have added stay.
        """
        if not self.has_tags(present):
            self.neutron_in(project).set_tags(kind, resource_id, present | self.tags)
        return present | self.tags

    def _neutron_for(self, purpose: str, owner: str | None) -> Neutron:
        if owner and purpose in _PURPOSES_IN_TENANT_PROJECTS:
            return self.neutron_in(self.project_of(owner))
        return self.neutron


def age(resource: Json) -> tuple[str, str]:
    """Return a sort key that puts the oldest resource first."""
    return resource.get("created_at") or "", resource["id"]
