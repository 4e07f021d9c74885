"""Gives a resource of Kuryr this cluster's mark. The id, addresses and binding stay as they are."""

from functools import partial

from k8s_neutron.cli.cloud_view import CloudView, Resource
from k8s_neutron.cli.plan import ADOPT, PlanStep


def is_unclaimed(cloud: CloudView, resource: Resource) -> bool:
    """Return True if the resource is in this cluster's project, and has no cluster's mark."""
    is_marked = (resource.raw.get("description") or "").startswith("k8s-neutron/")
    return resource.raw["project_id"] == cloud.neutron.project_id and not is_marked


def adopt(
    cloud: CloudView, resource: Resource, purpose: str, owner: str, title: str, /, **fields: object
) -> PlanStep:
    """Return a step that writes the mark and these fields. The title names the owner for people."""
    reassign = partial(cloud.owned.reassign, resource.kind, resource.id, purpose, owner, **fields)
    return PlanStep.on(ADOPT, resource, f"For {title}", reassign)
