"""Counts what a policy asks of Neutron, from its text alone and before anything is compiled."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from k8s_neutron.kube.network_policy import INGRESS, PodPeer
from k8s_neutron.policy.blocks import without_load_balancers
from k8s_neutron.policy.model import NamedPortNumbers, NetworkFacts, PortName
from k8s_neutron.policy.normalized_policy import NormalizedPolicy, PeerQuery, RemoteGroup
from k8s_neutron.policy.ranges import Ranges


class Audience(NamedTuple):
    """The pods that have certain values for certain labels.

    No pod is in two audiences that differ only in their values. That gives an upper bound for the
    number of selectors which one pod can match, whatever pods come later.
    """

    is_local: bool  # The pods are in the policy's own namespace.
    labels: tuple[tuple[str, str], ...]  # Each is "pod" or "namespace", with a label's key.
    values: tuple[str, ...]


class Demand:
    """The least that one policy needs. Rules for peers' addresses and for holes come on top."""

    def __init__(self, normalized: NormalizedPolicy, network: NetworkFacts) -> None:
        # The number of CIDRs in each block that would need an address group.
        self.block_cidrs: dict[Ranges, int] = {}
        self.uses: Counter[PeerQuery] = Counter()  # For how many ports each selector is a peer.
        self._rules: Counter[PortName | None] = Counter()  # By named ingress port, if any.
        counts: dict[Ranges, list[int]] = {}  # The number of CIDRs for each IP family.
        for grant in normalized.grants:
            direction, remote, ports, _ = grant
            name = None
            if ports.name and direction == INGRESS:
                name = str(ports.protocol), ports.name
            if isinstance(remote, PeerQuery):
                self.uses[remote] += 1
                self._rules[name] += len(network.families)
                continue
            if isinstance(remote, RemoteGroup):
                self._rules[name] += len(network.families)
                continue
            if remote not in counts:
                counts[remote] = [remote.count_cidrs(version) for version in network.families]
            with_holes = without_load_balancers(grant, remote, network)
            if with_holes not in self.block_cidrs:
                sizes = map(with_holes.count_cidrs, network.families)
                self.block_cidrs[with_holes] = sum(size for size in sizes if size > 1)
            for count in counts[remote]:
                self._rules[name] += min(count, 1) if network.has_address_groups else count
        self.audiences = {query: tuple(_audiences(query.peer)) for query in self.uses}

    def rules(self, numbers: NamedPortNumbers) -> int:
        """Return the least number of rules in the group of the pods that have these numbers."""
        return self._rules[None] + sum(self._rules[name] for name in numbers)


def _audiences(peer: PodPeer) -> Iterator[Audience]:
    """Yield audiences which between them hold every pod that the peer can match."""
    required = [(("pod", key), values) for key, values in peer.pods.required_labels]
    required += [(("namespace", key), values) for key, values in peer.namespaces.required_labels]
    fixed = [(label, values[0]) for label, values in required if len(values) == 1]
    several = [(label, values) for label, values in required if len(values) > 1]
    variants = [fixed]
    if several:
        # Only one requirement with several values counts, since more would multiply the audiences.
        varying, choices = several[0]
        variants = [[*fixed, (varying, value)] for value in choices]
    for pairs in variants:
        labels = tuple(label for label, _ in pairs)
        yield Audience(peer.namespace is not None, labels, tuple(value for _, value in pairs))
