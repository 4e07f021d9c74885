"""The security groups and address groups that enforce NetworkPolicies."""

import logging
from collections.abc import Collection, Iterable
from ipaddress import ip_network
from typing import NamedTuple

from k8s_neutron.cloud.mark import SERVICE, Owned, age
from k8s_neutron.cloud.neutron import Neutron
from k8s_neutron.cloud.rules import Rule, SecurityGroup
from k8s_neutron.cloud.session import CloudError, Json

LOG = logging.getLogger(__name__)

GROUP, SET = "security_group", "address_group"

POLICY_PURPOSE = "policy"
_RULE = "security_group_rule"
_LONGEST_NAME = 255
# Neutron has had it since 2025.1, the first series that enforces address groups from its start.
_SIGN_OF_ADDRESS_GROUPS = "quota-check-limit-default"

Entry = Rule | str


class Filter(NamedTuple):
    id: str
    entries: dict[Entry, str]  # A group's rules with their ids, or a set's CIDRs.


class Listing(NamedTuple):
    ours: list[tuple[str, str, Filter]]  # With kind and owner. Sets come first, then the oldest.
    others: dict[str, SecurityGroup]
    default_id: str | None


class Filters:
    def __init__(self, owned: Owned) -> None:
        self._owned = owned
        self._neutron = owned.neutron

    def list_all(self, more_ids: Iterable[str]) -> Listing:
        """Of the project, and those named, which another project may have shared."""
        project_id = self._neutron.project_id
        groups = self._neutron.search(GROUP, project_id=project_id)
        if shared := set(more_ids) - {each["id"] for each in groups}:
            groups += self._neutron.search(GROUP, id=sorted(shared))
        ours, others = [], {}
        for kind, raws in ((SET, self._list_sets()), (GROUP, groups)):
            for raw in sorted(raws, key=age):
                if owner := self._owned.owner_of(raw, POLICY_PURPOSE):
                    ours.append((kind, owner, _parse(kind, raw)))
                elif kind == GROUP and self._owned.owner_of(raw, SERVICE):
                    # It may be half built, and is about to let the outside in.
                    others[raw["id"]] = SecurityGroup(raw["id"], {Rule("ingress", 4): ""})
                elif kind == GROUP:
                    others[raw["id"]] = SecurityGroup.parse(raw)
        defaults = (e for e in groups if (e["name"], e["project_id"]) == ("default", project_id))
        return Listing(ours, others, next((each["id"] for each in defaults), None))

    def are_in_use(self) -> bool:
        fields = ["id", "description", "project_id"]
        raws = self._neutron.search(GROUP, project_id=self._neutron.project_id, fields=fields)
        return any(self._owned.owner_of(raw, POLICY_PURPOSE) for raw in raws)

    def read(self, kind: str, filter_id: str) -> Filter | None:
        try:
            raw = self._neutron.get(kind, filter_id)
        except CloudError as error:
            if error.status != 404:
                raise
            return None
        return _parse(kind, raw) if self._owned.owner_of(raw, POLICY_PURPOSE) else None

    def ensure(self, kind: str, owner: str, name: str, cidrs: Collection[str]) -> Filter:
        """A new group has the cloud's first rules, which usually let everything out."""
        if found := self._owned.find(kind, POLICY_PURPOSE, owner):
            return _parse(kind, found[0])
        more = {"addresses": sorted(cidrs)} if kind == SET else {}
        name = f"k8s-neutron-{name}"[:_LONGEST_NAME]
        raw = self._owned.create(kind, POLICY_PURPOSE, owner, name=name, **more)
        LOG.info("Created the %s %s (%s)", kind.replace("_", " "), name, raw["id"])
        return _parse(kind, raw)

    def tag(self, group_id: str) -> None:
        self._owned.ensure_tags(GROUP, group_id, frozenset())

    def add_rule(self, group_id: str, rule: Rule) -> str:
        return str(self._neutron.create(_RULE, security_group_id=group_id, **rule.fields)["id"])

    def delete_rule(self, rule_id: str) -> None:
        self._neutron.delete_if_exists(_RULE, rule_id)

    def add_addresses(self, set_id: str, cidrs: Collection[str]) -> None:
        self._neutron.act(SET, set_id, "add_addresses", addresses=sorted(cidrs))

    def remove_addresses(self, set_id: str, cidrs: Collection[str]) -> None:
        self._neutron.act(SET, set_id, "remove_addresses", addresses=sorted(cidrs))

    def delete(self, kind: str, filter_id: str) -> None:
        self._neutron.delete_if_exists(kind, filter_id)
        LOG.info("Deleted the %s %s", kind.replace("_", " "), filter_id)

    def _list_sets(self) -> list[Json]:
        try:
            return self._neutron.search(SET, project_id=self._neutron.project_id)
        except CloudError as error:
            if error.status not in (403, 404):  # The cloud may lack them, or keep them from us.
                raise
            return []


def enforces_address_groups(neutron: Neutron) -> bool:
    """A backend that does not would take each rule that names one for a rule that admits all."""
    return _SIGN_OF_ADDRESS_GROUPS in neutron.extensions()


def _parse(kind: str, raw: Json) -> Filter:
    if kind == GROUP:
        return Filter(raw["id"], dict(SecurityGroup.parse(raw).rules.items()))
    # Neutron writes the end of some IPv6 addresses as IPv4.
    cidrs = (str(ip_network(e)) if ":" in e and "." in e else e for e in raw["addresses"])
    return Filter(raw["id"], dict.fromkeys(cidrs, ""))
