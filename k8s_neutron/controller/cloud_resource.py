"""A cloud resource that no object of the cluster needs, as k8s-neutron gc shows it."""

from collections.abc import Sequence
from typing import NamedTuple

from k8s_neutron.cloud.barbican import Barbican, exists
from k8s_neutron.cloud.mark import Mark
from k8s_neutron.cloud.neutron.client import Neutron
from k8s_neutron.cloud.neutron.ports import KEPT
from k8s_neutron.cloud.octavia.client import Octavia
from k8s_neutron.cloud.session import Json
from k8s_neutron.controller.project import Project

LOAD_BALANCER, SECRET = "loadbalancer", "secret"

_MARK_FIELDS = ["id", "description", "tags", "floating_ip_address"]


class CloudResource(NamedTuple):
    """One line of the output of k8s-neutron gc. The field names are keys of its JSON."""

    kind: str  # The name that its API has for the kind.
    id: str
    name: str
    cause: str
    owner: str = ""  # Set only if a halt of garbage collection can hold the resource.


def still_there(leftovers: Sequence[CloudResource], project: Project) -> list[CloudResource]:
    """Return the resources that the leader has neither deleted nor turned into kept ports."""
    marks: dict[str, Mark | None] = {}
    for kind in {leftover.kind for leftover in leftovers}:
        ids = [leftover.id for leftover in leftovers if leftover.kind == kind]
        raws = _list(kind, ids, project.neutron, project.octavia, project.barbican)
        for tenant in project.owned.tenants:
            with tenant.listing(f"{kind}s"):
                raws += _list(kind, ids, tenant.neutron, tenant.octavia, tenant.apis)
        marks |= {raw["id"]: Mark.of(raw) for raw in raws}

    def has_become_kept(leftover: CloudResource) -> bool:
        mark = marks[leftover.id]
        return bool(leftover.owner and mark and mark.purpose == KEPT)

    existing = [leftover for leftover in leftovers if leftover.id in marks]
    return [leftover for leftover in existing if not has_become_kept(leftover)]


def _list(
    kind: str, ids: Sequence[str], neutron: Neutron, octavia: Octavia, barbican: Barbican | None
) -> list[Json]:
    if kind == LOAD_BALANCER:
        return octavia.search("loadbalancers", project_id=neutron.project_id)
    if kind == SECRET:
        return [{"id": secret_id} for secret_id in ids if barbican and exists(barbican, secret_id)]
    return neutron.search(kind, fields=_MARK_FIELDS, project_id=neutron.project_id)
