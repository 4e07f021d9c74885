"""The security groups and address groups that enforce NetworkPolicies."""

import logging
from collections.abc import Collection, Iterable, Sequence
from ipaddress import ip_network
from typing import NamedTuple

from k8s_neutron.cloud.mark import SERVICE, OwnedResources, age
from k8s_neutron.cloud.neutron import stateful_groups
from k8s_neutron.cloud.neutron.security_group_rules import Rule, SecurityGroup
from k8s_neutron.cloud.neutron.stateful_groups import is_stateful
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
_MOST_REJECTIONS = 5  # In one batch of rules. The rest of the batch waits for the next try.
_STATELESS = "stateless"  # In place of an owner, it makes the controller replace the group.

Entry = Rule | str


class NeutronGroup(NamedTuple):
    id: str
    entries: dict[Entry, str]  # A group's rules with their ids, or a set's CIDRs.
    created_at: str = ""


class GroupListing(NamedTuple):
    ours: list[
        tuple[str, str, NeutronGroup]
    ]  # With kind and owner. Sets come first, then the oldest.
    others: dict[str, SecurityGroup]
    default_id: str | None


class NeutronGroups:
    def __init__(self, owned: OwnedResources) -> None:
        self._owned = owned
        self._neutron = owned.neutron

    def fetch_all(self, more_ids: Iterable[str]) -> GroupListing:
        """Of the project, and those named, which another project may have shared."""
        project_id = self._neutron.project_id
        groups = self._neutron.search(GROUP, project_id=project_id)
        if shared := set(more_ids) - {group["id"] for group in groups}:
            groups += self._neutron.search(GROUP, id=sorted(shared))
        ours, others = [], {}
        for kind, raws in ((ADDRESS_GROUP, self._list_sets(groups)), (GROUP, groups)):
            for raw in sorted(raws, key=age):
                if owner := self._owned.owner_of(raw, POLICY_PURPOSE):
                    ours.append(
                        (kind, owner if is_stateful(raw) else _STATELESS, _parse(kind, raw))
                    )
                elif kind == GROUP and self._owned.owner_of(raw, SERVICE):
                    # It may be half built, and is about to let the outside in.
                    others[raw["id"]] = SecurityGroup(raw["id"], {Rule("ingress", 4): ""})
                elif kind == GROUP:
                    others[raw["id"]] = SecurityGroup.parse(raw)
        defaults = (
            group
            for group in groups
            if (group["name"], group["project_id"]) == ("default", project_id)
        )
        return GroupListing(ours, others, next((group["id"] for group in defaults), None))

    def read(self, kind: str, filter_id: str) -> NeutronGroup | None:
        try:
            raw = self._neutron.get(kind, filter_id)
        except CloudError as error:
            if error.status != 404:
                raise
            return None
        return _parse(kind, raw) if self._owned.owner_of(raw, POLICY_PURPOSE) else None

    def ensure(self, kind: str, owner: str, name: str, cidrs: Collection[str]) -> NeutronGroup:
        """A new group has the cloud's first rules, which usually let everything out."""
        if found := list(filter(is_stateful, self._owned.fetch(kind, POLICY_PURPOSE, owner))):
            return _parse(kind, found[0])
        name = f"k8s-neutron-{name}"[:_LONGEST_NAME]
        if kind == GROUP:
            raw = stateful_groups.create(self._owned, POLICY_PURPOSE, owner, name)
        else:
            addresses = sorted(cidrs)
            raw = self._owned.create(kind, POLICY_PURPOSE, owner, name=name, addresses=addresses)
        LOG.info("Created the %s %s (%s)", kind.replace("_", " "), name, raw["id"])
        return _parse(kind, raw)

    def tag(self, group_id: str) -> None:
        self._owned.ensure_tags(GROUP, group_id, frozenset())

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
            room = quota.limit - quota.used if quota else 1
            if room <= 0:
                raise
        return self._create_rules(group_id, rules[:room])

    def delete_rule(self, rule_id: str) -> None:
        self._neutron.delete_if_exists(RULE, rule_id)

    def add_addresses(self, set_id: str, cidrs: Collection[str]) -> None:
        self._neutron.act(ADDRESS_GROUP, set_id, "add_addresses", addresses=sorted(cidrs))

    def remove_addresses(self, set_id: str, cidrs: Collection[str]) -> None:
        self._neutron.act(ADDRESS_GROUP, set_id, "remove_addresses", addresses=sorted(cidrs))

    def delete(self, kind: str, filter_id: str) -> None:
        self._neutron.delete_if_exists(kind, filter_id)
        LOG.info("Deleted the %s %s", kind.replace("_", " "), filter_id)

    def _create_rules(self, group_id: str, rules: Sequence[Rule]) -> dict[Entry, str]:
        items = ({"security_group_id": group_id, **rule.fields} for rule in rules)
        made = self._neutron.create_all(RULE, items)
        return {rule: raw["id"] for rule, raw in zip(rules, made, strict=True)}

    def _create_rules_singly(self, group_id: str, rules: Sequence[Rule]) -> dict[Entry, str]:
        """One rule that Neutron rejects must not keep out the others of its batch."""
        made: dict[Entry, str] = {}
        errors: list[Problem] = []
        for rule in rules:
            try:
                made |= self._create_rules(group_id, [rule])
            except Problem as problem:
                errors.append(problem)
                if len(errors) == _MOST_REJECTIONS or not isinstance(problem, CloudError):
                    break
        if errors and not (made and errors[-1].reason in QUOTA_REASONS):
            raise errors[-1]
        return made

    def _list_sets(self, groups: list[Json]) -> list[Json]:
        try:
            return self._neutron.search(ADDRESS_GROUP, project_id=self._neutron.project_id)
        except CloudError as error:
            # The cloud may lack them, or keep them from us, but not while our rules name some.
            ours = (raw for raw in groups if self._owned.owner_of(raw, POLICY_PURPOSE))
            rules = (rule for raw in ours for rule in SecurityGroup.parse(raw).rules)
            if error.status not in (403, 404) or any(rule.address_group for rule in rules):
                raise
            return []


def _parse(kind: str, raw: Json) -> NeutronGroup:
    if kind == GROUP:
        rules = SecurityGroup.parse(raw).rules
        return NeutronGroup(raw["id"], dict(rules.items()), raw.get("created_at") or "")
    # Neutron writes the end of some IPv6 addresses as IPv4.
    cidrs = (
        str(ip_network(cidr)) if ":" in cidr and "." in cidr else cidr for cidr in raw["addresses"]
    )
    return NeutronGroup(raw["id"], dict.fromkeys(cidrs, ""))
