"""The one writer of the security groups on a running pod's port."""

from collections.abc import Callable
from functools import partial

from k8s_neutron.cloud.neutron.ports import OwnedPorts, Port, PortSecurity
from k8s_neutron.handlers.network_policy.failures import FailureTracker
from k8s_neutron.handlers.network_policy.observed_state import STRIPPED_TAG, ObservedPort
from k8s_neutron.handlers.network_policy.state import SECONDS_UNTIL_RECHECK, PolicyState
from k8s_neutron.handlers.network_policy.wait_graph import Blocked
from k8s_neutron.policy.model import POD_KEY
from k8s_neutron.runtime.locks import KeyedLocks
from k8s_neutron.runtime.outcome import Outcome, Problem, Requeue


class PortGroupsReconciler:
    """Gives a pod's port the groups of its policies and of its Services, in one request."""

    def __init__(
        self,
        state: PolicyState,
        ports: OwnedPorts,
        failures: FailureTracker,
        enqueue_pod: Callable[[str], object],
    ) -> None:
        self._state = state
        self._observed = state.observed
        self._ports = ports
        self._failures = failures
        self._enqueue_pod = enqueue_pod
        self._locks = KeyedLocks()  # By port, so that no answer is recorded after a newer one.

    def reconcile(self, key: str) -> Outcome:
        identity = key.removeprefix(POD_KEY)
        with self._state.lock:
            observed_port = self._observed.ports.get(identity)
            if observed_port is None:
                return self._finish(key)
            port = observed_port.port
            needs_update = observed_port.needs_read or self._choose(identity, port) is not None
            if not needs_update and not self._observed.needs_tag_change(identity):
                return self._finish(key)
            observed_port.needs_read = False
        try:
            if not needs_update:
                self._ports.set_tag(port, STRIPPED_TAG, STRIPPED_TAG not in port.tags)
            with self._locks.of(port.id):
                choose = partial(self._choose_after_read, identity, observed_port)
                updated = self._ports.update_security_groups(port.id, choose)
                self._record_update(identity, observed_port, updated)
        except Problem as problem:
            observed_port.needs_read = True
            self._failures.record(key, problem)
            raise
        return None

    def update_service_groups(self, port_id: str) -> None:
        """Give a port the Services' groups that it needs, at once and on the caller's worker.

        The groups of its policies stay as they are, so a Service never waits for a policy.
        """
        with self._locks.of(port_id):
            port = self._ports.update_security_groups(port_id, self._choose_service_groups)
            if port is None:
                return
            with self._state.changing():
                observed_port = self._observed.ports.get(port.owner)
                if observed_port and observed_port.port.id == port.id:
                    observed_port.port = port
                    self._state.review_pod_later(port.owner)

    def _finish(self, key: str) -> Outcome:
        """End a reconcile that has no request to send."""
        if key.removeprefix(POD_KEY) in self._observed.unsettled:
            return Requeue("the pod's groups are not ready", SECONDS_UNTIL_RECHECK, polls=False)
        self._failures.forget(key)
        return None

    def _record_update(self, identity: str, observed_port: ObservedPort, port: Port | None) -> None:
        """Record Neutron's answer. The port is None if it has been deleted."""
        key = POD_KEY + identity
        with self._state.changing():
            self._failures.forget(key)
            if port:
                observed_port.port, observed_port.unanswered = port, frozenset()
            elif self._observed.ports.get(identity) is observed_port:
                del self._observed.ports[identity]
            self._state.review_pod_later(identity)
            self._state.wait_graph.record_progress(key)
            # A deleted port may still be cached, and the pod would report it here again at once.
            if port and identity in self._observed.chosen_group_ids:
                self._enqueue_pod(identity)  # The pod gets an Event for groups that it has lost.

    def _choose_after_read(
        self, identity: str, observed_port: ObservedPort, port: Port
    ) -> PortSecurity | None:
        """Record the port as it has just been read, and the request that is about to be sent."""
        with self._state.lock:
            if self._observed.ports.get(identity) is not observed_port:
                return None
            self._state.wait_graph.record_end_of_outage()
            observed_port.port, observed_port.unanswered = port, frozenset()
            self._observed.review_pod(identity)
            if chosen := self._choose(identity, port):
                observed_port.unanswered = chosen.group_ids ^ port.group_ids
                self._observed.review_pod(identity)
            return chosen

    def _choose(self, identity: str, port: Port) -> PortSecurity | None:
        """Return the groups to give the port at this moment, or None if it is to stay as it is."""
        chosen = self._choose_policy_groups(identity, port)
        if chosen is None:
            return self._choose_service_groups(port)
        group_ids = self._observed.with_service_groups(port, chosen.group_ids)
        return PortSecurity(group_ids, chosen.needs_security)

    def _choose_service_groups(self, port: Port) -> PortSecurity | None:
        with self._state.lock:
            group_ids = self._observed.with_service_groups(port, port.group_ids)
        return None if group_ids == port.group_ids else PortSecurity(group_ids)

    def _choose_policy_groups(self, identity: str, port: Port) -> PortSecurity | None:
        """Return the change that the policies ask for, or record what the change waits for."""
        observed, wait_graph, key = self._observed, self._state.wait_graph, POD_KEY + identity
        wait_graph.end(key)
        if evicted := observed.attached.of(identity) & observed.evicted:
            return PortSecurity(port.group_ids - observed.ids_of(evicted))
        if identity not in observed.unsettled:
            return None
        choice = self._state.port_planner.choice_for(identity, is_running=True)
        if isinstance(choice, Blocked):
            wait_graph.begin(key, choice.by)
            return None
        if choice.is_interim:
            return PortSecurity(port.group_ids | observed.ids_of(choice.keys))
        if observed.has_exactly(identity, port, choice.keys):
            wait_graph.begin(key, choice.lacking)
            return None
        is_isolated = bool(self._state.desired.ports[identity].isolated)
        return PortSecurity(observed.group_ids(identity, port, choice.keys), is_isolated)
