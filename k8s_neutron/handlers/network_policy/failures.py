"""Decides when a key's failures count, and gives the policies concerned an Event."""

from collections import Counter

from k8s_neutron.cloud.session import CloudError, ProjectUnavailable
from k8s_neutron.handlers.network_policy.priority import Priority, priority_of
from k8s_neutron.handlers.network_policy.state import PolicyState
from k8s_neutron.kube.events import EventRecorder
from k8s_neutron.policy.model import POD_KEY
from k8s_neutron.runtime.outcome import Outage, Problem

_TOLERATED_FAILURES = 2  # So few may be chance, and must cut no traffic.


class FailureTracker:
    """Counts each key's failures in a row. Once they count, other keys stop waiting for it."""

    def __init__(self, state: PolicyState, events: EventRecorder) -> None:
        self.problems: dict[str, Problem] = {}  # The latest of each key whose failures count.
        self._state = state
        self._events = events
        self._counts: Counter[str] = Counter()

    def forget(self, key: str) -> None:
        with self._state.lock:
            self._counts.pop(key, None)
            self.problems.pop(key, None)
            self._state.wait_graph.record_recovery(key)

    def record(self, key: str, problem: Problem) -> bool:
        """Record a failure, and return True if the key's failures count from here on."""
        with self._state.lock:
            self._counts[key] += 1
            if not is_quota_refusal(problem) and self._counts[key] <= _TOLERATED_FAILURES:
                return False
            self._state.wait_graph.record_failure(key, is_refused=not isinstance(problem, Outage))
            self.problems[key] = problem
            self._state.request_report()
            policies = self._state.policies_affected_by(key)
            effect = self._effect_of(key, problem)
        for policy in policies:
            self._events.warn(policy.subject, problem.reason, f"{effect} {problem}")
        return True

    def is_locked_out(self, key: str) -> bool:
        """Return True if the group cannot be changed, since its project refuses the login."""
        return isinstance(self.problems.get(key), ProjectUnavailable)

    def _effect_of(self, key: str, problem: Problem) -> str:
        if isinstance(problem, Outage) or key.startswith(POD_KEY):
            return (
                "The policy is not in force yet. Running pods keep their rules, and new pods wait."
            )
        if priority_of(key, self._state.desired) is Priority.NODE:
            return (
                "The policy's pods are isolated, and on some nodes kubelet's probes cannot reach "
                "them."
            )
        return "The policy's pods are isolated, and lack some of what the policy allows."


def is_quota_refusal(problem: Problem) -> bool:
    """Return True for a refusal for quota, which has changed nothing and will come again."""
    return not isinstance(problem, Outage | CloudError)
