"""From an Ingress, its Services and its certificates to its load balancer."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from k8s_neutron.cloud.balancers.model import Member, Plan, Vip
from k8s_neutron.cloud.balancers.providers import Provider
from k8s_neutron.cloud.balancers.requests import LONGEST_NAME
from k8s_neutron.cloud.balancers.routing import CERTIFICATE, MORE_CERTIFICATES, Door
from k8s_neutron.cloud.service_network import LAYOUT_FIX, ServiceNetwork
from k8s_neutron.config.services import SUBNET_OPTION
from k8s_neutron.handlers.ingress import route_plan
from k8s_neutron.handlers.services.member_plan import plan_members
from k8s_neutron.kube.endpoints import Slice
from k8s_neutron.kube.ingress import Backend, Ingress
from k8s_neutron.kube.service import Service
from k8s_neutron.runtime.outcome import BadSetting, Problem

NAME_PREFIX = "ingress/"
_HEADERS = {"insert_headers": {f"X-Forwarded-{each}": "true" for each in ("For", "Port", "Proto")}}
_MOST_NAMED = 5
# Of other controllers. Without them, it would be open in a way that its owner has not asked for.
_GUARDS = ("auth-", "whitelist-", "allowlist-", "denylist-")

Lookup = Callable[[str], tuple[Service | None, Sequence[Slice]]]


class Encryption(NamedTuple):
    is_possible: bool = False
    refs: Sequence[str] | None = ()  # None while that cannot be told.


def plan_balancer(
    ingress: Ingress,
    lookup: Lookup,
    encryption: Encryption,
    provider: Provider,
    network: ServiceNetwork,
) -> tuple[Plan, list[Problem]]:
    """With the flaws that it has to live with."""
    subnets = _subnets(network)
    backends = filter(None, (*(each.backend for each in ingress.paths), ingress.default))
    pools: dict[str, frozenset[Member]] = {}
    lacking = []
    for backend in dict.fromkeys(backends):
        members = _members(ingress, backend, lookup, list(subnets))
        lacking += [members] if isinstance(members, str) else []
        pools[route_plan.pool_name(ingress, backend)] = (
            frozenset() if isinstance(members, str) else members
        )
    doors = tuple(_doors(ingress, encryption))
    used = {e.target for door in doors for e in door.routes} | {e.default_pool for e in doors}
    assert network.selection  # It has subnets.
    plan = Plan(
        name=f"{NAME_PREFIX}{ingress.full_name}"[:LONGEST_NAME],
        provider=provider,
        network_id=network.selection.network.id,
        vips=(Vip(next(iter(subnets.values())), None),),
        ports=(),
        member_subnets=subnets,
        doors=doors,
        pools={name: members for name, members in pools.items() if name in used},
    )
    said = f"Requests get 503 for these backends. {' '.join(lacking[:_MOST_NAMED])}"
    flaws = [Problem("BackendMissing", said)] if lacking else []
    return plan, [*flaws, *_annotation_flaws(ingress)]


def is_public(ingress: Ingress) -> bool:
    return not (_guards(ingress) or _says_internal(ingress))


def _doors(ingress: Ingress, encryption: Encryption) -> Iterator[Door]:
    plain = route_plan.in_the_clear(ingress, redirects=encryption.is_possible)
    yield Door("HTTP", 80, plain.routes, plain.default_pool, _HEADERS)
    if encryption.refs is None or encryption.refs:
        routes = route_plan.encrypted(ingress)
        door = Door("TERMINATED_HTTPS", 443, routes.routes, routes.default_pool)
        if encryption.refs is None:
            yield replace(door, are_options_unknown=True)
        else:
            first, *more = encryption.refs
            options: dict[str, Any] = {**_HEADERS, CERTIFICATE: first}
            options |= {MORE_CERTIFICATES: sorted(more)} if more else {}
            yield replace(door, options=options)


def _subnets(network: ServiceNetwork) -> Mapping[int, str]:
    """By family. The VIP is on the first, since a floating IP needs IPv4."""
    if network.flaw:
        raise Problem("BadSetting", network.flaw)
    subnets: dict[int, str] = {}
    for each in sorted(network.subnets, key=lambda each: each.version):
        if each.spans:
            subnets.setdefault(each.version, each.id)
    if not subnets:
        raise BadSetting(SUBNET_OPTION, f"it has no allocation pool for a VIP. {LAYOUT_FIX}")
    return subnets


def _members(
    ingress: Ingress, backend: Backend, lookup: Lookup, families: Sequence[int]
) -> frozenset[Member] | str:
    """Or a sentence on why there can be none. A pod with two addresses is one member."""
    if not backend.service:
        return "One is a resource, and only Services are supported."
    service, slices = lookup(f"{ingress.namespace}/{backend.service}")
    if service is None:
        return f"There is no Service {backend.service}: create it."
    if service.type == "ExternalName":
        return f"{backend.service} is an ExternalName, which has no pods."
    for port in service.ports:
        if port.protocol == "TCP" and backend.port in (port.name, port.number):
            by_family = (plan_members(port, slices, [each]) for each in families)
            return next(filter(None, by_family), frozenset())
    return f"{backend.service} has no TCP port {backend.port}: name one that it has."


def _annotation_flaws(ingress: Ingress) -> Iterator[Problem]:
    if guards := _guards(ingress):
        flaw = f"It gets no floating IP, since {guards[0]} cannot be enforced."
        yield Problem("NotExposed", f"{flaw} Remove that, or use another class.")
    honoured = {*guards, *(key for key in ingress.annotations if key.endswith("/internal"))}
    if ignored := sorted(ingress.annotations.keys() - honoured)[:_MOST_NAMED]:
        said = f"The annotations of other controllers are ignored: {', '.join(ignored)}."
        yield Problem("FieldNotHonoured", f"{said} Remove them.")


def _guards(ingress: Ingress) -> list[str]:
    return sorted(key for key in ingress.annotations if key.rpartition("/")[2].startswith(_GUARDS))


def _says_internal(ingress: Ingress) -> bool:
    texts = (text for key, text in ingress.annotations.items() if key.endswith("/internal"))
    return any(each.strip().lower() != "false" for each in texts)
