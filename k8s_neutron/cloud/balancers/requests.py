"""The requests that take a load balancer to its plan. No I/O."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from k8s_neutron.cloud.balancers.model import (
    ALLOWED,
    ERROR,
    PLAIN_MEMBER,
    Balancer,
    Balancing,
    Listener,
    Member,
    Parts,
    Plan,
    Pool,
    PortPlan,
    describe_options,
    family_of,
)
from k8s_neutron.cloud.session import Json

_UNSET: dict[str, Any] = {ALLOWED: [], "insert_headers": {}}  # For the others it is null.


@dataclass(frozen=True)
class Request:
    summary: str
    method: str
    path: str
    body: Json | None = None

    @property
    def sets_members(self) -> bool:
        return self.path.endswith("/members")


def whole_balancer(plan: Plan) -> Json:
    """For the one call that creates it all."""
    first, *more = plan.vips
    listeners = [
        {
            **_listener(plan, port),
            "default_pool": {**_pool(plan, port), "members": _members(plan, port.members)},
        }
        for port in plan.ports
    ]
    fields = {"name": plan.name, "provider": plan.provider.name, "listeners": listeners}
    fields |= {"vip_subnet_id": first.subnet_id}
    if first.address:
        fields["vip_address"] = first.address
    if more:
        fields["additional_vips"] = [{"subnet_id": s, "ip_address": address} for s, address in more]
    return fields


def due(balancer: Balancer, parts: Parts, plan: Plan) -> Iterator[Request]:
    """Each can be sent now. What closes comes first, then members, then what opens."""
    wanted = {(port.protocol, port.number): port for port in _ports(plan, parts)}
    present = {(each.protocol, each.number): each for each in parts.listeners}
    kept = [(listener, wanted[key]) for key, listener in present.items() if key in wanted]
    port_of = {listener.pool_id: port for listener, port in kept}
    spare_pools = _pools_to_delete(parts.pools, port_of, plan)

    for key, listener in present.items():
        if key not in wanted:
            yield Request(f"remove {_title(listener)}", "DELETE", f"listeners/{listener.id}")
    for listener, port in kept:
        if listener.options != port.options or not listener.is_enabled:
            yield _set_options(listener, port)
    for pool in spare_pools[:1]:
        yield Request("remove a pool", "DELETE", f"pools/{pool.id}")
    for pool in parts.pools:
        if pool not in spare_pools:
            yield from _pool_changes(pool, port_of[pool.id], plan)
    # Not while it admits more than it should, which may be why someone has disabled it.
    is_guarded = all(listener.options == port.options for listener, port in kept)
    if is_guarded and (balancer.name != plan.name or not balancer.is_enabled):
        body: Json = {"loadbalancer": {"name": plan.name, "admin_state_up": True}}
        yield Request("be enabled under its name", "PUT", f"loadbalancers/{balancer.id}", body)
    if spare_pools and plan.provider.shares_affinity:
        return  # A new pool would lose its affinity to the next delete.
    for listener, port in kept:
        if all(pool.id != listener.pool_id for pool in parts.pools):  # It may name a deleted one.
            body = {"pool": {**_pool(plan, port), "listener_id": listener.id}}
            yield Request(f"add the pool of {_title(port)}", "POST", "pools", body)
    for key, port in wanted.items():
        if key not in present:
            body = {"listener": {**_listener(plan, port), "loadbalancer_id": balancer.id}}
            yield Request(f"add {_title(port)}", "POST", "listeners", body)


def member_repair(parts: Parts) -> Request | None:
    """The next batch brings it back. One without it would wait for ever, if OVN has lost it."""
    for pool in parts.pools:
        for member, state in pool.members.items():
            if state.status == ERROR:
                path = f"pools/{pool.id}/members/{state.id}"
                return Request(f"drop the failed member {member.address}", "DELETE", path)
    return None


def _ports(plan: Plan, parts: Parts) -> Iterable[PortPlan]:
    in_force = next(filter(None, (each.options.get(ALLOWED) for each in parts.listeners)), None)
    if plan.keeps_sources and in_force:
        return (replace(port, options={**port.options, ALLOWED: in_force}) for port in plan.ports)
    return plan.ports


def _can_become(pool: Pool, port: PortPlan, plan: Plan) -> bool:
    now, wanted = pool.balancing, port.balancing
    loses_affinity = now.affinity is not None and wanted.affinity is None
    is_stuck_with_it = loses_affinity and plan.provider.shares_affinity
    return now.protocol == wanted.protocol and not is_stuck_with_it


def _pools_to_delete(
    pools: Collection[Pool], port_of: Mapping[str | None, PortPlan], plan: Plan
) -> list[Pool]:
    usable = [e for e in pools if e.id in port_of and _can_become(e, port_of[e.id], plan)]
    spare = [pool for pool in pools if pool not in usable]
    if not plan.provider.shares_affinity:
        return spare
    # These would lose their affinity and still show it. They go first, so a crash cannot hide that.
    protocols = {pool.balancing.protocol for pool in spare}
    sticky = (pool for pool in usable if pool.balancing.affinity is not None)
    return [*(pool for pool in sticky if pool.balancing.protocol in protocols), *spare]


def _pool_changes(pool: Pool, port: PortPlan, plan: Plan) -> Iterator[Request]:
    if port.members != pool.members.keys():
        summary = f"give {_title(port)} {len(port.members)} members"
        body = {"members": _members(plan, port.members)}
        yield Request(summary, "PUT", f"pools/{pool.id}/members", body)
    for member, state in pool.members.items():
        if state.is_edited and member in port.members:
            path = f"pools/{pool.id}/members/{state.id}"
            yield Request(f"use {member.address} again", "PUT", path, {"member": PLAIN_MEMBER})
    if pool.balancing != port.balancing or not pool.is_enabled:
        # Without admin_state_up, OVN's provider puts the pool in ERROR.
        fields = {"session_persistence": None, **_balancing(port.balancing), "admin_state_up": True}
        yield Request(
            f"change the pool of {_title(port)}", "PUT", f"pools/{pool.id}", {"pool": fields}
        )


def _set_options(listener: Listener, port: PortPlan) -> Request:
    fields = {name: _UNSET.get(name) for name in listener.options}
    fields |= {**port.options, "description": describe_options(port.options)}
    fields |= {} if listener.is_enabled else {"admin_state_up": True}
    return Request(
        f"change {_title(port)}", "PUT", f"listeners/{listener.id}", {"listener": fields}
    )


def _title(port: PortPlan | Listener) -> str:
    return f"{port.protocol}:{port.number}"


def _listener(plan: Plan, port: PortPlan) -> Json:
    return {
        "name": f"{plan.name}:{_title(port)}",
        "description": describe_options(port.options),
        "protocol": port.protocol,
        "protocol_port": port.number,
        **port.options,
    }


def _pool(plan: Plan, port: PortPlan) -> Json:
    name = f"{plan.name}:{_title(port)}"
    return {"name": name, "protocol": port.balancing.protocol, **_balancing(port.balancing)}


def _balancing(balancing: Balancing) -> Json:
    fields: Json = {"lb_algorithm": balancing.algorithm}
    if balancing.affinity is not None:
        limit = {"persistence_timeout": balancing.affinity} if balancing.affinity else {}
        fields["session_persistence"] = {"type": "SOURCE_IP", **limit}
    return fields


def _members(plan: Plan, members: Collection[Member]) -> list[Json]:
    return [
        {
            "address": address,
            "protocol_port": port,
            "subnet_id": plan.member_subnets[family_of(address)],
        }
        for address, port in sorted(members)
    ]
