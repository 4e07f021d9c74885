"""Chooses the next request for a security group or an address group, or what it waits for. No I/O.

So that nothing opens, these always hold:
- A group grows only once the ports and rules that are to lose it have lost it.
- No rule that is in use names a group that still has something to lose.
- A group that would void a Service's source ranges grows only once that Service is closed.

So that nothing is cut, something is taken away only once its replacement is in force. If that
wait is futile, the removal goes ahead, and the pods fail closed.
"""

from collections.abc import Iterable, Iterator
from collections.abc import Set as AbstractSet
from enum import Enum, auto
from functools import cache, partial
from itertools import islice
from typing import NamedTuple

from k8s_neutron.cloud.neutron.policy_groups import Entry
from k8s_neutron.cloud.neutron.security_group_rules import Rule
from k8s_neutron.handlers.network_policy.observed_state import ObservedState, cidr_of, remote_of
from k8s_neutron.handlers.network_policy.pending_changes import PendingChanges
from k8s_neutron.handlers.network_policy.source_range_guard import SourceRangeGuard
from k8s_neutron.handlers.network_policy.wait_graph import BLOCKED_BY_TIME, Blocked, WaitGraph
from k8s_neutron.policy.compiler import Compiler
from k8s_neutron.policy.model import POD_KEY, SECURITY_GROUP_KEY

_ADDRESSES_AT_ONCE = 200
_RULES_AT_ONCE = 50  # Neutron answers only when its backend has them all.


class Operation(Enum):
    """What a step does: ADD and REMOVE change entries, and the others concern the whole group."""

    READ = auto()
    CREATE = auto()
    ADD = auto()
    REMOVE = auto()
    DELETE = auto()


class PolicyStep(NamedTuple):
    """One operation on a group, with the rules or CIDRs concerned."""

    operation: Operation
    entries: frozenset[Entry] = frozenset()


class StepPlanner:
    """Plans the next step that brings a group closer to the desired one."""

    def __init__(
        self,
        compiler: Compiler,
        observed: ObservedState,
        pending: PendingChanges,
        wait_graph: WaitGraph,
        source_range_guard: SourceRangeGuard,
    ) -> None:
        self._desired = compiler.desired
        self._awaits_vms = compiler.address_space.vms.are_awaited_by
        self._observed = observed
        self._pending = pending
        self._wait_graph = wait_graph
        self._source_range_guard = source_range_guard

    def forget(self, key: str) -> None:
        """Forget the history of a group that has nothing left to do."""
        self._pending.forget(key)

    def step_for(self, key: str, may_grow: bool) -> PolicyStep | Blocked | None:
        """Return the next step, what that step waits for, or None if there is nothing to do."""
        group, desired = self._observed.groups.get(key), self._desired.entries(key)
        if group and (group.needs_read or group.unanswered):
            return PolicyStep(Operation.READ)
        if desired is None or key in self._observed.evicted:
            return self._plan_deletion(key) if group else None
        if evicted_rules := self._observed.evicted_rules.get(key):
            return _removal(key, evicted_rules)
        if self._awaits_vms(key):
            return BLOCKED_BY_TIME
        if group:
            return self._plan_edit(key, may_grow)
        if not may_grow:
            return None
        if key.startswith(SECURITY_GROUP_KEY):
            return PolicyStep(Operation.CREATE)
        return PolicyStep(Operation.CREATE, frozenset(islice(desired, _ADDRESSES_AT_ONCE)))

    def _plan_edit(self, key: str, may_grow: bool) -> PolicyStep | Blocked | None:
        """Add before removing, unless the group is not in use, so that nothing can be cut."""
        addition = self._plan_addition(key) if may_grow else None
        excess = self._observed.diff_of(key).excess
        if isinstance(addition, PolicyStep) and (self._observed.is_in_use(key) or not excess):
            return addition
        awaited = addition.by if isinstance(addition, Blocked) else frozenset()
        removal = self._plan_removal(key, excess, awaited)
        if not isinstance(removal, Blocked):
            return removal or addition
        return Blocked(removal.by | awaited)

    def _plan_addition(self, key: str) -> PolicyStep | Blocked | None:
        missing = self._observed.diff_of(key).missing
        if not missing:
            return None
        if closing := self._source_range_guard.blocked(key):
            return closing
        if users := self._users_to_lose(key):
            return Blocked(frozenset(users))
        if key.startswith(SECURITY_GROUP_KEY):
            return self._plan_new_rules(key, missing)
        return PolicyStep(Operation.ADD, frozenset(islice(missing, _ADDRESSES_AT_ONCE)))

    def _plan_new_rules(self, key: str, missing: Iterable[Entry]) -> PolicyStep | Blocked:
        may_name = cache(partial(self._may_name, key))
        ready: list[Entry] = []
        awaited: set[str] = set()
        for rule in missing:
            remote = remote_of(rule)
            if remote is not None and not may_name(remote):
                awaited.add(remote)
                continue
            ready.append(rule)
            if len(ready) == _RULES_AT_ONCE:
                break
        return PolicyStep(Operation.ADD, frozenset(ready)) if ready else Blocked(frozenset(awaited))

    def _may_name(self, key: str, remote: str) -> bool:
        """Return True if a new rule of this security group may have that group as its remote."""
        if self._desired.entries(remote) is None:
            return True
        is_unsafe = self._observed.is_in_use(key) and self._pending.allows_too_much(remote)
        return self._observed.is_usable(remote) and not is_unsafe

    def _users_to_lose(self, key: str) -> set[str]:
        """Return the security groups, and one of the pods, that must lose this group first."""
        observed = self._observed
        groups = observed.security_groups_of(key)
        users = set(islice(self._pods_to_lose(groups & observed.groups_to_detach.rights()), 1))
        for group in observed.diffs.keys() & groups:
            if self._is_to_stop_naming(group, key):
                users.add(group)
        return users

    def _pods_to_lose(self, groups: Iterable[str]) -> Iterator[str]:
        """Yield the keys of the pods that are to lose one of these groups.

        A port that Neutron refuses to change is left out, so that it holds up no other pod.
        """
        for group in groups:
            for identity in self._observed.groups_to_detach.to(group):
                if POD_KEY + identity not in self._wait_graph.refused:
                    yield POD_KEY + identity

    def _is_to_stop_naming(self, group: str, address_group: str) -> bool:
        names_it = any(
            isinstance(rule, Rule) and rule.address_group == address_group
            for rule in self._observed.diff_of(group).excess
        )
        return names_it and self._observed.is_in_use(group)

    def _plan_removal(
        self, key: str, excess: AbstractSet[Entry], awaited_by_addition: frozenset[str]
    ) -> PolicyStep | Blocked | None:
        if not excess:
            return None
        if not self._observed.is_in_use(key):
            return _removal(key, set(excess))
        if departed := set(filter(self._pending.is_departed, excess)):
            return _removal(key, departed)
        awaited = self._replacements_of(key, excess) | awaited_by_addition
        return self._wait_graph.block_on_one(key, awaited) or _removal(key, set(excess))

    def _replacements_of(self, key: str, excess: AbstractSet[Entry]) -> set[str]:
        """Return the keys whose unfinished work may replace what this group is to lose."""
        observed = self._observed
        groups = observed.security_groups_of(key)
        keys = {POD_KEY + pod for group in groups for pod in observed.groups_of_unsettled.to(group)}
        related = {*groups, *self._desired.remotes.of(key)} - {key}
        keys.update(other for other in related if self._pending.is_incomplete(other, key))
        lost_cidrs = {cidr for entry in excess for cidr in self._observed_cidrs(entry)}
        for other, diff in observed.diffs.items():
            gained = map(self._desired_cidrs, diff.missing)
            if other != key and any(not lost_cidrs.isdisjoint(cidrs) for cidrs in gained):
                keys.add(other)
        return keys

    def _plan_deletion(self, key: str) -> PolicyStep | Blocked:
        """Delete a group once nothing uses it. Until then, it loses only revoked addresses."""
        observed = self._observed
        users = {POD_KEY + identity for identity in islice(observed.attached.to(key), 1)}
        users |= observed.remotes.to(key) - {key}
        if not users:
            return PolicyStep(Operation.DELETE)
        entries = observed.groups[key].entries
        revoked = {entry for entry in entries if cidr_of(entry) in observed.revoked_cidrs}
        return _removal(key, revoked) if revoked else Blocked(frozenset(users))

    def _observed_cidrs(self, entry: Entry) -> Iterable[Entry]:
        """Return the CIDRs that an entry stands for in Neutron."""
        if isinstance(entry, Rule) and entry.address_group in self._observed.groups:
            return self._observed.groups[entry.address_group].entries
        return _own_cidrs(entry)

    def _desired_cidrs(self, entry: Entry) -> Iterable[Entry]:
        """Return the CIDRs that an entry is to stand for."""
        if isinstance(entry, Rule) and entry.address_group:
            return self._desired.entries(entry.address_group) or ()
        return _own_cidrs(entry)


def _own_cidrs(entry: Entry) -> list[str]:
    cidr = cidr_of(entry)
    return [cidr] if cidr else []


def _removal(key: str, entries: set[Entry]) -> PolicyStep:
    count = _RULES_AT_ONCE if key.startswith(SECURITY_GROUP_KEY) else _ADDRESSES_AT_ONCE
    return PolicyStep(Operation.REMOVE, frozenset(islice(entries, count)))
