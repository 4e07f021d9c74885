"""Turns a spec into the fields of Octavia's request bodies. This module does no I/O."""

from collections.abc import Collection

from k8s_neutron.cloud.octavia.l7_model import L7ListenerSpec
from k8s_neutron.cloud.octavia.model import (
    Balancing,
    Listener,
    ListenerSpec,
    LoadBalancerSpec,
    Member,
    Pool,
    describe_options,
)
from k8s_neutron.cloud.session import Json
from k8s_neutron.runtime.addresses import family_of

LONGEST_NAME = 255


def create_fields(spec: LoadBalancerSpec) -> Json:
    """Return the fields that create a Service's load balancer with all of its children."""
    listeners = [
        {
            **listener_fields(spec, listener_spec),
            "default_pool": {
                **default_pool_fields(spec, listener_spec),
                "members": member_fields(spec, listener_spec.members),
            },
        }
        for listener_spec in spec.listeners
    ]
    return {**load_balancer_fields(spec), "listeners": listeners}


def load_balancer_fields(spec: LoadBalancerSpec) -> Json:
    first, *more = spec.vips
    fields: Json = {"name": spec.name, "provider": spec.provider.name}
    fields["vip_subnet_id"] = first.subnet_id
    if first.address:
        fields["vip_address"] = first.address
    if more:
        fields["additional_vips"] = [
            {"subnet_id": vip.subnet_id, "ip_address": vip.address} for vip in more
        ]
    return fields


def listener_title(listener: ListenerSpec | L7ListenerSpec | Listener) -> str:
    return f"{listener.protocol}:{listener.number}"


def listener_fields(spec: LoadBalancerSpec, listener_spec: ListenerSpec | L7ListenerSpec) -> Json:
    return {
        "name": f"{spec.name}:{listener_title(listener_spec)}"[-LONGEST_NAME:],
        "description": describe_options(listener_spec.options),
        "protocol": listener_spec.protocol,
        "protocol_port": listener_spec.number,
        **listener_spec.options,
    }


def default_pool_fields(spec: LoadBalancerSpec, listener_spec: ListenerSpec) -> Json:
    return pool_fields(f"{spec.name}:{listener_title(listener_spec)}", listener_spec.balancing)


def pool_fields(name: str, balancing: Balancing) -> Json:
    return {"name": name, "protocol": balancing.protocol, **balancing_fields(balancing)}


def balancing_fields(balancing: Balancing) -> Json:
    fields: Json = {"lb_algorithm": balancing.algorithm}
    if balancing.affinity is not None:
        limit = {"persistence_timeout": balancing.affinity} if balancing.affinity else {}
        fields["session_persistence"] = {"type": "SOURCE_IP", **limit}
    return fields


def member_fields(
    spec: LoadBalancerSpec, members: Collection[Member], pool: Pool | None = None
) -> list[Json]:
    """Return the members for a request. A member that stays keeps its subnet.

    With another subnet, OVN would keep the member and Octavia would forget it.
    """
    subnets = {member: state.subnet_id for member, state in pool.members.items()} if pool else {}
    return [
        {
            "address": member.address,
            "protocol_port": member.port,
            "subnet_id": subnets.get(member) or spec.member_subnets[family_of(member.address)],
        }
        for member in sorted(members)
    ]
