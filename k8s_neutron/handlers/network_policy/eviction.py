"""Chooses the security groups, or the rules, that give way to a group of higher priority. No I/O.

Taking a group or a rule away never opens anything, so an eviction waits for no other change.
"""

from collections.abc import Iterable
from typing import NamedTuple

from k8s_neutron.cloud.neutron.service_security_groups import ServiceGroup
from k8s_neutron.cloud.owner_keys import project_in
from k8s_neutron.handlers.network_policy.observed_state import ObservedState
from k8s_neutron.handlers.network_policy.priority import Priority, is_membership_group, priority_of
from k8s_neutron.policy.model import SECURITY_GROUP_KEY


class EvictionCandidate(NamedTuple):
    """A group that may give way. Its key is the compiler's, or else the UID of a Service."""

    key: str
    priority: Priority
    created_at: str
    rule_count: int
    is_of_service: bool = False


def candidates(
    observed: ObservedState, project: str, claimant: Priority, of_services: Iterable[ServiceGroup]
) -> list[EvictionCandidate]:
    """Return the project's groups that may give way to a group with the claimant's priority.

    One tenant never takes from another, so a tenant's group displaces only groups on no port.
    """
    found = [
        EvictionCandidate(
            group.owner, Priority.TENANT, group.created_at, len(group.rules), is_of_service=True
        )
        for group in of_services
    ]
    for key, group in observed.groups.items():
        if not key.startswith(SECURITY_GROUP_KEY) or not observed.is_usable(key):
            continue
        if project_in(key) != project:
            continue
        if observed.remotes.to(key) - {key} or is_membership_group(key, observed.desired):
            continue  # The rules of other groups depend on this group.
        priority = priority_of(key, observed.desired)
        is_idle = priority is Priority.UNUSED and not observed.attached.to(key)
        if priority < claimant and (is_idle or claimant >= Priority.SHARED):
            rule_count = len(group.entries) - len(observed.evicted_rules.get(key, ()))
            found.append(EvictionCandidate(key, priority, group.created_at, rule_count))
    return found


def choose_groups(among: list[EvictionCandidate], count: int) -> list[EvictionCandidate]:
    """Return the newest groups of the lowest priority, or none if there are too few.

    The newest are those that would not have fitted if the claimant had come first.
    """
    newest_first = sorted(among, key=lambda group: (group.created_at, group.key), reverse=True)
    chosen = sorted(newest_first, key=lambda group: group.priority)[:count]
    return chosen if len(chosen) == count else []


def choose_rules(among: list[EvictionCandidate], count: int) -> list[tuple[EvictionCandidate, int]]:
    """Return the largest groups of the lowest priority, each with the number of rules to lose.

    Return none if all groups together have too few rules.
    """
    chosen = []
    for group in sorted(among, key=lambda group: (group.priority, -group.rule_count, group.key)):
        if lost := min(count, group.rule_count):
            chosen.append((group, lost))
            count -= lost
    return [] if count else chosen
