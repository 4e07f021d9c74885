"""Decides which policies of one namespace fit within its limits. Older policies come first.

The result depends only on the policies and their pods, and not on the order in which they came.
So a restart admits the same ones.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import TypeVar

from k8s_neutron.policy import limits
from k8s_neutron.policy.demand import Audience, Demand
from k8s_neutron.policy.limits import Limits
from k8s_neutron.policy.normalized_policy import NormalizedPolicy
from k8s_neutron.policy.policy_group import Variant

K = TypeVar("K", bound=Hashable)


class PolicyClaim:
    """What a policy needs for the pods that it selects now."""

    def __init__(
        self, normalized: NormalizedPolicy, demand: Demand, groups: Mapping[str, Variant]
    ) -> None:
        self.normalized = normalized
        self.demand = demand
        self.groups = groups
        self.age = normalized.policy.age
        self.rules_by_group = {key: demand.rules(each.numbers) for key, each in groups.items()}
        self.rules = sum(self.rules_by_group.values())


class _WriteBound:
    """An upper bound for the writes that one pod's start costs, kept as selectors come and go.

    Of the audiences with the same list of labels, a pod is in at most one. So the bound is the sum,
    over those lists, of the largest number of writes for one audience.
    """

    def __init__(self) -> None:
        self._writes: Counter[Audience] = Counter()
        # For each list of labels, how many of its audiences cost each number of writes.
        self._histograms: defaultdict[Hashable, Counter[int]] = defaultdict(Counter)

    def add(self, audience: Audience, writes: int) -> None:
        histogram = self._histograms[audience.labels]
        if before := self._writes[audience]:
            _add(histogram, before, -1)
        if after := _add(self._writes, audience, writes):
            _add(histogram, after, 1)
        if not histogram:
            del self._histograms[audience.labels]

    @property
    def most(self) -> int:
        return sum(map(max, self._histograms.values()))


class Budget:
    """The claims of one namespace's policies, with the reason why each refused one is refused."""

    def __init__(self, namespace_limits: Limits, has_address_groups: bool) -> None:
        self.admitted: dict[str, PolicyClaim] = {}
        self.refusals: dict[str, str] = {}
        self.groups = self.rules = 0  # The sums of the admitted claims.
        self.claims: dict[str, PolicyClaim] = {}
        self._limits = namespace_limits
        self._has_address_groups = has_address_groups
        self._block_cidrs = 0
        # Equal blocks, and equal selectors, share one address group.
        self._users: Counter[Hashable] = Counter()
        # A local pod is in this namespace, and a foreign pod may be in any.
        self._local_writes, self._foreign_writes = _WriteBound(), _WriteBound()

    def update(self, claims: Mapping[str, PolicyClaim | None]) -> set[str]:
        """Replace these claims, and return the policies whose verdict may have changed."""
        old_claims = [self.claims.pop(uid) for uid in claims if uid in self.claims]
        new_claims = {uid: claim for uid, claim in claims.items() if claim}
        self._withdraw(claims)
        self.claims.update(new_claims)
        # While all policies fit, their ages do not matter.
        if not self.refusals and all(self._judge(uid) for uid in new_claims):
            return set(claims)
        ages = [claim.age for claim in (*old_claims, *new_claims.values())]
        if not ages:
            return set(claims)
        return self._judge_again_from(min(ages)).union(claims)

    def _judge_again_from(self, age: tuple[str, str, str]) -> set[str]:
        """Judge the policy of this age and all newer ones. Return those with another verdict."""
        newer = sorted((claim.age, uid) for uid, claim in self.claims.items() if claim.age >= age)
        old_refusals = {uid: self.refusals.get(uid) for _, uid in newer}
        self._withdraw(old_refusals)
        for _, uid in newer:
            self._judge(uid)
        return {uid for uid, refusal in old_refusals.items() if refusal != self.refusals.get(uid)}

    def _withdraw(self, uids: Iterable[str]) -> None:
        for uid in uids:
            self.refusals.pop(uid, None)
            if claim := self.admitted.pop(uid, None):
                self._count(claim, -1)

    def _judge(self, uid: str) -> bool:
        """Admit a policy and return True, or record why it is refused."""
        claim = self.claims[uid]
        refusal = self._refusal_by_size(claim)
        if refusal is None:
            self._count(claim, 1)
            refusal = self._refusal_by_peers()
            if refusal is None:
                self.admitted[uid] = claim
                return True
            self._count(claim, -1)
        self.refusals[uid] = refusal
        return False

    def _refusal_by_size(self, claim: PolicyClaim) -> str | None:
        if len(claim.groups) > self._limits.groups_of_a_policy:
            return self._limits.too_many_numberings
        if claim.rules > limits.MOST_RULES:
            return limits.too_many_rules_in_a_policy()
        if self.groups + len(claim.groups) > self._limits.most_groups:
            return self._limits.too_many_groups
        if self.rules + claim.rules > self._limits.most_rules:
            return self._limits.too_many_rules
        return None

    def _refusal_by_peers(self) -> str | None:
        if self._block_cidrs > limits.MOST_BLOCK_CIDRS:
            return limits.too_many_block_cidrs()
        bounds = [(self._foreign_writes, limits.MOST_RULES_FOR_ANY_POD)]
        if self._has_address_groups:
            bounds = [
                (self._foreign_writes, limits.MOST_ADDRESS_GROUPS_FOR_ANY_POD),
                (self._local_writes, limits.MOST_ADDRESS_GROUPS_FOR_A_LOCAL_POD),
            ]
        for writes, most in bounds:
            if writes.most > most:
                return limits.too_many_writes(most, self._has_address_groups)
        return None

    def _count(self, claim: PolicyClaim, sign: int) -> None:
        """Add a claim to the sums if the sign is 1, or take it out if the sign is -1."""
        self.groups += sign * len(claim.groups)
        self.rules += sign * claim.rules
        for block, cidrs in claim.demand.block_cidrs.items():
            self._block_cidrs += cidrs * self._count_user(block, sign)
        for query, uses in claim.demand.uses.items():
            if self._has_address_groups:
                writes = self._count_user(query, sign)
            else:
                writes = sign * uses * len(claim.groups)
            if not writes:
                continue
            for audience in claim.demand.audiences[query]:
                bound = self._local_writes if audience.is_local else self._foreign_writes
                bound.add(audience, writes)

    def _count_user(self, shared: Hashable, sign: int) -> int:
        """Return 1 for the first user of a block or selector, -1 for its last to go, or else 0."""
        was_used = shared in self._users
        return bool(_add(self._users, shared, sign)) - was_used


def _add(counts: Counter[K], key: K, step: int) -> int:
    """Change a count and return it. A count of 0 is removed."""
    count = counts[key] = counts[key] + step
    if not count:
        del counts[key]
    return count
