"""What the cloud holds for objects that the cluster lacks, as k8s-neutron gc shows it."""

from collections.abc import Sequence
from typing import NamedTuple

from k8s_neutron.cloud.barbican import Barbican, exists
from k8s_neutron.cloud.mark import Mark
from k8s_neutron.cloud.neutron.client import Neutron
from k8s_neutron.cloud.neutron.ports import KEPT
from k8s_neutron.cloud.octavia.client import Octavia

LOAD_BALANCER, SECRET = "loadbalancer", "secret"


class CloudResource(NamedTuple):
    kind: str  # As its API calls it.
    id: str
    name: str
    cause: str
    owner: str = ""  # Where a halt can hold it.


def still_there(
    leftovers: Sequence[CloudResource], neutron: Neutron, octavia: Octavia, barbican: Barbican
) -> list[CloudResource]:
    in_project, marks = {"project_id": neutron.project_id}, dict[str, Mark | None]()
    for kind in {each.kind for each in leftovers}:
        if kind == LOAD_BALANCER:
            raws = octavia.search("loadbalancers", **in_project)
        elif kind == SECRET:
            ids = (each.id for each in leftovers if each.kind == SECRET)
            raws = [{"id": each} for each in ids if exists(barbican, each)]
        else:
            raws = neutron.search(kind, fields=["id", "description"], **in_project)
        marks |= {raw["id"]: Mark.parse(raw.get("description")) for raw in raws}

    def is_put_aside(leftover: CloudResource) -> bool:
        mark = marks[leftover.id]
        return bool(leftover.owner and mark and mark.purpose == KEPT)

    return [each for each in leftovers if each.id in marks and not is_put_aside(each)]
