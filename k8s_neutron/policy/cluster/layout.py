"""Chooses the security groups for a pod that ClusterNetworkPolicies select.

Each stage of the pods' usual traffic has a group of its own. So namespaces that differ only in
their own Pass or Accept rule share all the rest, and the rules grow linearly with the namespaces.
"""

from collections.abc import Iterator, Sequence
from collections.abc import Set as AbstractSet
from itertools import product
from typing import NamedTuple

from k8s_neutron.cloud.neutron.security_group_rules import Rule
from k8s_neutron.cloud.owner_keys import key_in, owner_in
from k8s_neutron.kube.cluster_policy import ADMIN, BASELINE, ClusterPolicy
from k8s_neutron.kube.network_policy import EGRESS, INGRESS
from k8s_neutron.policy.cluster.stages import Path, Tier, digest_of
from k8s_neutron.policy.model import SECURITY_GROUP_KEY, NamedPortNumbers, digest

CLUSTER_KEY = f"{SECURITY_GROUP_KEY}cluster-"

_NUMBERED = "-ports"  # In a key, this shows that the numbers of named ports have a part in it.
_COPY_OF = "-of-"  # In a key, the id of the copied group follows.


class GroupSpec(NamedTuple):
    """A group that allows what gets through any of the paths, and through the rules if any."""

    key: str
    name: str
    direction: str
    paths: tuple[Path, ...]
    rules: frozenset[Rule] | None = None

    @property
    def policy_uids(self) -> set[str]:
        return {policy.uid for path in self.paths for stage in path for policy in stage.policies}


class AdminPaths(NamedTuple):
    """The ways by which packets get past the Admin tier, in the directions where it denies."""

    ingress: tuple[Path, ...] = ()
    egress: tuple[Path, ...] = ()

    def of(self, direction: str) -> tuple[Path, ...]:
        return self.ingress if direction == INGRESS else self.egress

    def only(self, directions: AbstractSet[str]) -> "AdminPaths":
        return AdminPaths(*(self.of(each) * (each in directions) for each in (INGRESS, EGRESS)))


class Layout:
    """The groups of all pods that have the same policies, and number their ports alike."""

    def __init__(self, policies: Sequence[ClusterPolicy], numbers: NamedPortNumbers | None) -> None:
        self._tiers = {
            (tier, direction): Tier(direction, [p for p in policies if p.tier == tier], numbers)
            for tier, direction in product((ADMIN, BASELINE), (INGRESS, EGRESS))
        }
        self.denying_directions = frozenset(
            direction for (_, direction), tier in self._tiers.items() if tier.denies
        )
        # Only a rule that has failed closed names networks for ingress.
        self.denies_nodes = any(
            rule.direction == INGRESS and rule.networks for each in policies for rule in each.rules
        )
        self._groups: dict[tuple[frozenset[str], frozenset[Rule], str], list[GroupSpec]] = {}
        admin = self._tiers[ADMIN, INGRESS], self._tiers[ADMIN, EGRESS]
        self.admin_paths = AdminPaths(*(tuple(each.passed_on()) * each.denies for each in admin))

    def groups(
        self, isolated: frozenset[str], usual_rules: frozenset[Rule], project: str
    ) -> list[GroupSpec]:
        """Return the groups beside those of NetworkPolicies, which isolate these directions."""
        arguments = isolated, usual_rules, project
        if arguments not in self._groups:
            self._groups[arguments] = list(self._plan_groups(*arguments))
        return self._groups[arguments]

    def _plan_groups(
        self, isolated: frozenset[str], usual_rules: frozenset[Rule], project: str
    ) -> Iterator[GroupSpec]:
        for direction in (INGRESS, EGRESS):
            admin, baseline = self._tiers[ADMIN, direction], self._tiers[BASELINE, direction]
            for path in admin.accepted():
                yield _spec(direction, path, None, project)
            if direction in isolated:
                continue
            for first, second in product(admin.passed_on(), baseline.accepted()):
                yield _spec(direction, (*first, *second), None, project)
            if direction in self.denying_directions and (rules := _only(direction, usual_rules)):
                for path in self._paths_past_both_tiers(direction):
                    yield _spec(direction, path, rules, project)

    def copies(self, group_id: str, rules: frozenset[Rule], project: str) -> Iterator[GroupSpec]:
        """Yield what replaces a further group of the pod, such as that of its Service."""
        for direction in sorted({rule.direction for rule in rules}):
            paths = self._paths_past_both_tiers(direction)
            name = f"{digest([direction, digest_of(paths)])}{_COPY_OF}{group_id}"
            key, own_rules = key_in(project, CLUSTER_KEY + name), _only(direction, rules)
            yield GroupSpec(key, f"cluster-{direction}-of-{group_id}", direction, paths, own_rules)

    def _paths_past_both_tiers(self, direction: str) -> tuple[Path, ...]:
        admin, baseline = self._tiers[ADMIN, direction], self._tiers[BASELINE, direction]
        pairs = product(admin.passed_on(), baseline.passed_on())
        return tuple((*first, *second) for first, second in pairs)


def is_made_by_tenants(key: str) -> bool:
    """Return True for a cluster-wide policy's group of which tenants can cause many."""
    return _NUMBERED in key or _COPY_OF in key


def copied_group_id(key: str) -> str:
    """Return the id of the group that this one replaces, if it is such a copy."""
    return owner_in(key).partition(_COPY_OF)[2] if key.startswith(CLUSTER_KEY) else ""


def _spec(direction: str, path: Path, rules: frozenset[Rule] | None, project: str) -> GroupSpec:
    last = path[-1]
    name = f"cluster-{last.policies[-1].name}-{direction}-{last.action.lower()}"
    suffix = _NUMBERED if any(stage.own_ports for stage in path) else ""
    key = key_in(project, CLUSTER_KEY + digest_of([path]) + suffix)
    return GroupSpec(key, name, direction, (path,), rules)


def _only(direction: str, rules: frozenset[Rule]) -> frozenset[Rule]:
    return frozenset(rule for rule in rules if rule.direction == direction)
