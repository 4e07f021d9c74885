"""Asks for the pods that meet several conditions at once, and none of some others."""

from collections.abc import Sequence
from typing import NamedTuple

from k8s_neutron.kube.network_policy import PodPeer
from k8s_neutron.policy.model import PodFacts, PortName
from k8s_neutron.policy.normalized_policy import PeerQuery
from k8s_neutron.policy.ranges import Ranges


class PodCondition(NamedTuple):
    """A peer matches the pod. With a named port, the pod gives that one of the numbers."""

    peer: PodPeer
    named_port: PortName | None = None
    numbers: tuple[int, ...] = ()
    is_negated: bool = False  # The pod gives the port any other number.

    def has_port(self, pod: PodFacts) -> bool:
        if self.named_port is None:
            return True
        number = pod.named_ports.get(self.named_port)
        return number is not None and (number in self.numbers) != self.is_negated


class NarrowedQuery(NamedTuple):
    """A PeerQuery with more conditions. A hash of the fields is stored in marks."""

    peer: PodPeer
    within: Ranges
    named_port: None
    conditions: tuple[PodCondition, ...]
    unless: tuple[PodCondition, ...]


Query = PeerQuery | NarrowedQuery


def pod_query(
    conditions: Sequence[PodCondition], within: Ranges, unless: Sequence[PodCondition]
) -> Query | None:
    """Return the simplest query that has these pods, or None if no pod can ever match."""
    peers = [condition.peer for condition in conditions]
    for denied in unless:
        if not denied.named_port and any(_includes(denied.peer, peer) for peer in peers):
            return None
    narrowest = max(peers, key=_narrowness)
    if any(_are_disjoint(narrowest, peer) for peer in peers):
        return None
    unless = [each for each in unless if not any(_are_disjoint(each.peer, peer) for peer in peers)]
    further = [
        each for each in conditions if each.named_port or not _includes(each.peer, narrowest)
    ]
    if further or unless:
        return NarrowedQuery(narrowest, within, None, tuple(further), tuple(unless))
    return PeerQuery(narrowest, within)


def _narrowness(peer: PodPeer) -> tuple[bool, int]:
    return peer.namespace is not None, len(peer.namespaces.requirements + peer.pods.requirements)


def _includes(wide: PodPeer, peer: PodPeer) -> bool:
    return (
        wide.namespace in (None, peer.namespace)
        and wide.namespaces.includes(peer.namespaces)
        and wide.pods.includes(peer.pods)
    )


def _are_disjoint(one: PodPeer, other: PodPeer) -> bool:
    return one.namespaces.excludes(other.namespaces) or one.pods.excludes(other.pods)
