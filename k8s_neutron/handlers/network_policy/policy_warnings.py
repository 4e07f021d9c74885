"""Events for what a policy asks and does not get, although nothing has failed."""

from collections.abc import Callable, Mapping

from k8s_neutron.handlers.network_policy.state import PolicyState
from k8s_neutron.handlers.network_policy.step_planner import MIXED_GRACE_SECONDS
from k8s_neutron.kube.events import EventRecorder
from k8s_neutron.kube.network_policy import INGRESS
from k8s_neutron.runtime.outcome import Outcome, Requeue
from k8s_neutron.runtime.reasons import Reason

_MOST_NAMED = 5


class PolicyWarnings:
    def __init__(
        self,
        state: PolicyState,
        events: EventRecorder,
        service_names: Mapping[str, str],
        refresh_limits: Callable[[], None],
        clock: Callable[[], float],
    ) -> None:
        self._state = state
        self._events = events
        self._service_names = service_names
        self.is_behind_proxy = False
        self._refresh_limits = refresh_limits
        self._clock = clock
        self._closed_since: dict[str, float] = {}

    def give(self, uid: str) -> Outcome:
        compiler = self._state.compiler
        with self._state.lock:
            is_limited = compiler.admission.refusal_of(uid) or compiler.admission.shortfall_of(uid)
        if is_limited:  # The operator may have raised the quota since the last sweep.
            self._refresh_limits()
        with self._state.lock:
            normalized = compiler.policies.get(uid)
            closed = [
                f"{self._service_names.get(owner, front.address)}:{front.port}"
                for front in compiler.closed_fronts(uid)
                for owner in compiler.fronts.owners.to(front)
            ]
            refusal = compiler.admission.refusal_of(uid)
            shortfall = compiler.admission.shortfall_of(uid)
        if not closed:
            self._closed_since.pop(uid, None)
        if normalized is None:
            return None
        policy = normalized.policy
        if policy.error:
            said = f"It isolates its pods and allows nothing, since {policy.error}. Correct that."
            self._events.warn(policy.subject, Reason.POLICY_INVALID, said)
        if refusal:
            said = f"The policy isolates its pods and allows nothing, since {refusal}"
            self._events.warn(policy.subject, Reason.POLICY_TOO_LARGE, said)
        elif shortfall:
            said = f"The policy allows less than it says, since {shortfall}"
            if not compiler.network.has_address_groups:
                said += " Each peer pod needs rules without [neutron_defaults] use_address_groups."
            self._events.warn(policy.subject, Reason.POLICY_TOO_LARGE, said)
        if self.is_behind_proxy and any(e.peers and e.direction == INGRESS for e in policy.clauses):
            flaw = "Through a Service, pods see the amphora's address, which no selector matches."
            fix = "An ipBlock of service_subnet admits every client of that Service."
            self._events.warn(policy.subject, Reason.FIELD_NOT_HONOURED, f"{flaw} {fix}")
        if closed:
            since = self._closed_since.setdefault(uid, self._clock())
            if (left := since + MIXED_GRACE_SECONDS - self._clock()) > 0:
                return Requeue("a load balancer may be about to drop a backend", left, polls=False)
            names = ", ".join(sorted(set(closed))[:_MOST_NAMED])
            flaw = f"Its pods cannot use the cluster IP of {names}: it allows only some backends,"
            fix = "and first packets would reach the others. Allow them all, or split the Service."
            self._events.warn(policy.subject, Reason.SERVICE_CLOSED, f"{flaw} {fix}")
        return None
