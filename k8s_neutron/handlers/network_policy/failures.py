"""When a key's failures count, and what the policies behind it are told."""

from collections import Counter

from k8s_neutron.cloud.session import CloudError
from k8s_neutron.handlers.network_policy.priority import Priority, priority_of
from k8s_neutron.handlers.network_policy.state import PolicyState
from k8s_neutron.kube.events import EventRecorder
from k8s_neutron.policy.model import POD_KEY
from k8s_neutron.runtime.outcome import Outage, Problem

_FAILURES_BY_CHANCE = 2  # So few cut no traffic.


class FailureTracker:
    def __init__(self, state: PolicyState, events: EventRecorder) -> None:
        self._state = state
        self._events = events
        self._counts: Counter[str] = Counter()
        self.problems: dict[str, Problem] = {}  # The latest of each key whose failures count.

    def forget(self, key: str) -> None:
        with self._state.lock:
            self._counts.pop(key, None)
            self.problems.pop(key, None)
            self._state.wait_graph.has_recovered(key)

    def count(self, key: str, problem: Problem) -> bool:
        """Returns whether it is past being chance."""
        with self._state.lock:
            self._counts[key] += 1
            if not is_quota(problem) and self._counts[key] <= _FAILURES_BY_CHANCE:
                return False
            self._state.wait_graph.has_failed(key, is_refused=not isinstance(problem, Outage))
            self.problems[key] = problem
            self._state.request_report()
            policies = self._state.policies_affected_by(key)
            is_of_node = priority_of(key, self._state.desired) is Priority.NODE
        if isinstance(problem, Outage) or key.startswith(POD_KEY):
            effect = "It is not in force yet. Running pods keep their rules, and new ones wait."
        elif is_of_node:
            effect = "Its pods are isolated, and on some nodes kubelet's probes cannot reach them."
        else:
            effect = "Its pods are isolated, and lack some of what it allows."
        for policy in policies:
            self._events.warn(policy.subject, problem.reason, f"{effect} {problem}")
        return True


def is_quota(problem: Problem) -> bool:
    """Such a refusal leaves no doubt about what Neutron has, and comes again."""
    return not isinstance(problem, Outage | CloudError)
