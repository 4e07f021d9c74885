"""The security groups that a pod needs beside those of its policies."""

from collections.abc import Iterable
from collections.abc import Set as AbstractSet

from k8s_neutron.cloud.neutron.security_group_rules import Rule
from k8s_neutron.cloud.owner_keys import key_in
from k8s_neutron.kube.network_policy import EGRESS, INGRESS
from k8s_neutron.policy.model import SECURITY_GROUP_KEY, DesiredSecurityGroup, NetworkFacts, digest
from k8s_neutron.policy.ranges import host_cidr
from k8s_neutron.runtime.addresses import family_of

NODE_KEY = f"{SECURITY_GROUP_KEY}node-"  # Followed by a hash of the node's name.
DEFAULT_KEY = f"{SECURITY_GROUP_KEY}default-"  # Followed by a direction.
# This group has no rules. On a port, it shows that pod_security_groups have been taken away.
ISOLATED_KEY = f"{SECURITY_GROUP_KEY}isolated"
# These groups admit isolated pods in each direction in which pod_security_groups admit members.
_ISOLATED_PEERS_KEY = {
    INGRESS: f"{SECURITY_GROUP_KEY}kin-{INGRESS}",
    EGRESS: f"{SECURITY_GROUP_KEY}kin-{EGRESS}",
}
ISOLATED_PEERS_KEYS = frozenset(_ISOLATED_PEERS_KEY.values())

GroupsByKey = dict[str, DesiredSecurityGroup]


def for_node(name: str, addresses: Iterable[str], project: str) -> GroupsByKey:
    """Return the group that admits a pod's own node, which no policy can forbid."""
    cidrs = list(map(host_cidr, addresses))
    if not cidrs:
        return {}
    rules = frozenset(Rule(INGRESS, family_of(cidr), cidr=cidr) for cidr in cidrs)
    return {
        key_in(project, NODE_KEY + digest(name)): DesiredSecurityGroup(f"from-node-{name}", rules)
    }


def for_open_directions(isolated: AbstractSet[str], network: NetworkFacts) -> GroupsByKey:
    """Return groups that allow what pod_security_groups do, where no policy isolates the pod."""
    groups = {}
    lost = [group for group in network.pod_groups if group.directions & isolated]
    for direction in sorted({INGRESS, EGRESS} - isolated):
        copies = (rule for group in lost for rule in group.rules if rule.direction == direction)
        if rules := frozenset(copies):
            name = f"default-{direction}"
            groups[DEFAULT_KEY + direction] = DesiredSecurityGroup(name, rules)
        if rules := _rules_for_isolated_peers(direction, network):
            name = f"isolated-peers-{direction}"
            groups[_ISOLATED_PEERS_KEY[direction]] = DesiredSecurityGroup(name, rules)
    return groups


def copies_of_pod_groups(
    project: str, isolated: AbstractSet[str], network: NetworkFacts
) -> GroupsByKey:
    """Return the copies of pod_security_groups for the directions that no policy isolates.

    A port cannot have another project's group, so a pod of a tenant project has only copies.
    """
    groups = {}
    rules = [rule for group in network.pod_groups for rule in group.rules]
    for direction in sorted({INGRESS, EGRESS} - isolated):
        if copies := frozenset(rule for rule in rules if rule.direction == direction):
            name = f"default-{direction}"
            groups[key_in(project, DEFAULT_KEY + direction)] = DesiredSecurityGroup(name, copies)
    return groups


def isolated_peers_rules(network: NetworkFacts) -> frozenset[Rule]:
    return _rules_for_isolated_peers(INGRESS, network) | _rules_for_isolated_peers(EGRESS, network)


def _rules_for_isolated_peers(direction: str, network: NetworkFacts) -> frozenset[Rule]:
    """Copy each rule that admits the members of a group which isolation can take away."""
    # The copies are in a stateful group, and Neutron lets no port have one beside a stateless one.
    if not network.are_pod_groups_stateful:
        return frozenset()
    removable = {group.id for group in network.pod_groups if group.directions}
    return frozenset(
        rule._replace(group=ISOLATED_KEY)
        for group in network.pod_groups
        for rule in group.rules
        if rule.direction == direction and rule.group in removable
    )
