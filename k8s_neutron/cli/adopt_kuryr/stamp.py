"""Gives a resource of Kuryr's our mark. Its id, addresses and binding stay."""

from functools import partial

from k8s_neutron.cli.cloud_view import CloudView, Resource
from k8s_neutron.cli.plan import ADOPT, PlanStep


def is_unclaimed(cloud: CloudView, found: Resource) -> bool:
    """It is in our project, and has no cluster's mark."""
    is_marked = (found.raw.get("description") or "").startswith("k8s-neutron/")
    return found.raw["project_id"] == cloud.neutron.project_id and not is_marked


def step(
    cloud: CloudView, found: Resource, purpose: str, owner: str, whose: str, /, **fields: object
) -> PlanStep:
    stamp = partial(cloud.owned.reassign, found.kind, found.id, purpose, owner, **fields)
    return PlanStep.on(ADOPT, found, f"For {whose}", stamp)
