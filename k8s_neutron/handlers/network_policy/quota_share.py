"""Tells the compiler how much of the project's quotas one namespace may take."""

import contextlib
import logging
from collections.abc import Collection

from k8s_neutron.cloud.session import CloudError
from k8s_neutron.config.shares import GROUPS, RULES
from k8s_neutron.controller.context import Context
from k8s_neutron.handlers.network_policy.state import PolicyState
from k8s_neutron.policy.limits import Limits
from k8s_neutron.runtime.outcome import Problem

LOG = logging.getLogger(__name__)

_SECONDS_BETWEEN_READS = 2


class QuotaShare:
    """Reads the quotas of security groups and rules, and sets the compiler's limits by them.

    A lower share or quota takes nothing from a namespace, which only cannot grow.
    """

    def __init__(self, context: Context, state: PolicyState) -> None:
        self._percent = context.settings.policy_quota_percent
        self._shares = context.shares
        self._state = state
        self._clock = context.clock
        self._owned = context.project.owned
        self._namespace_projects = context.namespace_projects
        self._read_at: dict[str, float] = {}  # By project.
        self._quotas: dict[str, tuple[int, int]] = {}  # Of groups and of rules, by project.
        state.compiler.admission.limits_of = self._limits_of

    def refresh(self) -> None:
        """Read the quotas. If Neutron refuses to tell them, the limits stay as they are."""
        self._read("")
        for tenant in self._owned.tenants:
            with contextlib.suppress(Problem):  # The listing of its groups reports that.
                self._read(tenant.id)
        self.review()

    def review(self, namespaces: Collection[str] | None = None) -> None:
        """Apply the shares of these namespaces, by default of all."""
        with self._state.changing() as compiler:
            compiler.review_limits(namespaces)

    def keep_existing(self) -> None:
        """Let each namespace keep the groups and rules that it has at the start."""
        with self._state.changing() as compiler:
            groups = self._state.observed.groups
            compiler.admission.assume_in_use({key: len(groups[key].entries) for key in groups})
            compiler.review_limits()

    def refresh_if_old(self, namespace: str) -> None:
        """Read the quotas of the namespace's project. Many policies at once cost one read."""
        project = self._namespace_projects.named(namespace)
        if self._clock() - self._read_at.get(project, float("-inf")) >= _SECONDS_BETWEEN_READS:
            with contextlib.suppress(Problem):  # The next resync reads them.
                self._read(project)
                self.review()

    def _read(self, project: str) -> None:
        self._read_at[project] = self._clock()
        neutron = self._owned.neutron_in(project)
        try:
            quotas = neutron.get("quota", neutron.project_id)
        except CloudError as error:
            LOG.warning("Cannot read the quotas that limit each namespace: %s", error)
        else:
            groups, rules = quotas.get("security_group", -1), quotas.get("security_group_rule", -1)
            self._quotas[project] = groups, rules

    def _limits_of(self, namespace: str) -> Limits:
        quotas = self._quotas.get(self._namespace_projects.named(namespace), (-1, -1))
        groups, rules = (self._shares.shares_of(each, namespace) for each in (GROUPS, RULES))
        return Limits.share_of(*quotas, self._percent).with_shares(groups, rules, *quotas)
