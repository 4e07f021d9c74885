"""What the informers' handlers and the workers share about policies, behind one lock. No I/O."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator

from k8s_neutron.handlers.network_policy.observed_state import ObservedState
from k8s_neutron.handlers.network_policy.pending_changes import PendingChanges
from k8s_neutron.handlers.network_policy.port_planner import PortPlanner
from k8s_neutron.handlers.network_policy.source_range_guard import SourceRangeGuard
from k8s_neutron.handlers.network_policy.source_ranges import LeakFinder
from k8s_neutron.handlers.network_policy.step_planner import StepPlanner
from k8s_neutron.handlers.network_policy.wait_graph import WaitGraph
from k8s_neutron.kube.network_policy import NetworkPolicy
from k8s_neutron.kube.pod import Pod
from k8s_neutron.policy.compiler import Compiler
from k8s_neutron.policy.model import POD_KEY, SECURITY_GROUP_KEY
from k8s_neutron.policy.supporting_groups import ISOLATED_KEY
from k8s_neutron.runtime.queue import WorkQueue

WARNINGS_KEY, REPORT_KEY, NODES_KEY = "warnings/", "report", "nodes"
CLUSTER_STATUS_KEY = "cluster-status"
# A key that waits is enqueued by what it waits for, or else after this many seconds.
SECONDS_UNTIL_RECHECK = 30
_SECONDS_OF_PAUSE_FOR_A_POLICY = 0.002  # This is several times as long as compiling one takes.
_REPORTED_IN_A_SECOND = 10_000  # At this rate of policies and ports, reports take 3 % of a core.


class PolicyState:
    """Holds the desired and the observed state, and enqueues each key for which they differ."""

    def __init__(
        self,
        groups_queue: WorkQueue,
        ports_queue: WorkQueue,
        enqueue_service: Callable[[str], object],
    ) -> None:
        self.lock = threading.RLock()
        self.compiler = compiler = Compiler()
        self.desired = compiler.desired
        self.observed = observed = ObservedState(self.desired)
        self.wait_graph = wait_graph = WaitGraph(self.enqueue)
        self._pending = pending = PendingChanges(observed, compiler.peers)
        self.leak_finder = LeakFinder(compiler, observed)
        guard = SourceRangeGuard(self.leak_finder, self.lock, wait_graph, enqueue_service)
        self.source_range_guard = guard
        self.step_planner = StepPlanner(compiler, observed, pending, wait_graph, guard)
        self.port_planner = PortPlanner(compiler, observed, pending, wait_graph, guard)
        self.pods_without_table: dict[str, Pod] = {}  # Their runtimes avoid the Service table.
        self._groups_queue = groups_queue
        self._ports_queue = ports_queue
        self._enqueue_service = enqueue_service
        self._depth = 0
        self._unreviewed: set[str] = set()
        self._awaited_whole: set[str] = set()

    @contextlib.contextmanager
    def changing(self) -> Iterator[Compiler]:
        """Hold the lock, and compile at the end. Nested calls count as one change."""
        with self.lock:
            self._depth += 1
            try:
                yield self.compiler
            finally:
                self._depth -= 1
                if not self._depth:
                    self._settle()
                    has_isolated_ports = bool(self.observed.attached.to(ISOLATED_KEY))
                    if self.compiler.set_has_isolated_ports(has_isolated_ports):
                        self._settle()

    def enqueue(self, key: str) -> None:
        if key.startswith(POD_KEY):
            self._ports_queue.add(key)
        else:
            self._groups_queue.add(key)

    def request_report(self) -> None:
        """Enqueue the report after a pause, so that one report covers many changes."""
        self._groups_queue.add(REPORT_KEY, self.pause_before_report(1))
        self._request_cluster_status()

    def pause_before_report(self, shortest: float) -> float:
        """Return the seconds to wait. A report looks at every policy and every unsettled port."""
        count = len(self.compiler.policies) + len(self.observed.unsettled)
        return max(shortest, count / _REPORTED_IN_A_SECOND)

    def request_review_of_blocks(self) -> None:
        """Enqueue that review after a pause, so that one review covers many nodes."""
        pause = len(self.compiler.policies) * _SECONDS_OF_PAUSE_FOR_A_POLICY
        self._groups_queue.add(NODES_KEY, pause)

    def review_pod(self, identity: str) -> None:
        """Compare a pod's port with the desired one, and enqueue the pod if there is work."""
        observed, key = self.observed, POD_KEY + identity
        was_unsettled, old_groups = identity in observed.unsettled, observed.attached.of(identity)
        observed.review_pod(identity)
        self.source_range_guard.touch(key)
        observed_port = observed.ports.get(identity)
        if identity in observed.unsettled or (observed_port and observed_port.needs_read):
            self.enqueue(key)
        else:
            if observed.needs_tag_change(identity) or observed.needs_other_service_groups(identity):
                self.enqueue(key)
            self.wait_graph.end(key)
            self.wait_graph.record_recovery(key)
            if observed_port or identity not in self.desired.ports:
                self._pending.forget(key)
        if was_unsettled or old_groups != observed.attached.of(identity):
            self.wait_graph.record_progress(key)

    def review_pod_later(self, identity: str) -> None:
        """Have the pod reviewed at the end of the present change."""
        self._unreviewed.add(identity)

    def await_whole(self, keys: Iterable[str]) -> None:
        """Have those that wait for these groups also wait for what the present change adds."""
        self._awaited_whole.update(keys)

    def has_work(self, key: str) -> bool:
        """Return True if a pod's port, or a group that is desired, is not as it should be."""
        observed = self.observed
        if key.startswith(POD_KEY):
            return key.removeprefix(POD_KEY) in observed.unsettled
        is_desired = self.desired.entries(key) is not None
        return key in observed.diffs or (is_desired and not observed.is_usable(key))

    def keys_with_work(self) -> set[str]:
        groups = filter(
            self.has_work, (*self.desired.security_groups, *self.desired.address_groups)
        )
        return {*groups, *(POD_KEY + identity for identity in self.observed.unsettled)}

    def policies_affected_by(self, key: str) -> list[NetworkPolicy]:
        """Return the policies that are not fully in force while this key's work is undone."""
        compiler = self.compiler
        uids = set(compiler.selected_by.of(key.removeprefix(POD_KEY)))
        for group in self._desired_security_groups_of(key):
            if owners := compiler.policy_of.of(group):
                uids |= owners
            else:  # A shared group affects every policy of its pods.
                uids.update(*map(compiler.selected_by.of, self.desired.attached.to(group)))
        return [compiler.policies[uid].policy for uid in uids]

    def pods_affected_by(self, key: str) -> set[str]:
        """Return the pods that lack something while this key's work is undone."""
        if key.startswith(POD_KEY):
            return {key.removeprefix(POD_KEY)} & self.observed.unsettled
        groups = self._desired_security_groups_of(key)
        return set[str]().union(*map(self.desired.attached.to, groups))

    def _request_cluster_status(self) -> None:
        if self.compiler.subjects.policies:
            self._groups_queue.add(CLUSTER_STATUS_KEY, self.pause_before_report(1))

    def _desired_security_groups_of(self, key: str) -> list[str]:
        return [key] if key.startswith(SECURITY_GROUP_KEY) else list(self.desired.remotes.to(key))

    def _settle(self) -> None:
        """Compile what has changed, compare it with the observed state, and enqueue the work."""
        changes = self.compiler.settle()
        group_keys = [key for key in changes if not key.startswith(POD_KEY)]
        for key in group_keys:
            self.observed.review_group(key, changes[key])
        self._pending.record(changes)
        while self._awaited_whole:
            whole = self._awaited_whole.pop()
            for key in (whole, *self.desired.remotes.of(whole)):
                self._pending.forget(key)
            self.enqueue(whole)
        for key in changes:
            self.wait_graph.end(key)
            if key.startswith(POD_KEY):
                self._unreviewed.add(key.removeprefix(POD_KEY))
        while self._unreviewed:
            self.review_pod(self._unreviewed.pop())
        self._unreviewed.clear()  # A set that once had every pod stays that slow to pop from.
        for key in group_keys:
            self.source_range_guard.touch(key)
            self.wait_graph.record_progress(key)
            self.enqueue(key)
        self.source_range_guard.settle()
        if group_keys:  # A group may have reached a limit.
            self._request_cluster_status()
        for uid in self.compiler.admission.take_policies_to_warn():
            self.enqueue(WARNINGS_KEY + uid)
        for uid in self.compiler.admission.take_flipped_services():
            self._enqueue_service(uid)
