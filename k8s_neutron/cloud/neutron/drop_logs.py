"""A security group without rules, and the log object by which OVN logs the drops at its ports.

A log object that names a port covers every port that shares a group with it, and one that names
nothing covers the whole cloud. So a log gets a group of its own. This module changes no port.
"""

import logging
from typing import NamedTuple

from k8s_neutron.cloud.mark import DROPS, OwnedResources
from k8s_neutron.cloud.neutron import stateful_groups
from k8s_neutron.cloud.session import CloudError, Json
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.reasons import Reason

LOG = logging.getLogger(__name__)

KIND, NAME = "log/log", "k8s-neutron-drops"

_GROUP, _RULE = "security_group", "security_group_rule"
# Before 2026.2, any log of drops covers every port of the cloud. No API shows which it is, so this
# extension of the same release stands for the change.
_SINCE_2026_2 = "security-groups-default-statefulness"
_NO_PLUGIN = (
    "Neutron has no security group logging. The cloud's administrator can add log to "
    "[DEFAULT] service_plugins in neutron.conf, and restart Neutron."
)
_WHOLE_CLOUD = (
    "This Neutron is older than 2026.2, and would log the drops at every port of the cloud. If the "
    "cloud's administrator wants that, they can run: openstack network log create --resource-type "
    "security_group --event DROP drops. Then add --existing-log."
)
_FORBIDDEN = (
    "Neutron's policy does not let the controller create and read logs. The cloud's administrator "
    "can add this file to Neutron's policy.d: k8s-neutron print-file k8s-neutron-drops.yaml"
)


class LogRefused(Problem):
    """The cloud does not log drops until someone changes it."""

    def __init__(self, message: str) -> None:
        super().__init__(Reason.NEUTRON_REFUSED, message)


class LogGroup(NamedTuple):
    """A log's security group. Its owner is the key of a request's id in the group's project."""

    id: str
    owner: str


class DropLogs:
    """Creates and deletes the groups with their logs. Calls must not overlap."""

    def __init__(self, owned: OwnedResources) -> None:
        self._owned = owned

    def require_support(self, has_own_log: bool) -> None:
        extensions = self._owned.neutron.extensions()
        if "logging" not in extensions:
            raise LogRefused(_NO_PLUGIN)
        if has_own_log and _SINCE_2026_2 not in extensions:
            raise LogRefused(_WHOLE_CLOUD)

    def fetch_groups(self, owner: str) -> list[LogGroup]:
        return [LogGroup(raw["id"], owner) for raw in self._owned.fetch(_GROUP, DROPS, owner)]

    def ensure(self, owner: str) -> LogGroup:
        """Return a group that has a log and no rule, and so changes nothing that a port admits."""
        found = self._owned.fetch(_GROUP, DROPS, owner)
        raw = found[0] if found else stateful_groups.create(self._owned, DROPS, owner, NAME)
        project = self._owned.project_with(raw)
        for rule in raw["security_group_rules"]:  # A new group lets everything out.
            self._owned.neutron_in(project).delete_if_exists(_RULE, rule["id"])
        self._owned.ensure_tags(_GROUP, raw["id"], frozenset(raw.get("tags") or ()), project)
        group = LogGroup(raw["id"], owner)
        logs = self.fetch_logs(group) or self._create_log(group)
        if not logs[0]["enabled"]:
            raise LogRefused(f"Someone has disabled the log {logs[0]['id']}.")
        return group

    def fetch_logs(self, group: LogGroup) -> list[Json]:
        """Return our logs of the group. A cloud that lacks logging, or forbids it, has none."""
        try:
            logs = self._owned.fetch(KIND, DROPS, group.owner)
        except CloudError as error:
            if error.status not in (403, 404):
                raise
            return []
        return [log for log in logs if log["resource_id"] == group.id]

    def delete(self, group: LogGroup) -> None:
        """Delete a group that no port has. Neutron deletes its enabled logs with it.

        That is the safe way: the OVN driver clears everyone's logging when a login that sees no
        other log deletes one, and Neutron's own deletion sees them all.
        """
        neutron = self._owned.neutron_in(self._owned.project_of(group.owner))
        for log in self.fetch_logs(group):
            if not log["enabled"]:
                neutron.delete_if_exists(KIND, log["id"])
        neutron.delete_if_exists(_GROUP, group.id)
        LOG.info("Deleted the security group %s, with its log of drops", group.id)

    def _create_log(self, group: LogGroup) -> list[Json]:
        fields = {"resource_type": _GROUP, "resource_id": group.id, "event": "DROP"}
        try:
            self._owned.create(KIND, DROPS, group.owner, name=NAME, **fields)
        except CloudError as error:
            if error.status not in (400, 403):
                raise
            raise LogRefused(_FORBIDDEN if error.status == 403 else str(error)) from None
        # Neutron's policy hides a log from a list without an error, and each call would add one.
        if not (logs := self.fetch_logs(group)):
            raise LogRefused(_FORBIDDEN)
        LOG.info("Created the log %s of the drops in the group %s", logs[0]["id"], group.id)
        return logs
