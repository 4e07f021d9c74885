"""What the compiler is told, besides the policies, and what it makes."""

import hashlib
import json
from collections.abc import Mapping
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, field
from typing import NamedTuple

from k8s_neutron.cloud.neutron.security_group_rules import Rule, SecurityGroup
from k8s_neutron.policy.ranges import Ranges

# A key begins with its kind.
SECURITY_GROUP_KEY, ADDRESS_GROUP_KEY, POD_KEY = "group/", "set/", "pod/"
BLOCKS_KEY = f"{ADDRESS_GROUP_KEY}blocks-"  # The only sets that hold more than single addresses.


class PodFacts(NamedTuple):
    """A pod that has a port, or is to get one."""

    namespace: str
    name: str
    node: str
    labels: Mapping[str, str]
    named_ports: Mapping[tuple[str, str], int]  # By protocol and name.
    addresses: tuple[str, ...]


class ServiceClaim(NamedTuple):
    """What an exposed Service needs of its namespace's limits: one group with so many rules."""

    namespace: str
    age: tuple[str, str]  # The time of creation and the name, so that the oldest sorts first.
    rules: int


class Target(NamedTuple):
    """A port of a cluster IP, which is a front, or of one of its backends."""

    address: str
    protocol: str
    port: int


Routes = Mapping[Target, frozenset[Target]]


@dataclass(frozen=True)
class NetworkFacts:
    families: frozenset[int] = frozenset()
    has_address_groups: bool = False
    pod_groups: tuple[SecurityGroup, ...] = ()  # The operator's.
    service_ranges: tuple[str, ...] = ()
    has_hairpin: bool = False  # A pod that calls itself through a Service sees the cluster IP.
    # The allocation pools and gateways of the Services' subnets. An amphora may be in there.
    service_pools: Ranges = field(default_factory=Ranges)
    is_behind_proxy: bool = False  # Pods see an amphora in place of a Service's client.


class DesiredAddressGroup(NamedTuple):
    name: str
    cidrs: AbstractSet[str]


@dataclass(frozen=True)
class DesiredSecurityGroup:
    """Its rules name our sets and groups by their keys."""

    name: str
    rules: frozenset[Rule] = frozenset()
    address_groups: Mapping[str, DesiredAddressGroup] = field(default_factory=dict)
    is_cut_short: bool = False  # It lacks rules, since there would be too many.


class DesiredPort(NamedTuple):
    isolated: frozenset[str] = frozenset()  # Directions.
    groups: frozenset[str] = frozenset()


def digest(facts: object) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:32]
