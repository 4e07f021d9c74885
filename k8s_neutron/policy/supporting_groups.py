"""The groups that a pod needs beside those of its policies."""

from collections.abc import Collection, Iterable, Iterator
from collections.abc import Set as AbstractSet

from k8s_neutron.cloud.neutron.security_group_rules import Rule
from k8s_neutron.kube.network_policy import EGRESS, INGRESS
from k8s_neutron.policy import hairpin
from k8s_neutron.policy.fronts import Fronts
from k8s_neutron.policy.model import (
    SECURITY_GROUP_KEY,
    DesiredSecurityGroup,
    NetworkFacts,
    PodFacts,
    Target,
    digest,
)
from k8s_neutron.policy.ranges import host_cidr
from k8s_neutron.runtime.addresses import family_of

# It has no rules. On a port, it shows that the operator's groups have been taken away.
ISOLATED_KEY = f"{SECURITY_GROUP_KEY}isolated"
ISOLATED_PEERS_KEYS = frozenset(f"{SECURITY_GROUP_KEY}kin-{each}" for each in (INGRESS, EGRESS))

Keyed = Iterator[tuple[str, DesiredSecurityGroup]]


def for_node(name: str, addresses: Iterable[str], network: NetworkFacts) -> Keyed:
    """What reaches a pod whatever its policies say: its node, and itself through a Service."""
    cidrs = [*map(host_cidr, addresses), *hairpin.whole_ranges(network)]
    if rules := frozenset(Rule(INGRESS, family_of(each), cidr=each) for each in cidrs):
        yield (
            f"{SECURITY_GROUP_KEY}node-{digest(name)}",
            DesiredSecurityGroup(f"from-node-{name}", rules),
        )


def for_open_directions(isolated: AbstractSet[str], network: NetworkFacts) -> Keyed:
    """What the operator's groups allow in each direction that no policy isolates."""
    # Our groups are stateful, and Neutron lets no port have one beside a stateless group.
    can_have_kin = all(each.is_stateful for each in network.pod_groups)
    removable = {each.id for each in network.pod_groups if each.directions and can_have_kin}
    lost = [each for each in network.pod_groups if each.directions & isolated]
    for direction in sorted({INGRESS, EGRESS} - isolated):
        copies = (rule for group in lost for rule in group.rules if rule.direction == direction)
        if rules := frozenset(copies):
            yield (
                f"{SECURITY_GROUP_KEY}default-{direction}",
                DesiredSecurityGroup(f"default-{direction}", rules),
            )
        # A rule that admits the members of such a group means isolated pods as well.
        if rules := frozenset(
            rule._replace(group=ISOLATED_KEY)
            for group in network.pod_groups
            for rule in group.rules
            if rule.direction == direction and rule.group in removable
        ):
            yield (
                f"{SECURITY_GROUP_KEY}kin-{direction}",
                DesiredSecurityGroup(f"isolated-peers-{direction}", rules),
            )


def for_services(identity: str, pod: PodFacts, policies: frozenset[str], fronts: Fronts) -> Keyed:
    """For fronts that no one policy opens: several do, or the other backend is the pod itself."""
    own = fronts.backends_at(pod.addresses)
    likely = set().union(*map(fronts.mixed.to, policies), *map(fronts.live.to, own))
    together, alone = [], []
    for front in likely:
        if policies.isdisjoint(fronts.open.of(front)):
            forbidden = fronts.forbidden(front, policies)
            if not forbidden:
                together.append(front)
            elif all(each.address in pod.addresses for each in forbidden):
                alone += [front, *forbidden]
    if together:
        key = f"{SECURITY_GROUP_KEY}services-{digest(sorted(policies))}"
        yield key, DesiredSecurityGroup(f"to-services-{pod.namespace}", _egress_to(together))
    if alone:
        name = f"to-itself-{pod.namespace}/{pod.name}"
        yield (
            f"{SECURITY_GROUP_KEY}itself-{identity}",
            DesiredSecurityGroup(name, _egress_to(alone)),
        )


def _egress_to(targets: Collection[Target]) -> frozenset[Rule]:
    return frozenset(
        Rule(EGRESS, family_of(address), protocol, port, port, host_cidr(address))
        for address, protocol, port in targets
    )
