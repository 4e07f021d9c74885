"""Tells the policies, their pods and k8s-neutron status which NetworkPolicies are in force."""

from collections.abc import Iterator
from collections.abc import Set as AbstractSet
from typing import NamedTuple

from k8s_neutron.handlers.network_policy import policy_warnings
from k8s_neutron.handlers.network_policy.failures import FailureTracker
from k8s_neutron.handlers.network_policy.priority import Priority, priority_of
from k8s_neutron.handlers.network_policy.progress import PolicyProgress
from k8s_neutron.handlers.network_policy.state import PolicyState
from k8s_neutron.handlers.network_policy.status_writer import StatusWriter
from k8s_neutron.kube import policy_report
from k8s_neutron.kube.client import Kube
from k8s_neutron.kube.conditions import APPLIED, UNDER_WAY
from k8s_neutron.kube.events import EventRecorder
from k8s_neutron.kube.informer import Informer
from k8s_neutron.kube.pod import Pod
from k8s_neutron.policy.model import POD_KEY
from k8s_neutron.runtime.outcome import Outage, Outcome, Problem, Requeue


class _Cause(NamedTuple):
    """One reason why some policies are not fully in force, and the Event for the pods concerned."""

    policy_uids: list[str]
    problem: Problem
    pods: AbstractSet[str]
    pod_message: str


class PolicyReport:
    """Keeps the ConfigMap of policies that are not in force, and gives their pods an Event."""

    def __init__(
        self,
        state: PolicyState,
        failures: FailureTracker,
        kube: Kube,
        pods: Informer[Pod],
        events: EventRecorder,
        status_writer: StatusWriter,
    ) -> None:
        self._state = state
        self._compiler = state.compiler
        self._failures = failures
        self._kube = kube
        self._pods = pods
        self._events = events
        self._status_writer = status_writer
        self._progress = PolicyProgress(state, failures)
        self._is_known_empty = False

    def reconcile(self) -> Outcome:
        stored = {} if self._is_known_empty else policy_report.read(self._kube)
        # Of several causes the last one wins, so the gravest come last.
        pod_messages: dict[str, dict[str, str]] = {}  # By reason and pod.
        problems: dict[str, Problem] = {}
        with self._state.lock:
            # After a restart, a policy stays listed until its failure recurs or its work is done.
            entries = {uid: text for uid, text in stored.items() if self._has_work_left(uid)}
            for cause in (*self._invalid(), *self._past_a_limit(), *self._failed()):
                problems |= dict.fromkeys(cause.policy_uids, cause.problem)
                messages = pod_messages.setdefault(cause.problem.reason, {})
                messages |= dict.fromkeys(cause.pods, cause.pod_message)
            verdicts = {
                uid: (self._compiler.policies[uid].policy.version, readiness)
                for uid, readiness in self._progress.judge(problems).items()
            }
        self._status_writer.show(verdicts)
        entries |= {uid: f"{problem.reason}: {problem}" for uid, problem in problems.items()}
        for reason, messages in pod_messages.items():
            self._warn_pods(reason, messages)
        self._store(entries, stored)
        if any(readiness == UNDER_WAY for _, readiness in verdicts.values()):
            pause = self._state.pause_before_report(0.5)
            return Requeue("some policies are not in force yet", pause, polls=False)
        if not entries and all(each == APPLIED for _, each in verdicts.values()):
            return None
        pause = self._state.pause_before_report(2)
        return Requeue("some policies are not in force", pause, polls=False)

    def _warn_pods(self, reason: str, messages: dict[str, str]) -> None:
        for identity, message in messages.items():
            if pod := self._pods.get(identity):
                self._events.warn(pod.subject, reason, message)

    def _store(self, entries: dict[str, str], stored: dict[str, str]) -> None:
        uids = sorted(entries)[: policy_report.MOST_POLICIES]
        bounded = {uid: entries[uid][: policy_report.LONGEST_CAUSE] for uid in uids}
        if bounded != stored:
            self._is_known_empty = False
            policy_report.write(self._kube, bounded)
        self._is_known_empty = not bounded

    def _invalid(self) -> Iterator[_Cause]:
        policies = self._compiler.policies
        for uid, normalized in policies.items():
            if omission := normalized.policy.omission:
                yield _Cause([uid], Problem(*omission), frozenset(), "")
        for uid in sorted(uid for uid in policies if policies[uid].policy.error):
            problem = policy_warnings.invalid_policy(policies[uid].policy)
            yield _Cause([uid], problem, self._compiler.selected_by.to(uid), str(problem))

    def _past_a_limit(self) -> Iterator[_Cause]:
        compiler = self._compiler
        limited_policies = compiler.admission.limited_policies()
        for limited in sorted(limited_policies, key=lambda found: (found.is_refused, found.uid)):
            policy = compiler.policies[limited.uid].policy
            if limited.is_refused:
                problem = policy_warnings.refused_policy(policy, limited.cause)
            else:
                problem = policy_warnings.incomplete_policy(policy, limited.cause, compiler.network)
            yield _Cause([limited.uid], problem, limited.pods, str(problem))

    def _failed(self) -> Iterator[_Cause]:
        """Yield the requests that keep failing, those for the highest priority last."""
        state, problems = self._state, self._failures.problems
        for key in sorted(problems, key=lambda key: (priority_of(key, state.desired), key)):
            problem, pods = problems[key], state.pods_affected_by(key)
            if not pods:
                continue
            uids = [policy.uid for policy in state.policies_affected_by(key)]
            if isinstance(problem, Outage):  # An Event for every pod would only add load.
                yield _Cause(uids, problem, frozenset(), "")
            else:
                yield _Cause(uids, problem, pods, f"{self._effect_on_pods(key)} {problem}")

    def _effect_on_pods(self, key: str) -> str:
        if key.startswith(POD_KEY):
            return "The pod's port cannot get the security groups of its NetworkPolicies."
        desired = self._state.desired
        if priority_of(key, desired) is Priority.NODE:
            return "kubelet's probes cannot reach the pod: its node's security group is missing."
        name = f"k8s-neutron-{desired.name_of(key)}"
        return f"Some of the pod's allowed traffic is dropped, since {name} is incomplete."

    def _has_work_left(self, uid: str) -> bool:
        """Return True if Neutron lacks part of the policy's groups, or of its pods' shared ones."""
        return any(map(self._state.has_work, self._progress.groups_of(uid)))
