"""Which endpoints a Service's port sends to, by the rules that kube-proxy follows."""

from collections.abc import Collection, Iterable, Iterator

from k8s_neutron.cloud.balancers.model import Member, family_of
from k8s_neutron.kube.endpoints import Endpoint, Slice
from k8s_neutron.kube.service import ServicePort

MOST_MEMBERS = 1000  # Of each family.


def candidates(port: ServicePort, slices: Iterable[Slice]) -> Iterator[tuple[Member, Endpoint]]:
    """Ready or not. A slice holds the target port, which a name may resolve to differently."""
    for each in slices:
        for target in each.ports:
            if (target.name, target.protocol) == (port.name, port.protocol):
                yield from ((Member(e.address, target.number), e) for e in each.endpoints)


def plan_members(
    port: ServicePort, slices: Iterable[Slice], families: Collection[int]
) -> frozenset[Member]:
    """In each family the ready ones, or with none of those, the ones that are still draining."""
    ready: dict[int, set[Member]] = {4: set(), 6: set()}
    draining: dict[int, set[Member]] = {4: set(), 6: set()}
    for member, endpoint in candidates(port, slices):
        if endpoint.ready or endpoint.draining:
            (ready if endpoint.ready else draining)[family_of(member.address)].add(member)
    chosen = (sorted(ready[each] or draining[each])[:MOST_MEMBERS] for each in families)
    return frozenset().union(*chosen)
