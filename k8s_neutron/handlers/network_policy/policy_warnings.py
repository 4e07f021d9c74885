"""Gives a policy the Events for what it asks and does not get, although no request has failed."""

from collections.abc import Callable

from k8s_neutron.controller.unknown_keys import UnknownKeyWarner
from k8s_neutron.handlers.network_policy.state import PolicyState
from k8s_neutron.kube.events import EventRecorder
from k8s_neutron.kube.network_policy import EGRESS, NetworkPolicy
from k8s_neutron.kube.pod import Pod
from k8s_neutron.policy.blocks import shuts_out_amphorae
from k8s_neutron.policy.model import NetworkFacts
from k8s_neutron.policy.normalized_policy import NormalizedPolicy
from k8s_neutron.policy.ranges import Ranges
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.reasons import Reason


def invalid_policy(policy: NetworkPolicy) -> Problem:
    """Return the Event for a policy that cannot be interpreted, and for its pods."""
    effect = f"The policy {policy.full_name} isolates its pods and allows nothing"
    return Problem(Reason.POLICY_INVALID, f"{effect}, since {policy.error}. Correct the policy.")


def refused_policy(policy: NetworkPolicy, cause: str) -> Problem:
    """Return the Event for a policy that is past a limit and gets no rules, and for its pods."""
    effect = f"The policy {policy.full_name} isolates its pods and allows nothing"
    return Problem(Reason.POLICY_TOO_LARGE, f"{effect}, since {cause}")


def incomplete_policy(policy: NetworkPolicy, cause: str, network: NetworkFacts) -> Problem:
    """Return the Event for a policy that gets only some of its rules, and for its pods."""
    message = f"The policy {policy.full_name} allows less than it says, since {cause}"
    if not network.has_address_groups:
        message += " Each peer pod needs rules without [neutron_defaults] use_address_groups."
    return Problem(Reason.POLICY_TOO_LARGE, message)


def _allows_all_egress(normalized: NormalizedPolicy) -> bool:
    return any(
        (direction, ports.protocol) == (EGRESS, None)
        and isinstance(remote, Ranges)
        and remote.whole_families().spans
        for direction, remote, ports, _ in normalized.grants
    )


class PolicyWarnings:
    """Warns of a policy that is invalid, is past a limit, or does not work through a Service."""

    def __init__(
        self,
        state: PolicyState,
        events: EventRecorder,
        unknown_keys: UnknownKeyWarner,
        refresh_limits: Callable[[str], None],
    ) -> None:
        self._state = state
        self._compiler = state.compiler
        self._events = events
        self._unknown_keys = unknown_keys
        self._refresh_limits = refresh_limits

    def reconcile(self, uid: str) -> None:
        admission = self._compiler.admission
        with self._state.lock:
            is_limited = admission.refusal_of(uid) or admission.shortfall_of(uid)
            known = self._compiler.policies.get(uid)
        if known and is_limited:  # The operator may have raised the quota since the last resync.
            self._refresh_limits(known.policy.namespace)
        with self._state.lock:
            normalized = self._compiler.policies.get(uid)
            refusal, shortfall = admission.refusal_of(uid), admission.shortfall_of(uid)
            pods = self._pods_cut_off_from_services(uid)
        if normalized is None:
            return
        policy, network = normalized.policy, self._compiler.network
        if policy.error:
            self._warn(policy, invalid_policy(policy))
        if policy.omission:
            self._warn(policy, Problem(*policy.omission))
        self._unknown_keys.warn(policy)
        if refusal:
            self._warn(policy, refused_policy(policy, refusal))
        elif shortfall:
            self._warn(policy, incomplete_policy(policy, shortfall, network))
        if shuts_out_amphorae(normalized.grants, network):
            message = (
                "An ingress ipBlock covers service_subnet, yet does not admit the amphorae there, "
                "since they pass on what any client sends. To admit every client of the pods' load "
                "balancers, add an ipBlock of service_subnet or of a part of it."
            )
            self._warn(policy, Problem(Reason.FIELD_NOT_HONOURED, message))
        for pod in pods:
            message = (
                f"The pod cannot use cluster IPs, since its runtime class {pod.runtime_class} "
                "avoids the pod's Service table and a NetworkPolicy limits its egress. Call "
                "backends through a headless Service, or allow all egress."
            )
            self._events.warn(pod.subject, Reason.CLUSTER_IPS_UNREACHABLE, message)

    def _pods_cut_off_from_services(self, uid: str) -> list[Pod]:
        """Return the policy's pods that need load balancers, and may not send to them."""
        compiler, pods = self._compiler, self._state.pods_without_table
        return [
            pods[identity]
            for identity in pods.keys() & compiler.selected_by.to(uid)
            if EGRESS in compiler.desired.ports[identity].isolated
            and not any(
                _allows_all_egress(compiler.policies[other])
                for other in compiler.selected_by.of(identity)
            )
        ]

    def _warn(self, policy: NetworkPolicy, problem: Problem) -> None:
        self._events.warn(policy.subject, problem.reason, str(problem))
