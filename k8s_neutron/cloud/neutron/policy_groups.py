"""The security groups and address groups that enforce NetworkPolicies."""

import logging
from collections.abc import Collection, Sequence
from ipaddress import ip_network
from typing import NamedTuple

from k8s_neutron.cloud.mark import OwnedResources
from k8s_neutron.cloud.neutron import stateful_groups
from k8s_neutron.cloud.neutron.client import Neutron
from k8s_neutron.cloud.neutron.security_group_rules import Rule, SecurityGroup
from k8s_neutron.cloud.neutron.stateful_groups import is_stateful
from k8s_neutron.cloud.owner_keys import project_in
from k8s_neutron.cloud.session import CloudError, Json
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.reasons import Reason

LOG = logging.getLogger(__name__)

GROUP = "security_group"
ADDRESS_GROUP = "address_group"
RULE = "security_group_rule"
# The reasons of the Problems by which Neutron refuses for quota, with the kind that has run out.
QUOTA_REASONS: dict[str, str] = {
    Reason.SECURITY_GROUP_QUOTA_EXCEEDED: GROUP,
    Reason.SECURITY_GROUP_RULE_QUOTA_EXCEEDED: RULE,
}

POLICY_PURPOSE = "policy"
_LONGEST_NAME = 255
_MAX_REJECTIONS = 5  # In one batch of rules. The rest of the batch waits for the next try.

Entry = Rule | str  # A security group's rule, or an address group's CIDR.


class NeutronGroup(NamedTuple):
    """A security group or an address group that enforces policies."""

    id: str
    entries: dict[Entry, str]  # Rules with their ids, or an address group's CIDRs.
    created_at: str = ""


class NeutronGroups:
    """Sends the requests for the policies' groups in one project. The caller keeps their state."""

    def __init__(self, owned: OwnedResources, project: str = "") -> None:
        self._owned = owned
        self._project = project

    @property
    def _neutron(self) -> Neutron:
        return self._owned.neutron_in(self._project)

    def of(self, key: str) -> "NeutronGroups":
        """Return the requests for the project of the group that has this key."""
        return NeutronGroups(self._owned, project_in(key))

    def read(self, kind: str, group_id: str) -> NeutronGroup | None:
        """Return the group, or None if it is gone or has lost its mark."""
        try:
            raw = self._neutron.get(kind, group_id)
        except CloudError as error:
            if error.status != 404:
                raise
            return None
        return parse_group(kind, raw) if self._owned.owner_of(raw, POLICY_PURPOSE) else None

    def ensure(self, kind: str, owner: str, name: str, cidrs: Collection[str]) -> NeutronGroup:
        """Return the owner's group, which is created if it is missing.

        A new address group has the CIDRs. A new security group has the cloud's first rules, which
        usually let everything out.
        """
        for raw in self._owned.fetch(kind, POLICY_PURPOSE, owner):
            if is_stateful(raw):
                return parse_group(kind, raw)
        name = f"k8s-neutron-{name}"[:_LONGEST_NAME]
        if kind == GROUP:
            raw = stateful_groups.create(self._owned, POLICY_PURPOSE, owner, name)
        else:
            addresses = sorted(cidrs)
            raw = self._owned.create(kind, POLICY_PURPOSE, owner, name=name, addresses=addresses)
        LOG.info("Created the %s %s (%s)", kind.replace("_", " "), name, raw["id"])
        return parse_group(kind, raw)

    def tag(self, group_id: str) -> None:
        """Give a new security group the cluster's tags."""
        self._owned.ensure_tags(GROUP, group_id, frozenset(), self._project)

    def add_rules(self, group_id: str, rules: Sequence[Rule]) -> dict[Entry, str]:
        """Return the new rules with their ids. At the quota, these are only those that fit."""
        try:
            return self._create_rules(group_id, rules)
        except Problem as problem:
            is_rejected = isinstance(problem, CloudError) and problem.status in (400, 409)
            if len(rules) == 1 or not (is_rejected or problem.reason in QUOTA_REASONS):
                raise
            if is_rejected:
                return self._create_rules_singly(group_id, rules)
            quota = self._neutron.quota(RULE)
            free = quota.limit - quota.used if quota else 1
            if free <= 0:
                raise
        return self._create_rules(group_id, rules[:free])

    def delete_rule(self, rule_id: str) -> None:
        self._neutron.delete_if_exists(RULE, rule_id)

    def add_addresses(self, address_group_id: str, cidrs: Collection[str]) -> None:
        self._neutron.act(ADDRESS_GROUP, address_group_id, "add_addresses", addresses=sorted(cidrs))

    def remove_addresses(self, address_group_id: str, cidrs: Collection[str]) -> None:
        self._neutron.act(
            ADDRESS_GROUP, address_group_id, "remove_addresses", addresses=sorted(cidrs)
        )

    def delete(self, kind: str, group_id: str) -> None:
        self._neutron.delete_if_exists(kind, group_id)
        LOG.info("Deleted the %s %s", kind.replace("_", " "), group_id)

    def _create_rules(self, group_id: str, rules: Sequence[Rule]) -> dict[Entry, str]:
        items = ({"security_group_id": group_id, **rule.fields} for rule in rules)
        created = self._neutron.create_all(RULE, items)
        return {rule: raw["id"] for rule, raw in zip(rules, created, strict=True)}

    def _create_rules_singly(self, group_id: str, rules: Sequence[Rule]) -> dict[Entry, str]:
        """Create each rule by itself, so that a rejected one does not keep out the others."""
        created: dict[Entry, str] = {}
        errors: list[Problem] = []
        for rule in rules:
            try:
                created |= self._create_rules(group_id, [rule])
            except Problem as problem:
                errors.append(problem)
                if len(errors) == _MAX_REJECTIONS or not isinstance(problem, CloudError):
                    break
        if errors and not (created and errors[-1].reason in QUOTA_REASONS):
            raise errors[-1]
        return created


def parse_group(kind: str, raw: Json) -> NeutronGroup:
    if kind == GROUP:
        rules = SecurityGroup.parse(raw).rules
        return NeutronGroup(raw["id"], dict(rules.items()), raw.get("created_at") or "")
    # Neutron writes the end of some IPv6 addresses as IPv4.
    cidrs = (
        str(ip_network(cidr)) if ":" in cidr and "." in cidr else cidr for cidr in raw["addresses"]
    )
    return NeutronGroup(raw["id"], dict.fromkeys(cidrs, ""))
