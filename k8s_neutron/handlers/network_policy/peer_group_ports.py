"""Says which peer groups belong on which pod's port. No I/O."""

import contextlib
from collections.abc import Iterable
from collections.abc import Set as AbstractSet

from k8s_neutron.cloud.neutron.peer_groups import PeerGroup, by_name
from k8s_neutron.controller.annotation_values import Refusal
from k8s_neutron.controller.peer_group_choice import PEER_GROUP_ANNOTATION, peer_group_names
from k8s_neutron.kube.pod import Pod
from k8s_neutron.policy.relation import Relation


class PeerGroupPorts:
    """Holds the peer groups that exist, and those that pods ask for. Use it under the state's lock.

    Isolation takes no peer group off a port, since such a group admits nothing.
    """

    def __init__(self) -> None:
        self.by_id: dict[str, PeerGroup] = {}
        self._asked: Relation[str, tuple[str, str]] = Relation()  # From pods to namespace and name.
        self._by_namespace: dict[str, tuple[PeerGroup, ...]] = {}

    def set_pod(self, identity: str, pod: Pod | None) -> bool:
        """Record what a pod asks for, and return True if that has changed."""
        asked = []
        if pod and pod.needs_port and PEER_GROUP_ANNOTATION in pod.annotations:
            with contextlib.suppress(Refusal):  # The pod handler reports that.
                asked = [(pod.namespace, name) for name in peer_group_names(pod)]
        return bool(self._asked.put(identity, asked))

    def set_groups(self, namespace: str, groups: tuple[PeerGroup, ...]) -> None:
        """Record all groups that have this namespace in their marks, the oldest first."""
        for group in self._by_namespace.pop(namespace, ()):
            if self.by_id.get(group.id) is group:  # Its mark may have been changed.
                del self.by_id[group.id]
        if groups:
            self._by_namespace[namespace] = groups
            self.by_id.update((group.id, group) for group in groups)

    def asked_in(self, namespace: str) -> dict[str, list[str]]:
        """Return the pods that ask for each name in this namespace."""
        asked = sorted(pair for pair in self._asked.rights() if pair[0] == namespace)
        return {pair[1]: list(self._asked.to(pair)) for pair in asked}

    def has_asked(self, identity: str) -> bool:
        return identity in self._asked.lefts()

    def are_ready_for(self, identity: str, project: str) -> bool:
        return all(group and group.is_ready for group in self._groups_of(identity, project))

    def ids_for(self, identity: str, project: str, present: AbstractSet[str]) -> set[str]:
        """Return the groups for a pod's port. One that awaits repair stays only where it is."""
        groups = filter(None, self._groups_of(identity, project))
        return {group.id for group in groups if group.is_ready or group.id in present}

    def _groups_of(self, identity: str, project: str) -> Iterable[PeerGroup | None]:
        for namespace, name in self._asked.of(identity):
            yield by_name(self._by_namespace.get(namespace, ()), project).get(name)
