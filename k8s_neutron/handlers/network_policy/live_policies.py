"""Lists a namespace's NetworkPolicies from the API server, for pods that are about to start.

Only a list proves that the watch has missed nothing. Pods share a list where that proves as much.
"""

import itertools
import threading
from collections import OrderedDict
from dataclasses import replace
from typing import NamedTuple

from k8s_neutron.kube.client import Json, Kube
from k8s_neutron.kube.informer import read_all
from k8s_neutron.kube.network_policy import NetworkPolicy, policies_in
from k8s_neutron.runtime.locks import KeyedLocks

_MOST_NAMESPACES = 64


class _List(NamedTuple):
    """One answer of the API server. The policies are keyed by UID and resource version."""

    begun: int
    policies: dict[tuple[str, str], NetworkPolicy]


class LivePolicies:
    """Caches the latest list of each namespace in which pods have started lately."""

    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._moments = itertools.count(1)
        self._locks = KeyedLocks()  # By namespace.
        self._guard = threading.Lock()
        self._lists: OrderedDict[str, _List] = OrderedDict()

    def next_moment(self) -> int:
        """Return a number that is higher than all returned before."""
        with self._guard:
            return next(self._moments)

    def listed_after(self, moment: int, namespace: str) -> list[NetworkPolicy]:
        """Return the policies from a list that began after this value of next_moment()."""
        with self._locks.of(namespace):
            latest = self._lists.get(namespace, _List(0, {}))
            if latest.begun < moment:
                latest = self._fetch(namespace, latest)
                with self._guard:
                    self._lists[namespace] = latest
                    self._lists.move_to_end(namespace)
                    if len(self._lists) > _MOST_NAMESPACES:
                        self._lists.popitem(last=False)
            return list(latest.policies.values())

    def _fetch(self, namespace: str, previous: _List) -> _List:
        kind, fetched = policies_in(namespace), _List(self.next_moment(), {})

        def parse_if_changed(raw: Json) -> NetworkPolicy:
            version = raw["metadata"]["uid"], raw["metadata"]["resourceVersion"]
            fetched.policies[version] = previous.policies.get(version) or kind.parse(raw)
            return fetched.policies[version]

        read_all(self._kube, replace(kind, parse=parse_if_changed))
        return fetched
