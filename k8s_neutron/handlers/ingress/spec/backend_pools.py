"""From an Ingress's backends to the members of its pools. No I/O."""

from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from k8s_neutron.cloud.octavia.model import Member
from k8s_neutron.kube.endpoint_choice import (
    MOST_MEMBERS,
    MOST_MEMBERS_IN_ALL,
    Candidates,
    share_members,
)
from k8s_neutron.kube.endpoints import EndpointSlice
from k8s_neutron.kube.ingress import Backend
from k8s_neutron.kube.service import Service, ServicePort
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.reasons import Reason

_MOST_NAMED = 5

# Each backend's Service and its slices, by the Service's name within the namespace.
Services = Mapping[str, tuple[Service | None, Sequence[EndpointSlice]]]


class BackendMembers(NamedTuple):
    """The members of each backend, and the Events that they call for."""

    members: dict[Backend, frozenset[Member]]
    problems: list[Problem]


def plan_backends(
    backends: Collection[Backend], services: Services, families: Sequence[int]
) -> BackendMembers:
    """A pod with two addresses is one member, so a pool uses the first family that has any."""

    @cache
    def candidates_of(name: str) -> list[Candidates]:
        return [Candidates(services[name][1], family) for family in families]

    pools: dict[Backend, tuple[Candidates, ServicePort]] = {}
    lacking = []
    for backend in dict.fromkeys(backends):
        port = _service_port(backend, services)
        if isinstance(port, str):
            lacking.append(port)
        elif usable := [found for found in candidates_of(backend.service) if found.count(port)]:
            pools[backend] = usable[0], port
    chosen = share_members(list(pools.values()))
    problems = []
    if lacking:
        said = f"Requests get 503 for these backends. {' '.join(lacking[:_MOST_NAMED])}"
        problems.append(Problem(Reason.BACKEND_MISSING, said))
    if chosen.omits_members or MOST_MEMBERS in map(len, chosen.pools):
        limits = f"{MOST_MEMBERS} endpoints, and all together no more than {MOST_MEMBERS_IN_ALL}"
        said = f"Each backend uses no more than {limits}. Any others get no requests."
        problems.append(
            Problem(Reason.TOO_MANY_ENDPOINTS, f"{said} Split the Ingress or its Services.")
        )
    members = dict.fromkeys(backends, frozenset[Member]())
    for backend, targets in zip(pools, chosen.pools, strict=True):
        members[backend] = frozenset(map(Member._make, targets))
    return BackendMembers(members, problems)


def _service_port(backend: Backend, services: Services) -> ServicePort | str:
    """Return the backend's port, or a sentence on why it has none."""
    if not backend.service:
        return "One is a resource, and only Services are supported."
    service, _ = services[backend.service]
    if service is None:
        return f"There is no Service {backend.service}: create it."
    if service.type == "ExternalName":
        return f"{backend.service} is an ExternalName, which has no pods."
    for port in service.ports:
        if port.protocol == "TCP" and backend.port in (port.name, port.number):
            return port
    return f"{backend.service} has no TCP port {backend.port}: name one that it has."
