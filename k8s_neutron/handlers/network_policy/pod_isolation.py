"""What policies ask of a pod's life: isolation before its start, and no trace after its end."""

from collections.abc import Callable, Sequence

from k8s_neutron.cloud.neutron.group_offers import GroupOffers
from k8s_neutron.cloud.neutron.ports import Port, PortSecurity
from k8s_neutron.handlers.network_policy.inputs import PolicyInputs
from k8s_neutron.handlers.network_policy.live_policies import LivePolicies
from k8s_neutron.handlers.network_policy.state import PolicyState
from k8s_neutron.handlers.network_policy.step_planner import Blocked, GroupChoice, cidr_of
from k8s_neutron.kube.client import Kube
from k8s_neutron.kube.events import EventRecorder
from k8s_neutron.kube.informer import Informer
from k8s_neutron.kube.network_policy import NetworkPolicy
from k8s_neutron.kube.pod import Pod
from k8s_neutron.policy.ranges import host_cidr
from k8s_neutron.runtime.outcome import Requeue
from k8s_neutron.runtime.reasons import Reason

_NOT_READY = "the security groups of its policies are not ready"
_SECONDS_WITHOUT_A_WORD = 20


class PodIsolation:
    def __init__(
        self,
        kube: Kube,
        pods: Informer[Pod],
        state: PolicyState,
        inputs: PolicyInputs,
        events: EventRecorder,
        clock: Callable[[], float],
    ) -> None:
        self._live = LivePolicies(kube)
        self._pods = pods
        self._state = state
        self._observed = state.observed
        self._inputs = inputs
        self._events = events
        self._clock = clock
        self._waiting_since: dict[str, float] = {}
        self._arrived: dict[str, int] = {}  # When the watch showed each pod that has to start.

    def observe_pod(self, identity: str, pod: Pod | None) -> None:
        """Take a pod's change from the watch."""
        if pod and pod.needs_port and not pod.vif_annotation:
            self._arrived[identity] = self._live.now()
        else:
            self._arrived.pop(identity, None)
        self._inputs.pod(identity, pod)

    def security_for_new_port(self, pod: Pod) -> PortSecurity | Requeue | None:
        """For its new port. None if neither a policy nor the pod has a say.

        A warm port carries packets at once, so it must not need other groups a moment later.
        """
        if isinstance(wait := self._groups(pod), Requeue):
            return wait
        # Any list since the pod's arrival has the policies that came before the pod.
        arrived = self._arrived.get(pod.identity)
        if arrived and self._is_watch_current(pod, arrived):
            return self._groups(pod)
        return self._await_watch(pod) or self._groups(pod)

    def _groups(self, pod: Pod) -> PortSecurity | Requeue | None:
        with self._state.lock:
            desired_port = self._state.desired.ports.get(pod.identity)
            if desired_port is None or not (
                desired_port.groups or pod.identity in self._observed.chosen_group_ids
            ):
                return None
            choice = self._state.planner.choice_for(pod.identity, is_running=False)
            if isinstance(choice, Blocked):
                return self._hold(pod, _NOT_READY)
            group_ids = self._observed.group_ids(pod.identity, None, choice.keys)
            return PortSecurity(group_ids, needs_security=bool(desired_port.isolated))

    @property
    def group_offers(self) -> GroupOffers:
        return self._inputs.group_offers

    def dropped_groups(self, pod: Pod) -> tuple[frozenset[str], frozenset[str]]:
        """The directions in which it is isolated, and the chosen groups that this costs it."""
        with self._state.lock:
            if (desired_port := self._state.desired.ports.get(pod.identity)) is None:
                return frozenset(), frozenset()
            chosen = self._observed.chosen_group_ids.get(pod.identity, frozenset())
            dropped = chosen - self._observed.group_ids(pod.identity, None, ())
            return desired_port.isolated, dropped if desired_port.isolated else frozenset()

    def forget(self, identity: str) -> None:
        """Once its ports are deleted."""
        self._waiting_since.pop(identity, None)
        self.observe_port(identity, None)

    def observe_port(self, identity: str, port: Port | None, is_stripped: bool = False) -> None:
        with self._state.lock:
            self._inputs.port(identity, self._pods.get(identity), port, is_stripped)

    def is_port_observed(self, port: Port) -> bool:
        observed_port = self._observed.ports.get(port.owner)
        return observed_port is not None and observed_port.matches(port)

    def observe_cached_ports(self, identity: str, ports: Sequence[Port]) -> None:
        """At the start. Of several ports, the pod's handler will tell which stays."""
        pod = self._pods.get(identity)
        running = (e for e in ports if pod and any(a in pod.addresses for _, a in e.addresses))
        self.observe_port(identity, next(running, None) or next(iter(ports), None))

    def await_isolation(self, pod: Pod) -> Requeue | None:
        """Before its annotation. The API server is asked only once nothing else is in the way."""
        if wait := self._await_groups(pod) or self._await_watch(pod) or self._await_groups(pod):
            return wait
        self._waiting_since.pop(pod.identity, None)
        return None

    def _await_groups(self, pod: Pod) -> Requeue | None:
        with self._state.lock:
            return None if self._is_isolated(pod.identity) else self._hold(pod, _NOT_READY)

    def _await_watch(self, pod: Pod) -> Requeue | None:
        """It may not have shown a policy that came just before the pod."""
        if self._is_watch_current(pod, self._live.now()):
            return None
        return self._hold(pod, "the controller's watch has yet to show its policies")

    def _is_watch_current(self, pod: Pod, moment: int) -> bool:
        """Return True if a list begun after that moment gives the pod the policies that we know."""
        live = self._live.listed_after(moment, pod.namespace)
        with self._state.lock:
            compiler = self._state.compiler
            known = [compiler.policies[e].policy for e in compiler.namespace_of.to(pod.namespace)]
        return _selecting(live, pod) == _selecting(known, pod)

    def _is_isolated(self, identity: str) -> bool:
        """As far as its policies ask, even if it has to do without some of what they allow."""
        observed_port, desired_port = (
            self._observed.ports.get(identity),
            self._state.desired.ports.get(identity),
        )
        if observed_port is None or desired_port is None or observed_port.doubtful:
            return False
        if not desired_port.isolated and identity not in self._observed.unsettled:
            return True
        choice = self._state.planner.choice_for(identity, is_running=False)
        return isinstance(choice, GroupChoice) and self._observed.is_as_wanted(
            identity, observed_port.port, choice.keys
        )

    def _hold(self, pod: Pod, reason: str) -> Requeue:
        since = self._waiting_since.setdefault(pod.identity, self._clock())
        if self._clock() - since >= _SECONDS_WITHOUT_A_WORD:
            fix = "It starts by itself. If it does not, see the Events of its NetworkPolicies."
            self._events.warn(
                pod.subject, Reason.POLICY_PENDING, f"It waits because {reason}. {fix}"
            )
        return Requeue(reason, 1)

    def revoke_addresses(self, port: Port) -> bool:
        """Have the port's addresses removed from all rules. Return True while some remain.

        The port must not be deleted before that, since the next holder of an address would get
        what this port was allowed.
        """
        cidrs = {host_cidr(address) for _, address in port.addresses}
        with self._state.lock:
            observed, desired = self._observed, self._state.desired
            stale = {key: diff.excess for key, diff in observed.diffs.items()}
            for key in (
                observed.groups.keys()
                - desired.security_groups.keys()
                - desired.address_groups.keys()
            ):
                stale[key] = observed.groups[key].doubtful.union(observed.groups[key].entries)
            keys = [key for key, each in stale.items() if not cidrs.isdisjoint(map(cidr_of, each))]
            is_news = not cidrs <= observed.retired
            if not keys:
                observed.retired.difference_update(cidrs)
                return False
            observed.retired.update(cidrs)
            if is_news:
                for key in keys:
                    self._state.enqueue(key)
            return True


def _selecting(policies: Sequence[NetworkPolicy], pod: Pod) -> dict[str, NetworkPolicy]:
    return {policy.uid: policy for policy in policies if policy.selector.matches(pod.labels)}
