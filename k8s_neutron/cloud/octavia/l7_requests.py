"""The requests that take a load balancer with L7 policies to its plan. No I/O.

Between any two of them, each HTTP request goes where the old plan or the new one sends it.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

from k8s_neutron.cloud.octavia import requests
from k8s_neutron.cloud.octavia.l7_model import (
    TO_POOL,
    TO_PREFIX,
    L7ListenerSpec,
    L7Policy,
    L7PolicySpec,
)
from k8s_neutron.cloud.octavia.model import (
    Balancing,
    Children,
    Listener,
    LoadBalancer,
    LoadBalancerSpec,
    Pool,
)
from k8s_neutron.cloud.octavia.requests import LONGEST_NAME, OctaviaRequest
from k8s_neutron.cloud.session import Json

_BALANCING = Balancing("HTTP", "ROUND_ROBIN")
_PERMANENT = 308  # Unlike 301, it keeps a request's method and body.


def create_fields(spec: LoadBalancerSpec) -> Json:
    """For the one call that creates it all."""
    pools = [
        {**requests.pool_fields(name, _BALANCING), "members": requests.member_fields(spec, members)}
        for name, members in spec.pools.items()
    ]
    listeners = [
        _whole_listener(spec, listener)
        for listener in spec.l7_listeners
        if not listener.are_options_unknown
    ]
    return {**requests.load_balancer_fields(spec), "pools": pools, "listeners": listeners}


def changes(
    load_balancer: LoadBalancer, children: Children, spec: LoadBalancerSpec
) -> Iterator[OctaviaRequest]:
    """Each can be sent now."""
    l7_listeners = {(wanted.protocol, wanted.number): wanted for wanted in spec.l7_listeners}
    used = {listener.pool_id for listener in children.listeners} | {
        policy.target for policy in children.policies
    }
    by_use = sorted(children.pools, key=lambda pool: (pool.id in used, pool.id))
    pools = {pool.name: pool for pool in by_use if pool.name in spec.pools}
    ready = {name: pool.id for name, pool in pools.items() if pool.members or not spec.pools[name]}
    for listener in children.listeners:
        if (door := l7_listeners.pop((listener.protocol, listener.number), None)) is None:
            yield requests.remove_listener(listener)
            continue
        is_as_wanted = listener.options == door.options and listener.is_enabled
        if not (is_as_wanted or door.are_options_unknown):
            yield requests.set_options(listener, door)
        policies = (policy for policy in children.policies if policy.listener_id == listener.id)
        if step := _next_step(
            listener, sorted(policies, key=lambda policy: policy.position), door, ready
        ):
            yield step
    yield from _pool_changes(load_balancer, pools, spec)
    yield from requests.other_pool_changes(children, spec)
    yield from requests.load_balancer_changes(load_balancer, spec)
    for door in l7_listeners.values():
        if not door.are_options_unknown:
            yield requests.add_listener(load_balancer, door, spec)
    for pool in children.pools:
        if pool.id not in used and pools.get(pool.name) != pool:
            yield requests.remove_pool(pool)


def _pool_changes(
    load_balancer: LoadBalancer, pools: Mapping[str, Pool], spec: LoadBalancerSpec
) -> Iterator[OctaviaRequest]:
    for name, members in spec.pools.items():
        if name in pools:
            yield from requests.pool_changes(pools[name], name, _BALANCING, members, spec)
        else:
            fields = {**requests.pool_fields(name, _BALANCING), "loadbalancer_id": load_balancer.id}
            yield OctaviaRequest(f"add the pool {name}", "POST", "pools", {"pool": fields})


def _next_step(
    listener: Listener,
    policies: Sequence[L7Policy],
    door: L7ListenerSpec,
    pool_ids: Mapping[str, str],
) -> OctaviaRequest | None:
    """New routes from first to last, then the default, then old routes from last to first."""
    place, matched = 0, set()
    for route in door.policies:
        target = pool_ids.get(route.target) if route.action == TO_POOL else route.target
        if target is None:
            return None  # Its pool comes first.
        if (index := _match(route, policies, place)) is None:
            return _insert(listener, route, target, position=place + 1)
        if step := _complete(policies[index], route, target):
            return step
        place = index + 1
        matched.add(index)
    if door.default_pool and door.default_pool not in pool_ids:
        return None
    if listener.pool_id != (default := pool_ids.get(door.default_pool or "")):
        body = {"listener": {"default_pool_id": default}}
        return OctaviaRequest("change its default pool", "PUT", f"listeners/{listener.id}", body)
    stale = [policy for index, policy in enumerate(policies) if index not in matched]
    for policy in stale[-1:]:
        return OctaviaRequest(
            f"drop the route {policy.name!r}", "DELETE", f"l7policies/{policy.id}"
        )
    return None


def _match(route: L7PolicySpec, policies: Sequence[L7Policy], start: int) -> int | None:
    """Return the index of the first policy from start on that has, or is getting, its rules."""

    def is_begun(policy: L7Policy) -> bool:
        is_harmless = not policy.is_enabled or (not policy.rules and len(route.rules) == 1)
        return is_harmless and policy.name == _name(route) and policy.rules < route.rules

    later = range(start, len(policies))
    whole = (index for index in later if policies[index].rules == route.rules)
    begun = (index for index in later if is_begun(policies[index]))
    return next(chain(whole, begun), None)


def _insert(listener: Listener, route: L7PolicySpec, target: str, position: int) -> OctaviaRequest:
    """Rules come one by one. With none a policy takes no request, but with some too many."""
    fields = {**_action(route, target), "name": _name(route), "listener_id": listener.id}
    fields |= {"position": position, "admin_state_up": len(route.rules) == 1}
    return OctaviaRequest(
        f"add the route {route.name!r}", "POST", "l7policies", {"l7policy": fields}
    )


def _complete(policy: L7Policy, route: L7PolicySpec, target: str) -> OctaviaRequest | None:
    path = f"l7policies/{policy.id}"
    for rule in sorted(route.rules - policy.rules)[:1]:
        body = {"rule": rule._asdict()}
        return OctaviaRequest(f"add a rule to {route.name!r}", "POST", f"{path}/rules", body)
    if (policy.action, policy.target, policy.is_enabled) != (route.action, target, True):
        body = {"l7policy": {**_action(route, target), "admin_state_up": True}}
        return OctaviaRequest(f"use the route {route.name!r}", "PUT", path, body)
    return None


def _whole_listener(spec: LoadBalancerSpec, door: L7ListenerSpec) -> Json:
    policies = []
    for position, route in enumerate(door.policies, start=1):
        fields = {**_action(route, route.target), "name": _name(route), "position": position}
        if pool := fields.pop("redirect_pool_id", None):
            fields["redirect_pool"] = {"name": pool}
        policies.append({**fields, "rules": [rule._asdict() for rule in sorted(route.rules)]})
    default = {"default_pool": {"name": door.default_pool}} if door.default_pool else {}
    return {**requests.listener_fields(spec, door), "l7policies": policies, **default}


def _action(route: L7PolicySpec, target: str) -> Json:
    details: Mapping[str, Json] = {
        TO_POOL: {"redirect_pool_id": target},
        TO_PREFIX: {"redirect_prefix": target, "redirect_http_code": _PERMANENT},
    }
    return {"action": route.action, **details.get(route.action, {})}


def _name(route: L7PolicySpec) -> str:
    return route.name[:LONGEST_NAME]
