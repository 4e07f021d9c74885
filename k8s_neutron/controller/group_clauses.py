"""Turns the security groups that a NetworkPolicy names into clauses, if on offer. No I/O."""

from collections.abc import Sequence
from dataclasses import replace

from k8s_neutron.cloud.neutron.offered_resources import OfferedGroup
from k8s_neutron.controller.annotation_values import Refusal
from k8s_neutron.controller.security_group_choice import find_offer
from k8s_neutron.kube.annotation_keys import GROUP_PEER_KEYS
from k8s_neutron.kube.network_policy import Clause, NetworkPolicy, Omission, Ports


def with_group_clauses(policy: NetworkPolicy, offered: Sequence[OfferedGroup]) -> NetworkPolicy:
    """Return the policy with a clause for each entry of its annotations, after those of its spec.

    An entry whose group is not on offer is left out, and the result's omission says so.
    """
    if not policy.group_peers:
        return policy
    clauses, omission = [], policy.omission
    for direction, name, protocol, first, last in policy.group_peers:
        try:
            group = find_offer(GROUP_PEER_KEYS[direction], name, offered)
        except Refusal as refusal:
            omission = omission or Omission(refusal.reason, str(refusal))
        else:
            clauses.append(Clause(direction, (), (), (Ports(protocol, first, last),), (group.id,)))
    return replace(policy, clauses=(*policy.clauses, *clauses), omission=omission)
