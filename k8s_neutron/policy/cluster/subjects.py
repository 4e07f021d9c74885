"""Finds the ClusterNetworkPolicies that select each pod, and with them the pod's layout."""

from collections.abc import Iterable
from typing import NamedTuple

from k8s_neutron.kube.cluster_policy import ClusterPolicy
from k8s_neutron.policy.cluster.layout import Layout
from k8s_neutron.policy.cluster.stages import OwnPorts, named_ingress_ports
from k8s_neutron.policy.label_index import PodIndex, SelectorIndex
from k8s_neutron.policy.limits import MOST_NUMBERINGS_IN_A_NAMESPACE
from k8s_neutron.policy.model import PortName
from k8s_neutron.policy.relation import Relation

_MOST_LAYOUTS = 10_000


class _Numbering(NamedTuple):
    """The numbers that some pod of a namespace gives to the ports that its policies name."""

    namespace: str
    numbers: OwnPorts


class Subjects:
    """Follows the subject of every policy. The setters return the pods whose layout may differ."""

    def __init__(self, index: PodIndex) -> None:
        self.policies: dict[str, ClusterPolicy] = {}  # By UID.
        self.selected_by: Relation[str, str] = Relation()  # From pods to policies.
        self.past_limit: set[str] = set()  # These namespaces have too many numberings.
        self._index = index
        self._selectors: SelectorIndex[str] = SelectorIndex(index)
        self._port_names: dict[str, set[PortName]] = {}  # By policy.
        self._numbering_of: Relation[str, _Numbering] = Relation()  # From pods.
        self._namespace_of: Relation[_Numbering, str] = Relation()
        self._layouts: dict[tuple[frozenset[str], OwnPorts], Layout] = {}

    def set_policy(self, uid: str, policy: ClusterPolicy | None) -> set[str]:
        self._layouts.clear()
        self._selectors.remove(uid)
        self.policies.pop(uid, None)
        self._port_names.pop(uid, None)
        before = set(self.selected_by.to(uid))
        if policy:
            self.policies[uid], self._port_names[uid] = policy, named_ingress_ports([policy])
            self._selectors.add(uid, policy.pods)
        flipped = self.review(before | self._selectors.candidate_pods(uid))
        return before | self.selected_by.to(uid) | flipped

    def review(self, identities: Iterable[str]) -> set[str]:
        """Match pods again after they, or their namespace's labels, have changed in the index."""
        changed: set[str] = set()
        for identity in identities:
            pod = self._index.pods.get(identity)
            uids = self._selectors.candidate_selectors(pod) if pod and self.policies else ()
            selecting = (
                uid for uid in uids if pod and self._index.matches(self.policies[uid].pods, pod)
            )
            if self.selected_by.put(identity, selecting):
                changed.add(identity)
            changed |= self._renumber(identity)
        return changed

    def layout_of(self, identity: str) -> Layout | None:
        if not (uids := self.selected_by.of(identity)):
            return None
        numbers: OwnPorts = ()
        for namespace, own in self._numbering_of.of(identity):
            numbers = None if namespace in self.past_limit else own
        if (uids, numbers) not in self._layouts:
            if len(self._layouts) > _MOST_LAYOUTS:
                self._layouts.clear()
            policies = sorted(map(self.policies.__getitem__, uids), key=lambda p: p.precedence)
            layout = Layout(policies, None if numbers is None else dict(numbers))
            self._layouts[uids, numbers] = layout
        return self._layouts[uids, numbers]

    def namespaces_past_limit(self, uid: str) -> list[str]:
        """Return the namespaces in which the policy's named ingress ports are not resolved."""
        pods, namespace_of = self.selected_by.to(uid), self._index.namespace_of
        names = sorted(self.past_limit) if self._port_names.get(uid) else ()
        return [name for name in names if not pods.isdisjoint(namespace_of.to(name))]

    def _renumber(self, identity: str) -> set[str]:
        """Record a pod's numbering. Return its namespace's pods if that has crossed the limit."""
        numberings = []
        if pod := self._index.pods.get(identity):
            names = set[PortName]().union(
                *map(self._port_names.__getitem__, self.selected_by.of(identity))
            )
            if numbers := tuple(
                sorted(item for item in pod.named_ports.items() if item[0] in names)
            ):
                numberings.append(_Numbering(pod.namespace, numbers))
        flipped: set[str] = set()
        for numbering in self._numbering_of.put(identity, numberings):
            name = numbering.namespace
            self._namespace_of.put(numbering, [name] if self._numbering_of.to(numbering) else ())
            if (len(self._namespace_of.to(name)) > MOST_NUMBERINGS_IN_A_NAMESPACE) != (
                name in self.past_limit
            ):
                self.past_limit ^= {name}
                flipped |= self._index.namespace_of.to(name)
        return flipped
