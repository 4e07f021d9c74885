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
from k8s_neutron.handlers.network_policy.failures import FailureTracker, is_quota
from k8s_neutron.handlers.network_policy.observed_state import ObservedGroup
from k8s_neutron.handlers.network_policy.quota_claims import QuotaClaims, RoomIsComing
from k8s_neutron.handlers.network_policy.state import SECONDS_UNTIL_RECHECK, PolicyState
from k8s_neutron.handlers.network_policy.step_planner import Blocked, Operation, PolicyStep
from k8s_neutron.policy.model import SECURITY_GROUP_KEY
from k8s_neutron.runtime.outcome import Outage, Outcome, Problem, Requeue

_STEPS_IN_A_ROW = 20  # Then a large policy lets the others have a turn.


class GroupReconciler:
    def __init__(
        self,
        state: PolicyState,
        filters: NeutronGroups,
        failures: FailureTracker,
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
                state.wait_graph.end(key)
                step = state.planner.step_for(key, may_grow=failure is None)
                if step == PolicyStep(Operation.DELETE) and self._vacate(key):
                    step = Blocked(frozenset())
                if not isinstance(step, PolicyStep):
                    wait = self._rest(key, step, has_moved=bool(taken), has_failed=bool(failure))
                    break
                request = self._prepare(key, step)
            taken += max(1, len(step.entries)) if key.startswith(SECURITY_GROUP_KEY) else 1
            try:
                self._send(key, step, request)
            except RoomIsComing:
                return Requeue(
                    "other groups are giving up their share of the quota", 1, polls=False
                )
            except Problem as problem:
                is_out = self._failures.count(key, problem)
                if failure or not is_out or step.operation not in (Operation.CREATE, Operation.ADD):
                    raise
                failure, taken = problem, 1  # A refused batch leaves the turn to the removals.
        else:
            wait = Requeue("others have their turn", 0, polls=False)
            with state.lock:
                state.wait_graph.has_moved(key)
        if failure:
            raise failure
        return wait

    def _vacate(self, key: str) -> bool:
        group_id = self._observed.groups[key].id
        return any(vacate(group_id) for vacate in self.users)

    def _send(self, key: str, step: PolicyStep, request: Callable[[], None]) -> None:
        """A step that takes from the quota of groups or rules must have its turn."""
        if self._quota is None or not key.startswith(SECURITY_GROUP_KEY):
            request()
        elif step.operation in (Operation.CREATE, Operation.ADD):
            try:
                self._quota.require_turn(key, is_new=step.operation is Operation.CREATE)
            except (Problem, RoomIsComing):
                if step.operation is Operation.ADD:
                    self._note(key, self._observed.groups[key], {}, ())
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
            if step.operation is not Operation.READ:
                self._quota.note_freed()

    def _rest(
        self, key: str, blocked: Blocked | None, has_moved: bool, has_failed: bool
    ) -> Outcome:
        wait_graph = self._state.wait_graph
        if not has_failed:
            has_moved |= key in wait_graph.failed
            self._failures.forget(key)
            if self._quota:
                self._quota.release(key)
        if has_moved or blocked is None:
            wait_graph.has_moved(key)
        if blocked is None:
            self._state.planner.note_done(key)
            return None
        wait_graph.begin(key, blocked.by)
        return Requeue(
            "another change comes first", SECONDS_UNTIL_RECHECK if blocked.by else 0.5, False
        )

    def _prepare(self, key: str, step: PolicyStep) -> Callable[[], None]:
        """Under the lock. What it returns is to be called without."""
        kind = GROUP if key.startswith(SECURITY_GROUP_KEY) else ADDRESS_GROUP
        if step.operation is Operation.CREATE:
            desired = self._state.desired
            name = (desired.security_groups.get(key) or desired.address_groups[key]).name
            return lambda: self._create(kind, key, name, step.entries)
        group = self._observed.groups[key]
        if step.operation is Operation.READ:
            return lambda: self._read(kind, key, group)
        if step.operation is Operation.DELETE:
            group.is_doomed = group.is_suspect = True
            return lambda: self._delete(kind, key, group)
        group.doubtful = step.entries
        self._observed.review_group(key, step.entries)
        if kind == ADDRESS_GROUP:
            return lambda: self._change_addresses(key, group, step)
        if step.operation is Operation.REMOVE:
            return lambda: self._remove_rules(key, group, step.entries)
        rules = (entry for entry in step.entries if isinstance(entry, Rule))
        with_ids = {self._observed.with_ids(rule): rule for rule in sorted(rules, key=str)}
        return lambda: self._add_rules(key, group, with_ids)

    def _create(self, kind: str, key: str, name: str, entries: frozenset[Entry]) -> None:
        found = self._filters.ensure(kind, key, name, list(map(str, entries)))
        with self._state.lock:
            self._observed.record(key, found)
        if kind == GROUP:
            self._filters.tag(found.id)

    def _read(self, kind: str, key: str, group: ObservedGroup) -> None:
        found = self._filters.read(kind, group.id)
        with self._state.lock:
            self._observed.record(key, found)
            for identity in list(self._observed.attached.to(key)) if found is None else ():
                self._state.review_pod(identity)

    def _delete(self, kind: str, key: str, group: ObservedGroup) -> None:
        self._filters.delete(kind, group.id)
        with self._state.lock:
            self._observed.record(key, None)

    def _add_rules(self, key: str, group: ObservedGroup, rules: dict[Rule, Rule]) -> None:
        """rules maps each rule as Neutron takes it to the same rule as the ledger has it."""
        try:
            made = self._filters.add_rules(group.id, list(rules))
        except Problem as problem:
            if is_quota(problem):
                self._note(key, group, {}, ())
            raise
        self._note(key, group, {rules[rule]: made[rule] for rule in rules if rule in made}, ())

    def _remove_rules(self, key: str, group: ObservedGroup, rules: Iterable[Entry]) -> None:
        """Neutron deletes one rule a request, and meanwhile another may be wanted again."""
        removed = []
        for rule in rules:
            with self._state.lock:
                is_wanted = rule in (self._state.desired.entries(key) or ())
                is_evicted = rule in self._observed.evicted_rules.get(key, ())
            if is_evicted or not is_wanted:
                self._filters.delete_rule(group.entries[rule])
                removed.append(rule)
        self._note(key, group, {}, removed)

    def _change_addresses(self, key: str, group: ObservedGroup, step: PolicyStep) -> None:
        cidrs = list(map(str, step.entries))
        if step.operation is Operation.ADD:
            self._filters.add_addresses(group.id, cidrs)
            self._note(key, group, dict.fromkeys(step.entries, ""), ())
        else:
            self._filters.remove_addresses(group.id, cidrs)
            self._note(key, group, {}, step.entries)

    def _note(
        self, key: str, group: ObservedGroup, added: dict[Entry, str], removed: Iterable[Entry]
    ) -> None:
        with self._state.lock:
            group.entries.update(added)
            for each in removed:
                del group.entries[each]
            entries, group.doubtful = group.doubtful, frozenset()
            self._observed.review_group(key, entries)
            if added and not self._observed.diff_of(key).missing:
                self._state.wait_graph.has_moved(key)
