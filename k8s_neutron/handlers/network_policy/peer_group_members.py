"""What the other handlers may know and say of the pods in peer groups."""

from k8s_neutron.cloud.neutron.peer_groups import PeerGroups
from k8s_neutron.handlers.network_policy.quota_share import QuotaShare
from k8s_neutron.handlers.network_policy.state import PolicyState
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.reasons import Reason


class PeerGroupMembers:
    """Has the ports follow the cache of peer groups, which the peer_group handler fills."""

    def __init__(self, state: PolicyState, groups: PeerGroups, quota_share: QuotaShare) -> None:
        self._state = state
        self._ports = state.observed.peer_groups
        self._groups = groups
        self._quota_share = quota_share
        self.retired_ids: set[str] = set()  # No new pod is to get these groups.
        groups.subscribe(self._follow)

    def asked_in(self, namespace: str) -> dict[str, list[str]]:
        """Return the pods that ask for each name in this namespace."""
        with self._state.lock:
            return self._ports.asked_in(namespace)

    def require_room(self, namespace: str) -> None:
        """Raise a Problem if the namespace cannot have another group."""
        is_in_own_project = not self._state.compiler.project_of(namespace)
        if is_in_own_project and not self._state.compiler.network.are_pod_groups_stateful:
            cause = "A peer group is stateful, so no port can have it beside pod_security_groups."
            raise Problem(Reason.NOT_OFFERED, f"{cause} Have the operator make those stateful.")
        self._quota_share.require_room_for_peer_group(namespace)

    def _follow(self, namespace: str) -> None:
        with self._state.changing():
            self._ports.set_groups(namespace, self._groups.cached(namespace))
            self._quota_share.review([namespace])
            for identities in self._ports.asked_in(namespace).values():
                for identity in identities:
                    self._state.review_pod_later(identity)
