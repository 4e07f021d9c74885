"""Finds the pods that each peer matches. A change looks only at the pods and peers concerned."""

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from k8s_neutron.policy.label_index import PodIndex, SelectorIndex
from k8s_neutron.policy.model import ADDRESS_GROUP_KEY, DesiredAddressGroup, PodFacts, digest
from k8s_neutron.policy.queries import NarrowedQuery, Query
from k8s_neutron.policy.ranges import EVERYWHERE, host_cidr
from k8s_neutron.policy.relation import Relation

ANY_PORT = 0  # This stands for the port number in a query without a named port.
_NAME_LENGTH = 14  # An address group's name has only the start of its query's hash.

# A matching pod's number for the query's named port, and its CIDRs within the query's ranges.
_Member = tuple[int, tuple[str, ...]]


@dataclass(eq=False)
class PeerMatch:
    """The pods that match one query. All policies with an equal query share it."""

    query: Query
    name: str
    # By port number. CIDRs are counted, since pods on overlapping networks may have one address.
    cidrs: dict[int, Counter[str]] = field(default_factory=dict)
    # By port number too. Each is a live view of those CIDRs.
    address_groups: dict[int, DesiredAddressGroup] = field(default_factory=dict)
    pods: dict[str, _Member] = field(default_factory=dict)

    def add_number(self, number: int) -> None:
        counts = self.cidrs[number] = Counter()
        self.address_groups[number] = DesiredAddressGroup(self.name[:_NAME_LENGTH], counts.keys())

    def key(self, number: int) -> str:
        return ADDRESS_GROUP_KEY + (f"{self.name}-{number}" if number else self.name)


ChangedCidrs = dict[tuple[PeerMatch, int], set[str]]  # By match and port number.


class Peers:
    """Keeps a PeerMatch for each query of an admitted policy, as pods and namespaces change."""

    def __init__(self) -> None:
        self.index = PodIndex()
        self.pods = self.index.pods
        # From policies, and from the keys of groups with denials subtracted, to their matches.
        self.uses: Relation[str, PeerMatch] = Relation()
        # From pods to their addresses. A pod that has gone keeps them until its port is deleted.
        self.addresses: Relation[str, str] = Relation()
        self._namespace_labels = self.index.namespace_labels
        self._matches: dict[Query, PeerMatch] = {}
        self._selectors: SelectorIndex[PeerMatch] = SelectorIndex(self.index)
        self._matches_of_pod: dict[str, list[PeerMatch]] = {}  # A set would be far larger.
        self._plain_members: dict[str, _Member] = {}  # By pod. Most of its matches share this.
        self._changed_cidrs: ChangedCidrs = {}
        self._renumbered: set[PeerMatch] = set()

    def match(self, query: Query) -> PeerMatch:
        """Return the query's match. The caller must pass a new query on to set_queries."""
        return self._matches.get(query) or self._add_match(query)

    def is_departed(self, address: str) -> bool:
        """Return True if the address's pod has gone and its port has not, so nobody else has it."""
        holders = self.addresses.to(address)
        return bool(holders) and self.pods.keys().isdisjoint(holders)

    def set_pod(
        self, identity: str, pod: PodFacts | None, departed_addresses: Iterable[str]
    ) -> None:
        self.addresses.put(identity, pod.addresses if pod else departed_addresses)
        self.index.set_pod(identity, pod)
        plain = ANY_PORT, tuple(map(host_cidr, pod.addresses if pod else ()))
        if self._plain_members.get(identity) != plain:
            self._plain_members[identity] = plain
        self._review_pod(identity)
        if pod is None:
            del self._matches_of_pod[identity], self._plain_members[identity]

    def set_namespace(self, name: str, labels: Mapping[str, str] | None) -> None:
        if self._namespace_labels.get(name) != labels:
            self.index.set_namespace(name, labels)
            for identity in self.index.namespace_of.to(name):
                self._review_pod(identity)

    def set_queries(self, user: str, queries: Iterable[Query]) -> None:
        """Record the queries of a policy or a group, and drop the matches that nothing uses."""
        for match in self.uses.put(user, map(self.match, queries)):
            if not self.uses.to(match):
                del self._matches[match.query]
                self._selectors.remove(match)
                for identity in match.pods:
                    self._matches_of_pod[identity].remove(match)

    def take_changes(self) -> tuple[ChangedCidrs, set[PeerMatch]]:
        """Return the CIDRs that have come or gone, and the matches with other port numbers."""
        changes = self._changed_cidrs, self._renumbered
        self._changed_cidrs, self._renumbered = {}, set()
        return changes

    def _add_match(self, query: Query) -> PeerMatch:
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
        for match in candidates.union(self._matches_of_pod.setdefault(identity, [])):
            self._review(match, identity)

    def _review(self, match: PeerMatch, identity: str) -> None:
        old_member = match.pods.get(identity)
        member = self._as_member(match.query, identity)
        if member == old_member:
            return
        if member:
            match.pods[identity] = member
            if not old_member:
                self._matches_of_pod[identity].append(match)
            self._count(match, member, step=1)
        else:
            del match.pods[identity]
            self._matches_of_pod[identity].remove(match)
        if old_member:
            self._count(match, old_member, step=-1)

    def _count(self, match: PeerMatch, member: _Member, step: int) -> None:
        number, cidrs = member
        if number not in match.cidrs:
            match.add_number(number)
            self._renumbered.add(match)
        counts = match.cidrs[number]
        for cidr in cidrs:
            counts[cidr] += step
            if not counts[cidr]:
                del counts[cidr]
        if not counts and number != ANY_PORT:
            del match.cidrs[number], match.address_groups[number]
            self._renumbered.add(match)
        self._changed_cidrs.setdefault((match, number), set()).update(cidrs)

    def _as_member(self, query: Query, identity: str) -> _Member | None:
        """Return what a pod adds to the query's answer, or None if the pod does not match."""
        peer, within, named_port = query[:3]
        pod = self.pods.get(identity)
        if pod is None or not pod.addresses or not self.index.matches(peer, pod):
            return None
        if isinstance(query, NarrowedQuery) and not self._meets_conditions(query, pod):
            return None
        number = pod.named_ports.get(named_port) if named_port else ANY_PORT
        _, cidrs = plain = self._plain_members[identity]
        if within != EVERYWHERE:
            cidrs = tuple(itertools.compress(cidrs, map(within.has, pod.addresses)))
        if number is None or not cidrs:
            return None
        return plain if plain == (number, cidrs) else (number, cidrs)

    def _meets_conditions(self, query: NarrowedQuery, pod: PodFacts) -> bool:
        matches = self.index.matches
        if not all(each.has_port(pod) and matches(each.peer, pod) for each in query.conditions):
            return False
        return not any(
            matches(each.peer, pod, if_unknown=True) and each.has_port(pod) for each in query.unless
        )
