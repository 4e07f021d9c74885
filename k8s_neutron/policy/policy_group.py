"""Makes the security groups of one NetworkPolicy."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from k8s_neutron.cloud.owner_keys import key_in
from k8s_neutron.kube.network_policy import Ports
from k8s_neutron.policy.allowances import (
    Addresses,
    Allowance,
    Allowances,
    OthersGroup,
    addresses_in,
)
from k8s_neutron.policy.blocks import BlockResolver
from k8s_neutron.policy.cluster.layout import AdminPaths
from k8s_neutron.policy.cluster.stages import digest_of
from k8s_neutron.policy.cluster.subtraction import Subtraction
from k8s_neutron.policy.cluster.subtractions import Subtractions
from k8s_neutron.policy.model import (
    SECURITY_GROUP_KEY,
    DesiredSecurityGroup,
    NamedPortNumbers,
    NetworkFacts,
    digest,
)
from k8s_neutron.policy.normalized_policy import Grant, NormalizedPolicy, RemoteGroup
from k8s_neutron.policy.peers import Peers
from k8s_neutron.policy.ranges import Ranges
from k8s_neutron.runtime.sharing import shared

_NOT_DENIED = AdminPaths()
_UID_LENGTH = 36


class Variant(NamedTuple):
    """What tells a policy's groups apart: its named ingress ports, and the Admin tier's denials."""

    numbers: NamedPortNumbers
    admin_paths: AdminPaths = _NOT_DENIED


def policy_uid_in(key: str) -> str:
    """Return the UID in the key of a policy's group. For any other key, it is empty."""
    return key.partition("/policy-")[2][:_UID_LENGTH]


def group_key(normalized: NormalizedPolicy, variant: Variant) -> str:
    key = f"{SECURITY_GROUP_KEY}policy-{normalized.policy.uid}"
    if normalized.named_ingress_ports:
        key += f"-{digest(sorted(variant.numbers.items()))}"
    if any(variant.admin_paths):
        key += f"-{digest_of(list(chain(*variant.admin_paths)))}"
    return shared(key_in(normalized.project, key))


def group_name(normalized: NormalizedPolicy) -> str:
    return f"policy-{normalized.policy.full_name}"


class PolicyRules:
    """Compiles the groups of one policy as the cluster is now. What they share is made once."""

    def __init__(
        self,
        normalized: NormalizedPolicy,
        peers: Peers,
        resolver: BlockResolver,
        network: NetworkFacts,
        subtractions: Subtractions,
    ) -> None:
        self._normalized = normalized
        self._peers = peers
        self._resolver = resolver
        self._network = network
        self._subtractions = subtractions

    def compile_group(self, key: str, variant: Variant, most_rules: int) -> DesiredSecurityGroup:
        """Return the group for pods of this variant, with at most so many rules."""
        normalized, numbered = self._normalized, self._numbered_grants(variant.numbers)
        if any(variant.admin_paths):
            grants = chain(normalized.other_grants, numbered)
            with self._subtractions.compiling(key) as subtraction:
                found = self._without_denied(grants, variant.admin_paths, subtraction)
                allowances = self._sorted(found).and_only_if(subtraction.is_complete)
        else:
            own = self._sorted(chain.from_iterable(map(self._allowances, numbered)))
            allowances = self._shared_allowances.merged(own)
        return allowances.group(group_name(normalized), most_rules, normalized.project)

    def _numbered_grants(self, numbers: NamedPortNumbers) -> Iterator[Grant]:
        for (protocol, name), number in sorted(numbers.items()):
            for grant in self._normalized.grants_by_named_port[protocol, name]:
                yield grant._replace(ports=Ports(protocol, number, number))

    @cached_property
    def _shared_allowances(self) -> Allowances:
        grants = self._normalized.other_grants
        return self._sorted(chain.from_iterable(map(self._allowances, grants)))

    def _sorted(self, allowances: Iterator[Allowance]) -> Allowances:
        return Allowances.of(allowances, self._network.has_address_groups)

    def _without_denied(
        self, grants: Iterable[Grant], admin_paths: AdminPaths, subtraction: Subtraction
    ) -> Iterator[Allowance]:
        for grant in grants:
            if paths := admin_paths.of(grant.direction):
                packets = subtraction.rule_packets.of_grant(grant)
                yield from subtraction.allowances(grant.direction, packets, paths)
            else:
                yield from self._allowances(grant)

    def _allowances(self, grant: Grant) -> Iterator[Allowance]:
        direction, remote, ports, _ = grant
        families = self._network.families
        if isinstance(remote, RemoteGroup):
            yield Allowance(direction, ports, OthersGroup(remote.id, None, families))
            return
        if isinstance(remote, Ranges):
            for block_ports, ranges, origin in self._resolver.resolve(grant):
                for block in addresses_in(ranges, origin, families):
                    yield Allowance(direction, block_ports, block)
            return
        match = self._peers.match(remote)
        for number, members in sorted(match.address_groups.items()):
            numbered = Ports(ports.protocol, number, number) if number else ports
            yield Allowance(direction, numbered, Addresses(match.key(number), members, families))
