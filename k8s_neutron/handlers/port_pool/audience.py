"""Says in a warm port's entry which pods may have the port, for a controller without Neutron.

An audience is the pods on one node that no NetworkPolicy selects, and whose namespaces choose the
same network. Its digest follows from Kubernetes and the configuration alone. No I/O.
"""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from k8s_neutron.cloud.neutron.networks import Placement
from k8s_neutron.cloud.neutron.warm_ports import placement_digest
from k8s_neutron.config.controller import ControllerSettings
from k8s_neutron.kube.grant import GrantSpec
from k8s_neutron.kube.namespace import Namespace
from k8s_neutron.kube.node import Node

_MOST_CHOICES = 8  # Tenants can spell one subnet in any number of ways.


class NetworkChoice(NamedTuple):
    """All that a Namespace contributes to the choice of its pods' network."""

    owner: str  # The Namespace's UID if it has a network of its own, or else empty.
    subnet: str  # Its annotation.
    granted: tuple[str, ...] = ()  # The subnets that grants offer to it, if it has the annotation.

    @classmethod
    def of(
        cls, namespace: Namespace, settings: ControllerSettings, grants: Iterable[GrantSpec]
    ) -> "NetworkChoice":
        has_own_network = settings.topology.per_namespace and not namespace.subnet
        granted = {name for grant in grants for name in grant.subnets if namespace.subnet}
        owner = namespace.uid if has_own_network else ""
        return cls(owner, namespace.subnet, tuple(sorted(granted)))


ChoicesByPlacement = Mapping[str, tuple[NetworkChoice, ...]]  # By the placement's digest.


def group_choices(placements: Iterable[tuple[NetworkChoice, Placement]]) -> ChoicesByPlacement:
    """Return the commonest choices that lead to each placement, given one pair per namespace."""
    counts: dict[Placement, Counter[NetworkChoice]] = defaultdict(Counter)
    for choice, placement in sorted(placements, key=lambda pair: pair[0]):
        counts[placement][choice] += 1
    return {
        placement_digest(placement): tuple(choice for choice, _ in count.most_common(_MOST_CHOICES))
        for placement, count in counts.items()
    }


def audience_digest(node: Node, choice: NetworkChoice, settings: ControllerSettings) -> str:
    """Return the audience's name. It changes with each option that would give pods other ports."""
    pods, topology = settings.pods, settings.topology
    facts = [
        [node.uid, pods.host_map.host_of(node.name), pods.nested.applies_to(node.driver)],
        [choice.owner, choice.subnet, *choice.granted],
        [sorted(pods.subnets), sorted(pods.security_groups), pods.bridge, pods.largest_mtu],
        [topology.per_namespace, topology.router, sorted(topology.pools), sorted(topology.offered)],
    ]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:32]
