"""Makes the stateless groups of pods, nodes and Services stateful, and keeps their ids.

The configuration names these groups by id, and Neutron converts a group only while no port has
it. So the ports move to a temporary copy of each group and back. Each copy's mark names its
original, which lets a later run finish what an interrupted one began.
"""

import logging
from collections.abc import Mapping

from k8s_neutron.cli.bootstrap.plan import NODES, PODS
from k8s_neutron.cloud.mark import SERVICE, OwnedResources
from k8s_neutron.cloud.neutron import stateful_groups
from k8s_neutron.cloud.neutron.security_group_rules import SecurityGroup
from k8s_neutron.cloud.session import Json
from k8s_neutron.runtime.outcome import Problem

LOG = logging.getLogger(__name__)

COPY = "group-copy"  # This is a purpose in marks.
_KIND, _RULE = "security_group", "security_group_rule"


def convert(owned: OwnedResources) -> None:
    groups = owned.neutron.search(_KIND, project_id=owned.neutron.project_id)
    copies = {owner: group for group in groups if (owner := owned.owner_of(group, COPY))}
    in_use = [
        group
        for group in groups
        if (mark := owned.mark_of(group))
        and mark.purpose in (PODS, NODES, SERVICE)
        and not stateful_groups.convert_if_unused(owned, group)
    ]
    if in_use:
        _require_movable_ports(owned, in_use, groups)
        for group in in_use:
            copies[group["id"]] = _ensure_copy(owned, group, copies.get(group["id"]))
        _move_ports(owned, {group["id"]: copies[group["id"]]["id"] for group in in_use})
    for group in in_use:
        if not stateful_groups.convert_if_unused(owned, group):
            message = (
                f"A port got the stateless security group {group['name']} during its conversion."
            )
            raise Problem("GroupStateless", f"{message} Stop the controller, and run this again.")
    _move_ports(owned, {copy["id"]: original for original, copy in copies.items()})
    for copy in copies.values():
        owned.neutron.delete_if_exists(_KIND, copy["id"])


def _require_movable_ports(
    owned: OwnedResources, converted: list[Json], groups: list[Json]
) -> None:
    """Refuse before any change if a port lacks the mark, or has another stateless group."""
    ids = {group["id"] for group in converted}
    others = {group["id"] for group in groups if not stateful_groups.is_stateful(group)} - ids
    for port in _ports_with(owned, ids):
        if not owned.mark_of(port):
            fix = "The port is not this cluster's: take that group off it"
        elif mixed := others.intersection(port["security_groups"]):
            fix = f"The port also has the stateless group {min(mixed)}: take that off it"
        else:
            continue
        message = f"The port {port['id']} keeps a group of this cluster from becoming stateful."
        raise Problem("GroupStateless", f"{message} {fix}, and run this again.")


def _ensure_copy(owned: OwnedResources, group: Json, found: Json | None) -> Json:
    copy = found or stateful_groups.create(owned, COPY, group["id"], "k8s-neutron-copy")
    wanted = {
        rule._replace(group=copy["id"]) if rule.group == group["id"] else rule
        for rule in SecurityGroup.parse(group).rules
    }
    present = SecurityGroup.parse(copy).rules
    for rule in present.keys() - wanted:
        owned.neutron.delete_if_exists(_RULE, present[rule])
    for rule in wanted - present.keys():
        owned.neutron.create(_RULE, security_group_id=copy["id"], **rule.fields)
    return copy


def _move_ports(owned: OwnedResources, replacements: Mapping[str, str]) -> None:
    """Swap each port's groups in one request, since it may not mix stateless and stateful ones."""
    for port in filter(owned.mark_of, _ports_with(owned, set(replacements))):
        group_ids = {replacements.get(group_id, group_id) for group_id in port["security_groups"]}
        owned.neutron.update("port", port["id"], security_groups=sorted(group_ids))


def _ports_with(owned: OwnedResources, group_ids: set[str]) -> list[Json]:
    if not group_ids:
        return []
    ports = owned.neutron.search("port", project_id=owned.neutron.project_id)
    return [port for port in ports if not group_ids.isdisjoint(port["security_groups"])]
