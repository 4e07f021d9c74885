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
BLOCKS_KEY = f"{ADDRESS_GROUP_KEY}blocks-"  # The address groups of ipBlocks.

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


class NodeFacts(NamedTuple):
    """The addresses of a node. Without a Neutron port, its own are its InternalIP addresses."""

    own_addresses: tuple[str, ...] = ()  # Its probes come from these.
    forwarding_addresses: tuple[str, ...] = ()
    internal_addresses: tuple[str, ...] = ()

    @property
    def all_addresses(self) -> tuple[str, ...]:
        return *self.own_addresses, *self.forwarding_addresses, *self.internal_addresses


class ServiceClaim(NamedTuple):
    """What an exposed Service needs of its namespace's limits: one group with so many rules."""

    namespace: str
    age: tuple[str, str]  # The time of creation and the name, so that the oldest sorts first.
    rules: int


@dataclass(frozen=True)
class NetworkFacts:
    """What the compiler needs to know of the cloud and of the configuration."""

    families: frozenset[int] = frozenset()
    has_address_groups: bool = False
    pod_groups: tuple[SecurityGroup, ...] = ()  # The option pod_security_groups.
    # The cluster IPs that may have a load balancer, which delivers to any backend.
    service_ranges: Ranges = field(default_factory=Ranges)
    # The addresses that pods may see in place of a Service's client.
    amphora_subnets: Ranges = field(default_factory=Ranges)
    node_subnets: Ranges = field(default_factory=Ranges)  # Only those on which no pod is.
    dns_addresses: tuple[str, ...] = ()  # Those of a node-local DNS cache.

    @property
    def are_pod_groups_stateful(self) -> bool:
        return all(group.is_stateful for group in self.pod_groups)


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
    project: str = ""


def digest(facts: object) -> str:
    """Return a hash for use in a key. Marks store it, so it must stay the same in every release."""
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:32]
