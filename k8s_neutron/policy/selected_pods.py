"""Finds the pods that each policy selects, and which of the policy's groups each of them needs."""

from collections.abc import Mapping

from k8s_neutron.kube.network_policy import EGRESS, INGRESS, NetworkPolicy, PodPeer
from k8s_neutron.policy.cluster.layout import Layout
from k8s_neutron.policy.cluster.subjects import Subjects
from k8s_neutron.policy.label_index import PodIndex, SelectorIndex
from k8s_neutron.policy.model import PodFacts
from k8s_neutron.policy.normalized_policy import NormalizedPolicy
from k8s_neutron.policy.policy_group import Variant, group_key
from k8s_neutron.policy.relation import Relation


class _Variants:
    """The variants of a policy that its pods need. Each is a group."""

    def __init__(self, normalized: NormalizedPolicy) -> None:
        self.key_of: Relation[str, str] = Relation(repeats=True)  # From a pod to its group.
        self.by_key: dict[str, Variant] = {}
        self.port_names = normalized.named_ingress_ports
        self._normalized = normalized

    def set_pod(self, identity: str, pod: PodFacts | None, layout: Layout | None) -> bool:
        """Return True if a variant has come, gone or changed. A pod that has left is None."""
        keys, has_changed = [], False
        if pod:
            names = self.port_names.intersection(pod.named_ports)
            variant = Variant({name: pod.named_ports[name] for name in names})
            if layout:
                directions = self._normalized.policy.directions
                variant = variant._replace(admin_paths=layout.admin_paths.only(directions))
            keys = [group_key(self._normalized, variant)]
            has_changed = self.by_key.get(keys[0]) != variant
            self.by_key[keys[0]] = variant
        for key in self.key_of.put(identity, keys):
            if not self.key_of.to(key):
                del self.by_key[key]
                has_changed = True
        return has_changed


class SelectedPods:
    """Follows the podSelector of every policy, and records the pods and policies affected."""

    def __init__(self, index: PodIndex, subjects: Subjects) -> None:
        self._subjects = subjects
        self.selected_by: Relation[str, str] = Relation(repeats=True)  # From pods to policies.
        self._changed_pods: set[str] = set()
        self._changed_policies: set[str] = set()
        self._pods = index.pods
        self._selectors: SelectorIndex[str] = SelectorIndex(index)
        self._policies: dict[str, NetworkPolicy] = {}
        self._variants: dict[str, _Variants] = {}
        self._directions: Relation[str, str] = Relation()  # From policies to what they isolate.

    def set_pod(self, identity: str) -> None:
        """Match a pod again after it has changed in the index."""
        policies = []
        if pod := self._pods.get(identity):
            uids = self._selectors.candidate_selectors(pod)
            policies = [uid for uid in uids if self._policies[uid].selector.matches(pod.labels)]
        for uid in self.selected_by.put(identity, policies).difference(policies):
            self._set_variant(uid, identity, None)
        for uid in policies:
            self._set_variant(uid, identity, self._pods[identity])
        self._changed_pods.add(identity)

    def set_policy(self, uid: str, normalized: NormalizedPolicy | None) -> None:
        """Match a policy again, unless the edit has left its pods and their groups as they were."""
        if normalized and self._selects_alike(normalized):
            self._policies[uid] = normalized.policy
            return
        old_pods, pods = set(self.selected_by.to(uid)), set()
        self._directions.put(uid, normalized.policy.directions if normalized else ())
        self._selectors.remove(uid)
        if normalized:
            policy = self._policies[uid] = normalized.policy
            self._variants[uid] = _Variants(normalized)
            self._selectors.add(uid, PodPeer(policy.namespace, pods=policy.selector))
            candidates = self._selectors.candidate_pods(uid)
            pods = {pod for pod in candidates if policy.selector.matches(self._pods[pod].labels)}
        elif uid in self._policies:
            del self._policies[uid], self._variants[uid]
        for identity in old_pods ^ pods:
            self.selected_by.put(identity, self.selected_by.of(identity) ^ {uid})
        for identity in pods:
            self._set_variant(uid, identity, self._pods[identity])
        self._changed_pods |= old_pods | pods

    def take_changes(self) -> tuple[set[str], set[str]]:
        """Return the pods that may need other groups, and the policies that need more or fewer."""
        changes = self._changed_pods, self._changed_policies
        self._changed_pods, self._changed_policies = set(), set()
        return changes

    def isolates(self, uid: str, direction: str) -> bool:
        return direction in self._directions.of(uid)

    def isolated_directions(self, identity: str) -> frozenset[str]:
        policies = self.selected_by.of(identity)
        return frozenset(
            direction
            for direction in (INGRESS, EGRESS)
            if not policies.isdisjoint(self._directions.to(direction))
        )

    def groups_of_policy(self, uid: str) -> Mapping[str, Variant]:
        """Return the variant of each group that a pod of the policy needs, by the group's key."""
        return dict(self._variants[uid].by_key)

    def group_of_pod(self, uid: str, identity: str) -> str:
        (key,) = self._variants[uid].key_of.of(identity)
        return key

    def _selects_alike(self, normalized: NormalizedPolicy) -> bool:
        policy = normalized.policy
        if (known := self._policies.get(policy.uid)) is None:
            return False
        is_alike = (known.selector, known.directions) == (policy.selector, policy.directions)
        return is_alike and self._variants[policy.uid].port_names == normalized.named_ingress_ports

    def _set_variant(self, uid: str, identity: str, pod: PodFacts | None) -> None:
        if self._variants[uid].set_pod(identity, pod, self._subjects.layout_of(identity)):
            self._changed_policies.add(uid)
