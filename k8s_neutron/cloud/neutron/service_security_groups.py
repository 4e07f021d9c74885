"""The security group that admits outside clients to the target ports of an exposed Service.

A load balancer that is no proxy keeps the client's address, which the pods' own groups refuse.
This module keeps the group and its rules, and changes no port.
"""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from k8s_neutron.cloud.mark import SERVICE
from k8s_neutron.cloud.neutron import ports, stateful_groups
from k8s_neutron.cloud.neutron.client import Neutron
from k8s_neutron.cloud.neutron.security_group_rules import Rule
from k8s_neutron.cloud.pages import id_batches
from k8s_neutron.cloud.projects_cache import ProjectsCache
from k8s_neutron.cloud.session import Json

LOG = logging.getLogger(__name__)

ANYONE = "0.0.0.0/0"  # A floating IP is IPv4.

_GROUP, _RULE = "security_group", "security_group_rule"

TargetPort = tuple[str, int]  # A protocol and a port number.


@dataclass(frozen=True)
class ServiceGroupSpec:
    """What a Service's group admits to which target ports, and the Neutron ports that need it."""

    targets: frozenset[TargetPort]
    port_ids: frozenset[str]
    sources: tuple[str, ...] = (ANYONE,)

    @property
    def rule_count(self) -> int:
        return len(self.targets) * len(self.sources)

    @property
    def rules(self) -> list[Rule]:
        return [
            Rule("ingress", 4, protocol.lower(), number, number, None if cidr == ANYONE else cidr)
            for protocol, number in sorted(self.targets)
            for cidr in self.sources
        ]


class ServiceGroup(NamedTuple):
    """A Service's security group as Neutron has shown it. The owner is the Service's UID."""

    id: str
    owner: str
    raw: Json

    @property
    def created_at(self) -> str:
        return self.raw.get("created_at") or ""

    @property
    def rules(self) -> list[Rule]:
        return list(map(Rule.parse, self.raw["security_group_rules"]))

    @property
    def tags(self) -> frozenset[str]:
        return frozenset(self.raw.get("tags") or ())


class ServiceSecurityGroups(ProjectsCache[str]):
    """Creates and deletes the Services' security groups and their rules, and caches their ids."""

    def resync(self) -> None:
        def list_ids(project: str) -> Iterator[tuple[str, str]]:
            for raw in self._owned.list_marks(_GROUP, SERVICE, project, known_ids=self.all()):
                yield str(self._owned.owner_of(raw, SERVICE)), raw["id"]

        self._resync_projects("security groups", list_ids)

    def fetch(self, owner: str) -> list[ServiceGroup]:
        """Return a Service's groups, oldest first. A lost reply can have left more than one."""
        raws = self._owned.fetch(_GROUP, SERVICE, owner)
        self._store(owner, tuple(raw["id"] for raw in raws) or None)
        return [ServiceGroup(raw["id"], owner, raw) for raw in raws]

    def fetch_all(self, project: str) -> list[ServiceGroup]:
        if self.is_listed and not self.owners():
            return []
        groups = []
        for raw in self._owned.neutron_in(project).list_project(_GROUP):
            owner = self._owned.owner_of(raw, SERVICE)
            if owner and self._owned.project_with(raw) == project:
                groups.append(ServiceGroup(raw["id"], owner, raw))
        return groups

    def fetch_everywhere(self) -> list[ServiceGroup]:
        """Return the groups of all projects that can be listed."""
        groups = self.fetch_all("")
        for tenant in self._owned.tenants:
            with tenant.listing("security groups"):
                groups += self.fetch_all(tenant.id)
        return groups

    def fetch_intact(self, specs: Mapping[str, Mapping[str, ServiceGroupSpec]]) -> list[str]:
        """Return the groups that have their tags and just their specs' rules, by project and id."""
        intact = list(self._intact_in("", specs.get("", {})))
        for tenant in self._owned.tenants:
            if tenant.id in specs:
                with tenant.listing("security groups"):
                    intact += self._intact_in(tenant.id, specs[tenant.id])
        return intact

    def fetch_port_ids(self, group_id: str) -> set[str]:
        return ports.ids_with_group(self._owned.neutron, group_id)

    def create(self, owner: str, service_name: str) -> ServiceGroup:
        self._store(owner, ())
        name = f"k8s-neutron-service-{service_name}"
        raw = stateful_groups.create(self._owned, SERVICE, owner, name)
        self._store(owner, (raw["id"],))
        LOG.info("Created the security group %s for %s", raw["id"], service_name)
        return ServiceGroup(raw["id"], owner, raw)

    def make_stateful(self, group: ServiceGroup) -> None:
        """Convert a stateless group, unless ports have it.

        All groups of such ports are stateless, and bootstrap converts them together.
        """
        stateful_groups.convert_if_unused(self._owned, group.raw)

    def delete_other_rules(self, group: ServiceGroup, spec: ServiceGroupSpec) -> list[Rule]:
        """Delete the rules that the spec does not have. Return those that the group lacks.

        A new group has rules that let everything out, which the pods' own groups may forbid.
        """
        other_rule_ids, missing = _compare_rules(group.raw, spec)
        for rule_id in other_rule_ids:
            self._neutron_of(group).delete_if_exists(_RULE, rule_id)
        return missing

    def add_rule(self, group: ServiceGroup, rule: Rule) -> None:
        fields = {"remote_ip_prefix": ANYONE} | rule.fields
        self._neutron_of(group).create(_RULE, security_group_id=group.id, **fields)

    def ensure_tags(self, group: ServiceGroup) -> None:
        self._owned.ensure_tags(_GROUP, group.id, group.tags, self._owned.project_with(group.raw))

    def delete(self, group: ServiceGroup) -> None:
        self._neutron_of(group).delete_if_exists(_GROUP, group.id)
        other_ids = tuple(other for other in self.cached(group.owner) if other != group.id)
        self._store(group.owner, other_ids or None)
        LOG.info("Deleted the security group %s", group.raw["name"])

    def _intact_in(self, project: str, spec_by_id: Mapping[str, ServiceGroupSpec]) -> Iterator[str]:
        for ids in id_batches(spec_by_id):
            for raw in self._owned.neutron_in(project).search(_GROUP, id=ids):
                if raw["id"] in ids and self._is_intact(raw, spec_by_id[raw["id"]]):
                    yield raw["id"]

    def _neutron_of(self, group: ServiceGroup) -> Neutron:
        return self._owned.neutron_in(self._owned.project_with(group.raw))

    def _is_intact(self, raw: Json, spec: ServiceGroupSpec) -> bool:
        other_rule_ids, missing = _compare_rules(raw, spec)
        has_tags = self._owned.has_tags(frozenset(raw.get("tags") or ()))
        return has_tags and not other_rule_ids and not missing


def _compare_rules(group: Json, spec: ServiceGroupSpec) -> tuple[list[str], list[Rule]]:
    """Return the ids of the rules that the spec does not have, and the rules that are missing."""
    other_rule_ids = []
    missing = dict.fromkeys(spec.rules)
    for raw in group["security_group_rules"]:
        if (rule := Rule.parse(raw)) in missing:
            del missing[rule]
        else:
            other_rule_ids.append(raw["id"])
    return other_rule_ids, list(missing)
