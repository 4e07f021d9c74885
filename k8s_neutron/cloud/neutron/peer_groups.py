"""Peer groups: security groups without rules, by which a VM's rule names some pods of a namespace.

A group's mark has the namespace's name and not its UID, so a namespace that is created again
gets the group that VMs already name. This module changes no port.
"""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from k8s_neutron.cloud.cache import ResourceCache
from k8s_neutron.cloud.mark import PEER_GROUP, OwnedResources, age
from k8s_neutron.cloud.neutron import stateful_groups
from k8s_neutron.cloud.neutron.client import Neutron
from k8s_neutron.cloud.neutron.policy_groups import GROUP, RULE
from k8s_neutron.cloud.neutron.vm_ports import PortQuery, find
from k8s_neutron.cloud.owner_keys import key_in, owner_in
from k8s_neutron.cloud.session import CloudError, Json

LOG = logging.getLogger(__name__)


class PeerGroup(NamedTuple):
    """A peer group, as Neutron has shown it."""

    id: str
    namespace: str
    name: str  # As pods write it.
    project: str
    rule_ids: tuple[str, ...] = ()
    is_stateful: bool = True
    tags: frozenset[str] = frozenset()

    @property
    def title(self) -> str:
        return _title(self.namespace, self.name)

    @property
    def is_ready(self) -> bool:
        """True if the group opens nothing on a port, and can be there beside a policy's."""
        return self.is_stateful and not self.rule_ids


class PeerGroups(ResourceCache[PeerGroup]):
    """Creates, repairs and deletes the groups. It caches them by namespace, the oldest first."""

    def __init__(self, owned: OwnedResources) -> None:
        super().__init__()
        self._owned = owned

    def resync(self, listed: Mapping[str, Iterable[Json]], began_at: int) -> None:
        """Take the groups of each project. One that is missing keeps what was cached."""

        def list_all() -> Iterator[PeerGroup]:
            for raws in listed.values():
                yield from map(self._parse, sorted(raws, key=age))
            for group in self.all():
                if group.project not in listed and group.project in self._owned.tenants:
                    yield group

        self._resync(lambda: ((group.namespace, group) for group in list_all()), began_at)

    def ensure(self, namespace: str, name: str, project: str) -> PeerGroup:
        """Return the group, which is created if need be. A new one has the cloud's first rules."""
        owner = key_in(project, f"{namespace}/{name}")
        if found := self._owned.fetch(GROUP, PEER_GROUP, owner):
            return self._keep(self._parse(found[0]))
        raw = stateful_groups.create(self._owned, PEER_GROUP, owner, _title(namespace, name))
        LOG.info("Created the security group %s (%s)", raw["name"], raw["id"])
        return self._keep(self._parse(raw))

    def repair(self, group: PeerGroup) -> None:
        """Delete the group's rules, make it stateful, and give it the cluster's tags."""
        for rule_id in group.rule_ids:
            self._owned.neutron_in(group.project).delete_if_exists(RULE, rule_id)
        if not group.is_stateful:  # No port of ours has it then, so Neutron allows the change.
            self._owned.neutron_in(group.project).update(GROUP, group.id, stateful=True)
        if not group.is_ready:
            group = self._keep(group._replace(rule_ids=(), is_stateful=True))
        if not self._owned.has_tags(group.tags):
            tags = self._owned.ensure_tags(GROUP, group.id, group.tags, group.project)
            self._keep(group._replace(tags=tags))

    def may_serve_others(self, group: PeerGroup) -> bool:
        """Ask Neutron whether a VM has the group, or a rule may name it and would go with it."""
        neutron = self._owned.neutron_in(group.project)
        rules = neutron.search(RULE, remote_group_id=group.id)
        is_named = any(
            rule.get("remote_group_id") == group.id and rule["security_group_id"] != group.id
            for rule in rules
        )
        members = PortQuery(group_ids=frozenset({group.id}))
        return is_named or is_shared(neutron, group.id) or bool(find(self._owned, members))

    def delete_if_unused(self, group: PeerGroup) -> bool:
        """Delete the group and return True, unless a port has it."""
        try:
            self._owned.neutron_in(group.project).delete_if_exists(GROUP, group.id)
        except CloudError as error:
            if error.status != 409:
                raise
            return False
        others = tuple(other for other in self.cached(group.namespace) if other.id != group.id)
        self._store(group.namespace, others or None)
        LOG.info("Deleted the security group %s (%s)", group.title, group.id)
        return True

    def _keep(self, group: PeerGroup) -> PeerGroup:
        by_id = {other.id: other for other in (*self.cached(group.namespace), group)}
        self._store(group.namespace, tuple(by_id.values()))
        return group

    def _parse(self, raw: Json) -> PeerGroup:
        owner = owner_in(self._owned.owner_of(raw, PEER_GROUP) or "")
        namespace, _, name = owner.partition("/")
        return PeerGroup(
            raw["id"],
            namespace,
            name,
            self._owned.project_with(raw),
            tuple(rule["id"] for rule in raw["security_group_rules"]),
            stateful_groups.is_stateful(raw),
            frozenset(raw.get("tags") or ()),
        )


def by_name(groups: Sequence[PeerGroup], project: str) -> dict[str, PeerGroup]:
    """Return those of a namespace's groups that count in this project. Of two, the older does."""
    return {group.name: group for group in reversed(groups) if group.project == project}


def is_shared(neutron: Neutron, group_id: str) -> bool:
    """Ask whether another project can name the group, in rules that this login cannot see."""
    shares = neutron.search("rbac_policy", object_id=group_id)
    return any(share["object_id"] == group_id for share in shares)


def _title(namespace: str, name: str) -> str:
    return f"k8s-neutron-peer-group-{namespace}/{name}"
