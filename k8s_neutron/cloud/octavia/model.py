"""A load balancer, as it is desired and as Octavia has it. This module does no I/O."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from ipaddress import ip_address, ip_network
from typing import Any, NamedTuple

from k8s_neutron.cloud.neutron.client import is_enabled
from k8s_neutron.cloud.octavia.l7_model import MORE_CERTIFICATES, L7ListenerSpec, L7Policy
from k8s_neutron.cloud.octavia.providers import Provider
from k8s_neutron.cloud.session import Json
from k8s_neutron.runtime.addresses import family_of
from k8s_neutron.runtime.sharing import shared

ACTIVE, ERROR = "ACTIVE", "ERROR"
ALLOWED = "allowed_cidrs"
PLAIN_MEMBER = {"admin_state_up": True, "weight": 1, "backup": False}

# Octavia shows a default like any other value, so a listener's description names what was set.
_SETS = "k8s-neutron/1 sets="


class Member(NamedTuple):
    """The address and port of one backend."""

    address: str
    port: int


class MemberState(NamedTuple):
    """A member as Octavia has it. An edited one has been disabled, reweighted or made a backup."""

    id: str
    status: str
    is_edited: bool = False
    subnet_id: str | None = None


class Vip(NamedTuple):
    """An address of a load balancer, with its subnet."""

    subnet_id: str
    address: str | None  # In a spec, None leaves the choice to Neutron.


@dataclass(frozen=True)
class Balancing:
    """How a pool spreads connections over its members."""

    protocol: str
    algorithm: str
    affinity: int | None = None  # The timeout in seconds. 0 means no limit, and None no affinity.


@dataclass(frozen=True)
class ListenerSpec:
    """A desired listener for one port of a Service, with its pool."""

    protocol: str
    number: int
    balancing: Balancing
    members: frozenset[Member] = frozenset()
    options: Mapping[str, Any] = field(default_factory=dict)
    is_for_draining: bool = False  # It serves no port of the Service: see the module draining.


@dataclass(frozen=True)
class LoadBalancerSpec:
    """A desired load balancer, with its listeners, pools and members."""

    name: str
    provider: Provider
    network_id: str
    vips: tuple[Vip, ...]
    listeners: tuple[ListenerSpec, ...]
    # Every member is given the VIP's subnet of its family, and is reached through the router.
    # With their own subnets, OVN drops the VIP from a network that loses its last member.
    member_subnets: Mapping[int, str]
    # The load balancer may have a floating IP, so its present allowed_cidrs must stay.
    keeps_allowed_cidrs: bool = False
    # An Ingress has these instead of listeners. They share the pools, which are by name.
    l7_listeners: tuple[L7ListenerSpec, ...] = ()
    pools: Mapping[str, frozenset[Member]] = field(default_factory=dict)
    # The members, by pool id, of existing pools that the fields above do not describe. Such a
    # pool carries traffic until it is deleted, so it follows its endpoints meanwhile.
    other_pools: Mapping[str, frozenset[Member]] = field(default_factory=dict)
    members_only: bool = False  # Only other_pools applies, and all else stays as it is.
    omits_members: bool = False  # The limit on a load balancer's members has left some out.
    # The targets of terminating pods, which the drain listener takes if they are members.
    draining: frozenset[Member] = frozenset()

    @classmethod
    def for_members_only(
        cls,
        load_balancer: "LoadBalancer",
        children: "Children",
        provider: Provider,
        subnets: Mapping[int, str],
    ) -> "LoadBalancerSpec":
        """Return a spec that changes nothing, to which the caller adds other_pools."""
        in_use = {
            family_of(member.address): state.subnet_id
            for pool in children.pools
            for member, state in pool.members.items()
            if state.subnet_id
        }
        of_vips = {
            family_of(vip.address): vip.subnet_id for vip in load_balancer.vips if vip.address
        }
        subnets = dict(sorted({**in_use, **subnets, **of_vips}.items()))
        return cls(
            load_balancer.name, provider, "", load_balancer.vips, (), subnets, members_only=True
        )

    @property
    def drain_listener(self) -> ListenerSpec | None:
        return next((listener for listener in self.listeners if listener.is_for_draining), None)

    @property
    def addresses(self) -> frozenset[str]:
        """The addresses of all desired members."""
        pools = *(listener.members for listener in self.listeners), *self.pools.values()
        return frozenset(member.address for members in pools for member in members)


@dataclass(frozen=True)
class Listener:
    """A listener as Octavia has it. Its options are those set by the controller, and its CIDRs."""

    id: str
    status: str
    protocol: str
    number: int
    pool_id: str | None
    options: Mapping[str, Any]
    is_enabled: bool = True

    @classmethod
    def parse(cls, raw: Json) -> "Listener":
        description = raw.get("description") or ""
        names = description.removeprefix(_SETS).split(",") if description.startswith(_SETS) else ()
        options = {name: raw.get(name) for name in names if name and name != ALLOWED}
        if options.get(MORE_CERTIFICATES):
            options[MORE_CERTIFICATES] = sorted(raw[MORE_CERTIFICATES])
        if raw.get(ALLOWED):
            options[ALLOWED] = sorted(str(ip_network(cidr, strict=False)) for cidr in raw[ALLOWED])
        return cls(
            id=raw["id"],
            status=raw["provisioning_status"],
            protocol=raw["protocol"],
            number=raw["protocol_port"],
            pool_id=raw.get("default_pool_id"),
            options=options,
            is_enabled=is_enabled(raw),
        )


def describe_options(options: Mapping[str, Any]) -> str:
    """Return the description by which a listener records which options have been set."""
    return _SETS + ",".join(sorted(options))


@dataclass(frozen=True)
class Pool:
    """A pool with its members, as Octavia has it."""

    id: str
    status: str
    balancing: Balancing
    members: Mapping[Member, MemberState]
    is_enabled: bool = True
    name: str = ""

    @classmethod
    def parse(cls, raw: Json, raw_members: list[Json]) -> "Pool":
        persistence = raw.get("session_persistence")
        affinity = (persistence.get("persistence_timeout") or 0) if persistence else None
        balancing = Balancing(raw["protocol"], raw["lb_algorithm"], affinity)
        members = parse_members(raw_members)
        status, name = raw["provisioning_status"], raw.get("name") or ""
        return cls(raw["id"], status, balancing, members, is_enabled(raw), name)

    # A pool that has not changed is kept from one read to the next, and these values with it.

    @cached_property
    def member_set(self) -> frozenset[Member]:
        return frozenset(self.members)

    @cached_property
    def member_statuses(self) -> frozenset[str]:
        return frozenset(state.status for state in self.members.values())

    @cached_property
    def edited_members(self) -> tuple[Member, ...]:
        return tuple(member for member, state in self.members.items() if state.is_edited)

    @cached_property
    def subnet_ids(self) -> frozenset[str | None]:
        return frozenset(state.subnet_id for state in self.members.values())


def parse_members(raws: list[Json]) -> dict[Member, MemberState]:
    return {
        Member(str(ip_address(raw["address"])), shared(raw["protocol_port"])): MemberState(
            raw["id"],
            shared(raw["provisioning_status"]),
            any(raw.get(field, value) != value for field, value in PLAIN_MEMBER.items()),
            shared(raw.get("subnet_id")),
        )
        for raw in raws
    }


@dataclass(frozen=True)
class Children:
    """The listeners, pools and L7 policies of one load balancer, as Octavia has them."""

    listeners: tuple[Listener, ...] = ()
    pools: tuple[Pool, ...] = ()
    policies: tuple[L7Policy, ...] = ()

    @property
    def statuses(self) -> set[str]:
        """The provisioning statuses of all children but the members."""
        statuses = {listener.status for listener in self.listeners}
        statuses.update(pool.status for pool in self.pools)
        return statuses.union(*(policy.statuses for policy in self.policies))

    @property
    def member_statuses(self) -> set[str]:
        return {status for pool in self.pools for status in pool.member_statuses}

    @property
    def size(self) -> int:
        """The number of listeners, pools and members."""
        return len(self.listeners) + sum(1 + len(pool.members) for pool in self.pools)

    @property
    def is_pending(self) -> bool:
        return bool((self.statuses | self.member_statuses) - {ACTIVE, ERROR})

    @property
    def addresses(self) -> frozenset[str]:
        return frozenset({member.address for pool in self.pools for member in pool.members})

    def pool(self, pool_id: str) -> Pool | None:
        return next((pool for pool in self.pools if pool.id == pool_id), None)

    def pool_at(self, protocol: str, number: int) -> Pool | None:
        """Return the pool of the listener on this port."""
        for listener in self.listeners:
            if (listener.protocol, listener.number) == (protocol, number) and listener.pool_id:
                return self.pool(listener.pool_id)
        return None

    def with_pool(self, changed: Pool) -> "Children":
        pools = (changed if pool.id == changed.id else pool for pool in self.pools)
        return replace(self, pools=tuple(pools))

    def with_policy(self, policy_id: str, changed: L7Policy | None) -> "Children":
        """Return the children with this policy added, replaced or, if changed is None, removed.

        Octavia numbers each listener's policies from 1 without gaps, so the others move with it.
        """
        by_listener: dict[str, list[L7Policy]] = {}
        for policy in sorted(self.policies, key=lambda policy: policy.position):
            if policy.id != policy_id:
                by_listener.setdefault(policy.listener_id, []).append(policy)
        if changed:
            by_listener.setdefault(changed.listener_id, []).insert(changed.position - 1, changed)
        policies = (
            policy if policy.position == position else replace(policy, position=position)
            for siblings in by_listener.values()
            for position, policy in enumerate(siblings, start=1)
        )
        return replace(self, policies=tuple(policies))


@dataclass(frozen=True)
class LoadBalancer:
    """A load balancer without its children, as Octavia lists it."""

    id: str
    name: str
    provider: str
    status: str
    vips: tuple[Vip, ...]
    port_id: str | None  # The Neutron port of the first VIP.
    updated_at: str | None
    is_enabled: bool = True
    project: str = ""

    @classmethod
    def parse(cls, raw: Json, project: str = "") -> "LoadBalancer":
        vips = [(raw["vip_subnet_id"], raw["vip_address"])]
        vips += [
            (vip["subnet_id"], vip.get("ip_address")) for vip in raw.get("additional_vips") or ()
        ]
        return cls(
            id=raw["id"],
            name=raw["name"],
            provider=raw["provider"],
            status=raw["provisioning_status"],
            vips=tuple(Vip(subnet, text and str(ip_address(text))) for subnet, text in vips),
            port_id=raw["vip_port_id"],
            updated_at=raw.get("updated_at"),
            is_enabled=is_enabled(raw),
            project=project,
        )

    @property
    def is_pending(self) -> bool:
        return self.status not in (ACTIVE, ERROR)

    def fits(self, spec: LoadBalancerSpec) -> bool:
        """Return True if the provider and VIPs are the spec's. Octavia can change neither."""
        if self.provider != spec.provider.name or len(self.vips) != len(spec.vips):
            return False
        return all(
            vip.subnet_id == wanted.subnet_id and wanted.address in (None, vip.address)
            for vip, wanted in zip(self.vips, spec.vips, strict=True)
        )
