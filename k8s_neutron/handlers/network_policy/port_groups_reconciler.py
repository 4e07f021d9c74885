"""Gives a pod's port the groups that the order chooses, all in one request."""

from collections.abc import Callable

from k8s_neutron.cloud.neutron.ports import OwnedPorts, Port, PortSecurity
from k8s_neutron.handlers.network_policy.failures import FailureTracker
from k8s_neutron.handlers.network_policy.observed_state import STRIPPED_TAG, ObservedPort
from k8s_neutron.handlers.network_policy.state import SECONDS_UNTIL_RECHECK, PolicyState
from k8s_neutron.handlers.network_policy.step_planner import Blocked
from k8s_neutron.policy.model import POD_KEY
from k8s_neutron.runtime.outcome import Outcome, Problem, Requeue


class PortGroupsReconciler:
    def __init__(
        self,
        state: PolicyState,
        ports: OwnedPorts,
        failures: FailureTracker,
        enqueue_pod: Callable[[str], object],
    ) -> None:
        self._enqueue_pod = enqueue_pod
        self._state = state
        self._observed = state.observed
        self._ports = ports
        self._failures = failures

    def reconcile(self, key: str) -> Outcome:
        state, observed, identity = self._state, self._observed, key.removeprefix(POD_KEY)
        with state.lock:
            observed_port = observed.ports.get(identity)
            is_due = observed_port and (
                observed_port.is_suspect or self._choose(identity, observed_port.port)
            )
            if observed_port is None or not (is_due or observed.tag_is_due(identity)):
                if identity in observed.unsettled:
                    return Requeue("its groups are not ready", SECONDS_UNTIL_RECHECK, polls=False)
                self._failures.forget(key)
                return None
            known, observed_port.is_suspect = observed_port.port, False
        try:
            if not is_due:
                self._ports.set_tag(known, STRIPPED_TAG, STRIPPED_TAG not in known.tags)
            port = self._ports.update_security_groups(
                known.id, lambda read: self._begin(identity, observed_port, read)
            )
        except Problem as problem:
            observed_port.is_suspect = True
            self._failures.count(key, problem)
            raise
        with state.changing():
            self._failures.forget(key)
            if port:
                observed_port.port, observed_port.doubtful = port, frozenset()
            elif observed.ports.get(identity) is observed_port:
                del observed.ports[identity]
            state.review_pod_later(identity)
            state.wait_graph.has_moved(key)
            if identity in observed.chosen_group_ids:
                self._enqueue_pod(identity)  # To be told of the groups that it has lost.
        return None

    def _begin(self, identity: str, observed_port: ObservedPort, port: Port) -> PortSecurity | None:
        """With the port as it has just been read."""
        with self._state.lock:
            if self._observed.ports.get(identity) is not observed_port:
                return None
            self._state.wait_graph.outage_is_over()
            observed_port.port, observed_port.doubtful = port, frozenset()
            self._observed.review_pod(identity)
            if chosen := self._choose(identity, port):
                observed_port.doubtful = chosen.group_ids ^ port.group_ids
                self._observed.review_pod(identity)
            return chosen

    def _choose(self, identity: str, port: Port) -> PortSecurity | None:
        """The groups to give it now. With none, it is entered as waiting."""
        state, observed, key = self._state, self._observed, POD_KEY + identity
        state.wait_graph.end(key)
        if evicted := observed.attached.of(identity) & observed.evicted:
            return PortSecurity(port.group_ids - {observed.groups[each].id for each in evicted})
        if identity not in observed.unsettled:
            return None
        choice = state.planner.choice_for(identity, is_running=True)
        if isinstance(choice, Blocked):
            state.wait_graph.begin(key, choice.by)
        elif choice.is_interim:
            return PortSecurity(
                port.group_ids.union(observed.groups[each].id for each in choice.keys)
            )
        elif observed.is_as_wanted(identity, port, choice.keys):
            state.wait_graph.begin(key, choice.lacking)
        else:
            is_isolated = bool(state.desired.ports[identity].isolated)
            return PortSecurity(observed.group_ids(identity, port, choice.keys), is_isolated)
        return None
