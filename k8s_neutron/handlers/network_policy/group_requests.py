"""Sends Neutron the requests for one step on a group, and records the answers."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial

from k8s_neutron.cloud.neutron.policy_groups import ADDRESS_GROUP, GROUP, Entry, NeutronGroups
from k8s_neutron.cloud.neutron.security_group_rules import Rule
from k8s_neutron.handlers.network_policy.failures import is_quota_refusal
from k8s_neutron.handlers.network_policy.observed_state import ObservedGroup
from k8s_neutron.handlers.network_policy.state import PolicyState
from k8s_neutron.handlers.network_policy.step_planner import Operation, PolicyStep
from k8s_neutron.policy.model import SECURITY_GROUP_KEY
from k8s_neutron.runtime.outcome import Problem


def kind_of(key: str) -> str:
    """Return Neutron's name for the kind of group that has this key."""
    return GROUP if key.startswith(SECURITY_GROUP_KEY) else ADDRESS_GROUP


class GroupRequests:
    """Carries out steps, and keeps the observed state true even while an answer is outstanding."""

    def __init__(self, state: PolicyState, groups: NeutronGroups) -> None:
        self._state = state
        self._observed = state.observed
        self._groups = groups

    def prepare(self, key: str, step: PolicyStep) -> Callable[[], None]:
        """Record a step as unanswered, under the lock. Call the result without it, to send."""
        if step.operation is Operation.CREATE:
            return partial(self._create, key, self._state.desired.name_of(key), step.entries)
        group = self._observed.groups[key]
        if step.operation is Operation.READ:
            return partial(self._read, key, group)
        if step.operation is Operation.DELETE:
            group.is_being_deleted = group.needs_read = True
            return partial(self._delete, key, group)
        group.unanswered = step.entries
        self._observed.review_group(key, step.entries)
        if kind_of(key) == ADDRESS_GROUP:
            return partial(self._change_addresses, key, group, step)
        if step.operation is Operation.REMOVE:
            return partial(self._remove_rules, key, group, step.entries)
        rules = sorted((entry for entry in step.entries if isinstance(entry, Rule)), key=str)
        rules_by_request = {self._observed.rule_with_ids(rule): rule for rule in rules}
        return partial(self._add_rules, key, group, rules_by_request)

    def cancel(self, key: str) -> None:
        """Record that a prepared change of entries is not going to be sent."""
        self._record_answer(key, self._observed.groups[key], added={})

    def _create(self, key: str, name: str, cidrs: frozenset[Entry]) -> None:
        found = self._groups.of(key).ensure(kind_of(key), key, name, list(map(str, cidrs)))
        with self._state.lock:
            self._observed.record(key, found)
        if kind_of(key) == GROUP:
            self._groups.of(key).tag(found.id)

    def _read(self, key: str, group: ObservedGroup) -> None:
        found = self._groups.of(key).read(kind_of(key), group.id)
        with self._state.lock:
            self._observed.record(key, found)
            if found is None:
                for identity in list(self._observed.attached.to(key)):
                    self._state.review_pod(identity)

    def _delete(self, key: str, group: ObservedGroup) -> None:
        self._groups.of(key).delete(kind_of(key), group.id)
        with self._state.lock:
            self._observed.record(key, None)

    def _add_rules(self, key: str, group: ObservedGroup, rules: Mapping[Rule, Rule]) -> None:
        """Add rules. Each is given with ids, as Neutron takes it, and maps to itself with keys."""
        try:
            rule_ids = self._groups.of(key).add_rules(group.id, list(rules))
        except Problem as problem:
            if is_quota_refusal(problem):
                self._record_answer(key, group, added={})
            raise
        added: dict[Entry, str] = {
            rules[sent]: rule_ids[sent] for sent in rules if sent in rule_ids
        }
        self._record_answer(key, group, added)

    def _remove_rules(self, key: str, group: ObservedGroup, rules: Iterable[Entry]) -> None:
        removed = []
        for rule in rules:
            # Each rule takes a request, and meanwhile a later one may be desired again.
            with self._state.lock:
                is_desired = rule in (self._state.desired.entries(key) or ())
                is_evicted = rule in self._observed.evicted_rules.get(key, ())
            if is_evicted or not is_desired:
                self._groups.of(key).delete_rule(group.entries[rule])
                removed.append(rule)
        self._record_answer(key, group, added={}, removed=removed)

    def _change_addresses(self, key: str, group: ObservedGroup, step: PolicyStep) -> None:
        cidrs = list(map(str, step.entries))
        if step.operation is Operation.ADD:
            self._groups.of(key).add_addresses(group.id, cidrs)
            self._record_answer(key, group, added=dict.fromkeys(step.entries, ""))
        else:
            self._groups.of(key).remove_addresses(group.id, cidrs)
            self._record_answer(key, group, added={}, removed=step.entries)

    def _record_answer(
        self,
        key: str,
        group: ObservedGroup,
        added: Mapping[Entry, str],
        removed: Iterable[Entry] = (),
    ) -> None:
        with self._state.lock:
            group.entries.update(added)
            for entry in removed:
                del group.entries[entry]
            answered, group.unanswered = group.unanswered, frozenset()
            self._observed.review_group(key, answered)
            if added and not self._observed.diff_of(key).missing:
                self._state.wait_graph.record_progress(key)
