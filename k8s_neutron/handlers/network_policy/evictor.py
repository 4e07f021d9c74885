"""Frees quota for a refused security group, by evicting groups or rules of lower priority."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice

from k8s_neutron.cloud.mark import OwnedResources
from k8s_neutron.cloud.neutron.client import Quota, quota_command
from k8s_neutron.cloud.neutron.policy_groups import GROUP, QUOTA_REASONS, RULE
from k8s_neutron.cloud.owner_keys import project_in
from k8s_neutron.handlers.network_policy import eviction
from k8s_neutron.handlers.network_policy.eviction import EvictionCandidate
from k8s_neutron.handlers.network_policy.priority import Priority, priority_of
from k8s_neutron.handlers.network_policy.quota_claims import (
    SECONDS_TO_EVICT,
    EvictionUnderWay,
    QuotaClaim,
    QuotaClaims,
)
from k8s_neutron.handlers.network_policy.service_group_reconciler import ServiceGroupReconciler
from k8s_neutron.handlers.network_policy.state import PolicyState
from k8s_neutron.policy.model import POD_KEY, SECURITY_GROUP_KEY
from k8s_neutron.runtime.outcome import Problem

_FIRST_RULES = 2  # Neutron gives them to each new group, unless its administrator has changed that.
_MOST_GUESSES = 4


class Evictor:
    """Handles Neutron's refusals for quota: it makes room, or says which quota would be enough."""

    def __init__(
        self,
        state: PolicyState,
        claims: QuotaClaims,
        owned: OwnedResources,
        service_groups: ServiceGroupReconciler,
        clock: Callable[[], float],
    ) -> None:
        self._state = state
        self._observed = state.observed
        self._claims = claims
        self._owned = owned
        self._service_groups = service_groups
        self._clock = clock

    def make_room(self, key: str, refusal: Problem) -> Problem:
        """Evict for a refused group and raise EvictionUnderWay, or return what to tell users."""
        kind, project = QUOTA_REASONS[refusal.reason], project_in(key)
        with self._state.lock:
            # This is counted first, so that an eviction which ends meanwhile is not made up for.
            being_freed = self._being_freed(project, kind)
        quotas = self._owned.neutron_in(project).quotas()
        with self._state.lock:
            problem = self._with_needed_quotas(project, refusal, quotas)
            claim = self._claims.record_refusal(key, kind, problem)
            priority = priority_of(key, self._state.desired)
            being_freed = max(being_freed, self._being_freed(project, kind))
            count = self._count_to_evict(key, claim, quotas.get(kind), being_freed)
        if count > 0 and self._evict(project, priority, kind, count):
            claim.deadline = self._clock() + SECONDS_TO_EVICT
            claim.is_hopeless = False
        else:
            claim.is_hopeless = count > 0 or self._clock() >= claim.deadline
        if claim.is_hopeless:
            return problem
        raise EvictionUnderWay

    def _being_freed(self, project: str, kind: str) -> int:
        observed = self._observed
        evicted = _in_project(project, observed.evicted)
        if kind == GROUP:
            return len(evicted)
        in_evicted_groups = sum(len(observed.groups[key].entries) for key in evicted)
        thinned = _in_project(project, observed.evicted_rules)
        return in_evicted_groups + sum(len(observed.evicted_rules[key]) for key in thinned)

    def _count_to_evict(
        self, key: str, claim: QuotaClaim, quota: Quota | None, being_freed: int
    ) -> int:
        """Return how many groups or rules must still be evicted for this group to fit."""
        needed = 1 if claim.kind == GROUP else len(self._observed.diff_of(key).missing)
        if claim.kind == RULE and key not in self._observed.groups:
            needed = max(needed, _FIRST_RULES)
        if quota and quota.used + needed > quota.limit:
            return quota.used + needed - quota.limit - being_freed
        if being_freed:
            return 0
        # Room may have come since the refusal. If refusals go on, the numbers mislead, and every
        # second refusal leads to a guess.
        claim.unexplained_refusals += 1
        guesses, is_odd = divmod(claim.unexplained_refusals, 2)
        return needed if not is_odd and guesses <= _MOST_GUESSES else 0

    def _evict(self, project: str, claimant: Priority, kind: str, count: int) -> bool:
        """Evict so many groups or rules. If lower priorities hold fewer, return False instead."""
        of_services = (
            self._service_groups.fetch_groups(project) if claimant >= Priority.SHARED else []
        )
        with self._state.lock:
            candidates = eviction.candidates(self._observed, project, claimant, of_services)
            losses: Sequence[tuple[EvictionCandidate, int | None]]
            if kind == GROUP:
                losses = [(group, None) for group in eviction.choose_groups(candidates, count)]
            else:
                losses = eviction.choose_rules(candidates, count)
            for group, rule_count in losses:
                if not group.is_of_service:
                    self._begin_eviction(group.key, rule_count)
        for group, _ in losses:
            if group.is_of_service:
                self._service_groups.evict(group.key)
        return bool(losses)

    def _begin_eviction(self, key: str, rule_count: int | None) -> None:
        """Mark so many rules, or the whole group, as evicted. Other workers send the requests."""
        observed = self._observed
        if rule_count is None or observed.desired.entries(key) is None:
            observed.evicted.add(key)
            for identity in list(observed.attached.to(key)):
                self._state.review_pod(identity)
                self._state.enqueue(POD_KEY + identity)
        else:
            evicted = observed.evicted_rules.setdefault(key, set())
            evicted.update(islice(observed.groups[key].entries.keys() - evicted, rule_count))
        self._state.enqueue(key)

    def _with_needed_quotas(
        self, project: str, refusal: Problem, quotas: Mapping[str, Quota]
    ) -> Problem:
        """Reword a refusal with the quotas that would hold all that the cluster asks for."""
        full_kind, name = (
            QUOTA_REASONS[refusal.reason],
            self._owned.neutron_in(project).project_name,
        )
        if full_kind not in quotas:
            return refusal
        commands = []
        for kind, missing in self._count_missing(project).items():
            quota = quotas.get(kind)
            if quota and (kind == full_kind or quota.used + missing > quota.limit):
                needed = max(quota.used + missing, quota.limit + 1)
                commands.append(quota_command(kind, name, needed))
        full = quotas[full_kind]
        used = f"{full.used} of {full.limit} {full_kind.replace('_', ' ')}s"
        message = f"Project {name} has used {used}. Raise it: {'; '.join(commands)}"
        return Problem(refusal.reason, message)

    def _count_missing(self, project: str) -> dict[str, int]:
        """Return how many security groups and rules the policies and Services still need."""
        observed, of_services = self._observed, self._service_groups.unbuilt(project)
        groups = len(
            _in_project(project, observed.desired.security_groups.keys() - observed.groups.keys())
        )
        groups += len(of_services)
        rules = sum(of_services.values()) + _FIRST_RULES * groups
        for key, diff in observed.diffs.items():
            if key.startswith(SECURITY_GROUP_KEY) and project_in(key) == project:
                rules += len(diff.missing)
        return {GROUP: groups, RULE: rules}


def _in_project(project: str, keys: Iterable[str]) -> list[str]:
    return [key for key in keys if project_in(key) == project]
