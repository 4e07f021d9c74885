"""What Neutron has of the policies' groups and the pods' ports, beside what is desired. No I/O.

A group is a security group or an address group, and its entries are its rules or its CIDRs.
A request without an answer counts both as done and as not done, until the next read.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from collections.abc import Set as AbstractSet
from dataclasses import dataclass
from typing import NamedTuple, cast

from k8s_neutron.cloud.neutron.policy_groups import Entry, NeutronGroup
from k8s_neutron.cloud.neutron.ports import Port
from k8s_neutron.cloud.neutron.security_group_rules import Rule, SecurityGroup
from k8s_neutron.handlers.network_policy.peer_group_ports import PeerGroupPorts
from k8s_neutron.handlers.network_policy.service_group_ports import ServiceGroupPorts
from k8s_neutron.kube.network_policy import INGRESS
from k8s_neutron.policy.desired_state import DesiredState
from k8s_neutron.policy.model import SECURITY_GROUP_KEY, DesiredPort
from k8s_neutron.policy.relation import Relation
from k8s_neutron.policy.supporting_groups import ISOLATED_KEY, ISOLATED_PEERS_KEYS

# This tag marks an isolated port on which no group of a policy shows that it is isolated.
STRIPPED_TAG = "k8s-neutron-isolated"


@dataclass
class ObservedGroup:
    """A security group or an address group in Neutron."""

    id: str
    entries: dict[Entry, str]  # With the id of each rule.
    unanswered: frozenset[Entry] = frozenset()  # A request for these has had no answer.
    needs_read: bool = False  # A listing has shown something else.
    is_being_deleted: bool = False
    created_at: str = ""


@dataclass(slots=True)
class ObservedPort:
    """A pod's port in Neutron."""

    port: Port
    unanswered: frozenset[str] = frozenset()  # A request for these group ids has had no answer.
    needs_read: bool = False
    is_stripped: bool = False  # Isolation has taken pod_security_groups, which it must get back.

    def matches(self, port: Port) -> bool:
        """Return True if the port is the same in all that decides what it lets through."""
        own = self.port.id, self.port.group_ids, self.port.has_security
        return own == (port.id, port.group_ids, port.has_security)


class GroupDiff(NamedTuple):
    """What a group lacks and has in excess. It changes in place, so read it under the lock."""

    missing: AbstractSet[Entry] = frozenset()
    excess: AbstractSet[Entry] = frozenset()


class OtherGroups(NamedTuple):
    """The security groups that belong to no policy, as the last listing has shown them."""

    by_id: Mapping[str, SecurityGroup]
    pod_group_ids: frozenset[str] = frozenset()  # The option pod_security_groups.
    offered_ids: frozenset[str] = frozenset()  # A pod has just those of these that it has chosen.


class ObservedState:
    """Holds the groups by the compiler's keys, and the ports by their pods' identities."""

    def __init__(self, desired: DesiredState) -> None:
        self.desired = desired
        self.other_groups = OtherGroups({})
        self.service_group_ports = ServiceGroupPorts()
        self.logged_ports: dict[str, frozenset[str]] = {}  # By the group of a log of drops.
        self.peer_groups = PeerGroupPorts()

        self.groups: dict[str, ObservedGroup] = {}
        self.key_of: dict[str, str] = {}  # By the group's id.
        self.diffs: dict[str, GroupDiff] = {}  # Only desired groups that differ have one.
        # From security groups to the groups that their rules name.
        self.remotes: Relation[str, str] = Relation()
        # These groups, and these rules of groups, go to free quota, although they may be desired.
        self.evicted: set[str] = set()
        self.evicted_rules: dict[str, set[Entry]] = {}
        self.revoked_cidrs: set[str] = set()  # Their ports wait to be deleted.

        self.ports: dict[str, ObservedPort] = {}
        self.chosen_group_ids: dict[str, frozenset[str]] = {}  # From each pod's annotation.
        # From pods, departed ones too, to the security groups on their ports.
        self.attached: Relation[str, str] = Relation()
        self.unsettled: set[str] = set()  # The policies ask for other groups on these pods' ports.
        # From unsettled pods to the groups that they have, and to those that they are to lose.
        self.groups_of_unsettled: Relation[str, str] = Relation()
        self.groups_to_detach: Relation[str, str] = Relation()
        # These unsettled pods do not yet admit isolated pods as members of pod_security_groups.
        self.without_isolated_peers: set[str] = set()

    def is_usable(self, key: str) -> bool:
        group = self.groups.get(key)
        return group is not None and not group.is_being_deleted and key not in self.evicted

    def is_in_use(self, key: str) -> bool:
        """Return True if the group has an effect on some port."""
        return any(map(self.attached.to, self.security_groups_of(key)))

    def security_groups_of(self, key: str) -> AbstractSet[str]:
        """Return the security groups through which this group has an effect."""
        return {key} if key.startswith(SECURITY_GROUP_KEY) else self.remotes.to(key)

    def diff_of(self, key: str) -> GroupDiff:
        return self.diffs.get(key) or GroupDiff()

    def ids_of(self, keys: Iterable[str]) -> set[str]:
        return {self.groups[key].id for key in keys}

    def entries_with_keys(self, found: NeutronGroup) -> dict[Entry, str]:
        """Return the group's entries, with keys in place of the ids that its rules name."""
        return {
            _with_remotes(entry, self.key_of.get) if isinstance(entry, Rule) else entry: rule_id
            for entry, rule_id in found.entries.items()
        }

    def rule_with_ids(self, rule: Rule) -> Rule:
        return _with_remotes(rule, lambda key: self.groups[key].id if key in self.groups else None)

    def record(self, key: str, found: NeutronGroup | None) -> None:
        """Record a group as Neutron has just shown it, or None if it does not exist."""
        if before := self.groups.pop(key, None):
            self.key_of.pop(before.id, None)
        if found:
            self.key_of[found.id] = key
            entries = self.entries_with_keys(found)
            self.groups[key] = ObservedGroup(found.id, entries, created_at=found.created_at)
        else:
            self.evicted.discard(key)
        self.review_group(key)

    def review_group(self, key: str, only: Collection[Entry] | None = None) -> None:
        """Compare a group with the desired one again.

        If only these entries have changed, the cost does not grow with the size of the group.
        """
        group = self.groups.get(key)
        present = group.entries.keys() if group else frozenset[Entry]()
        unanswered = group.unanswered if group else frozenset()
        self._update_diff(key, present, unanswered, only)
        if key.startswith(SECURITY_GROUP_KEY):
            if only is not None and all(rule in present or rule in unanswered for rule in only):
                self.remotes.put(key, self.remotes.of(key).union(_remotes_of(only)))
            else:
                self.remotes.put(key, _remotes_of((*present, *unanswered)))
        if key in self.evicted_rules:
            self.evicted_rules[key] &= present
            if not self.evicted_rules[key]:
                del self.evicted_rules[key]

    def review_pod(self, identity: str) -> None:
        """Compare a pod's port with the desired one again."""
        observed_port, desired_port = self.ports.get(identity), self.desired.ports.get(identity)
        attached: set[str] = set()
        if observed_port:
            attached = self._keys_of(observed_port.port.group_ids | observed_port.unanswered)
        self.attached.put(identity, attached)
        self.unsettled.discard(identity)
        self.without_isolated_peers.discard(identity)
        if observed_port and desired_port:
            self._review_port(identity, observed_port, desired_port)
        if desired_port and identity in self.unsettled:
            self.groups_of_unsettled.put(identity, attached)
            self.groups_to_detach.put(identity, attached - desired_port.groups)
        else:
            self.groups_of_unsettled.put(identity, ())
            self.groups_to_detach.put(identity, ())

    def is_at_rest(self, identity: str) -> bool:
        """Return True if a review can find nothing, unless the existing groups have changed."""
        observed_port = self.ports[identity]
        if identity not in self.desired.ports or identity in self.unsettled:
            return False
        is_in_doubt = observed_port.needs_read or observed_port.unanswered
        return not is_in_doubt and STRIPPED_TAG not in observed_port.port.tags

    def needs_tag_change(self, identity: str) -> bool:
        """Return True if the pod's port is to get or to lose STRIPPED_TAG."""
        observed_port, desired_port = self.ports.get(identity), self.desired.ports.get(identity)
        if observed_port is None or desired_port is None:
            return False
        if STRIPPED_TAG in observed_port.port.tags:
            return identity not in self.unsettled
        if observed_port.unanswered or not desired_port.isolated or desired_port.project:
            return False
        attached = self.attached.of(identity)
        shows_isolation = not attached <= ISOLATED_PEERS_KEYS
        return not shows_isolation and self.has_exactly(identity, observed_port.port, attached)

    def needs_other_service_groups(self, identity: str) -> bool:
        if (observed_port := self.ports.get(identity)) is None:
            return False
        port = observed_port.port
        return self.with_service_groups(port, port.group_ids) != port.group_ids

    def has_exactly(self, identity: str, port: Port, keys: Iterable[str]) -> bool:
        """Return True if the port has the groups with these keys, and the right other groups."""
        if self.desired.ports[identity].isolated and not port.has_security:
            return False
        return port.group_ids == self.group_ids(identity, port, keys)

    def group_ids(self, identity: str, port: Port | None, keys: Iterable[str]) -> frozenset[str]:
        """Return the ids for these keys, and of the other groups that the pod keeps or regains."""
        isolated, observed_port = self.desired.ports[identity].isolated, self.ports.get(identity)
        listed, pod_group_ids, offered_ids = self.other_groups
        if self.desired.ports[identity].project:
            pod_group_ids = frozenset()  # The pod has copies among its keys.
        present = port.group_ids if port else frozenset()
        others = {group_id for group_id in present if group_id not in self.key_of}
        others = {group_id for group_id in others if group_id not in self.peer_groups.by_id}
        others -= offered_ids - pod_group_ids
        others |= self.chosen_group_ids.get(identity, frozenset()).intersection(listed)
        if isolated or observed_port is None or observed_port.is_stripped:
            others |= pod_group_ids
        if isolated:  # A group that no listing has shown yet may have any rule, so it goes too.
            known = (listed[group_id] for group_id in others if group_id in listed)
            others = {group.id for group in known if isolated.isdisjoint(group.directions)}
            others |= self.logged_ports.keys() & present
            if INGRESS not in isolated:
                others |= self.service_group_ports.among(present)
        others |= self.peer_groups.ids_for(identity, self.desired.ports[identity].project, present)
        return frozenset(others | self.ids_of(keys))

    def with_service_groups(self, port: Port, group_ids: frozenset[str]) -> frozenset[str]:
        """Add the Services' groups that the port needs to these, and remove those that it does not.

        A pod that is isolated for ingress gets none, since its policies decide who may connect.
        The group of a log of drops comes and goes in the same way. It has no rule, so any pod may
        have it.
        """
        if not port.has_security:
            return group_ids
        for group_id, port_ids in self.logged_ports.items():
            group_ids = group_ids | {group_id} if port.id in port_ids else group_ids - {group_id}
        needed = self.service_group_ports.needed_by(port.id)
        if unneeded := self.service_group_ports.among(group_ids) - needed:
            group_ids -= unneeded
        desired_port = self.desired.ports.get(port.owner)
        if needed and desired_port and INGRESS not in desired_port.isolated:
            group_ids |= needed
        return group_ids

    def ports_isolated_for_ingress(self, pods: Iterable[str]) -> set[str]:
        """Return the ids of those ports of these pods that get no Service's group."""
        desired = self.desired.ports
        isolated = (pod for pod in pods if pod in desired and INGRESS in desired[pod].isolated)
        return {self.ports[pod].port.id for pod in isolated if pod in self.ports}

    def _update_diff(
        self,
        key: str,
        present: AbstractSet[Entry],
        unanswered: frozenset[Entry],
        only: Collection[Entry] | None,
    ) -> None:
        diff = self.diffs.pop(key, None)
        desired = self.desired.entries(key)
        if desired is None:
            return
        if diff is None or only is None:
            diff = GroupDiff(set(), set())
        missing, excess = cast(tuple[set[Entry], set[Entry]], diff)
        changed = (desired ^ present) | unanswered if only is None else only
        for entry in changed:
            missing.discard(entry)
            excess.discard(entry)
            if entry in desired:
                if entry in unanswered or entry not in present:
                    missing.add(entry)
            elif entry in unanswered or entry in present:
                excess.add(entry)
        if missing or excess:
            self.diffs[key] = diff

    def _review_port(
        self, identity: str, observed_port: ObservedPort, desired_port: DesiredPort
    ) -> None:
        port, attached = observed_port.port, self.attached.of(identity)
        if not desired_port.isolated and not port.has_security:
            return
        if desired_port.isolated or attached - ISOLATED_PEERS_KEYS or STRIPPED_TAG in port.tags:
            observed_port.is_stripped = True
        if (
            attached == desired_port.groups
            and not observed_port.unanswered
            and attached.isdisjoint(self.evicted)
            and self.has_exactly(identity, port, attached)
        ):
            observed_port.is_stripped = bool(desired_port.isolated)
            return
        self.unsettled.add(identity)
        has_pod_groups = self.other_groups.pod_group_ids <= port.group_ids
        confirmed = self._keys_of(port.group_ids)
        if has_pod_groups and confirmed.isdisjoint({ISOLATED_KEY, *ISOLATED_PEERS_KEYS}):
            self.without_isolated_peers.add(identity)

    def _keys_of(self, group_ids: Iterable[str]) -> set[str]:
        return {self.key_of[group_id] for group_id in group_ids if group_id in self.key_of}


def cidr_of(entry: Entry) -> str | None:
    return entry.cidr if isinstance(entry, Rule) else entry


def remote_of(entry: Entry) -> str | None:
    """Return the address group or security group that a rule names, if any."""
    return entry.address_group or entry.group if isinstance(entry, Rule) else None


def _remotes_of(entries: Iterable[Entry]) -> Iterator[str]:
    return filter(None, map(remote_of, entries))


def _with_remotes(rule: Rule, rename: Callable[[str], str | None]) -> Rule:
    """Rename the groups that a rule names. A name that rename does not know stays."""
    address_group, group = rule.address_group, rule.group
    if not address_group and not group:
        return rule
    if address_group:
        address_group = rename(address_group) or address_group
    if group:
        group = rename(group) or group
    return Rule(*rule[:6], address_group, group)
