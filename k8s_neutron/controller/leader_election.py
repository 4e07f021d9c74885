"""Takes a controller from standby to leader, and renews its Lease from then on."""

import logging
import threading
import time
from collections.abc import Callable
from functools import partial

from k8s_neutron.cloud.open_requests import OpenRequests
from k8s_neutron.controller.cloud_wait import CloudWait
from k8s_neutron.kube.lease import Lease
from k8s_neutron.runtime import metrics
from k8s_neutron.runtime.outcome import Fatal, Outage, Problem
from k8s_neutron.runtime.process import Process

LOG = logging.getLogger(__name__)


class LeaderElector:
    """Waits for the Lease, and reports through the process whether the Lease can be reached."""

    def __init__(self, process: Process, lease: Lease, cloud: CloudWait | None = None) -> None:
        self._process = process
        self._lease = lease
        self._cloud = cloud or CloudWait(process, OpenRequests())
        self._last_error: str | None = None
        metrics.LEADER.set_function(lambda: lease.allows_writing)

    def win(
        self,
        log_in: Callable[[], object] = lambda: None,
        rehearse: Callable[[], object] = lambda: None,
    ) -> bool:
        """Block until this controller has logged in and leads. False if the process stops first.

        A process whose login is refused ends before it takes the Lease. One whose login gets no
        answer may have a wrong URL, so it gives way to others. A standby rehearses, so that a wrong
        setting shows at once and not at a takeover. Neither step delays a takeover in an outage.
        """
        process, lease = self._process, self._lease
        process.after_stop(self._give_up)
        process.ready_while(lambda: self._last_error)
        logged_in = self._begin("login", log_in)
        if process.stopping.is_set():
            return False
        lease.gives_way = not logged_in.is_set()
        process.retry_until_ready(lease.renew_or_acquire)
        rehearsed: threading.Event | None = None
        is_standing_by = False
        while lease.gives_way or not lease.is_acquired:
            if rehearsed is None and not lease.gives_way:
                rehearsed = self._begin("rehearsal", partial(self._rehearse, rehearse))
            if rehearsed and rehearsed.is_set() and not is_standing_by:
                is_standing_by = True
                process.report_ready("Standing by")
                LOG.info("Standing by, since %s has the Lease", lease.holder)
            if process.stopping.wait(lease.pause):
                return False
            lease.gives_way = not logged_in.is_set()
            self._renew_or_acquire()
        if rehearsed:
            process.report_obstacle("Taking over.")
            LOG.info("Taking over")
        process.spawn("lease", self._keep_renewing)
        return True

    def _begin(self, name: str, step: Callable[[], object]) -> threading.Event:
        """Take the step in a thread. Return once it is done, or the cloud holds it up."""
        done = threading.Event()

        def take() -> None:
            self._cloud.take(step)
            done.set()

        self._process.spawn(name, take)
        while not (done.wait(0.05) or self._cloud.outage or self._process.stopping.is_set()):
            pass
        return done

    def _rehearse(self, rehearse: Callable[[], object]) -> None:
        """Rehearse until the takeover, after which the real start reports on the cloud."""
        try:
            if not self._lease.is_acquired:
                rehearse()
        except Outage:
            if not self._lease.is_acquired:
                raise

    def _keep_renewing(self) -> None:
        """Renew the Lease even while the process stops, since its workers finish their work."""
        while True:
            time.sleep(self._lease.pause)
            self._renew_or_acquire()

    def _renew_or_acquire(self) -> None:
        try:
            self._lease.renew_or_acquire()
            self._last_error = None
        except Fatal:
            raise
        except Problem as problem:
            if self._last_error is None:
                LOG.warning("Cannot reach the Lease: %s", problem)
            self._last_error = str(problem)

    def _give_up(self) -> None:
        try:
            self._lease.give_up()
        except Problem as problem:
            LOG.warning("A standby has to wait until the Lease runs out: %s", problem)
