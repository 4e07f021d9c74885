"""What policies ask of a pod's life: isolation before its start, and no trace after its end."""

from collections.abc import Callable, Sequence

from k8s_neutron.cloud.neutron.ports import Port, PortSecurity
from k8s_neutron.cloud.owner_keys import project_in
from k8s_neutron.controller.namespace_offers import NamespaceOffers
from k8s_neutron.handlers.network_policy.failures import FailureTracker
from k8s_neutron.handlers.network_policy.inputs import PolicyInputs
from k8s_neutron.handlers.network_policy.live_policies import LivePolicies, selecting
from k8s_neutron.handlers.network_policy.observed_state import cidr_of
from k8s_neutron.handlers.network_policy.state import PolicyState
from k8s_neutron.handlers.network_policy.wait_graph import Blocked
from k8s_neutron.kube.client import Kube
from k8s_neutron.kube.events import EventRecorder
from k8s_neutron.kube.informer import Informer
from k8s_neutron.kube.pod import Pod, is_starting
from k8s_neutron.policy import supporting_groups
from k8s_neutron.policy.ranges import Ranges, host_cidr
from k8s_neutron.policy.supporting_groups import ISOLATED_PEERS_KEYS
from k8s_neutron.runtime.outcome import Requeue
from k8s_neutron.runtime.reasons import Reason

_GROUPS_NOT_READY = "the security groups of its policies are not ready"
_SECONDS_BEFORE_EVENT = 20


class PodIsolation:
    """The pod handler's view of the policies. That handler reports each pod's port here."""

    def __init__(
        self,
        kube: Kube,
        pods: Informer[Pod],
        state: PolicyState,
        inputs: PolicyInputs,
        failures: FailureTracker,
        events: EventRecorder,
        clock: Callable[[], float],
    ) -> None:
        self._live = LivePolicies(kube)
        self._pods = pods
        self._state = state
        self._desired = state.desired
        self._observed = state.observed
        self._inputs = inputs
        self._failures = failures
        self._events = events
        self._clock = clock
        self._waiting_since: dict[str, float] = {}
        self._arrived_at: dict[str, int] = {}  # When the watch showed each pod that has to start.

    def group_offers(self, pod: Pod) -> NamespaceOffers:
        return self._inputs.group_offers(pod)

    def observe_pod(self, identity: str, pod: Pod | None) -> None:
        """Take a pod's change from the watch."""
        if pod and pod.needs_port and not pod.vif_annotation:
            self._arrived_at[identity] = self._live.next_moment()
        else:
            self._arrived_at.pop(identity, None)
        self._inputs.set_pod(identity, pod)

    def observe_port(self, identity: str, port: Port | None, is_stripped: bool = False) -> None:
        """Record a pod's port. A stripped port was created isolated, without the usual groups."""
        with self._state.lock:
            self._inputs.set_port(identity, self._pods.get(identity), port, is_stripped)

    def observe_cached_ports(self, identity: str, ports: Sequence[Port]) -> None:
        """Record the port that a pod runs on at the start, or else its oldest.

        If the pod has several ports, the pod handler reports later which of them stays.
        """
        pod = self._pods.get(identity)
        for port in ports:
            if pod and any(address in pod.addresses for _, address in port.addresses):
                self.observe_port(identity, port)
                return
        self.observe_port(identity, ports[0] if ports else None)

    def is_port_observed(self, port: Port) -> bool:
        observed_port = self._observed.ports.get(port.owner)
        return observed_port is not None and observed_port.matches(port)

    def security_for_new_port(self, pod: Pod) -> PortSecurity | Requeue | None:
        """Return the groups for a pod's new port, or None if the usual groups will do.

        A warm port carries packets at once, so it must not need other groups a moment later.
        """
        if isinstance(wait := self._plan_new_port(pod), Requeue):
            return wait
        # Any list since the pod's arrival has the policies that came before the pod.
        arrived_at = self._arrived_at.get(pod.identity)
        if arrived_at and self._is_watch_current(pod, arrived_at):
            return self._plan_new_port(pod)
        return self._await_watch(pod) or self._plan_new_port(pod)

    def security_without_policy(self, project: str) -> PortSecurity | None:
        """Return what security_for_new_port gives any pod that no policy selects.

        In a tenant project, None means that the groups are not ready.
        """
        observed = self._observed
        with self._state.lock:
            if project:
                network = self._state.compiler.network
                copies = supporting_groups.copies_of_pod_groups(project, frozenset(), network)
                is_ready = all(map(self._is_complete, copies))
                return PortSecurity(frozenset(observed.ids_of(copies))) if is_ready else None
            if not (keys := ISOLATED_PEERS_KEYS & self._desired.security_groups.keys()):
                return None
            safe = [
                key for key in keys if observed.is_usable(key) and not observed.diff_of(key).excess
            ]
            return PortSecurity(observed.other_groups.pod_group_ids | observed.ids_of(safe))

    def await_isolation(self, pod: Pod) -> Requeue | None:
        """Return a Requeue until the pod's port is isolated, and may go into its VIF annotation.

        The API server is asked only once nothing else is in the way.
        """
        if wait := self._await_groups(pod) or self._await_watch(pod) or self._await_groups(pod):
            return wait
        self._waiting_since.pop(pod.identity, None)
        return None

    def is_selected(self, pod: Pod) -> bool:
        """Return True if a policy isolates the pod in any direction."""
        with self._state.lock:
            desired_port = self._desired.ports.get(pod.identity)
            return bool(desired_port and desired_port.isolated)

    def dropped_groups(self, pod: Pod) -> tuple[frozenset[str], frozenset[str]]:
        """Return the pod's isolated directions, and the chosen groups that isolation takes away."""
        with self._state.lock:
            desired_port = self._desired.ports.get(pod.identity)
            if desired_port is None or not desired_port.isolated:
                return frozenset(), frozenset()
            chosen = self._observed.chosen_group_ids.get(pod.identity, frozenset())
            return desired_port.isolated, chosen - self._observed.group_ids(pod.identity, None, ())

    def revoke_addresses(self, port: Port) -> bool:
        """Have the port's addresses removed from all rules. Return True while some remain.

        The port must not be deleted before that, since the next holder of an address would get
        what this port was allowed.
        """
        cidrs = {host_cidr(address) for _, address in port.addresses}
        with self._state.lock:
            revoked = self._observed.revoked_cidrs
            groups_with_address = [
                key for key in self._groups_yet_to_lose(cidrs) if self._may_hold_up(key, port)
            ]
            if not groups_with_address:
                revoked.difference_update(cidrs)
                return False
            if not cidrs <= revoked:
                revoked.update(cidrs)
                for key in groups_with_address:
                    self._state.enqueue(key)
            return True

    def forget(self, identity: str) -> None:
        """Forget a pod whose ports have been deleted."""
        self._waiting_since.pop(identity, None)
        self.observe_port(identity, None)

    def _plan_new_port(self, pod: Pod) -> PortSecurity | Requeue | None:
        with self._state.lock:
            desired_port = self._desired.ports.get(pod.identity)
            if desired_port is None:
                return None
            peer_groups = self._observed.peer_groups
            are_ready = peer_groups.are_ready_for(pod.identity, desired_port.project)
            if is_starting(pod) and not are_ready:  # A running pod's lost port must not wait.
                return Requeue("its peer groups are not ready", 1)
            has_chosen = pod.identity in self._observed.chosen_group_ids
            has_chosen |= peer_groups.has_asked(pod.identity)
            if not (desired_port.groups or has_chosen or desired_port.project):
                return None
            choice = self._state.port_planner.choice_for(pod.identity, is_running=False)
            if isinstance(choice, Blocked):
                return self._hold(pod, _GROUPS_NOT_READY)
            if desired_port.project and not desired_port.isolated and choice.lacking:
                return self._hold(pod, "its project lacks the copies of the pods' security groups")
            group_ids = self._observed.group_ids(pod.identity, None, choice.keys)
            return PortSecurity(group_ids, needs_security=bool(desired_port.isolated))

    def _is_complete(self, key: str) -> bool:
        return self._observed.is_usable(key) and key not in self._observed.diffs

    def _may_hold_up(self, key: str, port: Port) -> bool:
        """Return False for a group of another tenant project that refuses the login."""
        is_foreign = project_in(key) not in ("", port.project)
        return not (is_foreign and self._failures.is_locked_out(key))

    def _await_groups(self, pod: Pod) -> Requeue | None:
        with self._state.lock:
            if not self._is_isolated(pod.identity):
                return self._hold(pod, _GROUPS_NOT_READY)
            if self._is_in_stale_range(self._observed.ports[pod.identity].port):
                return self._hold(pod, "other pods still admit its address for its former holder")
            return None

    def _is_in_stale_range(self, port: Port) -> bool:
        """Return True if a group has yet to lose the VM or the subnet that had the port's address.

        Only a group that subtracts pods from a range needs this. A pod's address is revoked.
        """
        stale = (
            cidr
            for key in filter(self._state.compiler.subtracts_pods, self._observed.diffs)
            if self._may_hold_up(key, port)
            for cidr in filter(None, map(cidr_of, self._observed.diffs[key].excess))
        )
        ranges = Ranges.of(stale)
        return any(ranges.has(address) for _, address in port.addresses)

    def _await_watch(self, pod: Pod) -> Requeue | None:
        """Return a Requeue if the watch has yet to show a policy that selects the pod."""
        if self._is_watch_current(pod, self._live.next_moment()):
            return None
        return self._hold(pod, "the controller's watch has yet to show its policies")

    def _is_watch_current(self, pod: Pod, moment: int) -> bool:
        """Return True if a list begun after that moment gives the pod the compiler's policies."""
        listed = self._live.selecting(pod, moment)
        with self._state.lock:
            compiler = self._state.compiler
            own = (compiler.policies[uid].policy for uid in compiler.namespace_of.to(pod.namespace))
            known = selecting(own, pod)
            uids = compiler.subjects.selected_by.of(pod.identity)
            return listed == known | {uid: compiler.subjects.policies[uid] for uid in uids}

    def _is_isolated(self, identity: str) -> bool:
        """Return True if the port is as isolated as its policies ask, even if it lacks rules."""
        observed_port = self._observed.ports.get(identity)
        desired_port = self._desired.ports.get(identity)
        if observed_port is None or desired_port is None or observed_port.unanswered:
            return False
        if not desired_port.isolated and identity not in self._observed.unsettled:
            return True
        choice = self._state.port_planner.choice_for(identity, is_running=False)
        if isinstance(choice, Blocked):
            return False
        return self._observed.has_exactly(identity, observed_port.port, choice.keys)

    def _hold(self, pod: Pod, reason: str) -> Requeue:
        """Keep the pod from starting, and give it an Event if that has lasted."""
        since = self._waiting_since.setdefault(pod.identity, self._clock())
        if self._clock() - since >= _SECONDS_BEFORE_EVENT:
            message = (
                f"The pod waits because {reason}. The pod then starts by itself. "
                "If it does not, see the Events of its NetworkPolicies."
            )
            self._events.warn(pod.subject, Reason.POLICY_PENDING, message)
        return Requeue(reason, 1)

    def _groups_yet_to_lose(self, cidrs: set[str]) -> list[str]:
        """Return the groups that have one of these CIDRs, and are to lose it or to be deleted."""
        observed, desired = self._observed, self._desired
        stale = {key: diff.excess for key, diff in observed.diffs.items()}
        undesired = observed.groups.keys() - desired.security_groups.keys()
        for key in undesired - desired.address_groups.keys():
            stale[key] = observed.groups[key].unanswered.union(observed.groups[key].entries)
        return [key for key in stale if not cidrs.isdisjoint(map(cidr_of, stale[key]))]
