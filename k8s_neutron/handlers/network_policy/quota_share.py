"""Tells the compiler how much of the project's quotas one namespace may take."""

from collections.abc import Collection
from dataclasses import replace

from k8s_neutron.cloud.neutron.client import quota_command
from k8s_neutron.cloud.neutron.peer_groups import by_name
from k8s_neutron.config.shares import GROUPS, RULES, how_to_raise
from k8s_neutron.controller.context import Context
from k8s_neutron.controller.quota_reader import NEUTRON, QuotaSource
from k8s_neutron.handlers.network_policy.state import PolicyState
from k8s_neutron.policy.limits import Limits
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.reasons import Reason

_SECONDS_BETWEEN_READS = 2


class QuotaShare:
    """Sets the compiler's limits by the quotas of security groups and rules.

    A lower share or quota takes nothing from a namespace, which only cannot grow.
    """

    def __init__(self, context: Context, state: PolicyState) -> None:
        self._percent = context.settings.policy_quota_percent
        self._shares = context.shares
        self._state = state
        self._reader = context.shares.quotas
        self._peer_groups = context.project.peer_groups
        self._namespace_projects = context.namespace_projects
        self._quotas: dict[str, tuple[int, int]] = {}  # Those in force, by project.
        state.compiler.admission.limits_of = self._limits_of

    def refresh(self) -> None:
        """Read the quotas. If Neutron refuses to tell them, the limits stay as they are."""
        if not self._quotas:  # At the start, an outage raises, since it would leave no limits.
            self._reader.read(QuotaSource(NEUTRON, ""))
        for source in self._reader.neutron_sources():
            self._take_quotas(source.project)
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
        if self._take_quotas(self._namespace_projects.named(namespace)):
            self.review()

    def require_room_for_peer_group(self, namespace: str) -> None:
        """Raise a Problem unless one more fits into the namespace's share and half of the quota.

        Peer groups are never evicted, so they must leave room for the groups of kubelet's probes.
        """
        self.refresh_if_old(namespace)
        project = self._namespace_projects.named(namespace)
        quota, _ = self._quotas.get(project, (-1, -1))
        count = sum(group.project == project for group in self._peer_groups.all())
        if 0 <= quota < 2 * (count + 1):
            fix = quota_command("security_group", "PROJECT", 2 * (count + 1))
            cause = f"Peer groups may take half of the project's {quota} security groups."
            raise Problem(Reason.SECURITY_GROUP_QUOTA_EXCEEDED, f"{cause} Raise the quota: {fix}")
        with self._state.lock:
            in_use = self._state.compiler.admission.groups_in_use(namespace)
        if in_use >= self._limits_of(namespace).groups:
            raise Problem(
                Reason.SHARE_EXCEEDED,
                "The namespace's peer groups, policies and LoadBalancer Services have used its "
                f"share of security groups. Use an existing peer group, or {how_to_raise(GROUPS)}.",
            )

    def _take_quotas(self, project: str) -> bool:
        """Return True if the project's quotas differ from those that the limits have."""
        groups, rules = (
            self._reader.of_neutron(resource, project, _SECONDS_BETWEEN_READS)
            for resource in (GROUPS, RULES)
        )
        before = self._quotas.get(project)
        self._quotas[project] = groups.limit if groups else -1, rules.limit if rules else -1
        return self._quotas[project] != before

    def _limits_of(self, namespace: str) -> Limits:
        """Return what the namespace's peer groups leave of its share."""
        project = self._namespace_projects.named(namespace)
        quotas = self._quotas.get(project, (-1, -1))
        groups, rules = (self._shares.shares_of(each, namespace) for each in (GROUPS, RULES))
        limits = Limits.share_of(*quotas, self._percent).with_shares(groups, rules, *quotas)
        peer_groups = by_name(self._peer_groups.cached(namespace), project)
        return replace(limits, groups=max(limits.groups - len(peer_groups), 0))
