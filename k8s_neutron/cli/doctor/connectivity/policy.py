"""Checks that a NetworkPolicy blocks one pod, while it admits another on the same path.

Two peers on one node call a server all the time, and each is ready while its calls are answered.
Both must pass before the policy exists and after it has gone, so a dead path, a dead server or
a kubelet that has stopped reporting cannot look like a policy that works.
"""

import logging
from collections.abc import Mapping, Set

from k8s_neutron.cli.doctor.connectivity import manifests, traffic
from k8s_neutron.cli.doctor.connectivity.manifests import POLICY, PodMaker, peer_container
from k8s_neutron.cli.doctor.connectivity.namespace import ProbeNamespace
from k8s_neutron.cli.doctor.connectivity.pods import ProbePod, read_pods, why_not_running
from k8s_neutron.cli.doctor.connectivity.probes import SERVER_PORT
from k8s_neutron.cli.doctor.connectivity.timer import RunTimer
from k8s_neutron.cli.doctor.connectivity.traffic import Observations
from k8s_neutron.cli.doctor.findings import FAIL, OK, SKIP, Finding, Findings

LOG = logging.getLogger(__name__)

ALLOWED, DENIED = "allowed", "denied"

_STEP_SHARE = 0.2  # Of --timeout.
# If both peers are cut off at once, the second turns unready within a period and a timeout.
_HOLD_SECONDS = 2 * manifests.PEER_PROBE_SECONDS + 1


class PolicyTrial:
    """Takes the peers through the three states: without the policy, with it, and without it."""

    def __init__(
        self, namespace: ProbeNamespace, maker: PodMaker, timer: RunTimer, seen: Observations
    ) -> None:
        self._namespace = namespace
        self._maker = maker
        self._timer = timer
        self._seen = seen
        self._families: Set[int] = set()
        self._pods: Mapping[str, ProbePod] = {}

    def check(self) -> Findings:
        seen = self._seen
        nodes = list(seen.servers)
        source, target = nodes[0], nodes[-1]
        addresses = {
            probe.family: probe.address
            for probe in seen.planned
            if probe.check in (traffic.SAME_NODE, traffic.CROSS_NODE)
            and (probe.source, probe.node) == (source, target)
            and seen.has_answered(probe)
        }
        self._families = addresses.keys()
        if untried := set(seen.families) - self._families:
            message = f"{_named(untried)} does not pass from {source} to {target} without a policy"
            yield Finding(SKIP, f"{message}, so a block would prove nothing.")
        if addresses:
            LOG.info("Trying a NetworkPolicy.")
            for name in (ALLOWED, DENIED):
                self._namespace.add("pods", self._maker.peer(name, source, [*addresses.values()]))
            yield self._try_policy(seen.servers[target].pod.name)

    def _try_policy(self, server: str) -> Finding:
        namespace, families = self._namespace, self._families
        if not self._await(denied=families):
            return self._failure("Even without a policy, new pods do not reach the server.", server)
        namespace.add("networkpolicies", manifests.policy(server, ALLOWED))
        created_at = self._timer.clock()
        if not self._await(denied=set(), hold=_HOLD_SECONDS):
            return self._failure_under_policy(server, round(self._timer.clock() - created_at))
        namespace.kube.delete(f"{namespace.path('networkpolicies')}/{POLICY}")
        if not self._await(denied=families):
            return self._failure(
                "A pod stays blocked after the policy's deletion. The controller or Neutron may "
                "be slow or down: see k8s-neutron status.",
                server,
            )
        return Finding(
            OK,
            f"A policy blocks one pod and admits another, in {_named(families)}. "
            "Both pass before and after the policy.",
        )

    def _await(self, denied: Set[int], hold: float = 0) -> bool:
        """Wait until the allowed peer passes, and the denied peer in just these families."""
        since: float | None = None

        def has_held() -> bool:
            nonlocal since
            earlier, since = since, None  # A look that fails starts the count anew.
            self._pods = read_pods(self._namespace)
            peers = [self._pods.get(name) for name in (ALLOWED, DENIED)]
            if any(peer is None or peer.is_over for peer in peers):
                return True
            if (self._passing(ALLOWED), self._passing(DENIED)) != (self._families, denied):
                return False
            since = self._timer.clock() if earlier is None else earlier
            return self._timer.clock() - since >= hold

        return self._timer.wait(has_held, _STEP_SHARE) and since is not None

    def _passing(self, name: str) -> set[int]:
        ready = self._pods[name].ready if name in self._pods else frozenset()
        return {family for family in self._families if peer_container(family) in ready}

    def _failure_under_policy(self, server: str, seconds: int) -> Finding:
        event = self._namespace.latest_warning(POLICY)
        if leaking := self._passing(DENIED):
            likely = (
                "The controller or Neutron may be slow or down. If trace says blocked, the cloud "
                "does not enforce security groups. If use_address_groups is on, turn it off."
            )
            message = (
                f"A policy does not block {_named(leaking)} after {seconds} s. {event or likely}"
            )
            return self._failure(message, server, DENIED, min(leaking))
        if cut := self._families - self._passing(ALLOWED):
            likely = "The cloud may not enforce the policy's rules as Neutron stores them."
            message = f"A policy also blocks {_named(cut)} from the pod that it admits."
            return self._failure(f"{message} {event or likely}", server, ALLOWED, min(cut))
        message = f"The policy's effect is not steady after {seconds} s. Raise --timeout."
        return self._failure(message, server)

    def _failure(self, message: str, server: str, peer: str = DENIED, family: int = 0) -> Finding:
        """Return a failure with this message, unless a peer that does not run is the cause."""
        for name in (ALLOWED, DENIED):
            if not (found := self._pods.get(name)) or not found.is_running:
                return Finding(FAIL, why_not_running(self._namespace, name, found))
        flags = ["--family", str(family)] if family else []
        hint = self._namespace.trace_hint(peer, f"pod/{server}:{SERVER_PORT}", *flags)
        return Finding(FAIL, f"{message} {hint}")


def _named(families: Set[int]) -> str:
    return " and ".join(f"IPv{family}" for family in sorted(families))
