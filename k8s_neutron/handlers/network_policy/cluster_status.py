"""Keeps the condition Ready of each ClusterNetworkPolicy, and gives the policy its Events."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from k8s_neutron.controller.context import Context
from k8s_neutron.handlers.network_policy.failures import FailureTracker
from k8s_neutron.handlers.network_policy.state import PolicyState
from k8s_neutron.kube.client import Json, KubeError
from k8s_neutron.kube.cluster_policy import CLUSTER_POLICIES_BY_UID, ClusterPolicy
from k8s_neutron.kube.conditions import APPLIED, READY, UNDER_WAY, Readiness, ready_condition
from k8s_neutron.kube.custom_informer import read_if_defined
from k8s_neutron.kube.informer import Kind
from k8s_neutron.policy import limits
from k8s_neutron.policy.model import POD_KEY
from k8s_neutron.runtime.outcome import Outcome, Requeue
from k8s_neutron.runtime.reasons import Reason

_RAW: Kind[Json] = Kind(CLUSTER_POLICIES_BY_UID.path, dict, lambda raw: raw["metadata"]["uid"])


@dataclass
class _Version:
    """One generation of a policy, with the keys whose work was undone when it was compiled."""

    generation: int
    awaited: set[str]
    written: Readiness | None = None


class ClusterStatus:
    """A version is in force once its own work is done, so pods that keep coming do not delay it."""

    def __init__(self, context: Context, state: PolicyState, failures: FailureTracker) -> None:
        self._context = context
        self._state = state
        self._compiler = state.compiler
        self._failures = failures
        self._versions: dict[str, _Version] = {}

    def reconcile(self) -> Outcome:
        with self._state.lock:
            policies = self._compiler.subjects.policies
            self._versions = {uid: self._version_of(policy) for uid, policy in policies.items()}
            verdicts = [(policy, self._judge(policy)) for policy in policies.values()]
        for policy, verdict in verdicts:
            if verdict not in (APPLIED, UNDER_WAY):
                self._context.events.warn(policy.subject, verdict.reason, verdict.message)
        if due := [each for each in verdicts if each[1] != self._versions[each[0].uid].written]:
            listed, _ = read_if_defined(self._context.kube, _RAW)
            for policy, verdict in due:
                if policy.uid in listed and self._write(policy, verdict, listed[policy.uid]):
                    self._versions[policy.uid].written = verdict
        if any(each.awaited or not each.written for each in self._versions.values()):
            pause = self._state.pause_before_report(0.5)
            return Requeue("some cluster-wide policies are not in force yet", pause, polls=False)
        is_at_rest = all(verdict == APPLIED for _, verdict in verdicts)
        return None if is_at_rest else Requeue("a cause may end", 5, polls=False)

    def _version_of(self, policy: ClusterPolicy) -> _Version:
        known = self._versions.get(policy.uid)
        if known and known.generation == policy.generation:
            return replace(known, awaited=set(filter(self._state.has_work, known.awaited)))
        # An edit also changes the groups of other policies, and of pods that it selects no more.
        return _Version(policy.generation, self._state.keys_with_work())

    def _judge(self, policy: ClusterPolicy) -> Readiness:
        pods = self._compiler.subjects.selected_by.to(policy.uid)
        for key, problem in sorted(self._failures.problems.items()):
            if not pods.isdisjoint(self._state.pods_affected_by(key)):
                return Readiness(problem.reason, f"The policy is not fully in force. {problem}")
        # A failure that does not concern the policy's pods must not hold the policy up.
        awaited = self._versions[policy.uid].awaited
        awaited -= {key for key in awaited if self._is_stuck_elsewhere(key, policy)}
        if awaited:
            return UNDER_WAY
        if policy.not_honoured:
            return Readiness(Reason.FIELD_NOT_HONOURED, " ".join(policy.not_honoured))
        for cause in self._limits_reached(policy):
            return Readiness(
                Reason.POLICY_TOO_LARGE, f"The pods get less than is allowed, since {cause}"
            )
        return APPLIED

    def _is_stuck_elsewhere(self, key: str, policy: ClusterPolicy) -> bool:
        if not self._state.wait_graph.is_futile("", key):
            return False
        return key.removeprefix(POD_KEY) not in self._compiler.subjects.selected_by.to(policy.uid)

    def _limits_reached(self, policy: ClusterPolicy) -> Iterator[str]:
        compiler = self._compiler
        for key, spec in compiler.cluster_groups.specs.items():
            if (
                compiler.desired.security_groups[key].is_cut_short
                and policy.uid in spec.policy_uids
            ):
                yield limits.too_large_for_a_group(spec.name, compiler.network.has_address_groups)
        for namespace in compiler.subjects.namespaces_past_limit(policy.uid):
            yield limits.too_many_numberings_in(namespace)

    def _write(self, policy: ClusterPolicy, verdict: Readiness, raw: Json) -> bool:
        """Return False if the policy has changed meanwhile. Others' conditions stay."""
        status = raw.get("status") or {}
        before = ready_condition(status)
        if verdict == UNDER_WAY and before.get("observedGeneration") == policy.generation:
            return True  # After a restart, the former leader's verdict stands until there is one.
        condition = verdict.condition(before, policy.generation, self._context.wall_clock())
        if condition == before:
            return True
        others = [each for each in status.get("conditions") or () if each.get("type") != READY]
        metadata = {"resourceVersion": raw["metadata"]["resourceVersion"]}
        try:
            change = {"metadata": metadata, "status": {"conditions": [*others, condition]}}
            self._context.kube.patch(f"{policy.path}/status", change)
        except KubeError as error:
            if error.status in (404, 409):
                return False
            raise
        return True
