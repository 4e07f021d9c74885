"""What Neutron has of our groups and sets, and how that differs from what is wanted. No I/O."""

from collections.abc import Callable, Collection, Iterable, Mapping
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, field
from typing import NamedTuple, cast

from k8s_neutron.cloud.neutron.policy_groups import Entry, NeutronGroup
from k8s_neutron.cloud.neutron.ports import Port
from k8s_neutron.cloud.neutron.security_group_rules import Rule, SecurityGroup
from k8s_neutron.kube.network_policy import EGRESS, INGRESS
from k8s_neutron.policy.desired_state import DesiredState
from k8s_neutron.policy.model import BLOCKS_KEY, SECURITY_GROUP_KEY
from k8s_neutron.policy.ranges import host_cidr, is_within
from k8s_neutron.policy.relation import Relation
from k8s_neutron.policy.supporting_groups import ISOLATED_KEY, ISOLATED_PEERS_KEYS
from k8s_neutron.runtime.addresses import family_of

STRIPPED_TAG = "k8s-neutron-isolated"


@dataclass
class ObservedGroup:
    """A group or a set."""

    id: str
    entries: dict[Entry, str]
    doubtful: frozenset[Entry] = frozenset()  # A request for these has had no answer.
    is_suspect: bool = False  # A listing has shown something else.
    is_doomed: bool = False  # Its deletion has been asked for.
    created_at: str = ""


@dataclass
class ObservedPort:
    """A pod's port."""

    port: Port
    doubtful: frozenset[str] = frozenset()  # Ids of groups.
    is_suspect: bool = False
    is_stripped: bool = False  # The operator's groups are owed to it.

    def matches(self, port: Port) -> bool:
        """In all that decides what the port lets through."""
        own = self.port.id, self.port.group_ids, self.port.has_security
        return own == (port.id, port.group_ids, port.has_security)


class GroupDiff(NamedTuple):
    """The ledger changes it in place, so it is read only under the board's lock."""

    missing: AbstractSet[Entry] = frozenset()
    excess: AbstractSet[Entry] = frozenset()


@dataclass
class ObservedState:
    desired: DesiredState
    openings_of: Callable[[str], Iterable[str]]
    other_groups: Mapping[str, SecurityGroup] = field(default_factory=dict)
    pod_group_ids: frozenset[str] = frozenset()
    offered_ids: frozenset[str] = frozenset()  # A pod has just those of them that it has chosen.

    def __post_init__(self) -> None:
        self.groups: dict[str, ObservedGroup] = {}
        self.key_of: dict[str, str] = {}
        self.diffs: dict[str, GroupDiff] = {}  # Of the wanted units that have one.
        self.remotes: Relation[str, str] = (
            Relation()
        )  # From groups to the units that their rules name.
        self.ports: dict[str, ObservedPort] = {}
        self.chosen_group_ids: dict[str, frozenset[str]] = {}  # By pod, if it has chosen any.
        self.attached: Relation[str, str] = Relation()  # From pods, departed ones too, to groups.
        self.unsettled: set[str] = set()  # Pods whose port is to get other groups.
        self.moving: Relation[str, str] = Relation()  # From those to the groups that they hold.
        self.leaving: Relation[str, str] = Relation()  # And to those of them that they are to lose.
        self.without_kin: set[str] = set()  # Unsettled pods that admit no isolated kin yet.
        self.unverified: dict[str, float] = {}  # Cluster IPs with unknown members, until when.
        self.retired: set[str] = set()  # CIDRs of ports that wait to be deleted.
        # These groups, and these rules of groups, go to free quota, although they may be wanted.
        self.evicted: set[str] = set()
        self.evicted_rules: dict[str, set[Entry]] = {}

    def keyed(self, found: NeutronGroup) -> dict[Entry, str]:
        """With our keys in place of ids."""
        entries = found.entries.items()
        return {_renamed(e, self.key_of.get) if isinstance(e, Rule) else e: n for e, n in entries}

    def with_ids(self, rule: Rule) -> Rule:
        return _renamed(rule, lambda key: self.groups[key].id if key in self.groups else None)

    def record(self, key: str, found: NeutronGroup | None) -> None:
        if before := self.groups.pop(key, None):
            self.key_of.pop(before.id, None)
        if found:
            self.key_of[found.id] = key
            self.groups[key] = ObservedGroup(
                found.id, self.keyed(found), created_at=found.created_at
            )
        else:
            self.evicted.discard(key)
        self.review_group(key)

    def review_group(self, key: str, only: Collection[Entry] | None = None) -> None:
        """With only, nothing else has changed, and a large set or gap costs no more."""
        group, desired = self.groups.get(key), self.desired.entries(key)
        present = group.entries.keys() if group else frozenset[Entry]()
        doubtful = group.doubtful if group else frozenset()
        before = self.diffs.pop(key, None)
        if desired is not None:
            diff = before if before and only is not None else GroupDiff(set(), set())
            missing, excess = cast(tuple[set[Entry], set[Entry]], diff)
            for entry in (desired ^ present) | doubtful if only is None else only:
                missing.discard(entry)
                excess.discard(entry)
                if entry in doubtful or (entry in desired) != (entry in present):
                    (missing if entry in desired else excess).add(entry)
            if missing or excess:
                self.diffs[key] = diff
        if key.startswith(SECURITY_GROUP_KEY):
            if only is not None and all(each in present or each in doubtful for each in only):
                self.remotes.put(key, self.remotes.of(key).union(_named_by(only)))
            else:
                self.remotes.put(key, _named_by((*present, *doubtful)))
        if key in self.evicted_rules:
            self.evicted_rules[key] &= present
            if not self.evicted_rules[key]:
                del self.evicted_rules[key]

    def leads_to(self, entry: Entry, address: str) -> bool:
        """Whether this CIDR, or this rule at some port, would let a pod send to the address."""
        if not isinstance(entry, Rule):
            return is_within(address, entry)
        if (entry.direction, entry.version, entry.group) != (EGRESS, family_of(address), None):
            return False
        if (key := entry.address_group) is None:
            return entry.cidr is None or is_within(address, entry.cidr)
        cidrs = self.groups[key].entries if key in self.groups else {}
        if key.startswith(BLOCKS_KEY):
            return any(is_within(address, str(each)) for each in cidrs)
        return host_cidr(address) in cidrs

    def is_usable(self, key: str) -> bool:
        return key in self.groups and not self.groups[key].is_doomed and key not in self.evicted

    def diff_of(self, key: str) -> GroupDiff:
        return self.diffs.get(key) or GroupDiff()

    def review_pod(self, identity: str) -> None:
        observed_port, desired_port = self.ports.get(identity), self.desired.ports.get(identity)
        sure = self._keys_of(observed_port.port.group_ids) if observed_port else set()
        held = sure | self._keys_of(observed_port.doubtful) if observed_port else sure
        self.attached.put(identity, held)
        self.unsettled.discard(identity)
        self.without_kin.discard(identity)
        if (
            observed_port
            and desired_port
            and (desired_port.isolated or observed_port.port.has_security)
        ):
            is_tagged = STRIPPED_TAG in observed_port.port.tags
            observed_port.is_stripped |= bool(
                desired_port.isolated or held - ISOLATED_PEERS_KEYS or is_tagged
            )
            is_settled = held == desired_port.groups and not observed_port.doubtful
            is_settled &= held.isdisjoint(self.evicted)
            if is_settled and self.is_as_wanted(identity, observed_port.port, held):
                observed_port.is_stripped = bool(desired_port.isolated)
            else:
                self.unsettled.add(identity)
                is_plain = self.pod_group_ids <= observed_port.port.group_ids
                if is_plain and sure.isdisjoint({ISOLATED_KEY, *ISOLATED_PEERS_KEYS}):
                    self.without_kin.add(identity)
        moving = held if identity in self.unsettled else set()
        self.moving.put(identity, moving)
        self.leaving.put(identity, moving - desired_port.groups if desired_port else ())

    def is_at_rest(self, identity: str) -> bool:
        """A review would find nothing, unless the groups that exist have changed since the last."""
        observed_port, desired_port = self.ports[identity], self.desired.ports.get(identity)
        if desired_port is None or observed_port.is_suspect or identity in self.unsettled:
            return False
        is_owed_openings = observed_port.is_stripped and INGRESS not in desired_port.isolated
        return not (
            is_owed_openings or observed_port.doubtful or STRIPPED_TAG in observed_port.port.tags
        )

    def tag_is_due(self, identity: str) -> bool:
        """To come or to go. It stands in for a group of ours that the port has to do without."""
        observed_port, desired_port = self.ports.get(identity), self.desired.ports.get(identity)
        if observed_port is None or desired_port is None:
            return False
        if STRIPPED_TAG in observed_port.port.tags:
            return identity not in self.unsettled
        is_bare = self.attached.of(identity) <= ISOLATED_PEERS_KEYS and not observed_port.doubtful
        return (
            is_bare
            and bool(desired_port.isolated)
            and self.is_as_wanted(identity, observed_port.port, self.attached.of(identity))
        )

    def is_as_wanted(self, identity: str, port: Port, keys: Iterable[str]) -> bool:
        is_unguarded = self.desired.ports[identity].isolated and not port.has_security
        return not is_unguarded and port.group_ids == self.group_ids(identity, port, keys)

    def _keys_of(self, ids: Iterable[str]) -> set[str]:
        return {self.key_of[each] for each in ids if each in self.key_of}

    def group_ids(self, identity: str, port: Port | None, keys: Iterable[str]) -> frozenset[str]:
        """Those of ours, with what the pod keeps or gets back of the others."""
        isolated, observed_port = self.desired.ports[identity].isolated, self.ports.get(identity)
        foreign = {each for each in (port.group_ids if port else ()) if each not in self.key_of}
        foreign -= self.offered_ids - self.pod_group_ids
        foreign |= self.chosen_group_ids.get(identity, frozenset()).intersection(self.other_groups)
        is_owed = bool(isolated) or observed_port is None or observed_port.is_stripped
        if is_owed:
            foreign |= self.pod_group_ids
        if isolated:  # One that no listing has shown yet may have any rule.
            known = (self.other_groups[each] for each in foreign if each in self.other_groups)
            foreign = {each.id for each in known if isolated.isdisjoint(each.directions)}
        if is_owed and port and INGRESS not in isolated:
            foreign.update(self.openings_of(port.id))
        return frozenset(foreign.union(self.groups[key].id for key in keys))


def _named_by(entries: Iterable[Entry]) -> Iterable[str]:
    rules = (entry for entry in entries if isinstance(entry, Rule))
    return filter(None, (rule.address_group or rule.group for rule in rules))


def _renamed(rule: Rule, rename: Callable[[str], str | None]) -> Rule:
    if address_group := rule.address_group:
        address_group = rename(address_group) or address_group
    if group := rule.group:
        group = rename(group) or group
    return Rule(*rule[:6], address_group, group) if address_group or group else rule
