"""Tells the compiler how much of the project's quotas one namespace may take."""

import contextlib
import logging
from collections.abc import Callable

from k8s_neutron.cloud.neutron.client import Neutron
from k8s_neutron.cloud.session import CloudError
from k8s_neutron.handlers.network_policy.state import PolicyState
from k8s_neutron.policy.limits import Limits
from k8s_neutron.runtime.outcome import Outage

LOG = logging.getLogger(__name__)

_SECONDS_BETWEEN_READS = 2


class QuotaShare:
    """Reads the quotas of security groups and rules, and sets the compiler's limits by them."""

    def __init__(
        self, neutron: Neutron, state: PolicyState, percent: int, clock: Callable[[], float]
    ) -> None:
        self._percent = percent
        self._neutron = neutron
        self._state = state
        self._clock = clock
        self._read_at = float("-inf")

    def refresh(self) -> None:
        """Read the quotas. If Neutron refuses to tell them, the limits stay as they are."""
        self._read_at = self._clock()
        try:
            quotas = self._neutron.get("quota", self._neutron.project_id)
        except CloudError as error:
            LOG.warning("Cannot read the quotas that limit each namespace: %s", error)
            return
        groups, rules = (quotas.get(kind, -1) for kind in ("security_group", "security_group_rule"))
        with self._state.changing() as compiler:
            compiler.set_limits(Limits.share_of(groups, rules, self._percent))

    def refresh_if_old(self) -> None:
        """Read the quotas unless that has just been done, so that many policies cost one read."""
        if self._clock() - self._read_at >= _SECONDS_BETWEEN_READS:
            with contextlib.suppress(Outage):  # The next resync reads them.
                self.refresh()
