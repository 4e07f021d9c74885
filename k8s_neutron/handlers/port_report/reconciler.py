"""Finds out within seconds that someone has deleted a port, from the reports of the daemons.

Neutron may give a deleted port's address to anyone, while rules still admit it. A report is an
untrusted hint: all that it can cause is a read of a port of ours, at a bounded rate.
"""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from k8s_neutron.cloud.neutron.ports import OwnedPorts, Port
from k8s_neutron.kube.informer import Informer
from k8s_neutron.kube.port_report import PortReport, ReportedPort
from k8s_neutron.runtime.errors import try_all
from k8s_neutron.runtime.outcome import Outcome, Problem, Requeue
from k8s_neutron.runtime.queue import WorkQueue

LOG = logging.getLogger(__name__)

READS_PER_SECOND = 10

_KEY = "reports"  # The queue's only key, so that one pass at a time spends the reads.


@dataclass(frozen=True)
class PortOwners:
    """The ports of one purpose, and the queue of the handler that restores them."""

    ports: OwnedPorts
    queue: WorkQueue


class PortReportReconciler:
    """Reads each reported port from Neutron, and queues the owner of one that is deleted.

    Hosts take turns, so one that reports all its ports does not delay the report of another.
    """

    def __init__(
        self, reports: Informer[PortReport], owners: list[PortOwners], clock: Callable[[], float]
    ) -> None:
        self._reports = reports
        self._owners = owners
        self._clock = clock
        self._lock = threading.Lock()
        # By the host that Neutron has the port on. The inner dicts are ordered sets.
        self._unread: dict[str, dict[ReportedPort, None]] = {}
        self._next_pass = float("-inf")

    def reconcile(self, key: str) -> Outcome:
        if (pause := self._next_pass - self._clock()) > 0:
            return Requeue("this second's reads are spent", pause, polls=False)
        self._next_pass = self._clock() + 1
        turns = [self._take_turn() for _ in range(READS_PER_SECOND)]
        try_all(partial(self._check, reported) for reported in turns if reported)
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
        if found := self._cached(reported):
            port, _ = found
            with self._lock:
                self._unread.setdefault(port.binding.host, {})[reported] = None

    def _take_turn(self) -> ReportedPort | None:
        """Take the oldest report of the first host, which then goes to the end of the line."""
        with self._lock:
            if not self._unread:
                return None
            host = next(iter(self._unread))
            of_host = self._unread.pop(host)
            reported = next(iter(of_host))
            del of_host[reported]
            if of_host:
                self._unread[host] = of_host
            return reported

    def _check(self, reported: ReportedPort) -> None:
        if found := self._cached(reported):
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
