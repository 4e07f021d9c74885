"""Keeps the security groups that ClusterNetworkPolicies need in the desired state."""

from collections.abc import Callable, Iterable
from collections.abc import Set as AbstractSet
from typing import NamedTuple

from k8s_neutron.cloud.neutron.security_group_rules import Rule
from k8s_neutron.cloud.owner_keys import project_in
from k8s_neutron.policy import limits, supporting_groups
from k8s_neutron.policy.allowances import Allowances
from k8s_neutron.policy.cluster.layout import GroupSpec, Layout, copied_group_id
from k8s_neutron.policy.cluster.packets import EVERYTHING, packets_of_rules
from k8s_neutron.policy.cluster.subtractions import Subtractions
from k8s_neutron.policy.desired_state import DesiredState
from k8s_neutron.policy.model import NetworkFacts
from k8s_neutron.policy.relation import Relation


class FurtherGroup(NamedTuple):
    """A security group that a pod has beside pod_security_groups, unless it is isolated."""

    id: str
    rules: frozenset[Rule]


class ClusterGroups:
    """Has each group for as long as some pod needs it."""

    def __init__(self, desired: DesiredState, subtractions: Subtractions) -> None:
        self.specs: dict[str, GroupSpec] = {}
        self.further_groups_of: Callable[[str], Iterable[FurtherGroup]] = lambda identity: ()
        self._desired = desired
        self._subtractions = subtractions
        self._network = NetworkFacts()
        self._usual_rules = self._tenants_rules = frozenset[Rule]()
        self._keys_of: Relation[str, str] = Relation()  # From pods.
        self._stale: set[str] = set()

    def set_network(self, network: NetworkFacts) -> None:
        """The caller then attaches every pod again."""
        self._network = network
        self._tenants_rules = frozenset(
            rule for group in network.pod_groups for rule in group.rules
        )
        self._usual_rules = self._tenants_rules | supporting_groups.isolated_peers_rules(network)

    def attach(
        self, identity: str, layout: Layout | None, isolated: frozenset[str], project: str
    ) -> AbstractSet[str]:
        """Return the keys of a pod's groups. NetworkPolicies isolate it in these directions."""
        specs = []
        if layout:
            rules = self._tenants_rules if project else self._usual_rules
            specs += layout.groups(isolated, rules, project)
        if layout and layout.denying_directions:
            for group_id, rules in self.further_groups_of(identity):
                directions = {rule.direction for rule in rules}
                if directions & layout.denying_directions and not directions & isolated:
                    specs += layout.copies(group_id, rules, project)
        for spec in specs:
            if (known := self.specs.get(spec.key)) is not spec and known != spec:
                self._stale.add(spec.key)
            self.specs[spec.key] = spec
        keys = {spec.key for spec in specs}
        self._stale.update(
            key for key in self._keys_of.put(identity, keys) if not self._keys_of.to(key)
        )
        return keys

    def pods_with_copy_of(self, group_id: str) -> set[str]:
        copies = (key for key in self.specs if copied_group_id(key) == group_id)
        return set[str]().union(*map(self._keys_of.to, copies))

    def compile(self, stale_keys: AbstractSet[str]) -> None:
        keys, self._stale = self._stale | (stale_keys & self.specs.keys()), set()
        for key in sorted(keys, key=lambda key: not self._keys_of.to(key)):
            if self._keys_of.to(key):
                self._compile(self.specs[key])
            else:
                del self.specs[key]
                self._desired.put_group(key, None)
                self._subtractions.forget(key)

    def _compile(self, spec: GroupSpec) -> None:
        bases = [EVERYTHING] if spec.rules is None else packets_of_rules(spec.rules)
        has_address_groups = self._network.has_address_groups
        with self._subtractions.compiling(spec.key) as subtraction:
            found = subtraction.allowances(spec.direction, bases, spec.paths)
            allowances = Allowances.of(found, has_address_groups)
        allowances = allowances.and_only_if(subtraction.is_complete)
        group = allowances.group(spec.name, limits.MOST_RULES, project_in(spec.key))
        self._desired.put_group(spec.key, group)
