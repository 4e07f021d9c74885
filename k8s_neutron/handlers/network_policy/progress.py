"""Follows each version of a NetworkPolicy until Neutron has all of it. No I/O."""

from collections.abc import Mapping
from dataclasses import dataclass

from k8s_neutron.handlers.network_policy.failures import FailureTracker
from k8s_neutron.handlers.network_policy.state import PolicyState
from k8s_neutron.kube.conditions import APPLIED, UNDER_WAY, Readiness
from k8s_neutron.kube.network_policy import NetworkPolicy
from k8s_neutron.policy.model import POD_KEY
from k8s_neutron.policy.policy_group import policy_uid_in
from k8s_neutron.runtime.outcome import Problem


@dataclass
class _Awaited:
    """A policy as it was compiled, and those of its keys that have had work to do ever since."""

    policy: NetworkPolicy
    keys: set[str]


class PolicyProgress:
    """A version is in force once its own work is done, so pods that keep coming do not delay it.

    The methods need the state's lock.
    """

    def __init__(self, state: PolicyState, failures: FailureTracker) -> None:
        self._state = state
        self._compiler = state.compiler
        self._failures = failures
        self._awaited: dict[str, _Awaited] = {}

    def judge(self, causes: Mapping[str, Problem]) -> dict[str, Readiness]:
        """Return each policy's verdict by its UID. causes has those that are known to fail."""
        before, self._awaited, verdicts = self._awaited, {}, {}
        former_pods = self._unsettled_pods_by_policy()
        stuck_pods = self._stuck_pods()
        for uid, normalized in self._compiler.policies.items():
            if cause := causes.get(uid):
                verdicts[uid] = Readiness(cause.reason, str(cause))
                continue
            known = before.get(uid)
            if known and known.policy == normalized.policy:
                keys = known.keys
            else:
                pods = self._compiler.selected_by.to(uid) | former_pods.get(uid, set())
                keys = self.groups_of(uid).union(POD_KEY + identity for identity in pods)
            keys = set(filter(self._state.has_work, keys))
            self._awaited[uid] = _Awaited(normalized.policy, keys)
            if stuck := keys & stuck_pods.keys():
                problem = stuck_pods[min(stuck)]
                message = f"A port of the policy's pods waits for another group. {problem}"
                verdicts[uid] = Readiness(problem.reason, message)
            else:
                verdicts[uid] = UNDER_WAY if keys else APPLIED
        return verdicts

    def groups_of(self, uid: str) -> set[str]:
        """Return the keys of the policy's groups, and of its pods' shared ones."""
        compiler, desired = self._compiler, self._state.desired
        of_pods = set[str]().union(*map(desired.attached.of, compiler.selected_by.to(uid)))
        groups = {key for key in of_pods if compiler.policy_of.of(key) <= {uid}}
        return groups.union(*map(desired.remotes.of, groups))

    def _unsettled_pods_by_policy(self) -> dict[str, set[str]]:
        """Return the pods that have yet to lose a policy's group, which it may select no more."""
        observed, pods = self._state.observed, dict[str, set[str]]()
        for identity in observed.unsettled:
            for key in observed.groups_to_detach.of(identity):
                pods.setdefault(policy_uid_in(key), set()).add(identity)
        return pods

    def _stuck_pods(self) -> dict[str, Problem]:
        """Return, by a pod's key, a failure that its port may be waiting for."""
        return {
            POD_KEY + identity: problem
            for key, problem in sorted(self._failures.problems.items())
            for identity in self._state.pods_affected_by(key)
        }
