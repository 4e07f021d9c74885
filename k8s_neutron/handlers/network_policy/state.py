"""What the watches and the workers share about policies, behind one lock. No I/O."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator

from k8s_neutron.handlers.network_policy.observed_state import ObservedState
from k8s_neutron.handlers.network_policy.step_planner import StepPlanner
from k8s_neutron.handlers.network_policy.waits import Waits
from k8s_neutron.kube.network_policy import NetworkPolicy
from k8s_neutron.policy.compiler import Compiler
from k8s_neutron.policy.model import GROUP_KEY, POD_KEY
from k8s_neutron.policy.side_groups import ISOLATED
from k8s_neutron.runtime.queue import WorkQueue

NOTICE_KEY, REPORT_KEY = "notice/", "report"
SECONDS_UNCALLED = 30  # A key that waits is woken by what it waits for, or else after this.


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
        self.wanted = self.compiler.wanted
        self.observed = ObservedState(self.wanted, openings_of)
        self.waits = Waits(self.enqueue)
        self.order = StepPlanner(self.compiler, self.observed, self.waits, clock)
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
                    if self.compiler.set_lingering(bool(self.observed.holds.to(ISOLATED))):
                        self._settle()

    def enqueue(self, key: str) -> None:
        (self._for_ports if key.startswith(POD_KEY) else self._for_units).add(key)

    def request_report(self) -> None:
        """The pause lets one report cover many changes."""
        self._for_units.add(REPORT_KEY, 1)

    def review_pod(self, identity: str) -> None:
        observed, key = self.observed, POD_KEY + identity
        was_unsettled, held = identity in observed.unsettled, observed.holds.of(identity)
        observed.review_pod(identity)
        holding = observed.holdings.get(identity)
        if identity in observed.unsettled or (holding and holding.is_suspect):
            self.enqueue(key)
        else:
            if observed.tag_is_due(identity):
                self.enqueue(key)
            self.waits.end(key)
            self.waits.has_recovered(key)
            if holding or identity not in self.wanted.attachments:
                self.order.note_done(key)
        if was_unsettled or held != observed.holds.of(identity):
            self.waits.has_moved(key)

    def review_pod_later(self, identity: str) -> None:
        """At the end of this change."""
        self._unreviewed.add(identity)

    def policies_behind(self, key: str) -> list[NetworkPolicy]:
        """Those that are not fully in force while this key's work is undone."""
        compiler, wanted = self.compiler, self.wanted
        uids = set(compiler.selected_by.of(key.removeprefix(POD_KEY)))
        for group in [key] if key.startswith(GROUP_KEY) else wanted.uses.to(key):
            owners = compiler.policy_of.of(group)
            uids.update(
                owners or (u for e in wanted.joins.to(group) for u in compiler.selected_by.of(e))
            )
        return [compiler.readings[uid].policy for uid in uids]

    def pods_behind(self, key: str) -> set[str]:
        """Return the pods that lack something while this key's work is undone."""
        if key.startswith(POD_KEY):
            return {key.removeprefix(POD_KEY)} & self.observed.unsettled
        groups = [key] if key.startswith(GROUP_KEY) else self.wanted.uses.to(key)
        return set[str]().union(*map(self.wanted.joins.to, groups))

    def _settle(self) -> None:
        changed = self.compiler.settle()
        units = [key for key in changed if not key.startswith(POD_KEY)]
        for key in units:
            self.observed.review_unit(key, changed[key])
        self.order.note_changes(changed)
        for key in changed:
            self.waits.end(key)
            if key.startswith(POD_KEY):
                self._unreviewed.add(key.removeprefix(POD_KEY))
        while self._unreviewed:
            self.review_pod(self._unreviewed.pop())
        for key in units:
            self.waits.has_moved(key)
            self.enqueue(key)
        for uid in self.compiler.take_noteworthy():
            self.enqueue(NOTICE_KEY + uid)
