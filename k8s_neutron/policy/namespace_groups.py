"""Shares out one namespace's groups and rules.

Each admitted policy is sure of the rules that it has claimed. What is left goes first to the
addresses of the policies' peers, oldest policy first, then to the groups that lead to Services,
and last to an empty group for each policy that selects no pod.
"""

from collections.abc import Callable, Iterator
from collections.abc import Set as AbstractSet
from typing import NamedTuple

from k8s_neutron.policy import limits
from k8s_neutron.policy.budget import Budget, PolicyClaim
from k8s_neutron.policy.limits import Limits
from k8s_neutron.policy.model import DesiredSecurityGroup
from k8s_neutron.policy.normalized_policy import NormalizedPolicy
from k8s_neutron.policy.policy_group import PolicyRules, group_key, group_name


class _Compiled(NamedTuple):
    """A policy's group, with the number of rules that it was allowed."""

    group: DesiredSecurityGroup
    room: int

    def holds_for(self, room: int) -> bool:
        """Return True if compiling the group with this much room would give the same."""
        return room == self.room or (not self.group.is_cut_short and len(self.group.rules) <= room)


class NamespaceGroups:
    """The groups of one namespace, which together stay within its limits."""

    def __init__(self, allowed: Limits, has_address_groups: bool) -> None:
        self.budget = Budget(allowed, has_address_groups)
        self.idle: dict[str, NormalizedPolicy] = {}  # The policies that select no pod.
        self.for_services: dict[
            str, DesiredSecurityGroup
        ] = {}  # All that pods ask for, whether it fits or not.
        self.groups: dict[str, DesiredSecurityGroup] = {}
        self.policy_of: dict[str, str] = {}  # By group.
        self.cut_short: dict[str, str] = {}  # Why a policy lacks some of its rules.
        self.left_out: dict[str, str] = {}  # Why a group of for_services is not among the groups.
        self._limits = allowed
        self._compiled: dict[str, _Compiled] = {}

    @property
    def is_empty(self) -> bool:
        return not (self.groups or self.idle or self.for_services or self.budget.refusals)

    def share_out(
        self, stale: AbstractSet[str], rules_of: Callable[[NormalizedPolicy], PolicyRules]
    ) -> None:
        """Fill groups afresh. A group stays the same object unless it had to be compiled again."""
        known, self._compiled = self._compiled, {}
        before, self.groups = self.groups, {}
        self.policy_of, self.cut_short, self.left_out = {}, {}, {}
        spare_rules = self._limits.rules - self.budget.rules
        for uid, claim in sorted(self.budget.admitted.items(), key=lambda item: item[1].age):
            reusable = {} if uid in stale else known
            spare_rules -= self._add_policy(
                claim, spare_rules, reusable, rules_of(claim.normalized)
            )
        for key, group in sorted(self.for_services.items()):
            if len(self.groups) >= self._limits.groups:
                self.left_out[key] = self._limits.too_many_groups
            elif len(group.rules) > spare_rules:
                self.left_out[key] = self._limits.too_many_rules
            else:
                self.groups[key] = group
                spare_rules -= len(group.rules)
        for normalized in self._idle_that_fit():
            key, empty = group_key(normalized, {}), DesiredSecurityGroup(group_name(normalized))
            self.groups[key] = before[key] if before.get(key) == empty else empty
            self.policy_of[key] = normalized.policy.uid

    def _add_policy(
        self, claim: PolicyClaim, spare_rules: int, known: dict[str, _Compiled], rules: PolicyRules
    ) -> int:
        """Add the groups of one policy, and return how many of the spare rules they have taken."""
        uid, taken = claim.normalized.policy.uid, 0
        most = min(spare_rules, limits.MOST_RULES - claim.rules)
        for key, claimed in sorted(claim.rules_by_group.items()):
            room, compiled = claimed + most - taken, known.get(key)
            if compiled is None or not compiled.holds_for(room):
                compiled = _Compiled(rules.compile_group(claim.groups[key], room), room)
            self._compiled[key], self.groups[key] = compiled, compiled.group
            self.policy_of[key] = uid
            taken += max(0, len(compiled.group.rules) - claimed)
            if compiled.group.is_cut_short and most == spare_rules:
                self.cut_short[uid] = self._limits.too_many_rules
            elif compiled.group.is_cut_short:
                self.cut_short[uid] = limits.too_many_rules_in_a_policy()
        return taken

    def _idle_that_fit(self) -> Iterator[NormalizedPolicy]:
        """Yield the policies that keep an empty group, which warm ports may have between pods."""
        room = self._limits.groups - len(self.groups)
        yield from sorted(self.idle.values(), key=lambda normalized: normalized.policy.age)[:room]
