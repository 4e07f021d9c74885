"""Finds out within seconds that someone has deleted a port, from the reports of the daemons.

Neutron may give a deleted port's address to anyone, while rules still admit it. A report is an
untrusted hint: all that it can cause is a read of one of this cluster's ports, at a bounded rate.
"""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from k8s_neutron.cloud.neutron.ports import OwnedPorts, Port
from k8s_neutron.handlers.port_report.spec import UnreadPorts
from k8s_neutron.kube.informer import Informer
from k8s_neutron.kube.port_report import PortReport, ReportedPort
from k8s_neutron.runtime.errors import try_all
from k8s_neutron.runtime.outcome import Outcome, Problem, Requeue
from k8s_neutron.runtime.queue import WorkQueue

LOG = logging.getLogger(__name__)

READS_PER_SECOND = 10

_KEY = "reports"  # The queue's only key, so that one reconcile at a time spends the reads.


@dataclass(frozen=True)
class PortOwners:
    """The ports of one purpose, and the queue of the handler that restores them."""

    ports: OwnedPorts
    queue: WorkQueue


class PortReportReconciler:
    """Reads each reported port from Neutron, and queues the owner of one that is deleted."""

    def __init__(
        self, reports: Informer[PortReport], owners: list[PortOwners], clock: Callable[[], float]
    ) -> None:
        self._reports = reports
        self._owners = owners
        self._clock = clock
        self._lock = threading.Lock()
        self._unread = UnreadPorts()
        self._next_reads_at = float("-inf")

    def reconcile(self, key: str) -> Outcome:
        pause = self._next_reads_at - self._clock()
        if pause > 0:
            return Requeue("this second's reads are spent", pause, polls=False)
        self._next_reads_at = self._clock() + 1
        with self._lock:
            due = self._unread.take(READS_PER_SECOND)
        try_all(partial(self._check, reported) for reported in due)
        return Requeue("more ports are reported", 1, polls=False) if self._unread else None

    def take_report(self, name: str) -> list[str]:
        """Note the ports of a report, and return the key to queue if any is to be read.

        Reports from before the start name no known port yet, and the first list covers them.
        """
        if report := self._reports.get(name):
            for reported in report.ports:
                self._add(reported)
        return [_KEY] if self._unread else []

    def _add(self, reported: ReportedPort) -> None:
        found = self._cached(reported)
        if found is None:
            return
        port, _ = found
        with self._lock:
            # The host comes from Neutron, since a report could name any.
            self._unread.add(port.binding.host, reported)

    def _check(self, reported: ReportedPort) -> None:
        found = self._cached(reported)
        if found is None:
            return
        port, owners = found
        try:
            is_deleted = owners.ports.forget_if_deleted(port)
        except Problem:
            self._add(reported)
            raise
        if is_deleted:
            LOG.info("Port %s, which its node has reported, is deleted", port.id)
            owners.queue.add(reported.owner)

    def _cached(self, reported: ReportedPort) -> tuple[Port, PortOwners] | None:
        for owners in self._owners:
            for port in owners.ports.cached(reported.owner):
                if port.id == reported.port_id:
                    return port, owners
        return None
