"""The mark in the description of each resource that k8s-neutron creates. See docs/formats.md.

Any project can copy a description, so a resource is "ours" only if it has this cluster's mark and
is in the cluster's project.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from k8s_neutron.cloud.neutron.client import Neutron
from k8s_neutron.cloud.neutron.project_listing import CLUSTER_TAG
from k8s_neutron.cloud.session import Json

SERVICE, INGRESS = "service", "ingress"  # These are purposes in a mark.
MARK_FIELDS = ("id", "description", "project_id")  # These tell whose a resource is.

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

    def __init__(self, neutron: Neutron, cluster: str, more_tags: Sequence[str] = ()) -> None:
        self.neutron = neutron
        self.cluster = cluster
        self.tags = frozenset({CLUSTER_TAG, f"k8s-neutron-cluster={cluster}", *more_tags})

    def mark_of(self, resource: Json) -> Mark | None:
        """Return the resource's mark, or None if the resource does not belong to this cluster."""
        mark = Mark.of(resource)
        is_in_project = resource.get("project_id") == self.neutron.project_id
        return mark if mark and is_in_project and mark.cluster == self.cluster else None

    def owner_of(self, resource: Json, purpose: str) -> str | None:
        """Return the owner in the mark, if the resource is ours and has this purpose."""
        mark = self.mark_of(resource)
        return mark.owner if mark and mark.purpose == purpose else None

    def fetch(self, kind: str, purpose: str, owner: str | None = None) -> list[Json]:
        """Ask Neutron for the resources with exactly this mark. The oldest comes first."""
        mark = Mark(self.cluster, purpose, owner)
        found = self.neutron.search(kind, project_id=self.neutron.project_id, description=str(mark))
        # Neutron ignores a filter that it does not know, and MySQL ignores case.
        return sorted((raw for raw in found if self.mark_of(raw) == mark), key=age)

    def create(
        self, kind: str, purpose: str, owner: str | None = None, /, **fields: object
    ) -> Json:
        mark = Mark(self.cluster, purpose, owner)
        return self.neutron.create(kind, description=str(mark), **fields)

    def reassign(
        self, kind: str, resource_id: str, purpose: str, owner: str, /, **fields: object
    ) -> Json:
        """Give a resource of ours another mark, and change the fields in the same request."""
        mark = Mark(self.cluster, purpose, owner)
        return self.neutron.update(kind, resource_id, description=str(mark), **fields)

    def has_tags(self, present: frozenset[str]) -> bool:
        return self.tags <= present

    def ensure_tags(self, kind: str, resource_id: str, present: frozenset[str]) -> frozenset[str]:
        """Add the cluster's tags if any is missing, and return all tags of the resource.

        These tags only help people to find resources. Tags that others have added stay.
        """
        if not self.has_tags(present):
            self.neutron.set_tags(kind, resource_id, present | self.tags)
        return present | self.tags


def age(resource: Json) -> tuple[str, str]:
    """Return a sort key that puts the oldest resource first."""
    return resource.get("created_at") or "", resource["id"]
