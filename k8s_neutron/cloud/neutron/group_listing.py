"""Lists the security groups and address groups of all projects."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from k8s_neutron.cloud.cache import next_sequence_number
from k8s_neutron.cloud.mark import DROPS, PEER_GROUP, SERVICE, Mark, OwnedResources, age
from k8s_neutron.cloud.neutron.offered_resources import OfferedGroup
from k8s_neutron.cloud.neutron.peer_groups import PeerGroups
from k8s_neutron.cloud.neutron.policy_groups import (
    ADDRESS_GROUP,
    GROUP,
    POLICY_PURPOSE,
    NeutronGroup,
    parse_group,
)
from k8s_neutron.cloud.neutron.security_group_rules import Rule, SecurityGroup
from k8s_neutron.cloud.neutron.stateful_groups import is_stateful
from k8s_neutron.cloud.owner_keys import key_in, owner_in
from k8s_neutron.cloud.session import CloudError, Json

_STATELESS = "stateless"  # In place of an owner, it makes the controller replace the group.


class GroupListing(NamedTuple):
    """The groups that enforce policies, and all other security groups."""

    # Each has its kind and owner. In a project, address groups come first, and then the oldest.
    ours: list[tuple[str, str, NeutronGroup]]
    others: dict[str, SecurityGroup]
    default_id: str | None  # The default security group of the cluster's project.
    unlisted: Collection[str] = ()  # The tenant projects whose groups are missing from ours.


class GroupLister:
    """Lists the groups again and again. A tenant project that fails keeps its last other groups."""

    def __init__(
        self, owned: OwnedResources, has_address_groups: bool, peer_groups: PeerGroups
    ) -> None:
        """Each listing also fills the cache of peer groups."""
        self._peer_groups = peer_groups
        self._owned = owned
        self._has_address_groups = has_address_groups
        self._without_address_groups: set[str] = set()  # Tenant projects that were found so.
        self._others: dict[str, dict[str, SecurityGroup]] = {}  # By tenant project.
        # The groups without a mark that each tenant project's ports can have.
        self.tenants_own: dict[str, tuple[OfferedGroup, ...]] = {}
        self.drop_log_owners: frozenset[str] = frozenset()  # Those of the last listing's groups.

    def fetch_all(self, more_ids: Iterable[str]) -> GroupListing:
        """List every project's groups, and those with these ids, which others may have shared."""
        neutron, began_at = self._owned.neutron, next_sequence_number()
        groups = neutron.list_project(GROUP)
        peer_groups = {"": self._peer_groups_among(groups, "")}
        if shared := set(more_ids) - self.tenants_own_ids() - {group["id"] for group in groups}:
            groups += neutron.search(GROUP, id=sorted(shared))
        ours, others = list(self._ours("", groups)), self._not_ours(groups)
        own = (raw for raw in groups if raw["project_id"] == neutron.project_id)
        default = min((raw for raw in own if raw["name"] == "default"), key=age, default=None)
        unlisted, drop_log_owners = set(), self._drop_log_owners(groups)
        for tenant in self._owned.tenants:
            unlisted.add(tenant.id)
            with tenant.listing("security groups"):
                groups = tenant.neutron.list_project(GROUP)
                peer_groups[tenant.id] = self._peer_groups_among(groups, tenant.id)
                ours += self._take_tenant(tenant.id, groups)
                drop_log_owners |= self._drop_log_owners(groups)
                unlisted.remove(tenant.id)
            others |= self._others.get(tenant.id, {})
        self.drop_log_owners = drop_log_owners
        self._peer_groups.resync(peer_groups, began_at)
        return GroupListing(ours, others, default["id"] if default else None, unlisted)

    def has_listed(self, project: str) -> bool:
        """Return True once a listing of this tenant project has succeeded."""
        return project in self.tenants_own

    def tenants_own_ids(self) -> frozenset[str]:
        return frozenset(group.id for groups in self.tenants_own.values() for group in groups)

    def _peer_groups_among(self, groups: list[Json], project: str) -> list[Json]:
        in_project = (raw for raw in groups if self._owned.project_with(raw) == project)
        return [raw for raw in in_project if self._owned.owner_of(raw, PEER_GROUP)]

    def _drop_log_owners(self, groups: Iterable[Json]) -> frozenset[str]:
        return frozenset(filter(None, (self._owned.owner_of(raw, DROPS) for raw in groups)))

    def _take_tenant(self, project: str, groups: list[Json]) -> list[tuple[str, str, NeutronGroup]]:
        groups = [raw for raw in groups if raw["project_id"] == project]
        ours = list(self._ours(project, groups))
        self._others[project] = self._not_ours(groups)
        unmarked = (raw for raw in groups if not Mark.of(raw))
        self.tenants_own[project] = tuple(
            OfferedGroup(raw["id"], raw["name"], project) for raw in unmarked
        )
        if not self._has_address_groups and all(kind == GROUP for kind, _, _ in ours):
            self._without_address_groups.add(project)
        return ours

    def _ours(self, project: str, groups: list[Json]) -> Iterator[tuple[str, str, NeutronGroup]]:
        address_groups = self._list_address_groups(project, groups)
        for kind, raws in ((ADDRESS_GROUP, address_groups), (GROUP, groups)):
            for raw in sorted(raws, key=age):
                if self._owned.project_with(raw) != project:
                    continue
                if owner := self._owned.owner_of(raw, POLICY_PURPOSE):
                    owner = owner_in(owner) if is_stateful(raw) else _STATELESS
                    yield kind, key_in(project, owner), parse_group(kind, raw)

    def _not_ours(self, groups: Iterable[Json]) -> dict[str, SecurityGroup]:
        others = {}
        for raw in groups:
            if self._owned.owner_of(raw, SERVICE):
                # A Service's group may be half built, and is about to let the outside in.
                others[raw["id"]] = SecurityGroup(raw["id"], {Rule("ingress", 4): ""})
            elif not self._owned.owner_of(raw, POLICY_PURPOSE):
                others[raw["id"]] = SecurityGroup.parse(raw)
        return others

    def _list_address_groups(self, project: str, groups: list[Json]) -> list[Json]:
        if project in self._without_address_groups:
            return []
        try:
            return self._owned.neutron_in(project).list_project(ADDRESS_GROUP)
        except CloudError as error:
            # The cloud may lack address groups or forbid them, but not while our rules name some.
            ours = (raw for raw in groups if self._owned.owner_of(raw, POLICY_PURPOSE))
            rules = (rule for raw in ours for rule in SecurityGroup.parse(raw).rules)
            if error.status not in (403, 404) or any(rule.address_group for rule in rules):
                raise
            return []
