"""Chooses the security groups, or the rules, that give way to a group of higher priority. No I/O.

Taking a group or a rule away never opens anything, so an eviction waits for no other change.
"""

from collections.abc import Iterable
from typing import NamedTuple

from k8s_neutron.cloud.neutron.service_security_groups import ServiceGroup
from k8s_neutron.handlers.network_policy.observed_state import ObservedState
from k8s_neutron.handlers.network_policy.priority import Priority, is_membership_group, priority_of
from k8s_neutron.policy.model import SECURITY_GROUP_KEY


class EvictionCandidate(NamedTuple):
    """A group that may give way. Its key is the ledger's, or else the UID of a Service."""

    key: str
    priority: Priority
    created_at: str
    rule_count: int
    is_of_service: bool = False


def candidates(
    observed: ObservedState, claimant: Priority, of_services: Iterable[ServiceGroup]
) -> list[EvictionCandidate]:
    """One tenant never takes from another, so its groups displace only those that no port has."""
    found = [
        EvictionCandidate(group.owner, Priority.TENANT, group.created_at, group.rule_count, True)
        for group in of_services
    ]
    for key, group in observed.groups.items():
        if not key.startswith(SECURITY_GROUP_KEY) or not observed.is_usable(key):
            continue
        priority = priority_of(key, observed.desired)
        is_idle = priority is Priority.UNUSED and not observed.attached.to(key)
        is_named = bool(observed.remotes.to(key) - {key}) or is_membership_group(
            key, observed.desired
        )
        if priority < claimant and (is_idle or claimant >= Priority.SHARED) and not is_named:
            rule_count = len(group.entries) - len(observed.evicted_rules.get(key, ()))
            found.append(EvictionCandidate(key, priority, group.created_at, rule_count))
    return found


def for_groups(among: list[EvictionCandidate], count: int) -> list[EvictionCandidate]:
    """The newest go, which would not have fitted had the claimant come first.

    None goes if all of them together would not make room.
    """
    newest_first = sorted(among, key=lambda group: (group.created_at, group.key), reverse=True)
    chosen = sorted(newest_first, key=lambda group: group.priority)[:count]
    return chosen if len(chosen) == count else []


def for_rules(among: list[EvictionCandidate], count: int) -> list[tuple[EvictionCandidate, int]]:
    """The largest groups give up rules. Return each with the number that it loses."""
    chosen = []
    for group in sorted(among, key=lambda group: (group.priority, -group.rule_count, group.key)):
        if lost := min(count, group.rule_count):
            chosen.append((group, lost))
            count -= lost
    return [] if count else chosen
