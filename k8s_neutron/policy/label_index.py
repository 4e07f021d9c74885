"""Indexes of pods and selectors by label, so that a change is compared with few of the other kind.

A selector is filed under one label that every pod which it matches must have. The indexes only
narrow the search: the caller still has to match each candidate.
"""

from collections.abc import Hashable, Iterator, Mapping
from collections.abc import Set as AbstractSet
from typing import Generic, NamedTuple, TypeVar

from k8s_neutron.kube.network_policy import PodPeer
from k8s_neutron.policy.links import Links
from k8s_neutron.policy.model import Workload

K = TypeVar("K", bound=Hashable)

Label = tuple[str, str]


class Heading(NamedTuple):
    """The pods under which a selector is filed. A field that is None does not narrow them."""

    namespace: str | None = None
    pod_label: Label | None = None
    namespace_label: Label | None = None


class PodIndex:
    """The pods of the cluster, by namespace, by their own labels and by their namespace's."""

    def __init__(self) -> None:
        self.pods: dict[str, Workload] = {}
        self.namespace_labels: dict[str, Mapping[str, str]] = {}
        self.namespace_of: Links[str, str] = Links()
        self._labels_of_pod: Links[str, Label] = Links()
        self._labels_of_namespace: Links[str, Label] = Links()

    def set_pod(self, identity: str, pod: Workload | None) -> None:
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

    def headings_of(self, pod: Workload) -> Iterator[Heading]:
        for namespace in (pod.namespace, None):
            yield Heading(namespace)
            for label in pod.labels.items():
                yield Heading(namespace, pod_label=label)
        for label in self._labels_of_namespace.of(pod.namespace):
            yield Heading(namespace_label=label)

    def pods_under(self, heading: Heading) -> AbstractSet[str]:
        if heading.namespace_label:
            namespaces = self._labels_of_namespace.to(heading.namespace_label)
            return set().union(*map(self.namespace_of.to, namespaces))
        pods = self.namespace_of.to(heading.namespace) if heading.namespace else self.pods.keys()
        if heading.pod_label is None:
            return pods
        labelled = self._labels_of_pod.to(heading.pod_label)
        return labelled & pods if heading.namespace else labelled


class SelectorIndex(Generic[K]):
    """Selectors by the label that each requires. The caller chooses a key for each selector."""

    def __init__(self, pods: PodIndex) -> None:
        self._pods = pods
        self._headings: Links[K, Heading] = Links()

    def add(self, key: K, selector: PodPeer) -> None:
        """File the selector under the requirement that the fewest pods and selectors share."""
        choices = [
            [Heading(selector.namespace, pod_label=(label, value)) for value in values]
            for label, values in selector.pods.required_labels
        ]
        choices += [
            [Heading(namespace_label=(label, value)) for value in values]
            for label, values in selector.namespaces.required_labels
        ]
        self._headings.put(key, min(choices, key=self._size, default=[Heading(selector.namespace)]))

    def remove(self, key: K) -> None:
        self._headings.put(key, ())

    def candidate_pods(self, key: K) -> set[str]:
        return set().union(*map(self._pods.pods_under, self._headings.of(key)))

    def candidate_selectors(self, pod: Workload) -> set[K]:
        return set().union(*map(self._headings.to, self._pods.headings_of(pod)))

    def _size(self, headings: list[Heading]) -> int:
        pods = sum(len(self._pods.pods_under(heading)) for heading in headings)
        return pods + sum(len(self._headings.to(heading)) for heading in headings)
