"""Takes a controller from standby to leader, and renews its Lease from then on."""

import logging
import time
from collections.abc import Callable

from k8s_neutron.kube.lease import Lease
from k8s_neutron.runtime import metrics
from k8s_neutron.runtime.outcome import Fatal, Problem
from k8s_neutron.runtime.process import Process

LOG = logging.getLogger(__name__)


class LeaderElector:
    """Waits for the Lease, and reports through the process whether the Lease can be reached."""

    def __init__(self, process: Process, lease: Lease) -> None:
        self._process = process
        self._lease = lease
        self._last_error: str | None = None
        metrics.LEADER.set_function(lambda: lease.allows_writing)

    def win(self, rehearse: Callable[[], object]) -> bool:
        """Block until this controller is the leader. Return False if the process stops first.

        A standby first rehearses, so that a wrong setting shows at once and not at a takeover.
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
        process.spawn("lease", self._keep_renewing)
        return True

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
