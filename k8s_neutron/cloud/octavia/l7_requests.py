"""Builds the requests that bring a load balancer with L7 policies to its spec, without I/O.

Between any two of these requests, each HTTP request goes where the old spec or the new one sends
it.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

from k8s_neutron.cloud.octavia import requests
from k8s_neutron.cloud.octavia.fields import (
    LONGEST_NAME,
    listener_fields,
    load_balancer_fields,
    member_fields,
    pool_fields,
)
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
from k8s_neutron.cloud.octavia.requests import OctaviaRequest
from k8s_neutron.cloud.session import Json

_BALANCING = Balancing("HTTP", "ROUND_ROBIN")
_PERMANENT = 308  # Unlike 301, this redirect keeps a request's method and body.


def create_fields(spec: LoadBalancerSpec) -> Json:
    """Return the fields that create an Ingress's load balancer with all of its children."""
    pools = [
        {**pool_fields(name, _BALANCING), "members": member_fields(spec, members)}
        for name, members in spec.pools.items()
    ]
    listeners = [
        _listener_with_policies(spec, listener)
        for listener in spec.l7_listeners
        if not listener.are_options_unknown
    ]
    return {**load_balancer_fields(spec), "pools": pools, "listeners": listeners}


def changes(
    load_balancer: LoadBalancer, children: Children, spec: LoadBalancerSpec
) -> Iterator[OctaviaRequest]:
    """Yield the requests that are due, any of which can be sent now."""
    missing = {(wanted.protocol, wanted.number): wanted for wanted in spec.l7_listeners}
    used = {listener.pool_id for listener in children.listeners}
    used.update(policy.target for policy in children.policies)
    # Of two pools with one name, the one in use comes last and wins.
    by_use = sorted(children.pools, key=lambda pool: (pool.id in used, pool.id))
    pools = {pool.name: pool for pool in by_use if pool.name in spec.pools}
    # A pool gets traffic only once it has members, unless it is to have none.
    ready = {name: pool.id for name, pool in pools.items() if pool.members or not spec.pools[name]}
    for listener in children.listeners:
        wanted = missing.pop((listener.protocol, listener.number), None)
        if wanted is None:
            yield requests.remove_listener(listener)
            continue
        is_as_wanted = listener.options == wanted.options and listener.is_enabled
        if not (is_as_wanted or wanted.are_options_unknown):
            yield requests.set_options(listener, wanted)
        policies = [policy for policy in children.policies if policy.listener_id == listener.id]
        policies.sort(key=lambda policy: policy.position)
        if step := _next_step(listener, policies, wanted, ready):
            yield step
    yield from _pool_changes(load_balancer, pools, spec)
    yield from requests.other_pool_changes(children, spec)
    yield from requests.load_balancer_changes(load_balancer, spec)
    for wanted in missing.values():
        if not wanted.are_options_unknown:
            yield requests.add_listener(load_balancer, wanted, spec)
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
            fields = {**pool_fields(name, _BALANCING), "loadbalancer_id": load_balancer.id}
            yield OctaviaRequest(f"add the pool {name}", "POST", "pools", {"pool": fields})


def _next_step(
    listener: Listener,
    policies: Sequence[L7Policy],
    listener_spec: L7ListenerSpec,
    pool_ids: Mapping[str, str],
) -> OctaviaRequest | None:
    """Return the next change to the listener's L7 policies or default pool, if one is due.

    New policies come from first to last, then the default pool. Old policies are then deleted from
    last to first.
    """
    place, matched = 0, set()
    for policy_spec in listener_spec.policies:
        target = (
            pool_ids.get(policy_spec.target)
            if policy_spec.action == TO_POOL
            else policy_spec.target
        )
        if target is None:
            return None  # The policy's pool has to be ready first.
        if (index := _match(policy_spec, policies, place)) is None:
            return _insert(listener, policy_spec, target, position=place + 1)
        if step := _complete(policies[index], policy_spec, target):
            return step
        place = index + 1
        matched.add(index)
    if listener_spec.default_pool and listener_spec.default_pool not in pool_ids:
        return None
    default = pool_ids.get(listener_spec.default_pool or "")
    if listener.pool_id != default:
        body = {"listener": {"default_pool_id": default}}
        return OctaviaRequest("change its default pool", "PUT", f"listeners/{listener.id}", body)
    stale = [policy for index, policy in enumerate(policies) if index not in matched]
    if not stale:
        return None
    last = stale[-1]
    return OctaviaRequest(f"drop the L7 policy {last.name!r}", "DELETE", f"l7policies/{last.id}")


def _match(policy_spec: L7PolicySpec, policies: Sequence[L7Policy], start: int) -> int | None:
    """Return the index of the first policy from start on that has, or is getting, these rules."""

    def is_begun(policy: L7Policy) -> bool:
        is_harmless = not policy.is_enabled or (not policy.rules and len(policy_spec.rules) == 1)
        return (
            is_harmless and policy.name == _name(policy_spec) and policy.rules < policy_spec.rules
        )

    later = range(start, len(policies))
    whole = (index for index in later if policies[index].rules == policy_spec.rules)
    begun = (index for index in later if is_begun(policies[index]))
    return next(chain(whole, begun), None)


def _insert(
    listener: Listener, policy_spec: L7PolicySpec, target: str, position: int
) -> OctaviaRequest:
    """Return the request that adds a policy, whose rules then follow one by one.

    A policy without rules matches no request, but with only some of its rules it matches too many.
    So a policy that needs several rules starts disabled.
    """
    fields = {
        **_action(policy_spec, target),
        "name": _name(policy_spec),
        "listener_id": listener.id,
    }
    fields |= {"position": position, "admin_state_up": len(policy_spec.rules) == 1}
    return OctaviaRequest(
        f"add the L7 policy {policy_spec.name!r}", "POST", "l7policies", {"l7policy": fields}
    )


def _complete(policy: L7Policy, policy_spec: L7PolicySpec, target: str) -> OctaviaRequest | None:
    """Return the request that gives the policy its next rule, or else its action."""
    path = f"l7policies/{policy.id}"
    if missing := policy_spec.rules - policy.rules:
        body = {"rule": min(missing)._asdict()}
        return OctaviaRequest(f"add a rule to {policy_spec.name!r}", "POST", f"{path}/rules", body)
    if (policy.action, policy.target, policy.is_enabled) != (policy_spec.action, target, True):
        body = {"l7policy": {**_action(policy_spec, target), "admin_state_up": True}}
        return OctaviaRequest(f"use the L7 policy {policy_spec.name!r}", "PUT", path, body)
    return None


def _listener_with_policies(spec: LoadBalancerSpec, listener_spec: L7ListenerSpec) -> Json:
    policies = []
    for position, policy_spec in enumerate(listener_spec.policies, start=1):
        fields = {
            **_action(policy_spec, policy_spec.target),
            "name": _name(policy_spec),
            "position": position,
        }
        if pool := fields.pop("redirect_pool_id", None):
            fields["redirect_pool"] = {"name": pool}
        policies.append({**fields, "rules": [rule._asdict() for rule in sorted(policy_spec.rules)]})
    default = (
        {"default_pool": {"name": listener_spec.default_pool}} if listener_spec.default_pool else {}
    )
    return {**listener_fields(spec, listener_spec), "l7policies": policies, **default}


def _action(policy_spec: L7PolicySpec, target: str) -> Json:
    details: Mapping[str, Json] = {
        TO_POOL: {"redirect_pool_id": target},
        TO_PREFIX: {"redirect_prefix": target, "redirect_http_code": _PERMANENT},
    }
    return {"action": policy_spec.action, **details.get(policy_spec.action, {})}


def _name(policy_spec: L7PolicySpec) -> str:
    return policy_spec.name[:LONGEST_NAME]
