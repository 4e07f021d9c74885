"""Lists the policies that select a pod from the API server, when the pod is about to start.

Only a list proves that the watch has missed nothing. Pods share a list where that proves as much.
"""

import itertools
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from k8s_neutron.kube.client import Json, Kube
from k8s_neutron.kube.cluster_policy import CLUSTER_POLICIES_BY_UID, ClusterPolicy
from k8s_neutron.kube.custom_informer import read_if_defined
from k8s_neutron.kube.informer import Kind, read_all
from k8s_neutron.kube.namespace import namespace_named
from k8s_neutron.kube.network_policy import NetworkPolicy, policies_in
from k8s_neutron.kube.pod import Pod
from k8s_neutron.runtime.locks import KeyedLocks

T = TypeVar("T")

_MOST_LISTS = 128


def selecting(policies: Iterable[NetworkPolicy], pod: Pod) -> dict[str, NetworkPolicy]:
    """Return the policies that select the pod by UID, as their authors have written them."""
    found = (policy for policy in policies if policy.selector.matches(pod.labels))
    return {each.uid: each.without_offers if each.group_peers else each for each in found}


class _List(NamedTuple):
    """One answer of the API server. The objects are keyed by UID and resource version."""

    begun: int
    objects: dict[tuple[str, str], Any]


class LivePolicies:
    """Caches the latest lists for the namespaces in which pods have started lately."""

    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._moments = itertools.count(1)
        self._locks = KeyedLocks()  # By list.
        self._guard = threading.Lock()
        self._lists: OrderedDict[str, _List] = OrderedDict()

    def next_moment(self) -> int:
        """Return a number that is higher than all returned before."""
        with self._guard:
            return next(self._moments)

    def selecting(self, pod: Pod, moment: int) -> dict[str, NetworkPolicy | ClusterPolicy]:
        """Return the pod's policies by UID, from lists begun after this value of next_moment()."""
        listed = self._listed_after(moment, policies_in(pod.namespace), read_all)
        found: dict[str, NetworkPolicy | ClusterPolicy] = {**selecting(listed, pod)}
        for each in self._listed_after(moment, CLUSTER_POLICIES_BY_UID, read_if_defined):
            if each.pods.pods.matches(pod.labels):
                namespaces = self._listed_after(moment, namespace_named(pod.namespace), read_all)
                if any(each.pods.namespaces.matches(own.labels) for own in namespaces):
                    found[each.uid] = each
        return found

    def _listed_after(
        self, moment: int, kind: Kind[T], read: Callable[[Kube, Kind[T]], object]
    ) -> list[T]:
        name = f"{kind.path} {kind.query}"
        with self._locks.of(name):
            latest = self._lists.get(name, _List(0, {}))
            if latest.begun < moment:
                latest = self._fetch(kind, read, latest)
                with self._guard:
                    self._lists[name] = latest
                    self._lists.move_to_end(name)
                    if len(self._lists) > _MOST_LISTS:
                        self._lists.popitem(last=False)
            return list(latest.objects.values())

    def _fetch(
        self, kind: Kind[T], read: Callable[[Kube, Kind[T]], object], previous: _List
    ) -> _List:
        fetched = _List(self.next_moment(), {})

        def parse_if_changed(raw: Json) -> T:
            version = raw["metadata"]["uid"], raw["metadata"]["resourceVersion"]
            parsed: T = previous.objects.get(version) or kind.parse(raw)
            fetched.objects[version] = parsed
            return parsed

        read(self._kube, replace(kind, parse=parse_if_changed))
        return fetched
