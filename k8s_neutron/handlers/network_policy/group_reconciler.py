"""Takes the steps that the order gives for a group or a set, and writes down what came of them."""

from collections.abc import Callable, Iterable

from k8s_neutron.cloud.neutron.policy_groups import (
    ADDRESS_GROUP,
    GROUP,
    QUOTA_REASONS,
    Entry,
    NeutronGroups,
)
from k8s_neutron.cloud.neutron.security_group_rules import Rule
from k8s_neutron.handlers.network_policy.failures import Failures, is_quota
from k8s_neutron.handlers.network_policy.observed_state import ObservedGroup
from k8s_neutron.handlers.network_policy.quota_claims import QuotaClaims, RoomIsComing
from k8s_neutron.handlers.network_policy.state import SECONDS_UNCALLED, PolicyState
from k8s_neutron.handlers.network_policy.step_planner import Blocked, PolicyStep, Verb
from k8s_neutron.policy.model import GROUP_KEY
from k8s_neutron.runtime.outcome import Outage, Outcome, Problem, Requeue

_STEPS_IN_A_ROW = 20  # Then a large policy lets the others have a turn.


class GroupReconciler:
    def __init__(
        self,
        state: PolicyState,
        filters: NeutronGroups,
        failures: Failures,
        quota: QuotaClaims | None = None,
    ) -> None:
        self._quota = quota
        self._state = state
        self._observed = state.observed
        self._filters = filters
        self._failures = failures
        # Each is asked to give up a group that is to be deleted, and returns True until it has.
        self.users: list[Callable[[str], bool]] = []

    def reconcile(self, key: str) -> Outcome:
        """What is to go still goes when nothing can be added, which frees quota too."""
        state, failure, taken = self._state, None, 0
        while taken < _STEPS_IN_A_ROW:
            with state.lock:
                state.waits.end(key)
                step = state.order.step_for(key, may_grow=failure is None)
                if step == PolicyStep(Verb.DELETE) and self._vacate(key):
                    step = Blocked(frozenset())
                if not isinstance(step, PolicyStep):
                    wait = self._rest(key, step, has_moved=bool(taken), has_failed=bool(failure))
                    break
                request = self._prepare(key, step)
            taken += max(1, len(step.entries)) if key.startswith(GROUP_KEY) else 1
            try:
                self._send(key, step, request)
            except RoomIsComing:
                return Requeue(
                    "other groups are giving up their share of the quota", 1, polls=False
                )
            except Problem as problem:
                is_out = self._failures.count(key, problem)
                if failure or not is_out or step.verb not in (Verb.CREATE, Verb.ADD):
                    raise
                failure, taken = problem, 1  # A refused batch leaves the turn to the removals.
        else:
            wait = Requeue("others have their turn", 0, polls=False)
            with state.lock:
                state.waits.has_moved(key)
        if failure:
            raise failure
        return wait

    def _vacate(self, key: str) -> bool:
        group_id = self._observed.units[key].id
        return any(vacate(group_id) for vacate in self.users)

    def _send(self, key: str, step: PolicyStep, request: Callable[[], None]) -> None:
        """A step that takes from the quota of groups or rules must have its turn."""
        if self._quota is None or not key.startswith(GROUP_KEY):
            request()
        elif step.verb in (Verb.CREATE, Verb.ADD):
            try:
                self._quota.require_turn(key, is_new=step.verb is Verb.CREATE)
            except (Problem, RoomIsComing):
                if step.verb is Verb.ADD:
                    self._note(key, self._observed.units[key], {}, ())
                raise
            try:
                request()
            except Problem as problem:
                if problem.reason in QUOTA_REASONS:
                    raise self._quota.claim(key, problem) from None
                if not isinstance(problem, Outage):
                    self._quota.release(key)
                raise
        else:
            request()
            if step.verb is not Verb.READ:
                self._quota.note_freed()

    def _rest(
        self, key: str, blocked: Blocked | None, has_moved: bool, has_failed: bool
    ) -> Outcome:
        waits = self._state.waits
        if not has_failed:
            has_moved |= key in waits.failed
            self._failures.forget(key)
            if self._quota:
                self._quota.release(key)
        if has_moved or blocked is None:
            waits.has_moved(key)
        if blocked is None:
            self._state.order.note_done(key)
            return None
        waits.begin(key, blocked.by)
        return Requeue("another change comes first", SECONDS_UNCALLED if blocked.by else 0.5, False)

    def _prepare(self, key: str, step: PolicyStep) -> Callable[[], None]:
        """Under the lock. What it returns is to be called without."""
        kind = GROUP if key.startswith(GROUP_KEY) else ADDRESS_GROUP
        if step.verb is Verb.CREATE:
            wanted = self._state.wanted
            name = (wanted.groups.get(key) or wanted.sets[key]).name
            return lambda: self._create(kind, key, name, step.entries)
        unit = self._observed.units[key]
        if step.verb is Verb.READ:
            return lambda: self._read(kind, key, unit)
        if step.verb is Verb.DELETE:
            unit.is_doomed = unit.is_suspect = True
            return lambda: self._delete(kind, key, unit)
        unit.doubtful = step.entries
        self._observed.review_unit(key, step.entries)
        if kind == ADDRESS_GROUP:
            return lambda: self._change_addresses(key, unit, step)
        if step.verb is Verb.REMOVE:
            return lambda: self._remove_rules(key, unit, step.entries)
        rules = (entry for entry in step.entries if isinstance(entry, Rule))
        with_ids = {self._observed.with_ids(rule): rule for rule in sorted(rules, key=str)}
        return lambda: self._add_rules(key, unit, with_ids)

    def _create(self, kind: str, key: str, name: str, entries: frozenset[Entry]) -> None:
        found = self._filters.ensure(kind, key, name, list(map(str, entries)))
        with self._state.lock:
            self._observed.record(key, found)
        if kind == GROUP:
            self._filters.tag(found.id)

    def _read(self, kind: str, key: str, unit: ObservedGroup) -> None:
        found = self._filters.read(kind, unit.id)
        with self._state.lock:
            self._observed.record(key, found)
            for identity in list(self._observed.holds.to(key)) if found is None else ():
                self._state.review_pod(identity)

    def _delete(self, kind: str, key: str, unit: ObservedGroup) -> None:
        self._filters.delete(kind, unit.id)
        with self._state.lock:
            self._observed.record(key, None)

    def _add_rules(self, key: str, unit: ObservedGroup, rules: dict[Rule, Rule]) -> None:
        """rules maps each rule as Neutron takes it to the same rule as the ledger has it."""
        try:
            made = self._filters.add_rules(unit.id, list(rules))
        except Problem as problem:
            if is_quota(problem):
                self._note(key, unit, {}, ())
            raise
        self._note(key, unit, {rules[rule]: made[rule] for rule in rules if rule in made}, ())

    def _remove_rules(self, key: str, unit: ObservedGroup, rules: Iterable[Entry]) -> None:
        """Neutron deletes one rule a request, and meanwhile another may be wanted again."""
        removed = []
        for rule in rules:
            with self._state.lock:
                is_wanted = rule in (self._state.wanted.entries(key) or ())
                is_evicted = rule in self._observed.evicted_rules.get(key, ())
            if is_evicted or not is_wanted:
                self._filters.delete_rule(unit.entries[rule])
                removed.append(rule)
        self._note(key, unit, {}, removed)

    def _change_addresses(self, key: str, unit: ObservedGroup, step: PolicyStep) -> None:
        cidrs = list(map(str, step.entries))
        if step.verb is Verb.ADD:
            self._filters.add_addresses(unit.id, cidrs)
            self._note(key, unit, dict.fromkeys(step.entries, ""), ())
        else:
            self._filters.remove_addresses(unit.id, cidrs)
            self._note(key, unit, {}, step.entries)

    def _note(
        self, key: str, unit: ObservedGroup, added: dict[Entry, str], removed: Iterable[Entry]
    ) -> None:
        with self._state.lock:
            unit.entries.update(added)
            for each in removed:
                del unit.entries[each]
            entries, unit.doubtful = unit.doubtful, frozenset()
            self._observed.review_unit(key, entries)
            if added and not self._observed.gap(key).missing:
                self._state.waits.has_moved(key)
