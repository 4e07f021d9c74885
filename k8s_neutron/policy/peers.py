"""Which pods each query matches. A change looks only at the pods and queries that it concerns."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from k8s_neutron.policy.label_index import PodIndex, SelectorIndex
from k8s_neutron.policy.model import ADDRESS_GROUP_KEY, DesiredAddressGroup, PodFacts, digest
from k8s_neutron.policy.normalized_policy import PeerQuery
from k8s_neutron.policy.ranges import EVERYWHERE, host_cidr
from k8s_neutron.policy.relation import Relation

ANY_PORT = 0


@dataclass(eq=False)
class PeerMatch:
    query: PeerQuery
    name: str
    # By port number. Two pods may have one address, for instance on networks that overlap.
    cidrs: dict[int, Counter[str]] = field(default_factory=dict)
    sets: dict[int, DesiredAddressGroup] = field(default_factory=dict)  # A view of each of those.
    pods: dict[str, tuple[int, tuple[str, ...]]] = field(default_factory=dict)

    def add_number(self, number: int) -> None:
        self.cidrs[number] = Counter()
        self.sets[number] = DesiredAddressGroup(self.name[:14], self.cidrs[number].keys())

    def key(self, number: int) -> str:
        return ADDRESS_GROUP_KEY + (f"{self.name}-{number}" if number else self.name)


class Peers:
    def __init__(self) -> None:
        self.index = PodIndex()
        self.pods = self.index.pods
        self.uses: Relation[str, PeerMatch] = Relation()  # From policies.
        self.changed: dict[tuple[PeerMatch, int], set[str]] = {}  # With the CIDRs concerned.
        self.renumbered: set[PeerMatch] = set()
        self._labels = self.index.namespace_labels
        self._matches: dict[PeerQuery, PeerMatch] = {}
        self._selectors: SelectorIndex[PeerMatch] = SelectorIndex(self.index)
        self._hits: dict[str, set[PeerMatch]] = {}

    def match(self, query: PeerQuery) -> PeerMatch:
        return self._matches[query]

    def matches_of(self, identity: str) -> Iterable[PeerMatch]:
        return self._hits.get(identity, ())

    def set_pod(self, identity: str, pod: PodFacts | None) -> None:
        self.index.set_pod(identity, pod)
        self._review_pod(identity)
        if pod is None:
            del self._hits[identity]

    def set_namespace(self, name: str, labels: Mapping[str, str] | None) -> set[str]:
        """Returns the pods that may be matched differently."""
        if self._labels.get(name) == labels:
            return set()
        self.index.set_namespace(name, labels)
        pods = set(self.index.namespace_of.to(name))
        for identity in pods:
            self._review_pod(identity)
        return pods

    def set_queries(self, user: str, queries: Iterable[PeerQuery]) -> None:
        matches = [self._matches.get(each) or self._begin(each) for each in queries]
        for match in self.uses.put(user, matches):
            if not self.uses.to(match):
                del self._matches[match.query]
                self._selectors.remove(match)
                for identity in match.pods:
                    self._hits[identity].remove(match)

    def _begin(self, query: PeerQuery) -> PeerMatch:
        match = self._matches[query] = PeerMatch(query, f"peers-{digest(query)}")
        if not query.named_port:
            match.add_number(ANY_PORT)
        self._selectors.add(match, query.peer)
        for identity in self._selectors.candidate_pods(match):
            self._review(match, identity)
        return match

    def _review_pod(self, identity: str) -> None:
        pod = self.pods.get(identity)
        candidates = self._selectors.candidate_selectors(pod) if pod else set()
        for match in candidates | self._hits.setdefault(identity, set()):
            self._review(match, identity)

    def _review(self, match: PeerMatch, identity: str) -> None:
        before, now = match.pods.get(identity), self._hit(match, self.pods.get(identity))
        if before == now:
            return
        if now:
            match.pods[identity] = now
            self._hits[identity].add(match)
            self._count(match, *now, step=1)
        else:
            del match.pods[identity]
            self._hits[identity].remove(match)
        if before:
            self._count(match, *before, step=-1)

    def _count(self, match: PeerMatch, number: int, addresses: tuple[str, ...], step: int) -> None:
        if number not in match.cidrs:
            match.add_number(number)
            self.renumbered.add(match)
        counts = match.cidrs[number]
        for cidr in map(host_cidr, addresses):
            counts[cidr] += step
            if not counts[cidr]:
                del counts[cidr]
        if not counts and number != ANY_PORT:
            del match.cidrs[number], match.sets[number]
            self.renumbered.add(match)
        self.changed.setdefault((match, number), set()).update(map(host_cidr, addresses))

    def _hit(self, match: PeerMatch, pod: PodFacts | None) -> tuple[int, tuple[str, ...]] | None:
        peer, within, named_port = match.query
        if pod is None or not pod.addresses or not peer.pods.matches(pod.labels):
            return None
        if peer.namespace not in (None, pod.namespace):
            return None
        if peer.namespace is None and not _has_namespace(match, self._labels.get(pod.namespace)):
            return None
        number = pod.named_ports.get(named_port) if named_port else ANY_PORT
        addresses = (
            pod.addresses if within == EVERYWHERE else tuple(filter(within.has, pod.addresses))
        )
        return (number, addresses) if number is not None and addresses else None


def _has_namespace(match: PeerMatch, labels: Mapping[str, str] | None) -> bool:
    """One that the watch has yet to show may have any labels."""
    selector = match.query.peer.namespaces
    return not selector.requirements if labels is None else selector.matches(labels)
