"""Which pods each policy selects, and which of the policy's groups each of them needs."""

from collections.abc import Mapping
from collections.abc import Set as AbstractSet

from k8s_neutron.kube.network_policy import EGRESS, INGRESS, NetworkPolicy, PodPeer
from k8s_neutron.policy.label_index import PodIndex, SelectorIndex
from k8s_neutron.policy.normalized_policy import NormalizedPolicy
from k8s_neutron.policy.policy_group import NamedPortNumbers, group_key
from k8s_neutron.policy.relation import Relation


class _Numberings:
    """The numbers that a policy's pods give to its named ingress ports. Each needs a group."""

    def __init__(self, normalized: NormalizedPolicy) -> None:
        self.key_of: Relation[str, str] = Relation()  # From a pod to its group.
        self.numbers: dict[str, NamedPortNumbers] = {}  # By group.
        self._reading = normalized

    def set_pod(self, identity: str, named_ports: NamedPortNumbers | None) -> bool:
        """Return True if a numbering has come or gone. A pod that has left has None."""
        keys = []
        if named_ports is not None:
            names = self._reading.own_ports.intersection(named_ports)
            numbers = {name: named_ports[name] for name in names}
            keys = [group_key(self._reading, numbers)]
        has_changed = False
        for key in self.key_of.put(identity, keys):
            if not self.key_of.to(key):
                del self.numbers[key]
                has_changed = True
            elif key not in self.numbers:
                self.numbers[key] = numbers
                has_changed = True
        return has_changed


class SelectedPods:
    """Follows the podSelector of every policy, and notes the pods and policies that it affects."""

    def __init__(self, index: PodIndex) -> None:
        self.selected_by: Relation[str, str] = Relation()  # From pods to policies.
        self.changed_pods: set[str] = set()  # They may need other groups or other isolation.
        self.changed_policies: set[str] = set()  # They need more or fewer groups.
        self._pods = index.pods
        self._selectors: SelectorIndex[str] = SelectorIndex(index)
        self._policies: dict[str, NetworkPolicy] = {}
        self._numberings: dict[str, _Numberings] = {}
        self._own_ports: dict[str, AbstractSet[tuple[str, str]]] = {}
        self._directions: Relation[str, str] = Relation()

    def set_pod(self, identity: str) -> None:
        """Match a pod again after it has changed in the index."""
        pod = self._pods.get(identity)
        policies = [
            uid
            for uid in (self._selectors.candidate_selectors(pod) if pod else ())
            if pod and self._policies[uid].selector.matches(pod.labels)
        ]
        for uid in self.selected_by.put(identity, policies).difference(policies):
            self._renumber(uid, identity, None)
        for uid in policies:
            self._renumber(uid, identity, self._pods[identity].named_ports)
        self.changed_pods.add(identity)

    def set_policy(self, uid: str, normalized: NormalizedPolicy | None) -> None:
        """Match a policy again, unless the edit has left its pods and their groups as they were."""
        if normalized and self._selects_alike(normalized):
            self._policies[uid] = normalized.policy
            return
        before, now = set(self.selected_by.to(uid)), set()
        self._directions.put(uid, normalized.policy.directions if normalized else ())
        self._selectors.remove(uid)
        if normalized:
            policy = self._policies[uid] = normalized.policy
            self._own_ports[uid], self._numberings[uid] = (
                normalized.own_ports,
                _Numberings(normalized),
            )
            self._selectors.add(uid, PodPeer(policy.namespace, pods=policy.selector))
            candidates = self._selectors.candidate_pods(uid)
            now = {pod for pod in candidates if policy.selector.matches(self._pods[pod].labels)}
        elif uid in self._policies:
            del self._policies[uid], self._own_ports[uid], self._numberings[uid]
        for identity in before ^ now:
            self.selected_by.put(identity, self.selected_by.of(identity) ^ {uid})
        for identity in now:
            self._renumber(uid, identity, self._pods[identity].named_ports)
        self.changed_pods |= before | now

    def isolates(self, uid: str, direction: str) -> bool:
        return direction in self._directions.of(uid)

    def isolated_directions(self, identity: str) -> frozenset[str]:
        policies = self.selected_by.of(identity)
        directions = INGRESS, EGRESS
        return frozenset(d for d in directions if not policies.isdisjoint(self._directions.to(d)))

    def groups_of_policy(self, uid: str) -> Mapping[str, NamedPortNumbers]:
        """Return the numbers for each group that a pod of the policy needs, by the group's key."""
        return dict(self._numberings[uid].numbers)

    def group_of_pod(self, uid: str, identity: str) -> str:
        (key,) = self._numberings[uid].key_of.of(identity)
        return key

    def _selects_alike(self, normalized: NormalizedPolicy) -> bool:
        policy = normalized.policy
        if (known := self._policies.get(policy.uid)) is None:
            return False
        is_alike = (known.selector, known.directions) == (policy.selector, policy.directions)
        return is_alike and self._own_ports[policy.uid] == normalized.own_ports

    def _renumber(self, uid: str, identity: str, named_ports: NamedPortNumbers | None) -> None:
        if self._numberings[uid].set_pod(identity, named_ports):
            self.changed_policies.add(uid)
