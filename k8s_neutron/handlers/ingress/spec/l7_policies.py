"""From an Ingress's rules to routes, in the order of their precedence."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from k8s_neutron.cloud.octavia.l7_model import (
    REJECT,
    TO_POOL,
    TO_PREFIX,
    L7Policy,
    L7PolicySpec,
    L7Rule,
)
from k8s_neutron.cloud.octavia.model import Children, Listener
from k8s_neutron.handlers.ingress.spec import patterns
from k8s_neutron.kube.ingress import Backend, Ingress, Path
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.reasons import Reason

MOST_PATHS = 100
MOST_TLS_HOSTS = 100
_MOST_EXCEPTIONS = 48  # A policy takes 50 rules.
_ANY = ""  # As a host.
_POOL_NAME = re.compile(r"([^/]+)/([^:]+):([a-z0-9-]*)", re.IGNORECASE)


@dataclass(frozen=True)
class Routes:
    routes: tuple[L7PolicySpec, ...]
    default_pool: str | None


def pool_name(ingress: Ingress, backend: Backend) -> str:
    return f"{ingress.namespace}/{backend.service or '-'}:{backend.port}"


def backends_of_pools(ingress: Ingress, parts: Children) -> dict[str, Backend]:
    """Return the backend that each existing pool is named after, by the pool's id."""
    backends = {}
    for pool in parts.pools:
        name = _POOL_NAME.fullmatch(pool.name)
        if name and name[1] == ingress.namespace:
            service, port = name[2], name[3]
            backends[pool.id] = Backend(
                "" if service == "-" else service, int(port) if port.isdigit() else port
            )
    return backends


def asks_for_all_routes_of(
    ingress: Ingress,
    listeners: Collection[Listener],
    policies: Collection[L7Policy],
    pools: Mapping[str, Backend],
) -> bool:
    """Return True if the Ingress still has each route by which its load balancer reaches pods."""
    secured = {host for each in ingress.tls for host in each.hosts or (_ANY,)}
    plain_ids = {listener.id for listener in listeners if listener.protocol == "HTTP"}
    backends = set(pools.values())
    host_of: dict[tuple[frozenset[L7Rule], Backend | None], str] = {
        (_rules(path), path.backend): path.host
        for path in ingress.paths
        if path.backend in backends and len(path.path) <= patterns.LONGEST_VALUE
    }
    for policy in policies:
        if policy.action == TO_POOL and policy.is_enabled and policy.rules:
            host = host_of.get((policy.rules, pools.get(policy.target)))
            if host is None or (policy.listener_id in plain_ids and _is_covered(host, secured)):
                return False
    defaults = {pools.get(listener.pool_id or "") for listener in listeners}
    return defaults <= {None, ingress.default}


def require_within_limits(ingress: Ingress) -> None:
    """Serving just some would send the rest to the wrong backend, or in the clear."""
    fix = "Its routes and certificates stay as they are, and their pools follow the endpoints."
    if (
        len(ingress.paths) > MOST_PATHS
        or sum(len(e.hosts) or 1 for e in ingress.tls) > MOST_TLS_HOSTS
    ):
        flaw = f"It has over {MOST_PATHS} paths, or over {MOST_TLS_HOSTS} TLS hosts."
        raise Problem(Reason.INGRESS_TOO_LARGE, f"{flaw} {fix} Split it.")
    for each in ingress.paths:
        if len(each.path) > patterns.LONGEST_VALUE or not all(map(patterns.fits, _rules(each))):
            flaw = f"{(each.host + each.path)[:80]!r} is too long for a rule of Octavia's."
            raise Problem(Reason.INGRESS_TOO_LARGE, f"{flaw} {fix} Shorten that host or path.")


def encrypted(ingress: Ingress) -> Routes:
    return Routes(tuple(_to_pools(ingress, ingress.paths)), _default(ingress))


def in_the_clear(ingress: Ingress, redirects: bool) -> Routes:
    """No request for a TLS host reaches a pod."""
    secured = {host for each in ingress.tls for host in each.hosts or (_ANY,)}
    named = secured | {each.host for each in ingress.paths}
    exact = (each for each in named if _kind(each) == 0 and patterns.fits(patterns.for_host(each)))
    redirected = sorted(each for each in exact if redirects and _is_covered(each, secured))
    guards = [
        L7PolicySpec(
            f"{host} to TLS", frozenset([patterns.for_host(host)]), TO_PREFIX, f"https://{host}"
        )
        for host in redirected
    ]
    guards += (_refusal(host, redirected) for host in sorted(secured.difference(redirected)))
    plain = [each for each in ingress.paths if not _is_covered(each.host, secured)]
    default = None if _ANY in secured else _default(ingress)
    return Routes((*_distinct(guards), *_to_pools(ingress, plain)), default)


def _refusal(host: str, redirected: Collection[str]) -> L7PolicySpec:
    """HAProxy refuses before it redirects, whatever the order."""
    rule = patterns.at_least_for_host(host) if host else patterns.for_path("/", is_exact=False)
    spared = [each for each in redirected if _is_covered(each, [host])][:_MOST_EXCEPTIONS]
    exceptions = (patterns.for_host(each)._replace(invert=True) for each in spared)
    return L7PolicySpec(f"{host or 'any host'} needs TLS", frozenset([rule, *exceptions]), REJECT)


def _to_pools(ingress: Ingress, paths: Collection[Path]) -> Iterator[L7PolicySpec]:
    def precedence(each: Path) -> tuple[int, str, bool, int, str]:
        path = patterns.as_sent(each.path if each.is_exact else each.path.rstrip("/"))
        return _kind(each.host), each.host, not each.is_exact, -len(path), path

    def route(each: Path) -> L7PolicySpec:
        name = f"{each.host}{patterns.as_sent(each.path)} {'exact' if each.is_exact else 'prefix'}"
        return L7PolicySpec(name, _rules(each), TO_POOL, pool_name(ingress, each.backend))

    return _distinct([route(each) for each in sorted(paths, key=precedence)])


def _distinct(routes: Collection[L7PolicySpec]) -> Iterator[L7PolicySpec]:
    first: dict[frozenset[L7Rule], L7PolicySpec] = {}
    return (each for each in routes if first.setdefault(each.rules, each) is each)


def _rules(path: Path) -> frozenset[L7Rule]:
    rules = [patterns.for_host(path.host)] if path.host else []
    if path.is_exact or path.path.rstrip("/") or not rules:
        rules.append(patterns.for_path(path.path, path.is_exact))
    return frozenset(rules)


def _default(ingress: Ingress) -> str | None:
    return pool_name(ingress, ingress.default) if ingress.default else None


def _kind(host: str) -> int:
    """The lower, the more specific."""
    return 2 if host == _ANY else 1 if host.startswith("*.") else 0


def _is_covered(host: str, secured: Collection[str]) -> bool:
    return not {_ANY, host, f"*.{host.partition('.')[2]}"}.isdisjoint(secured)
