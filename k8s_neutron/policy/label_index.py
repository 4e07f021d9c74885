"""Indexes of pods and selectors by label, so that a change is compared with few of the other kind.

A selector is filed under one label that every pod which it matches must have. The indexes only
narrow the search: the caller still has to match each candidate.
"""

from collections.abc import Hashable, Iterator, Mapping
from collections.abc import Set as AbstractSet
from typing import Generic, NamedTuple, TypeVar

from k8s_neutron.kube.network_policy import PodPeer
from k8s_neutron.policy.model import PodFacts
from k8s_neutron.policy.relation import Relation

K = TypeVar("K", bound=Hashable)

Label = tuple[str, str]


class IndexKey(NamedTuple):
    """A set of pods under which selectors are filed. A field that is None does not narrow it."""

    namespace: str | None = None
    pod_label: Label | None = None
    namespace_label: Label | None = None


class PodIndex:
    """The pods of the cluster, by namespace, by their own labels and by their namespace's."""

    def __init__(self) -> None:
        self.pods: dict[str, PodFacts] = {}
        self.namespace_labels: dict[str, Mapping[str, str]] = {}
        self.namespace_of: Relation[str, str] = Relation(repeats=True)
        self._labels_of_pod: Relation[str, Label] = Relation(repeats=True)
        self._labels_of_namespace: Relation[str, Label] = Relation()

    def set_pod(self, identity: str, pod: PodFacts | None) -> None:
        self.pods.pop(identity, None)
        if pod:
            self.pods[identity] = pod
        self.namespace_of.put(identity, [pod.namespace] if pod else ())
        self._labels_of_pod.put(identity, pod.labels.items() if pod else ())

    def set_namespace(self, name: str, labels: Mapping[str, str] | None) -> None:
        self.namespace_labels.pop(name, None)
        if labels is not None:
            self.namespace_labels[name] = labels
        self._labels_of_namespace.put(name, labels.items() if labels else ())

    def matches(self, peer: PodPeer, pod: PodFacts, if_unknown: bool = False) -> bool:
        """A namespace that the watch has yet to show may have any labels, and gives if_unknown."""
        if not peer.pods.matches(pod.labels):
            return False
        if peer.namespace is not None:
            return peer.namespace == pod.namespace
        labels = self.namespace_labels.get(pod.namespace)
        if labels is None:
            return if_unknown or not peer.namespaces.requirements
        return peer.namespaces.matches(labels)

    def index_keys_of(self, pod: PodFacts) -> Iterator[IndexKey]:
        """Yield every index key whose pods include this pod."""
        for namespace in (pod.namespace, None):
            yield IndexKey(namespace)
            for label in pod.labels.items():
                yield IndexKey(namespace, pod_label=label)
        for label in self._labels_of_namespace.of(pod.namespace):
            yield IndexKey(namespace_label=label)

    def pods_under(self, index_key: IndexKey) -> AbstractSet[str]:
        if index_key.namespace_label:
            namespaces = self._labels_of_namespace.to(index_key.namespace_label)
            return set().union(*map(self.namespace_of.to, namespaces))
        pods = (
            self.namespace_of.to(index_key.namespace) if index_key.namespace else self.pods.keys()
        )
        if index_key.pod_label is None:
            return pods
        labelled = self._labels_of_pod.to(index_key.pod_label)
        return labelled & pods if index_key.namespace else labelled


class SelectorIndex(Generic[K]):
    """Selectors by the label that each requires. The caller chooses a key for each selector."""

    def __init__(self, pods: PodIndex) -> None:
        self._pods = pods
        self._index_keys: Relation[K, IndexKey] = Relation()

    def add(self, key: K, selector: PodPeer) -> None:
        """File the selector under the requirement that the fewest pods and selectors share."""
        choices = [
            [IndexKey(selector.namespace, pod_label=(label, value)) for value in values]
            for label, values in selector.pods.required_labels
        ]
        choices += [
            [IndexKey(namespace_label=(label, value)) for value in values]
            for label, values in selector.namespaces.required_labels
        ]
        self._index_keys.put(
            key, min(choices, key=self._size, default=[IndexKey(selector.namespace)])
        )

    def remove(self, key: K) -> None:
        self._index_keys.put(key, ())

    def candidate_pods(self, key: K) -> set[str]:
        return set().union(*map(self._pods.pods_under, self._index_keys.of(key)))

    def candidate_selectors(self, pod: PodFacts) -> set[K]:
        return set().union(*map(self._index_keys.to, self._pods.index_keys_of(pod)))

    def _size(self, index_keys: list[IndexKey]) -> int:
        pods = sum(len(self._pods.pods_under(index_key)) for index_key in index_keys)
        return pods + sum(len(self._index_keys.to(index_key)) for index_key in index_keys)
