"""Keeps the wanted groups and sets in step with the cluster, a change at a time.

The setters only note what is stale. settle() compiles just that.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from k8s_neutron.cloud.balancers.model import family_of
from k8s_neutron.kube.policy import EGRESS, INGRESS, Policy
from k8s_neutron.policy import side_groups
from k8s_neutron.policy.fronts import Fronts
from k8s_neutron.policy.links import Links
from k8s_neutron.policy.model import Attachment, Group, Routes, Surroundings, Target, Workload
from k8s_neutron.policy.peers import Peers
from k8s_neutron.policy.policy_group import Numbers, compile_group, group_key
from k8s_neutron.policy.reading import Reading
from k8s_neutron.policy.side_groups import ISOLATED, KIN_KEYS
from k8s_neutron.policy.wanted import Changes, Wanted


class Compiler:
    def __init__(self) -> None:
        self.wanted = Wanted()
        self.readings: dict[str, Reading] = {}
        self.peers = Peers()
        self.fronts = Fronts(self.peers)
        self.around = Surroundings()
        self.namespace_of: Links[str, str] = Links()  # From policies.
        self.selected_by: Links[str, str] = Links()  # From pods to policies.
        self.policy_of: Links[str, str] = Links()  # From the groups of policies.
        self._numbers: dict[str, Numbers] = {}  # By group.
        self._nodes: dict[str, Sequence[str]] = {}
        self._kin: dict[str, Group] = {}
        self._is_lingering = self._wants_kin = False
        self._stale_policies: set[str] = set()
        self._stale_pods: set[str] = set()
        self._noteworthy: set[str] = set()

    def set_surroundings(self, around: Surroundings) -> None:
        """A family stays, since pods may have addresses from an earlier configuration."""
        around = replace(around, families=around.families | self.around.families)
        if around != self.around:
            self.around = around
            self._kin = dict(side_groups.for_open_directions(set(), around))
            self._stale_policies.update(self.readings)
            self._stale_pods.update(self.peers.pods)

    def set_node(self, name: str, addresses: Sequence[str]) -> None:
        if self._nodes.pop(name, ()) != addresses:
            self._stale_pods.update(key for key, pod in self.peers.pods.items() if pod.node == name)
        if addresses:
            self._nodes[name] = addresses

    def set_namespace(self, name: str, labels: Mapping[str, str] | None) -> None:
        for identity in self.peers.set_namespace(name, labels):
            self.fronts.set_addresses(identity, self.fronts.addresses_of(identity))

    def set_pod(self, identity: str, pod: Workload | None, left: Sequence[str] = ()) -> None:
        """A pod that has gone has left addresses, until its port is deleted."""
        if pod is not None and pod == self.peers.pods.get(identity):
            return
        self.peers.set_pod(identity, pod)
        self.fronts.set_addresses(identity, pod.addresses if pod else left)
        self._stale_pods.add(identity)
        families = frozenset(map(family_of, pod.addresses if pod else ()))
        if not families <= self.around.families:
            self.set_surroundings(replace(self.around, families=families))

    def set_policy(self, uid: str, policy: Policy | None) -> None:
        self.readings.pop(uid, None)
        if policy:
            self.readings[uid] = Reading(policy)
        self.namespace_of.put(uid, [policy.namespace] if policy else [])
        self.peers.set_queries(uid, self.readings[uid].queries if policy else ())
        self.fronts.set_policy(uid, self.readings.get(uid))
        self._stale_policies.add(uid)
        self._stale_pods.update(self.selected_by.to(uid))
        if policy:
            self._stale_pods.update(self.peers.namespace_of.to(policy.namespace))

    def set_lingering(self, is_lingering: bool) -> bool:
        """Whether a port is still isolated, so that kin must admit it. True if that is news."""
        before, self._is_lingering = self._is_lingering, is_lingering
        return before != is_lingering

    def set_routes(self, owner: str, routes: Routes) -> None:
        self.fronts.set_routes(owner, routes)

    def settle(self) -> Changes:
        if self._wants_kin != bool(self._kin and (self.readings or self._is_lingering)):
            self._wants_kin = not self._wants_kin
            self._stale_pods.update(self.peers.pods)
        policies, mixers, pods = self.fronts.settle()
        policies |= self._stale_policies | self._take_peer_changes()
        pods = pods.union(self._stale_pods, *map(self.selected_by.to, mixers))
        self._stale_policies, self._stale_pods = set(), set()
        self._noteworthy |= mixers
        moved = set().union(*map(self._attach, pods))
        for key in moved:
            policies |= self.policy_of.of(key) if key not in self.wanted.groups else set()
            if not self.wanted.joins.to(key) and not self._is_standing(key):
                self._drop(key)
        self._keep_kin()
        for uid in policies:
            self._compile(uid)
        changed, self.wanted.changed = self.wanted.changed, {}
        return changed

    def closed_fronts(self, uid: str) -> list[Target]:
        """Those that a pod of this policy cannot use, although the policy allows some backend."""

        def is_closed(front: Target, identity: str) -> bool:
            forbidden = self.fronts.forbidden(front, self.selected_by.of(identity))
            return any(
                each.address not in self.peers.pods[identity].addresses for each in forbidden
            )

        pods, mixed = self.selected_by.to(uid), self.fronts.mixed.to(uid)
        return [front for front in mixed if any(is_closed(front, each) for each in pods)]

    def take_noteworthy(self) -> set[str]:
        """The policies that may have come to do less than they say."""
        found, self._noteworthy = self._noteworthy, set()
        return found

    def _take_peer_changes(self) -> set[str]:
        """Returns the policies whose rules change with them."""
        peers = self.peers
        if self.around.has_address_groups:
            for (match, number), cidrs in peers.changed.items():
                self.wanted.touch(match.key(number), cidrs)
            matches = peers.renumbered
        else:
            matches = {match for match, _ in peers.changed}
        peers.changed, peers.renumbered = {}, set()
        return set().union(*map(peers.uses.to, matches))

    def _attach(self, identity: str) -> frozenset[str]:
        pod = self.peers.pods.get(identity)
        if pod is None:
            self.selected_by.put(identity, ())
            return self.wanted.attach(identity, None)
        local = (self.readings[uid] for uid in self.namespace_of.to(pod.namespace))
        readings = [each for each in local if each.policy.selector.matches(pod.labels)]
        policies = frozenset(each.policy.uid for each in readings)
        isolated = frozenset().union(*(each.policy.directions for each in readings))
        self.selected_by.put(identity, policies)
        keys = {self._variant(each, pod) for each in readings if each.grants}
        for key, group in self._side_groups(identity, pod, isolated, policies):
            self.wanted.put_group(key, group)
            keys.add(key)
        if isolated and (self._kin or not keys):
            keys.add(ISOLATED)
        return self.wanted.attach(identity, Attachment(isolated, frozenset(keys)))

    def _side_groups(
        self, identity: str, pod: Workload, isolated: frozenset[str], policies: frozenset[str]
    ) -> Iterator[tuple[str, Group]]:
        if isolated or self._wants_kin:
            yield from side_groups.for_open_directions(isolated, self.around)
        if INGRESS in isolated:
            yield from side_groups.for_node(pod.node, self._nodes.get(pod.node, ()), self.around)
        if EGRESS in isolated:
            yield from side_groups.for_services(identity, pod, policies, self.fronts)

    def _variant(self, reading: Reading, pod: Workload | None) -> str:
        """Pods that give a port's name different numbers need different groups."""
        named = pod.named_ports if pod else {}
        numbers = {each: named[each] for each in reading.own_ports if each in named}
        key = group_key(reading, numbers)
        self._numbers[key] = numbers
        self.policy_of.put(key, [reading.policy.uid])
        return key

    def _is_standing(self, key: str) -> bool:
        """A policy's one group waits for pods, so that the first does not wait for it."""
        readings = filter(None, map(self.readings.get, self.policy_of.of(key)))
        return any(e.grants and not e.own_ports and key == group_key(e, {}) for e in readings)

    def _compile(self, uid: str) -> None:
        reading = self.readings.get(uid)
        if reading and reading.grants and not reading.own_ports:
            self._variant(reading, None)
        for key in list(self.policy_of.to(uid)):
            if reading and (self.wanted.joins.to(key) or self._is_standing(key)):
                parts = self._numbers[key], self.peers, self.fronts, self.around
                self.wanted.put_group(key, group := compile_group(reading, *parts))
                if group.is_cut_short:
                    self._noteworthy.add(uid)
            else:
                self._drop(key)

    def _keep_kin(self) -> None:
        for key in KIN_KEYS:
            self.wanted.put_group(key, self._kin.get(key) if self._wants_kin else None)
        is_needed = self._wants_kin or self.wanted.joins.to(ISOLATED)
        self.wanted.put_group(ISOLATED, Group("isolated") if is_needed else None)

    def _drop(self, key: str) -> None:
        self.wanted.put_group(key, None)
        self.policy_of.put(key, ())
        self._numbers.pop(key, None)
