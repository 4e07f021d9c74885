"""For each exposed Service, a security group that lets the outside in at its pods' target ports.

A load balancer that is no proxy keeps the client's address, which the pods' own groups refuse.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from k8s_neutron.cloud.cache import ResourceCache, next_sequence_number
from k8s_neutron.cloud.mark import SERVICE, OwnedResources
from k8s_neutron.cloud.neutron import stateful_groups
from k8s_neutron.cloud.neutron.ports import OwnedPorts, Port, PortSecurity
from k8s_neutron.cloud.session import Json
from k8s_neutron.runtime.errors import try_all
from k8s_neutron.runtime.locks import KeyedLocks

LOG = logging.getLogger(__name__)

_KIND = "security_group"
_PORT_FIELDS = ["id", "security_groups"]
_IDS_IN_A_URL = 100
_ANYWHERE = {"direction": "ingress", "ethertype": "IPv4", "remote_ip_prefix": "0.0.0.0/0"}


@dataclass(frozen=True)
class ServiceGroupSpec:
    targets: frozenset[tuple[str, int]]  # Protocol and port number.
    port_ids: frozenset[str]


class ServiceGroup(NamedTuple):
    """What decides whether a Service's group gives way at the project's quota."""

    owner: str
    created_at: str
    rule_count: int


class ServiceSecurityGroups(ResourceCache[ServiceGroupSpec | None]):
    """It remembers what was last carried out. A listing forgets what no longer holds."""

    def __init__(
        self,
        owned: OwnedResources,
        ports: OwnedPorts,
        *,
        is_shut: Callable[[str], bool],
        require_turn: Callable[[bool], None],
    ) -> None:
        """is_shut tells whether a pod's policies decide instead.

        require_turn raises while a group of higher priority lacks quota. True means a new group.
        """
        super().__init__()
        self._owned = owned
        self._neutron = owned.neutron
        self._ports = ports
        self._groups: dict[str, tuple[str, frozenset[str]]] = {}  # By owner, with their ports.
        self._is_shut = is_shut
        self._require_turn = require_turn
        self._locks = KeyedLocks()  # By owner. An eviction comes from a worker of the policies.
        self._unbuilt: dict[str, int] = {}

    def unbuilt(self) -> dict[str, int]:
        """Return the number of rules for each owner whose group is wanted and not complete."""
        return self._unbuilt.copy()

    def fetch_groups(self) -> list[ServiceGroup]:
        if self.is_listed and not self.owners():
            return []
        return [
            ServiceGroup(owner, raw.get("created_at") or "", len(raw["security_group_rules"]))
            for raw in self._neutron.search(_KIND, project_id=self._neutron.project_id)
            if (owner := self._owned.owner_of(raw, SERVICE))
        ]

    def evict(self, owner: str) -> None:
        """Delete a Service's group to free quota. The Service asks again at its next pass."""
        with self._locks.of(owner):
            wanted = next(filter(None, self.cached(owner)), None)
            self.release(owner)
            if wanted:
                self._unbuilt[owner] = len(wanted.targets)
                self._store(owner, ())

    def groups_of(self, port_id: str) -> list[str]:
        """Those that it is to have unless it is shut."""
        return [group for group, port_ids in list(self._groups.values()) if port_id in port_ids]

    def resync(self) -> dict[str, str]:
        """Returns each group's owner. To follow a listing of the ports, which shows who has it."""
        began_at = next_sequence_number()
        fields = ["id", "description", "project_id"]
        raws = self._neutron.search(_KIND, project_id=self._neutron.project_id, fields=fields)
        owners = {raw["id"]: uid for raw in raws if (uid := self._owned.owner_of(raw, SERVICE))}
        intact = dict(self._intact(owners))
        self._resync(lambda: ((owner, intact.get(owner)) for owner in owners.values()), began_at)
        return owners

    def ensure(
        self, owner: str, name: str, wanted: ServiceGroupSpec, doomed: Callable[[], Container[str]]
    ) -> None:
        """The doomed ports are about to be deleted, and not worth closing."""
        with self._locks.of(owner):
            if self.cached(owner) == (wanted,):
                return
            self._store(owner, ())
            self._unbuilt[owner] = len(wanted.targets)
            group, *spare = self._owned.fetch(_KIND, SERVICE, owner) or [self._create(owner, name)]
            # If ports have a stateless one, all their groups are stateless: bootstrap mends that.
            stateful_groups.convert_if_unused(self._owned, group)
            self._set_rules(group, wanted.targets)
            del self._unbuilt[owner]
            self._groups[owner] = group["id"], wanted.port_ids
            self._set_ports(group["id"], wanted.port_ids, doomed())
            for each in spare:
                self._delete(each)
            self._owned.ensure_tags(_KIND, group["id"], frozenset(group.get("tags") or ()))
            self._store(owner, (wanted,))

    def release(self, owner: str) -> None:
        with self._locks.of(owner):
            self._groups.pop(owner, None)
            self._unbuilt.pop(owner, None)
            if self.is_absent(owner):
                return
            self._store(owner, ())
            for group in self._owned.fetch(_KIND, SERVICE, owner):
                self._delete(group)
            self._store(owner, None)

    def _intact(self, owners: Mapping[str, str]) -> Iterator[tuple[str, ServiceGroupSpec]]:
        """Those for which carrying them out again would change nothing. owners is by group."""
        counts = Counter(owners.values())
        done = {
            group_id: opening
            for owner, (group_id, _) in self._groups.copy().items()
            if owners.get(group_id) == owner and counts[owner] == 1
            for opening in filter(None, self.cached(owner))
        }
        if not done:
            return
        pods = self._ports.owners()
        ports = {each.id: each for pod in pods for each in self._ports.cached(pod)}
        holders: dict[str, set[str]] = defaultdict(set)
        for port in ports.values():
            for group_id in port.group_ids.intersection(done):
                holders[group_id].add(port.id)
        for group in self._read_groups(list(done)):
            opening, present = done[group["id"]], holders[group["id"]]
            lacking = map(ports.get, opening.port_ids - present)
            if (
                present <= opening.port_ids
                and all(each and not self._can_open(each) for each in lacking)
                and _rule_changes(group, opening.targets) == ([], [])
                and self._owned.has_tags(frozenset(group.get("tags") or ()))
            ):
                yield owners[group["id"]], opening

    def _read_groups(self, ids: list[str]) -> Iterator[Json]:
        for first in range(0, len(ids), _IDS_IN_A_URL):
            some = ids[first : first + _IDS_IN_A_URL]
            yield from (raw for raw in self._neutron.search(_KIND, id=some) if raw["id"] in some)

    def _can_open(self, port: Port) -> bool:
        return port.has_security and not self._is_shut(port.owner)

    def _create(self, owner: str, name: str) -> Json:
        self._require_turn(True)
        group = stateful_groups.create(self._owned, SERVICE, owner, f"k8s-neutron-service-{name}")
        LOG.info("Created the security group %s for %s", group["id"], name)
        return group

    def _delete(self, group: Json) -> None:
        self._set_ports(group["id"], frozenset())
        self._neutron.delete_if_exists(_KIND, group["id"])
        LOG.info("Deleted the security group %s", group["name"])

    def _set_rules(self, group: Json, targets: frozenset[tuple[str, int]]) -> None:
        spare_ids, missing = _rule_changes(group, targets)
        for rule_id in spare_ids:
            self._neutron.delete_if_exists("security_group_rule", rule_id)
        for fields in missing:
            self._require_turn(False)
            self._neutron.create("security_group_rule", security_group_id=group["id"], **fields)

    def _set_ports(
        self, group_id: str, port_ids: frozenset[str], doomed: Container[str] = ()
    ) -> None:
        raws = self._neutron.search("port", security_groups=group_id, fields=_PORT_FIELDS)
        present = {raw["id"] for raw in raws if group_id in raw["security_groups"]}
        changes = [(each, True) for each in sorted(port_ids - present)]
        changes += [(each, False) for each in sorted(present - port_ids) if each not in doomed]
        try_all(partial(self._set_port, each, group_id, is_in) for each, is_in in changes)

    def _set_port(self, port_id: str, group_id: str, is_in: bool) -> None:
        def choose(port: Port) -> PortSecurity | None:
            if not (self._can_open(port) if is_in else port.has_security):
                return None
            return PortSecurity(
                port.group_ids | {group_id} if is_in else port.group_ids - {group_id}
            )

        self._ports.update_security_groups(port_id, choose)


def _rule_changes(group: Json, targets: frozenset[tuple[str, int]]) -> tuple[list[str], list[Json]]:
    """The ids of the rules to delete, and the fields of those to create.

    A new group lets everything out, which the pods' own groups may not.
    """
    spare_ids = []
    missing = [
        {**_ANYWHERE, "protocol": protocol.lower(), "port_range_min": n, "port_range_max": n}
        for protocol, n in sorted(targets)
    ]
    for rule in group["security_group_rules"]:
        if match := next((each for each in missing if each.items() <= rule.items()), None):
            missing.remove(match)
        else:
            spare_ids.append(rule["id"])
    return spare_ids, missing
