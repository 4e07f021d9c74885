"""Gives free quota of security groups and rules to the group of the highest priority. No I/O.

While Neutron refuses a group for quota, that group has a claim, and no group of lower priority
may grow in its project.
evictor.py makes room if groups of lower priority already hold the quota.
"""

from collections.abc import Callable
from dataclasses import dataclass

from k8s_neutron.cloud.neutron.policy_groups import RULE
from k8s_neutron.cloud.owner_keys import project_in
from k8s_neutron.handlers.network_policy.priority import Priority, priority_of
from k8s_neutron.handlers.network_policy.state import PolicyState
from k8s_neutron.runtime.outcome import Problem

# Pods wait this long for an eviction. After that they are isolated without the refused group.
SECONDS_TO_EVICT = 15


@dataclass
class QuotaClaim:
    """A group that Neutron has refused for quota, and that is not complete yet."""

    kind: str  # The quota: of security groups, or of rules.
    problem: Problem
    deadline: float
    is_hopeless: bool = False  # No eviction is going to make room for the group.
    is_held_back: bool = False  # No request was sent, since a group of higher priority lacks room.
    unexplained_refusals: int = 0  # The quota showed room, or could not be read.


class EvictionUnderWay(Exception):
    """Quota is being freed, so the step is to be tried again without counting as failed."""


class QuotaClaims:
    """Holds the claims, and decides whether a security group may grow."""

    def __init__(self, state: PolicyState, clock: Callable[[], float]) -> None:
        self._state = state
        self._clock = clock
        self._claims: dict[str, QuotaClaim] = {}

    def require_turn(self, key: str, is_new: bool) -> None:
        """Raise if a group of higher priority lacks the quota that this group would take."""
        with self._state.lock:
            first = self._claim_above(project_in(key), self._priority(key), is_new)
            if first is None:
                return
            deadline = self._clock() + SECONDS_TO_EVICT
            self._claims[key] = QuotaClaim(first.kind, first.problem, deadline, is_held_back=True)
            if not first.is_hopeless:
                raise EvictionUnderWay
            raise Problem(first.problem.reason, str(first.problem))

    def require_turn_of_service(self, project: str, is_new: bool) -> None:
        """Raise if a group of higher priority lacks the quota that a Service's group would take."""
        with self._state.lock:
            if first := self._claim_above(project, Priority.TENANT, is_new):
                raise Problem(first.problem.reason, str(first.problem))

    def record_refusal(self, key: str, kind: str, problem: Problem) -> QuotaClaim:
        """Begin or renew the claim of a group that Neutron has refused for this kind of quota."""
        with self._state.lock:
            claim = self._claims.get(key)
            if claim is None or claim.is_held_back or claim.kind != kind:
                claim = QuotaClaim(kind, problem, self._clock() + SECONDS_TO_EVICT)
                self._claims[key] = claim
            claim.problem = problem
            return claim

    def release(self, key: str) -> None:
        """End a group's claim, since the group is complete or something else stands in its way."""
        with self._state.lock:
            claim = self._claims.pop(key, None)
            if claim is None or claim.is_held_back:
                return
            claims = self._claims_in(project_in(key))
            if all(other.is_held_back for other in claims.values()):
                self._cancel_evictions(project_in(key))
            for other_key, other in claims.items():
                if other.is_held_back:
                    self._state.enqueue(other_key)

    def enqueue_first(self, project: str) -> None:
        """Enqueue the refused group of the highest priority, since quota has just been freed."""
        with self._state.lock:
            if claims := self._claims_in(project):
                self._state.enqueue(max(claims, key=self._priority))

    def _claims_in(self, project: str) -> dict[str, QuotaClaim]:
        return {key: claim for key, claim in self._claims.items() if project_in(key) == project}

    def _priority(self, key: str) -> Priority:
        return priority_of(key, self._state.desired)

    def _claim_above(self, project: str, priority: Priority, is_new: bool) -> QuotaClaim | None:
        for key, claim in self._claims_in(project).items():
            # A new group takes rules too, but a new rule takes no group.
            is_rival = not claim.is_held_back and (is_new or claim.kind == RULE)
            if is_rival and self._priority(key) > priority:
                return claim
        return None

    def _cancel_evictions(self, project: str) -> None:
        observed = self._state.observed
        for key in {*observed.evicted, *observed.evicted_rules}:
            if project_in(key) == project:
                observed.evicted.discard(key)
                observed.evicted_rules.pop(key, None)
                self._state.enqueue(key)
