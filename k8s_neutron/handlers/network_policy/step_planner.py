"""The next step for a group, a set or a port, or what that step has to wait for. No I/O.

So that nothing opens, these always hold:
- A group or set grows only once those who are to lose it have lost it.
- Nobody gets a group or set that still has something to lose.

So that nothing is cut, these hold unless the wait is futile. Then the pods fail closed:
- Something is taken away only once its replacement is in force.
- A port gets its new groups only once they are complete.
"""

from collections.abc import Callable, Container, Iterable, Iterator
from collections.abc import Set as AbstractSet
from enum import Enum, auto
from functools import cache, partial
from itertools import islice
from typing import NamedTuple

from k8s_neutron.cloud.neutron.policy_groups import Entry
from k8s_neutron.cloud.neutron.security_group_rules import Rule
from k8s_neutron.handlers.network_policy.observed_state import ObservedState
from k8s_neutron.handlers.network_policy.wait_graph import WaitGraph
from k8s_neutron.policy.compiler import Compiler
from k8s_neutron.policy.desired_state import Changes
from k8s_neutron.policy.model import POD_KEY, SECURITY_GROUP_KEY
from k8s_neutron.policy.ranges import host_cidr
from k8s_neutron.policy.supporting_groups import ISOLATED_KEY, ISOLATED_PEERS_KEYS

# A Service looks mixed while its load balancer drops a pod whose labels have changed.
MIXED_GRACE_SECONDS = 5
_ADDRESSES_AT_ONCE = 200
_RULES_AT_ONCE = 50  # Neutron answers only when its backend has them all.


class Operation(Enum):
    READ = auto()
    CREATE = auto()
    ADD = auto()
    REMOVE = auto()
    DELETE = auto()


class PolicyStep(NamedTuple):
    operation: Operation
    entries: frozenset[Entry] = frozenset()


class Blocked(NamedTuple):
    by: frozenset[str]  # With none, by the clock.


_BY_THE_CLOCK = Blocked(frozenset())


class GroupChoice(NamedTuple):
    """The groups that a port can have now, and the keys for which it goes without some."""

    keys: frozenset[str]
    lacking: frozenset[str]
    is_interim: bool = False  # It gets these beside all that it has.


class StepPlanner:
    def __init__(
        self,
        compiler: Compiler,
        observed: ObservedState,
        wait_graph: WaitGraph,
        clock: Callable[[], float],
    ) -> None:
        self._fronts = compiler.fronts
        self._desired = compiler.desired
        self._observed = observed
        self._wait_graph = wait_graph
        self._clock = clock
        self._mixed_since: dict[str, float] = {}
        # Peers may never stop arriving, so a waiter waits only for those from before its change.
        self._turn = 0
        self._changed_at: dict[str, int] = {}
        self._short_since: dict[str, dict[Entry, int]] = {}

    def note_changes(self, changes: Changes) -> None:
        self._turn += 1
        for key, cidrs in changes.items():
            self._changed_at[key] = self._turn
            known, missing = self._short_since.pop(key, {}), self._observed.diff_of(key).missing
            for each in {*known, *missing} if cidrs is None else cidrs:
                if each in missing:
                    known.setdefault(each, self._turn)
                else:
                    known.pop(each, None)
            if missing:
                self._short_since[key] = known

    def note_done(self, key: str) -> None:
        for each in (self._changed_at, self._short_since, self._mixed_since):
            each.pop(key, None)

    def step_for(self, key: str, may_grow: bool) -> PolicyStep | Blocked | None:
        group, desired = self._observed.groups.get(key), self._desired.entries(key)
        if group and (group.is_suspect or group.doubtful):
            return PolicyStep(Operation.READ)
        if desired is None or key in self._observed.evicted:
            return self._retirement(key) if group else None
        if evicted_rules := self._observed.evicted_rules.get(key):
            return _removal(key, evicted_rules)
        if group is None:
            first = (
                () if key.startswith(SECURITY_GROUP_KEY) else islice(desired, _ADDRESSES_AT_ONCE)
            )
            return PolicyStep(Operation.CREATE, frozenset(first)) if may_grow else None
        growth = self._growth(key) if may_grow else None
        if isinstance(growth, PolicyStep) and (
            self.is_in_use(key) or not self._observed.diff_of(key).excess
        ):
            return growth
        awaited = growth.by if isinstance(growth, Blocked) else frozenset()
        excess = self._observed.diff_of(key).excess
        if growth == _BY_THE_CLOCK:  # What leads to a cluster IP stays until its replacement may.
            excess = self._verified(key, excess)
        shrinking = self._shrinking(key, excess, awaited)
        if isinstance(shrinking, Blocked):
            is_timed = not shrinking.by or growth == _BY_THE_CLOCK
            return _BY_THE_CLOCK if is_timed else Blocked(shrinking.by | awaited)
        return shrinking or growth

    def choice_for(self, identity: str, is_running: bool) -> GroupChoice | Blocked:
        if is_running and (first := self._before_leaving_kin(identity)):
            return first
        waiter, observed = POD_KEY + identity, self._observed
        pod = self._desired.ports[identity]
        own = set(map(host_cidr, self._fronts.addresses_of(identity)))
        keys: set[str] = set()
        awaited: set[str] = set()
        lacking: set[str] = set()
        for key in pod.groups:
            units = [key, *self._desired.remotes.of(key)] if is_running else [key]
            awaited.update(each for each in units if self._is_short(each, waiter, own))
            is_held = is_running and key in observed.attached.of(identity)
            named = () if is_held else (key, *observed.remotes.of(key))
            unsafe = [each for each in named if self._harmful(each, own)]
            awaited.update(unsafe)
            if observed.is_usable(key) and not unsafe:
                keys.add(key)
            else:
                lacking.update(unsafe or [key])
        # A wait that is caught in a circle ends when the other side gives way.
        firm = {each for each in lacking if not self._wait_graph.is_futile("", each)}
        if by := firm.union(self._worth_awaiting(waiter, awaited)):
            return Blocked(frozenset(by))
        return GroupChoice(frozenset(keys), frozenset(lacking))

    def _growth(self, key: str) -> PolicyStep | Blocked | None:
        observed = self._observed
        if not (missing := observed.diff_of(key).missing):
            return None
        groups = self._groups_of(key)
        awaited = set(islice(self._leavers(groups & observed.leaving.rights()), 1))
        awaited.update(e for e in observed.diffs.keys() & groups if self._is_to_drop(e, key))
        if awaited:
            return Blocked(frozenset(awaited))
        if not (missing := self._verified(key, missing)):
            return _BY_THE_CLOCK
        if not key.startswith(SECURITY_GROUP_KEY):
            return PolicyStep(Operation.ADD, frozenset(islice(missing, _ADDRESSES_AT_ONCE)))
        may_name = cache(partial(self._may_name, key))
        ready: list[Entry] = []
        for rule in missing:
            named = (rule.address_group or rule.group) if isinstance(rule, Rule) else None
            if named is None or may_name(named):
                ready.append(rule)
                if len(ready) == _RULES_AT_ONCE:
                    break
            else:
                awaited.add(named)
        return PolicyStep(Operation.ADD, frozenset(ready)) if ready else Blocked(frozenset(awaited))

    def _may_name(self, group: str, named: str) -> bool:
        """Return True if a new rule of this group may have that set or group as its remote."""
        if self._desired.entries(named) is None:
            return True
        is_harmful = self.is_in_use(group) and self._harmful(named)
        return self._observed.is_usable(named) and not is_harmful

    def _verified(self, key: str, entries: AbstractSet[Entry]) -> AbstractSet[Entry]:
        """After a start, a load balancer may still have a member that has left its slices."""
        unverified = self._observed.unverified
        for address in [each for each, until in unverified.items() if until <= self._clock()]:
            del unverified[address]
        if not unverified or not self.is_in_use(key):
            return entries
        leads_to = self._observed.leads_to
        return {e for e in entries if not any(leads_to(e, each) for each in unverified)}

    def _shrinking(
        self, key: str, excess: AbstractSet[Entry], own_waits: frozenset[str]
    ) -> PolicyStep | Blocked | None:
        if not excess:
            return None
        at_once = set(filter(self._is_departed, excess)) if self.is_in_use(key) else set(excess)
        if at_once:
            return _removal(key, at_once)
        groups = self._groups_of(key)
        awaited = set(own_waits)
        awaited.update(POD_KEY + pod for group in groups for pod in self._observed.moving.to(group))
        relatives = {*groups, *self._desired.remotes.of(key)} - {key}
        awaited.update(each for each in relatives if self._is_short(each, key))
        awaited.update(self._heirs(key, excess))
        if by := frozenset(islice(self._worth_awaiting(key, awaited), 1)):
            return Blocked(by)
        mixed = {host_cidr(front.address) for front in self._fronts.mixed.lefts()}
        due = {each for each in excess if mixed.isdisjoint(self._present_reach(each))}
        if len(due) < len(excess):
            since = self._mixed_since.setdefault(key, self._clock())
            due = due if self._clock() - since < MIXED_GRACE_SECONDS else set(excess)
        return _removal(key, due) if due else _BY_THE_CLOCK

    def _retirement(self, key: str) -> PolicyStep | Blocked:
        """Until nobody has it, it stays as it is, but for the addresses of departed pods."""
        observed = self._observed
        users = {*(POD_KEY + each for each in islice(observed.attached.to(key), 1))}
        users.update(each for each in observed.remotes.to(key) if each != key)
        if not users:
            return PolicyStep(Operation.DELETE)
        gone = {each for each in observed.groups[key].entries if cidr_of(each) in observed.retired}
        return _removal(key, gone) if gone else Blocked(frozenset(users))

    def _groups_of(self, key: str) -> AbstractSet[str]:
        """Through which it has an effect."""
        return {key} if key.startswith(SECURITY_GROUP_KEY) else self._observed.remotes.to(key)

    def is_in_use(self, key: str) -> bool:
        return any(map(self._observed.attached.to, self._groups_of(key)))

    def _leavers(self, groups: Iterable[str]) -> Iterator[str]:
        """One port that Neutron will not change must not hold up the pods of others."""
        keys = (POD_KEY + pod for group in groups for pod in self._observed.leaving.to(group))
        return (each for each in keys if each not in self._wait_graph.refused)

    def _is_to_drop(self, group: str, address_group: str) -> bool:
        rules = (each for each in self._observed.diff_of(group).excess if isinstance(each, Rule))
        return any(each.address_group == address_group for each in rules) and self.is_in_use(group)

    def _is_short(self, key: str, waiter: str, own: Container[str | None] = ()) -> bool:
        """A pod's own addresses decide nothing between it and others."""
        since, turn = self._short_since.get(key, {}), self._changed_at.get(waiter, self._turn)
        missing = (each for each in self._observed.diff_of(key).missing if cidr_of(each) not in own)
        return not self._observed.is_usable(key) or any(since.get(e, 0) <= turn for e in missing)

    def _harmful(self, key: str, own: Container[str | None] = ()) -> bool:
        excess = self._observed.diff_of(key).excess
        return any(cidr_of(each) not in own and not self._is_departed(each) for each in excess)

    def _is_departed(self, entry: Entry) -> bool:
        cidr = cidr_of(entry) or ""
        address = cidr.partition("/")[0]
        is_host = cidr == host_cidr(address)
        return cidr in self._observed.retired or (is_host and self._fronts.is_departed(address))

    def _heirs(self, key: str, excess: Iterable[Entry]) -> Iterator[str]:
        """The others that are about to get an address which this is to lose."""
        lost = {cidr for each in excess for cidr in self._present_reach(each)}
        for other, diff in self._observed.diffs.items():
            reaches = map(self._wanted_reach, diff.missing) if other != key else ()
            if any(not lost.isdisjoint(each) for each in reaches):
                yield other

    def _present_reach(self, entry: Entry) -> Iterable[Entry]:
        group = isinstance(entry, Rule) and self._observed.groups.get(entry.address_group or "")
        return group.entries if group else filter(None, [cidr_of(entry)])

    def _wanted_reach(self, entry: Entry) -> Iterable[Entry]:
        members = isinstance(entry, Rule) and self._desired.entries(entry.address_group or "")
        return members or filter(None, [cidr_of(entry)])

    def _before_leaving_kin(self, identity: str) -> GroupChoice | Blocked | None:
        """Where the operator's groups admit their own members, every port first gets our groups
        that admit isolated pods. That opens nothing."""
        observed, kin = (
            self._observed,
            frozenset(ISOLATED_PEERS_KEYS & self._desired.security_groups.keys()),
        )
        if not kin or ISOLATED_KEY not in self._desired.attached.of(
            identity
        ) - observed.attached.of(identity):
            return None
        waiter = POD_KEY + identity
        if identity not in observed.without_kin:
            behind = (POD_KEY + each for each in observed.without_kin)
            by = frozenset(islice(self._worth_awaiting(waiter, behind), 1))
            return Blocked(by) if by else None
        unready = [each for each in kin if each in observed.diffs or not observed.is_usable(each)]
        if not unready:
            return GroupChoice(kin, frozenset(), is_interim=True)
        by = frozenset(self._worth_awaiting(waiter, unready))
        return Blocked(by) if by else None

    def _worth_awaiting(self, waiter: str, keys: Iterable[str]) -> Iterator[str]:
        return (each for each in keys if not self._wait_graph.is_futile(waiter, each))


def cidr_of(entry: Entry) -> str | None:
    return entry.cidr if isinstance(entry, Rule) else entry


def _removal(key: str, entries: set[Entry]) -> PolicyStep:
    count = _RULES_AT_ONCE if key.startswith(SECURITY_GROUP_KEY) else _ADDRESSES_AT_ONCE
    return PolicyStep(Operation.REMOVE, frozenset(islice(entries, count)))
