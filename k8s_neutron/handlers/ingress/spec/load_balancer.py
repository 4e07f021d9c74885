"""From an Ingress, its Services and its certificates to its load balancer."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from k8s_neutron.cloud.neutron.service_network import LAYOUT_FIX, ServiceNetwork
from k8s_neutron.cloud.octavia import providers
from k8s_neutron.cloud.octavia.fields import LONGEST_NAME
from k8s_neutron.cloud.octavia.l7_model import CERTIFICATE, MORE_CERTIFICATES, L7ListenerSpec
from k8s_neutron.cloud.octavia.model import Children, LoadBalancer, LoadBalancerSpec, Vip
from k8s_neutron.cloud.octavia.providers import Provider
from k8s_neutron.config.services import SUBNET_OPTION
from k8s_neutron.handlers.ingress.spec import l7_policies
from k8s_neutron.handlers.ingress.spec.backend_pools import Services, plan_backends
from k8s_neutron.kube.ingress import Backend, Ingress
from k8s_neutron.runtime.outcome import BadSetting, Problem
from k8s_neutron.runtime.reasons import Reason

NAME_PREFIX = "ingress/"
_HEADERS = {"insert_headers": {f"X-Forwarded-{each}": "true" for each in ("For", "Port", "Proto")}}


class Encryption(NamedTuple):
    is_possible: bool = False
    refs: Sequence[str] | None = ()  # None while that cannot be told.


def plan_balancer(
    ingress: Ingress,
    services: Services,
    existing_pools: Mapping[str, Backend],
    encryption: Encryption,
    provider: Provider,
    network: ServiceNetwork,
) -> tuple[LoadBalancerSpec, list[Problem]]:
    """With the flaws that it has to live with. existing_pools is by pool id.

    The Ingress is within the limits, and require_network has passed.
    """
    subnets = _subnets(network)
    doors = tuple(_doors(ingress, encryption))
    used = {e.target for door in doors for e in door.policies} | {e.default_pool for e in doors}
    backends = [*ingress.backends, *existing_pools.values()]
    members, flaws = plan_backends(backends, services, list(subnets))
    pools = {l7_policies.pool_name(ingress, each): members[each] for each in ingress.backends}
    assert network.selection  # It has subnets.
    plan = LoadBalancerSpec(
        name=f"{NAME_PREFIX}{ingress.full_name}"[:LONGEST_NAME],
        provider=provider,
        network_id=network.selection.network.id,
        vips=(Vip(next(iter(subnets.values())), None),),
        listeners=(),
        member_subnets=subnets,
        l7_listeners=doors,
        pools={name: found for name, found in pools.items() if name in used},
        other_pools={
            pool_id: members[backend]
            for pool_id, backend in existing_pools.items()
            if l7_policies.pool_name(ingress, backend) not in used
        },
    )
    return plan, flaws


def plan_members_only(
    load_balancer: LoadBalancer,
    parts: Children,
    services: Services,
    existing_pools: Mapping[str, Backend],
    network: ServiceNetwork,
) -> tuple[LoadBalancerSpec, list[Problem]]:
    """Plan for an Ingress that cannot be served as written: only its pools' members change."""
    provider = providers.named(load_balancer.provider)
    plan = LoadBalancerSpec.for_members_only(load_balancer, parts, provider, _subnets(network))
    members, flaws = plan_backends(existing_pools.values(), services, list(plan.member_subnets))
    other_pools = {pool_id: members[backend] for pool_id, backend in existing_pools.items()}
    return replace(plan, other_pools=other_pools), flaws


def require_network(network: ServiceNetwork) -> None:
    """Raise a Problem if the Services' network has no place for a VIP."""
    if network.error:
        raise Problem(Reason.BAD_SETTING, network.error)
    if not _subnets(network):
        raise BadSetting(SUBNET_OPTION, f"it has no allocation pool for a VIP. {LAYOUT_FIX}")


def _doors(ingress: Ingress, encryption: Encryption) -> Iterator[L7ListenerSpec]:
    plain = l7_policies.in_the_clear(ingress, redirects=encryption.is_possible)
    yield L7ListenerSpec("HTTP", 80, plain.routes, plain.default_pool, _HEADERS)
    if encryption.refs is None or encryption.refs:
        routes = l7_policies.encrypted(ingress)
        door = L7ListenerSpec("TERMINATED_HTTPS", 443, routes.routes, routes.default_pool)
        if encryption.refs is None:
            yield replace(door, are_options_unknown=True)
        else:
            first, *more = encryption.refs
            options: dict[str, Any] = {**_HEADERS, CERTIFICATE: first}
            options |= {MORE_CERTIFICATES: sorted(more)} if more else {}
            yield replace(door, options=options)


def _subnets(network: ServiceNetwork) -> Mapping[int, str]:
    """By family. The VIP is on the first, since a floating IP needs IPv4."""
    subnets: dict[int, str] = {}
    for each in sorted(network.subnets, key=lambda each: each.version):
        if each.allocation_pools:
            subnets.setdefault(each.version, each.id)
    return subnets
