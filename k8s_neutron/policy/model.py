"""The values that the compiler takes besides the policies, and the values that it makes."""

import hashlib
import json
from collections.abc import Mapping
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, field
from typing import NamedTuple

from k8s_neutron.cloud.neutron.security_group_rules import Rule, SecurityGroup
from k8s_neutron.policy.ranges import Ranges

# A key begins with its kind. The keys of groups are stored in marks, and must not change.
SECURITY_GROUP_KEY, ADDRESS_GROUP_KEY, POD_KEY = "group/", "set/", "pod/"
# The address groups of ipBlocks are the only ones that hold more than single addresses.
BLOCKS_KEY = f"{ADDRESS_GROUP_KEY}blocks-"

PortName = tuple[str, str]  # A named port's protocol and name.
NamedPortNumbers = Mapping[PortName, int]


class PodFacts(NamedTuple):
    """A pod that has a port, or is to get one."""

    namespace: str
    name: str
    node: str
    labels: Mapping[str, str]
    named_ports: NamedPortNumbers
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


Routes = Mapping[Target, frozenset[Target]]  # The backends of each front.


@dataclass(frozen=True)
class NetworkFacts:
    """What the compiler needs to know of the cloud and of the configuration."""

    families: frozenset[int] = frozenset()
    has_address_groups: bool = False
    pod_groups: tuple[SecurityGroup, ...] = ()  # The option pod_security_groups.
    service_ranges: tuple[str, ...] = ()
    has_hairpin: bool = False  # A pod that calls itself through a Service sees the cluster IP.
    # The allocation pools and gateways of the Services' subnets. An amphora may be in there.
    service_pools: Ranges = field(default_factory=Ranges)
    is_behind_proxy: bool = False  # Pods see an amphora in place of a Service's client.


class DesiredAddressGroup(NamedTuple):
    """The CIDRs that an address group is to hold."""

    name: str
    cidrs: AbstractSet[str]


@dataclass(frozen=True)
class DesiredSecurityGroup:
    """The rules that a security group is to have. They name other groups by key, not by id."""

    name: str
    rules: frozenset[Rule] = frozenset()
    address_groups: Mapping[str, DesiredAddressGroup] = field(default_factory=dict)
    is_cut_short: bool = False  # Some rules are left out, since there would be too many.


class DesiredPort(NamedTuple):
    """The directions in which a pod is isolated, and the keys of the groups on its port."""

    isolated: frozenset[str] = frozenset()
    groups: frozenset[str] = frozenset()


def digest(facts: object) -> str:
    """Return a hash for use in a key. Marks store it, so it must stay the same in every release."""
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:32]
