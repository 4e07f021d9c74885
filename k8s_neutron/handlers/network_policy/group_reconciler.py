"""Takes the planned steps for a security group or an address group, until it is done or waits."""

from collections.abc import Callable

from k8s_neutron.cloud.neutron.policy_groups import QUOTA_REASONS, NeutronGroups
from k8s_neutron.cloud.owner_keys import project_in
from k8s_neutron.handlers.network_policy.evictor import Evictor
from k8s_neutron.handlers.network_policy.failures import FailureTracker
from k8s_neutron.handlers.network_policy.group_requests import GroupRequests
from k8s_neutron.handlers.network_policy.quota_claims import EvictionUnderWay, QuotaClaims
from k8s_neutron.handlers.network_policy.state import SECONDS_UNTIL_RECHECK, PolicyState
from k8s_neutron.handlers.network_policy.step_planner import Operation, PolicyStep
from k8s_neutron.handlers.network_policy.wait_graph import BLOCKED_BY_TIME, Blocked
from k8s_neutron.policy.model import SECURITY_GROUP_KEY
from k8s_neutron.runtime.outcome import Outage, Outcome, Problem, Requeue

# After so many steps, a large policy lets the others have a turn. Each rule counts as a step.
_STEPS_IN_A_ROW = 20
_GROWING = Operation.CREATE, Operation.ADD


class GroupReconciler:
    """Brings a group to its desired state. It plans under the lock, and sends outside the lock."""

    def __init__(
        self,
        state: PolicyState,
        groups: NeutronGroups,
        failures: FailureTracker,
        quota_claims: QuotaClaims,
        evictor: Evictor,
    ) -> None:
        self._state = state
        self._requests = GroupRequests(state, groups)
        self._failures = failures
        self._quota_claims = quota_claims
        self._evictor = evictor
        self._users: list[Callable[[str], bool]] = []

    def add_user(self, vacate: Callable[[str], bool]) -> None:
        """Call vacate with a group's id before its deletion, which waits while it returns True."""
        self._users.append(vacate)

    def reconcile(self, key: str) -> Outcome:
        """Take steps. Removals go on when additions keep failing, which also frees quota."""
        failure, steps_taken = None, 0
        while steps_taken < _STEPS_IN_A_ROW:
            with self._state.lock:
                step = self._plan(key, may_grow=failure is None)
                if not isinstance(step, PolicyStep):
                    outcome = self._finish(key, step, steps_taken > 0, failure is not None)
                    break
                request = self._requests.prepare(key, step)
            steps_taken += max(1, len(step.entries)) if key.startswith(SECURITY_GROUP_KEY) else 1
            try:
                self._send(key, step, request)
            except EvictionUnderWay:
                return Requeue("other groups are being evicted to free quota", 1, polls=False)
            except Problem as problem:
                is_lasting = self._failures.record(key, problem)
                if failure or not is_lasting or step.operation not in _GROWING:
                    raise
                failure, steps_taken = problem, 1  # A refused batch leaves the turn to removals.
        else:
            outcome = Requeue("other groups have their turn", 0, polls=False)
            with self._state.lock:
                self._state.wait_graph.record_progress(key)
        if failure:
            raise failure
        return outcome

    def _plan(self, key: str, may_grow: bool) -> PolicyStep | Blocked | None:
        self._state.wait_graph.end(key)
        step = self._state.step_planner.step_for(key, may_grow)
        if step == PolicyStep(Operation.DELETE):
            group_id = self._state.observed.groups[key].id
            if any(vacate(group_id) for vacate in self._users):
                return BLOCKED_BY_TIME
        return step

    def _send(self, key: str, step: PolicyStep, request: Callable[[], None]) -> None:
        if not key.startswith(SECURITY_GROUP_KEY) or step.operation is Operation.READ:
            request()
        elif step.operation in _GROWING:
            self._send_within_quota(key, step, request)
        else:
            request()
            self._quota_claims.enqueue_first(project_in(key))

    def _send_within_quota(self, key: str, step: PolicyStep, request: Callable[[], None]) -> None:
        try:
            self._quota_claims.require_turn(key, is_new=step.operation is Operation.CREATE)
        except (Problem, EvictionUnderWay):
            if step.operation is Operation.ADD:
                self._requests.cancel(key)
            raise
        try:
            request()
        except Problem as problem:
            if problem.reason in QUOTA_REASONS:
                raise self._evictor.make_room(key, problem) from None
            if not isinstance(problem, Outage):
                self._quota_claims.release(key)
            raise

    def _finish(
        self, key: str, blocked: Blocked | None, has_progressed: bool, has_failed: bool
    ) -> Outcome:
        """End a reconcile that has no step left to take, and enqueue the keys that waited."""
        wait_graph = self._state.wait_graph
        self._state.source_range_guard.touch(key)
        self._state.source_range_guard.settle()
        if not has_failed:
            has_progressed |= key in wait_graph.failed
            self._failures.forget(key)
            self._quota_claims.release(key)
        if has_progressed or blocked is None:
            wait_graph.record_progress(key)
        if blocked is None:
            self._state.step_planner.forget(key)
            return None
        wait_graph.begin(key, blocked.by)
        seconds = SECONDS_UNTIL_RECHECK if blocked.by else 0.5
        return Requeue("another change comes first", seconds, polls=False)
