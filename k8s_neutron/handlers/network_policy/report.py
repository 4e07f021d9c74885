"""Tells pods, and k8s-neutron status, which NetworkPolicies are not fully in force."""

from collections.abc import Iterator

from k8s_neutron.handlers.network_policy.failures import FailureTracker
from k8s_neutron.handlers.network_policy.priority import Priority, priority_of
from k8s_neutron.handlers.network_policy.state import PolicyState
from k8s_neutron.kube import policy_report
from k8s_neutron.kube.client import Kube
from k8s_neutron.kube.events import EventRecorder
from k8s_neutron.kube.informer import Informer
from k8s_neutron.kube.pod import Pod
from k8s_neutron.policy.model import POD_KEY
from k8s_neutron.runtime.outcome import Outage, Outcome, Problem, Requeue

_TOO_LARGE = "PolicyTooLarge: It needs too many rules, so some of its peers are not admitted."


class PolicyReport:
    """Keeps the ConfigMap of policies that are not in force, and gives their pods an Event."""

    def __init__(
        self,
        state: PolicyState,
        failures: FailureTracker,
        kube: Kube,
        pods: Informer[Pod],
        events: EventRecorder,
    ) -> None:
        self._state = state
        self._failures = failures
        self._kube = kube
        self._pods = pods
        self._events = events
        self._is_known_empty = False

    def reconcile(self) -> Outcome:
        stored = {} if self._is_known_empty else policy_report.read(self._kube)
        with self._state.lock:
            # After a restart, a policy stays listed until its failure recurs or its work is done.
            causes = {uid: cause for uid, cause in stored.items() if self._has_work_left(uid)}
            causes |= dict.fromkeys(self._too_large(), _TOO_LARGE)
            of_policies, of_pods = self._failed()
        causes |= of_policies
        for identity, problem in of_pods.items():
            if pod := self._pods.get(identity):
                self._events.warn(pod.subject, problem.reason, str(problem))
        listed = sorted(causes)[: policy_report.MOST_POLICIES]
        causes = {uid: causes[uid][: policy_report.LONGEST_CAUSE] for uid in listed}
        if causes != stored:
            self._is_known_empty = False
            policy_report.write(self._kube, causes)
        self._is_known_empty = not causes
        return Requeue("some policies are not in force", 2, polls=False) if causes else None

    def _failed(self) -> tuple[dict[str, str], dict[str, Problem]]:
        """Return the cause for each policy, and the Event for each pod. The gravest one wins."""
        state, problems = self._state, self._failures.problems
        of_policies: dict[str, str] = {}
        of_pods: dict[str, Problem] = {}
        for key in sorted(problems, key=lambda key: (priority_of(key, state.desired), key)):
            problem, pods = problems[key], state.pods_behind(key)
            if not pods:
                continue
            cause = f"{problem.reason}: {problem}"
            of_policies.update((policy.uid, cause) for policy in state.policies_behind(key))
            if not isinstance(problem, Outage):  # An Event for every pod would only add load.
                told = Problem(problem.reason, f"{self._effect_on_pods(key)} {problem}")
                of_pods |= dict.fromkeys(pods, told)
        return of_policies, of_pods

    def _effect_on_pods(self, key: str) -> str:
        if key.startswith(POD_KEY):
            return "Its port cannot get the security groups of its NetworkPolicies."
        desired = self._state.desired
        if priority_of(key, desired) is Priority.NODE:
            return "kubelet's probes cannot reach it, since its node's security group is missing."
        needed = desired.security_groups.get(key) or desired.address_groups[key]
        return f"Some of its allowed traffic is dropped: k8s-neutron-{needed.name} is incomplete."

    def _too_large(self) -> Iterator[str]:
        desired = self._state.desired
        for key, group in desired.security_groups.items():
            if group.is_cut_short and desired.attached.to(key):
                yield from self._state.compiler.policy_of.of(key)

    def _has_work_left(self, uid: str) -> bool:
        observed, desired = self._state.observed, self._state.desired
        pods = self._state.compiler.selected_by.to(uid)
        groups = set[str]().union(*map(desired.attached.of, pods))
        own = {key for key in groups if self._state.compiler.policy_of.of(key) <= {uid}}
        keys = own.union(*map(desired.remotes.of, own))
        return any(key in observed.diffs or not observed.is_usable(key) for key in keys)
