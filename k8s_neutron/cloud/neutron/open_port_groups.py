"""The security groups that admit pods to the open ports of nodes.

Nodes with the same open ports share a group. This module changes no port.
"""

import logging
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from k8s_neutron.cloud.cache import ResourceCache
from k8s_neutron.cloud.mark import OwnedResources, age
from k8s_neutron.cloud.neutron import stateful_groups
from k8s_neutron.cloud.neutron.security_group_rules import Rule, SecurityGroup
from k8s_neutron.cloud.pages import id_batches
from k8s_neutron.cloud.session import Json

LOG = logging.getLogger(__name__)

OPEN_PORTS_PURPOSE = "open-ports"

_GROUP, _RULE = "security_group", "security_group_rule"


class OpenPortGroup(NamedTuple):
    """A security group as Neutron has shown it. Its owner stands for a set of open ports."""

    id: str
    owner: str
    name: str
    rules: Mapping[Rule, str]  # With their ids.
    tags: frozenset[str]


class OpenPortGroups(ResourceCache[OpenPortGroup]):
    """Creates, changes and deletes the groups, and caches each by its id."""

    def __init__(self, owned: OwnedResources) -> None:
        super().__init__()
        self._owned = owned
        self._neutron = owned.neutron
        self._listing = threading.RLock()

    def resync(self) -> None:
        with self._listing:
            self._resync(lambda: ((group.id, group) for group in self._list()))

    def among(self, group_ids: Iterable[str]) -> list[OpenPortGroup]:
        """Return those of the groups that are of this kind, as the cache has them."""
        return [group for group_id in sorted(group_ids) for group in self.cached(group_id)]

    def ensure_listed(self) -> None:
        if not self.is_listed:
            with self._listing:
                if not self.is_listed:
                    self.resync()

    def reread(self, group: OpenPortGroup) -> OpenPortGroup | None:
        """Return the group as Neutron has it now, or None if it is gone or has lost its mark."""
        found = tuple(self._read([group.id]))
        self._store(group.id, found or None)
        return found[0] if found else None

    def ensure(self, owner: str) -> OpenPortGroup:
        """Return the owner's group, which is created with the cloud's first rules if need be."""
        if found := self._owned.fetch(_GROUP, OPEN_PORTS_PURPOSE, owner):
            return self._keep(_parse(found[0], owner))
        raw = stateful_groups.create(self._owned, OPEN_PORTS_PURPOSE, owner, _name(owner))
        LOG.info("Created the security group %s (%s)", raw["name"], raw["id"])
        return self._keep(_parse(raw, owner))

    def reassign(self, group: OpenPortGroup, owner: str) -> OpenPortGroup:
        self._owned.reassign(_GROUP, group.id, OPEN_PORTS_PURPOSE, owner, name=_name(owner))
        return self._keep(group._replace(owner=owner, name=_name(owner)))

    def add_rules(self, group: OpenPortGroup, rules: list[Rule]) -> OpenPortGroup:
        """Create all of the rules, or none."""
        items = ({"security_group_id": group.id, **rule.fields} for rule in rules)
        ids = (raw["id"] for raw in self._neutron.create_all(_RULE, items))
        return self._keep(
            group._replace(rules={**group.rules, **dict(zip(rules, ids, strict=True))})
        )

    def delete_rule(self, group: OpenPortGroup, rule: Rule) -> OpenPortGroup:
        self._neutron.delete_if_exists(_RULE, group.rules[rule])
        others = {other: rule_id for other, rule_id in group.rules.items() if other != rule}
        return self._keep(group._replace(rules=others))

    def ensure_tags(self, group: OpenPortGroup) -> None:
        if not self._owned.has_tags(group.tags):
            self._keep(group._replace(tags=self._owned.ensure_tags(_GROUP, group.id, group.tags)))

    def delete(self, group: OpenPortGroup) -> None:
        self._neutron.delete_if_exists(_GROUP, group.id)
        self._store(group.id, None)
        LOG.info("Deleted the security group %s (%s)", group.name, group.id)

    def _keep(self, group: OpenPortGroup) -> OpenPortGroup:
        self._store(group.id, (group,))
        return group

    def _list(self) -> Iterator[OpenPortGroup]:
        """Find the groups by their marks first, since the rules of all others may be many."""
        raws = self._owned.list_marks(_GROUP, OPEN_PORTS_PURPOSE, "", known_ids=self.owners())
        for ids in id_batches(raw["id"] for raw in raws):
            yield from self._read(ids)

    def _read(self, ids: list[str]) -> Iterator[OpenPortGroup]:
        for raw in sorted(self._neutron.search(_GROUP, id=ids), key=age):
            if raw["id"] in ids and (owner := self._owned.owner_of(raw, OPEN_PORTS_PURPOSE)):
                yield _parse(raw, owner)


def _name(owner: str) -> str:
    return f"k8s-neutron-open-ports-{owner[:8]}"


def _parse(raw: Json, owner: str) -> OpenPortGroup:
    rules = SecurityGroup.parse(raw).rules
    return OpenPortGroup(raw["id"], owner, raw["name"], rules, frozenset(raw.get("tags") or ()))
