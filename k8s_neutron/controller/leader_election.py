"""A controller's way from standby to leader, and its hold on the Lease from then on."""

import logging
import time
from collections.abc import Callable

from k8s_neutron.kube.lease import Lease
from k8s_neutron.runtime import metrics
from k8s_neutron.runtime.outcome import Fatal, Problem
from k8s_neutron.runtime.process import Process

LOG = logging.getLogger(__name__)


class LeaderElector:
    def __init__(self, process: Process, lease: Lease) -> None:
        self._process = process
        self._lease = lease
        self._last_error: str | None = None
        metrics.LEADER.set_function(lambda: lease.allows_writing)

    def win(self, rehearse: Callable[[], object]) -> bool:
        """False if the process is stopping.

        A standby first rehearses, so that a wrong setting shows now and not when it is needed.
        """
        process, lease = self._process, self._lease
        process.after_stop(self._give_up)
        process.ready_while(lambda: self._last_error)
        process.retry_until_ready(lease.renew_or_acquire)
        if not lease.is_acquired:
            process.retry_until_ready(rehearse)
            process.report_ready("Standing by")
            LOG.info("Standing by, since %s has the Lease", lease.holder)
            while not lease.is_acquired:
                if process.stopping.wait(lease.pause):
                    return False
                self._renew_or_acquire()
            process.report_obstacle("Taking over.")
            LOG.info("Taking over")
        process.spawn("lease", self._keep)
        return True

    def _keep(self) -> None:
        """Also while the process is stopping, since its workers finish what they have begun."""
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
