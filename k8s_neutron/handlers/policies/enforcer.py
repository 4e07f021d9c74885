"""Takes the steps that the order gives, and writes down what has come of them."""

import logging
from collections import Counter
from collections.abc import Callable

from k8s_neutron.cloud.filters import GROUP, SET, Entry, Filters
from k8s_neutron.cloud.ports import Grouping, OwnedPorts, Port
from k8s_neutron.cloud.rules import Rule
from k8s_neutron.cloud.session import CloudError
from k8s_neutron.handlers.policies.board import Board
from k8s_neutron.handlers.policies.ledger import Holding, Unit
from k8s_neutron.handlers.policies.order import Blocked, Choice, Step, Verb
from k8s_neutron.kube.events import Events
from k8s_neutron.policy.model import GROUP_KEY, POD_KEY
from k8s_neutron.runtime.outcome import Outage, Outcome, Problem, Wait

LOG = logging.getLogger(__name__)

_STEPS_IN_A_ROW = 20  # Then a large policy lets the others have a turn.
_FAILURES_BY_CHANCE = 2  # So few cut no traffic.
_SECONDS_UNCALLED = 30


class Enforcer:
    def __init__(self, board: Board, filters: Filters, ports: OwnedPorts, events: Events) -> None:
        self._board = board
        self._ledger = board.ledger
        self._filters = filters
        self._ports = ports
        self._events = events
        self._failures: Counter[str] = Counter()

    def tend_unit(self, key: str) -> Outcome:
        """What is to go still goes when nothing can be added, which frees quota too."""
        board, failure = self._board, None
        for taken in range(_STEPS_IN_A_ROW):
            with board.lock:
                board.waits.end(key)
                step = board.order.step_for(key, may_grow=failure is None)
                if not isinstance(step, Step):
                    wait = self._rest(key, step, has_moved=bool(taken), has_failed=bool(failure))
                    break
                request = self._prepare(key, step)
            try:
                request()
            except Problem as problem:
                is_out = self._fail(key, problem)
                if failure or not is_out or step.verb not in (Verb.CREATE, Verb.ADD):
                    raise
                failure = problem
        else:
            wait = Wait("others have their turn", 0, polls=False)
            with board.lock:
                board.waits.has_moved(key)
        if failure:
            raise failure
        return wait

    def tend_port(self, key: str) -> Outcome:
        board, identity = self._board, key.removeprefix(POD_KEY)
        with board.lock:
            holding = self._ledger.holdings.get(identity)
            if holding is None or not (holding.is_suspect or self._choose(identity, holding.port)):
                return self._await_groups(identity)
            known, holding.is_suspect = holding.port, False
        try:
            port = self._ports.regroup(known.id, lambda port: self._begin(identity, holding, port))
        except Problem as problem:
            holding.is_suspect = True
            self._fail(key, problem)
            raise
        with board.changing():
            self._recover(key)
            if port:
                holding.port, holding.doubtful = port, frozenset()
            elif self._ledger.holdings.get(identity) is holding:
                del self._ledger.holdings[identity]
            board.review_pod_later(identity)
            board.waits.has_moved(key)
        return None

    def _choose(self, identity: str, port: Port) -> Grouping | None:
        """The groups to give it now. With none, it is entered as waiting."""
        board, key = self._board, POD_KEY + identity
        board.waits.end(key)
        if identity not in self._ledger.unsettled:
            return None
        choice = board.order.choice_for(identity, is_running=True)
        if isinstance(choice, Choice) and choice.is_interim:
            return Grouping(
                port.group_ids.union(self._ledger.units[e].id for e in choice.keys), True
            )
        if isinstance(choice, Choice) and not self._ledger.is_as_wanted(
            identity, port, choice.keys
        ):
            is_isolated = bool(board.wanted.attachments[identity].isolated)
            return Grouping(
                self._ledger.group_ids(identity, port, choice.keys),
                is_isolated or bool(choice.keys),
            )
        board.waits.begin(key, choice.lacking if isinstance(choice, Choice) else choice.by)
        return None

    def _begin(self, identity: str, holding: Holding, port: Port) -> Grouping | None:
        """With the port as it has just been read."""
        with self._board.lock:
            if self._ledger.holdings.get(identity) is not holding:
                return None
            holding.port, holding.doubtful = port, frozenset()
            self._ledger.review_pod(identity)
            if chosen := self._choose(identity, port):
                holding.doubtful = chosen.group_ids ^ port.group_ids
                self._ledger.review_pod(identity)
            return chosen

    def _await_groups(self, identity: str) -> Outcome:
        if identity not in self._ledger.unsettled:
            self._failures.pop(POD_KEY + identity, None)
            return None
        return Wait("its groups are not ready", _SECONDS_UNCALLED, polls=False)

    def _rest(
        self, key: str, blocked: Blocked | None, has_moved: bool, has_failed: bool
    ) -> Outcome:
        waits = self._board.waits
        if not has_failed:
            has_moved |= key in waits.failed
            self._recover(key)
        if has_moved or blocked is None:
            waits.has_moved(key)
        if blocked is None:
            self._board.order.note_done(key)
            return None
        waits.begin(key, blocked.by)
        return Wait("another change comes first", _SECONDS_UNCALLED if blocked.by else 0.5, False)

    def _prepare(self, key: str, step: Step) -> Callable[[], None]:
        """Under the lock. What it returns is to be called without."""
        kind = GROUP if key.startswith(GROUP_KEY) else SET
        if step.verb is Verb.CREATE:
            wanted = self._board.wanted
            name = (wanted.groups.get(key) or wanted.sets[key]).name
            return lambda: self._create(kind, key, name, step.entries)
        unit = self._ledger.units[key]
        if step.verb is Verb.READ:
            return lambda: self._read(kind, key, unit)
        if step.verb is Verb.DELETE:
            unit.is_doomed = unit.is_suspect = True
            return lambda: self._delete(kind, key, unit)
        unit.doubtful = step.entries
        self._ledger.review_unit(key)
        rule = next((self._ledger.with_ids(e) for e in step.entries if isinstance(e, Rule)), None)
        return lambda: self._change(key, unit, step, rule)

    def _create(self, kind: str, key: str, name: str, entries: frozenset[Entry]) -> None:
        found = self._filters.ensure(kind, key, name, list(map(str, entries)))
        with self._board.lock:
            self._ledger.record(key, found)
        if kind == GROUP:
            self._filters.tag(found.id)

    def _read(self, kind: str, key: str, unit: Unit) -> None:
        found = self._filters.read(kind, unit.id)
        with self._board.lock:
            self._ledger.record(key, found)
            for identity in list(self._ledger.holds.to(key)) if found is None else ():
                self._board.review_pod(identity)

    def _delete(self, kind: str, key: str, unit: Unit) -> None:
        self._filters.delete(kind, unit.id)
        with self._board.lock:
            self._ledger.record(key, None)

    def _change(self, key: str, unit: Unit, step: Step, rule: Rule | None) -> None:
        filters, made = self._filters, ""
        if rule and step.verb is Verb.ADD:
            try:
                made = filters.add_rule(unit.id, rule)
            except Problem as problem:
                if not isinstance(problem, Outage | CloudError):  # A quota leaves no doubt.
                    self._note(key, unit, {}, ())
                raise
        elif rule:
            filters.delete_rule(unit.entries[next(iter(step.entries))])
        elif step.verb is Verb.ADD:
            filters.add_addresses(unit.id, list(map(str, step.entries)))
        else:
            filters.remove_addresses(unit.id, list(map(str, step.entries)))
        if step.verb is Verb.ADD:
            self._note(key, unit, dict.fromkeys(step.entries, made), ())
        else:
            self._note(key, unit, {}, step.entries)

    def _note(
        self, key: str, unit: Unit, added: dict[Entry, str], removed: frozenset[Entry] | tuple[()]
    ) -> None:
        with self._board.lock:
            unit.entries.update(added)
            for each in removed:
                del unit.entries[each]
            unit.doubtful = frozenset()
            self._ledger.review_unit(key)
            if added and not self._ledger.gap(key).missing:
                self._board.waits.has_moved(key)

    def _recover(self, key: str) -> None:
        self._failures.pop(key, None)
        self._board.waits.has_recovered(key)

    def _fail(self, key: str, problem: Problem) -> bool:
        """Returns whether it is past being chance."""
        with self._board.lock:
            self._failures[key] += 1
            is_quota = not isinstance(problem, Outage | CloudError)
            if not is_quota and self._failures[key] <= _FAILURES_BY_CHANCE:
                return False
            self._board.waits.has_failed(key, is_refused=not isinstance(problem, Outage))
            policies = self._board.policies_behind(key)
        if isinstance(problem, Outage) or key.startswith(POD_KEY):
            effect = "Running pods keep the rules that they had until it can be applied."
        else:
            effect = "Its pods are isolated, and lack some of what it allows."
        for policy in policies:
            self._events.warn(policy.subject, problem.reason, f"{effect} {problem}")
        return True
