"""Shares the project's quotas of security groups and rules by priority.

While Neutron refuses a group for quota, no group of lower priority may grow, so freed room goes
to the one that matters most. If lower ones already hold the room, they are evicted.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice

from k8s_neutron.cloud.neutron.client import Neutron, Quota, quota_command
from k8s_neutron.cloud.neutron.policy_groups import GROUP, QUOTA_REASONS, RULE
from k8s_neutron.cloud.neutron.service_security_groups import ServiceSecurityGroups
from k8s_neutron.handlers.network_policy import eviction
from k8s_neutron.handlers.network_policy.eviction import EvictionCandidate
from k8s_neutron.handlers.network_policy.priority import Priority, priority_of
from k8s_neutron.handlers.network_policy.state import PolicyState
from k8s_neutron.policy.model import POD_KEY, SECURITY_GROUP_KEY
from k8s_neutron.runtime.outcome import Problem

# Pods wait this long for an eviction. After that they are isolated without the refused group.
_SECONDS_TO_EVICT = 15
_FIRST_RULES = 2  # Neutron gives them to each new group, unless its administrator has changed that.
_MOST_GUESSES = 4


@dataclass
class _Claim:
    """A group that Neutron has refused for quota, and that is not complete yet."""

    kind: str  # Of the quota.
    problem: Problem
    deadline: float
    is_hopeless: bool = False  # No eviction is going to make room for it.
    is_held_back: bool = False  # It was not sent, since a group of higher priority lacks room.
    unexplained: int = 0  # Refusals although the quota showed room, or could not be read.


class RoomIsComing(Exception):
    """An eviction is under way, so the step is to be tried again without counting as failed."""


class QuotaClaims:
    """Decides whether a group may grow, and what happens when Neutron refuses it for quota."""

    def __init__(
        self,
        state: PolicyState,
        neutron: Neutron,
        service_groups: ServiceSecurityGroups,
        clock: Callable[[], float],
    ) -> None:
        self._state = state
        self._observed = state.observed
        self._neutron = neutron
        self._service_groups = service_groups
        self._clock = clock
        self._claims: dict[str, _Claim] = {}

    def require_turn(self, key: str, is_new: bool) -> None:
        """Raise if a group of higher priority lacks the room that this one would take."""
        with self._state.lock:
            if first := self._claim_above(self._priority(key), is_new):
                deadline = self._clock() + _SECONDS_TO_EVICT
                self._claims[key] = _Claim(first.kind, first.problem, deadline, is_held_back=True)
                if not first.is_hopeless:
                    raise RoomIsComing
                raise Problem(first.problem.reason, str(first.problem))

    def require_turn_of_service(self, is_new: bool) -> None:
        with self._state.lock:
            if first := self._claim_above(Priority.TENANT, is_new):
                raise Problem(first.problem.reason, str(first.problem))

    def claim(self, key: str, refusal: Problem) -> Problem:
        """Make room for a refused group and raise RoomIsComing, or return what to tell users."""
        kind = QUOTA_REASONS[refusal.reason]
        with self._state.lock:
            # It is counted first, so that an eviction which ends meanwhile is not made up for.
            coming = self._being_freed(kind)
        quotas = self._neutron.quotas()
        with self._state.lock:
            problem = self._explained(refusal, quotas)
            claim = self._claims.get(key)
            if claim is None or claim.is_held_back or claim.kind != kind:
                claim = self._claims[key] = _Claim(kind, problem, self._clock() + _SECONDS_TO_EVICT)
            claim.problem, priority = problem, self._priority(key)
            coming = max(coming, self._being_freed(kind))
            lacking = self._lacking(key, claim, quotas.get(kind), coming)
        if lacking > 0 and self._evict(priority, kind, lacking):
            claim.deadline = self._clock() + _SECONDS_TO_EVICT
            claim.is_hopeless = False
        else:
            claim.is_hopeless = lacking > 0 or self._clock() >= claim.deadline
        if claim.is_hopeless:
            return problem
        raise RoomIsComing

    def release(self, key: str) -> None:
        """End a group's claim, since it is complete or something else stands in its way."""
        with self._state.lock:
            claim = self._claims.pop(key, None)
            if claim is None or claim.is_held_back:
                return
            if all(other.is_held_back for other in self._claims.values()):
                self._call_off_evictions()
            for other_key, other in self._claims.items():
                if other.is_held_back:
                    self._state.enqueue(other_key)

    def note_freed(self) -> None:
        """Wake the refused group of the highest priority, since something was just deleted."""
        with self._state.lock:
            if self._claims:
                self._state.enqueue(max(self._claims, key=self._priority))

    def _priority(self, key: str) -> Priority:
        return priority_of(key, self._state.desired)

    def _claim_above(self, priority: Priority, is_new: bool) -> _Claim | None:
        """A new group takes rules too, but a new rule takes no group."""
        for key, claim in self._claims.items():
            is_rival = not claim.is_held_back and (is_new or claim.kind == RULE)
            if is_rival and self._priority(key) > priority:
                return claim
        return None

    def _being_freed(self, kind: str) -> int:
        observed = self._observed
        if kind == GROUP:
            return len(observed.evicted)
        of_groups = sum(len(observed.groups[key].entries) for key in observed.evicted)
        return of_groups + sum(map(len, observed.evicted_rules.values()))

    def _lacking(self, key: str, claim: _Claim, quota: Quota | None, coming: int) -> int:
        """Return how many groups or rules must still be evicted for this group to fit."""
        needed = 1 if claim.kind == GROUP else len(self._observed.diff_of(key).missing)
        if claim.kind == RULE and key not in self._observed.groups:
            needed = max(needed, _FIRST_RULES)
        if quota and quota.used + needed > quota.limit:
            return quota.used + needed - quota.limit - coming
        if coming:
            return 0
        # Room may have come since the refusal. If refusals go on, the numbers mislead: guess.
        claim.unexplained += 1
        is_time_to_guess = claim.unexplained % 2 == 0 and claim.unexplained <= 2 * _MOST_GUESSES
        return needed if is_time_to_guess else 0

    def _evict(self, claimant: Priority, kind: str, count: int) -> bool:
        """Return False, and take nothing, if the lower priorities do not hold that much."""
        of_services = self._service_groups.fetch_groups() if claimant >= Priority.SHARED else []
        with self._state.lock:
            among = eviction.candidates(self._observed, claimant, of_services)
            losses: Sequence[tuple[EvictionCandidate, int | None]]
            if kind == GROUP:
                losses = [(group, None) for group in eviction.for_groups(among, count)]
            else:
                losses = eviction.for_rules(among, count)
            for group, rule_count in losses:
                if not group.is_of_service:
                    self._begin_eviction(group, rule_count)
        for group, _ in losses:
            if group.is_of_service:
                self._service_groups.evict(group.key)
        return bool(losses)

    def _begin_eviction(self, group: EvictionCandidate, rule_count: int | None) -> None:
        """Without a count, the whole group goes. Its own worker and those of ports do the rest."""
        observed, key = self._observed, group.key
        if rule_count is None or observed.desired.entries(key) is None:
            observed.evicted.add(key)
            for identity in list(observed.attached.to(key)):
                self._state.review_pod(identity)
                self._state.enqueue(POD_KEY + identity)
        else:
            evicted = observed.evicted_rules.setdefault(key, set())
            evicted.update(islice(observed.groups[key].entries.keys() - evicted, rule_count))
        self._state.enqueue(key)

    def _call_off_evictions(self) -> None:
        observed = self._observed
        keys = {*observed.evicted, *observed.evicted_rules}
        observed.evicted.clear()
        observed.evicted_rules.clear()
        for key in keys:
            self._state.enqueue(key)

    def _explained(self, refusal: Problem, quotas: dict[str, Quota]) -> Problem:
        """Put in the quotas that would hold everything which the cluster asks for now."""
        kind, project = QUOTA_REASONS[refusal.reason], self._neutron.project_name
        if kind not in quotas:
            return refusal
        diffs = (
            diff for key, diff in self._observed.diffs.items() if key.startswith(SECURITY_GROUP_KEY)
        )
        rules = sum(len(diff.missing) for diff in diffs) + sum(
            self._service_groups.unbuilt().values()
        )
        groups = len(self._state.desired.security_groups.keys() - self._observed.groups.keys())
        groups += len(self._service_groups.unbuilt())
        lacking = {GROUP: groups, RULE: rules + _FIRST_RULES * groups}
        commands = [
            quota_command(each, project, max(quota.used + lacking[each], quota.limit + 1))
            for each in (GROUP, RULE)
            if (quota := quotas.get(each))
            and (each == kind or quota.used + lacking[each] > quota.limit)
        ]
        used = f"{quotas[kind].used} of {quotas[kind].limit} {kind.replace('_', ' ')}s"
        message = f"Project {project} has used {used}. Raise it: {'; '.join(commands)}"
        return Problem(refusal.reason, message)
