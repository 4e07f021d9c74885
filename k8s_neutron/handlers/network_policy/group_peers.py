"""Gives the compiler each policy with the security groups that it may name at present."""

from collections.abc import Callable, Container

from k8s_neutron.controller.group_clauses import with_group_clauses
from k8s_neutron.controller.namespace_offers import NamespaceOffers
from k8s_neutron.handlers.network_policy.inputs import PolicyInputs
from k8s_neutron.handlers.network_policy.state import PolicyState
from k8s_neutron.kube.network_policy import NetworkPolicy


class GroupPeers:
    """Stands between the watch of policies and the inputs, and follows the offers."""

    def __init__(
        self, state: PolicyState, inputs: PolicyInputs, offers_to: Callable[[str], NamespaceOffers]
    ) -> None:
        self._state = state
        self._inputs = inputs
        self._offers_to = offers_to
        self._written: dict[str, NetworkPolicy] = {}  # Those that name groups, by UID.

    def set_policy(self, uid: str, policy: NetworkPolicy | None) -> None:
        with self._state.changing():
            self._written.pop(uid, None)
            if policy and policy.group_peers:
                self._written[uid] = policy
                policy = self._resolved(policy)
            self._inputs.set_policy(uid, policy)

    def review(self, namespaces: Container[str] | None = None) -> None:
        """Compare the policies with the offers again, by default in all namespaces."""
        with self._state.changing() as compiler:
            for uid, written in self._written.items():
                if namespaces is None or written.namespace in namespaces:
                    resolved = self._resolved(written)
                    if resolved != compiler.policies[uid].policy:
                        self._inputs.set_policy(uid, resolved)

    def _resolved(self, policy: NetworkPolicy) -> NetworkPolicy:
        # The last listing's other groups include neither a deleted group nor a policy's own.
        listed = self._state.observed.other_groups.by_id
        offered = self._offers_to(policy.namespace).groups
        return with_group_clauses(policy, [group for group in offered if group.id in listed])
