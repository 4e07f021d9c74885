"""Shares out one namespace's security groups and rules.

Each admitted policy is sure of the rules that it has claimed. What is left goes, in this order, to:
1. the groups that admit outside clients to LoadBalancer Services, oldest Service first;
2. the addresses of the policies' peers and the holes in their ipBlocks, oldest policy first;
3. an empty group for each policy that selects no pod.
"""

from collections.abc import Callable, Mapping
from collections.abc import Set as AbstractSet
from typing import NamedTuple

from k8s_neutron.policy.budget import Budget, PolicyClaim
from k8s_neutron.policy.limits import MOST_RULES, Limits, too_many_rules_in_a_policy
from k8s_neutron.policy.model import DesiredSecurityGroup, ServiceClaim
from k8s_neutron.policy.normalized_policy import NormalizedPolicy
from k8s_neutron.policy.policy_group import PolicyRules, Variant, group_key, group_name


class _Compiled(NamedTuple):
    """A policy's group, with the number of rules that it was allowed."""

    group: DesiredSecurityGroup
    most_rules: int

    def holds_for(self, most_rules: int) -> bool:
        """Return True if compiling the group with this limit would give the same."""
        if most_rules == self.most_rules:
            return True
        return not self.group.is_cut_short and len(self.group.rules) <= most_rules


class NamespaceGroups:
    """The security groups of one namespace, which together stay within its limits."""

    def __init__(self, limits: Limits, has_address_groups: bool) -> None:
        # What the namespace asks for, whether it fits or not.
        self.budget = Budget(limits, has_address_groups)
        self.idle: dict[str, NormalizedPolicy] = {}  # The policies that select no pod.
        self.service_claims: dict[str, ServiceClaim] = {}
        # What share_out has given it.
        self.groups: dict[str, DesiredSecurityGroup] = {}
        self.policy_of: dict[str, str] = {}  # By group.
        self.cut_short: dict[str, str] = {}  # Why a policy lacks some of its rules.
        self.refused_services: dict[str, str] = {}  # Why a Service gets no group.
        self.in_use = 0, 0  # The groups and the rules, without the groups of idle policies.
        self.limits = limits
        self._compiled: dict[str, _Compiled] = {}
        self._spare_groups = self._spare_rules = 0

    @property
    def is_empty(self) -> bool:
        has_requests = self.idle or self.service_claims
        return not (has_requests or self.groups or self.budget.refusals)

    def reset(self, limits: Limits, has_address_groups: bool) -> None:
        """Forget the policies and their verdicts, which are to be judged by these limits."""
        self.budget = Budget(limits, has_address_groups)
        self.idle, self.cut_short = {}, {}
        self.limits = limits
        self._compiled = {}

    def share_out(
        self, stale_policies: AbstractSet[str], rules_of: Callable[[NormalizedPolicy], PolicyRules]
    ) -> None:
        """Fill groups afresh. A group stays the same object unless it had to be compiled again."""
        old_compiled, self._compiled = self._compiled, {}
        old_groups, self.groups = self.groups, {}
        self.policy_of, self.cut_short = {}, {}
        self._spare_groups = self.limits.most_groups - self.budget.groups
        self._spare_rules = self.limits.most_rules - self.budget.rules
        self._reserve_for_services()
        for uid, claim in sorted(self.budget.admitted.items(), key=lambda item: item[1].age):
            reusable = {} if uid in stale_policies else old_compiled
            self._add_policy(claim, reusable, rules_of(claim.normalized))
        limits = self.limits
        self.in_use = limits.most_groups - self._spare_groups, limits.most_rules - self._spare_rules
        self._add_idle_policies(old_groups)

    def assume_in_use(self, existing_rules: Mapping[str, int]) -> None:
        """Take the groups that exist, given with their numbers of rules, for what is in use."""
        needs = [claim.rules for claim in self.service_claims.values()]
        for claim in self.budget.claims.values():
            if not existing_rules.keys().isdisjoint(claim.groups):
                claimed = claim.rules_by_group.items()
                needs += [max(rules, existing_rules.get(key, 0)) for key, rules in claimed]
        self.in_use = len(needs), sum(needs)

    def _reserve_for_services(self) -> None:
        """Set each Service's claim aside. The compiler does not make the groups themselves."""
        self.refused_services = {}
        for uid, claim in sorted(self.service_claims.items(), key=lambda item: item[1].age):
            if cause := self._reserve_group(claim.rules):
                self.refused_services[uid] = cause

    def _reserve_group(self, rule_count: int) -> str | None:
        """Take one group and its rules from what is spare, or return why they do not fit."""
        if self._spare_groups <= 0:
            return self.limits.too_many_groups
        if rule_count > self._spare_rules:
            return self.limits.too_many_rules
        self._spare_groups -= 1
        self._spare_rules -= rule_count
        return None

    def _add_policy(
        self, claim: PolicyClaim, reusable: Mapping[str, _Compiled], rules: PolicyRules
    ) -> None:
        """Add the groups of one policy. The rules beyond its claim come from the spare ones."""
        uid = claim.normalized.policy.uid
        most_extra = min(self._spare_rules, MOST_RULES - claim.rules)
        extra = 0
        for key, claimed in sorted(claim.rules_by_group.items()):
            most_rules = claimed + most_extra - extra
            compiled = reusable.get(key)
            if compiled is None or not compiled.holds_for(most_rules):
                compiled = _Compiled(
                    rules.compile_group(key, claim.groups[key], most_rules), most_rules
                )
            self._compiled[key] = compiled
            self.groups[key] = compiled.group
            self.policy_of[key] = uid
            extra += max(0, len(compiled.group.rules) - claimed)
            if compiled.group.is_cut_short and most_extra == self._spare_rules:
                self.cut_short[uid] = self.limits.too_many_rules
            elif compiled.group.is_cut_short:
                self.cut_short[uid] = too_many_rules_in_a_policy()
        self._spare_rules -= extra

    def _add_idle_policies(self, old_groups: Mapping[str, DesiredSecurityGroup]) -> None:
        """Keep an empty group for each idle policy, since warm ports may have it between pods."""
        oldest_first = sorted(self.idle.values(), key=lambda normalized: normalized.policy.age)
        for normalized in oldest_first[: self._spare_groups]:
            key, empty = (
                group_key(normalized, Variant({})),
                DesiredSecurityGroup(group_name(normalized)),
            )
            self.groups[key] = old_groups[key] if old_groups.get(key) == empty else empty
            self.policy_of[key] = normalized.policy.uid
