"""What the watches and the workers share about policies, behind one lock. No I/O."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator

from k8s_neutron.handlers.network_policy.observed_state import ObservedState
from k8s_neutron.handlers.network_policy.step_planner import StepPlanner
from k8s_neutron.handlers.network_policy.wait_graph import WaitGraph
from k8s_neutron.kube.network_policy import NetworkPolicy
from k8s_neutron.policy.compiler import Compiler
from k8s_neutron.policy.model import POD_KEY, SECURITY_GROUP_KEY
from k8s_neutron.policy.supporting_groups import ISOLATED_KEY
from k8s_neutron.runtime.queue import WorkQueue

WARNINGS_KEY, REPORT_KEY = "notice/", "report"
SECONDS_UNTIL_RECHECK = 30  # A key that waits is woken by what it waits for, or else after this.


class PolicyState:
    def __init__(
        self,
        for_units: WorkQueue,
        for_ports: WorkQueue,
        openings_of: Callable[[str], Iterable[str]],
        clock: Callable[[], float],
    ) -> None:
        self.lock = threading.RLock()
        self.compiler = Compiler()
        self.desired = self.compiler.desired
        self.observed = ObservedState(self.desired, openings_of)
        self.wait_graph = WaitGraph(self.enqueue)
        self.planner = StepPlanner(self.compiler, self.observed, self.wait_graph, clock)
        self._for_units = for_units
        self._for_ports = for_ports
        self._depth = 0
        self._unreviewed: set[str] = set()

    @contextlib.contextmanager
    def changing(self) -> Iterator[Compiler]:
        """The outermost of these compiles, so that what lies within it counts as one change."""
        with self.lock:
            self._depth += 1
            try:
                yield self.compiler
            finally:
                self._depth -= 1
                if not self._depth:
                    self._settle()
                    if self.compiler.set_lingering(bool(self.observed.attached.to(ISOLATED_KEY))):
                        self._settle()

    def enqueue(self, key: str) -> None:
        (self._for_ports if key.startswith(POD_KEY) else self._for_units).add(key)

    def request_report(self) -> None:
        """The pause lets one report cover many changes."""
        self._for_units.add(REPORT_KEY, 1)

    def review_pod(self, identity: str) -> None:
        observed, key = self.observed, POD_KEY + identity
        was_unsettled, held = identity in observed.unsettled, observed.attached.of(identity)
        observed.review_pod(identity)
        observed_port = observed.ports.get(identity)
        if identity in observed.unsettled or (observed_port and observed_port.is_suspect):
            self.enqueue(key)
        else:
            if observed.tag_is_due(identity):
                self.enqueue(key)
            self.wait_graph.end(key)
            self.wait_graph.has_recovered(key)
            if observed_port or identity not in self.desired.ports:
                self.planner.note_done(key)
        if was_unsettled or held != observed.attached.of(identity):
            self.wait_graph.has_moved(key)

    def review_pod_later(self, identity: str) -> None:
        """At the end of this change."""
        self._unreviewed.add(identity)

    def policies_affected_by(self, key: str) -> list[NetworkPolicy]:
        """Those that are not fully in force while this key's work is undone."""
        compiler, desired = self.compiler, self.desired
        uids = set(compiler.selected_by.of(key.removeprefix(POD_KEY)))
        for group in [key] if key.startswith(SECURITY_GROUP_KEY) else desired.remotes.to(key):
            owners = compiler.policy_of.of(group)
            uids.update(
                owners
                or (u for e in desired.attached.to(group) for u in compiler.selected_by.of(e))
            )
        return [compiler.policies[uid].policy for uid in uids]

    def pods_affected_by(self, key: str) -> set[str]:
        """Return the pods that lack something while this key's work is undone."""
        if key.startswith(POD_KEY):
            return {key.removeprefix(POD_KEY)} & self.observed.unsettled
        groups = [key] if key.startswith(SECURITY_GROUP_KEY) else self.desired.remotes.to(key)
        return set[str]().union(*map(self.desired.attached.to, groups))

    def _settle(self) -> None:
        changed = self.compiler.settle()
        units = [key for key in changed if not key.startswith(POD_KEY)]
        for key in units:
            self.observed.review_group(key, changed[key])
        self.planner.note_changes(changed)
        for key in changed:
            self.wait_graph.end(key)
            if key.startswith(POD_KEY):
                self._unreviewed.add(key.removeprefix(POD_KEY))
        while self._unreviewed:
            self.review_pod(self._unreviewed.pop())
        for key in units:
            self.wait_graph.has_moved(key)
            self.enqueue(key)
        for uid in self.compiler.take_policies_to_warn():
            self.enqueue(WARNINGS_KEY + uid)
