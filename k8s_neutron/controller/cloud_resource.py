"""What the cloud holds for objects that the cluster lacks, as k8s-neutron gc shows it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from k8s_neutron.cloud.barbican import Barbican, exists
from k8s_neutron.cloud.mark import Mark
from k8s_neutron.cloud.neutron import warm_ports
from k8s_neutron.cloud.neutron.client import Neutron
from k8s_neutron.cloud.neutron.kept_ports import key_of
from k8s_neutron.cloud.neutron.namespace_networks import is_spare
from k8s_neutron.cloud.neutron.ports import KEPT
from k8s_neutron.cloud.octavia.client import Octavia
from k8s_neutron.controller.context import Context

BALANCER, SECRET = "loadbalancer", "secret"


class CloudResource(NamedTuple):
    kind: str  # As its API calls it.
    id: str
    name: str
    cause: str
    owner: str = ""  # Where a halt can hold it.


def of_ports_and_networks(context: Context) -> Iterator[CloudResource]:
    for owner in sorted(context.pods_with_ports()):
        if (pod := context.pods.get(owner)) is None or not pod.needs_port:
            cause = "its pod has ended" if pod else "its pod is gone"
            for port in context.pod_ports.cached(owner) + context.extra_ports.cached(owner):
                more = ", so it is to be put aside" if key_of(port) else ""
                yield CloudResource("port", port.id, port.name, cause + more, owner)
    for owner in context.node_ports.owners():
        for port in () if context.nodes.get(owner) else context.node_ports.cached(owner):
            yield CloudResource("port", port.id, port.name, "its Node is gone", owner)
    for port in context.warm_ports.all():
        is_free = not context.pod_ports.is_promised(port.id)
        if is_free and context.nodes.get(warm_ports.node_of(port.owner)) is None:
            yield CloudResource("port", port.id, port.name, "its Node is gone")
    for owner in context.networks.owners():
        if not is_spare(owner) and context.namespaces.get(owner) is None:
            for network in context.networks.cached(owner):
                yield CloudResource(
                    "network", network.id, network.name, "its namespace is gone", owner
                )


def still_there(
    leftovers: Sequence[CloudResource], neutron: Neutron, octavia: Octavia, barbican: Barbican
) -> list[CloudResource]:
    in_project, marks = {"project_id": neutron.project_id}, dict[str, Mark | None]()
    for kind in {each.kind for each in leftovers}:
        if kind == BALANCER:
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
