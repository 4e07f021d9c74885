"""Which policies let their pods send to which cluster IPs.

A sender's rules see the cluster IP in a connection's first packet, and that packet is delivered
whichever backend it goes to. So a front is open only to a sender that may reach all its backends.
"""

from collections.abc import Iterable, Iterator
from collections.abc import Set as AbstractSet
from functools import cache

from k8s_neutron.kube.network_policy import EGRESS, Ports
from k8s_neutron.policy.model import Routes, Target
from k8s_neutron.policy.normalized_policy import Grant, NormalizedPolicy, PeerQuery
from k8s_neutron.policy.peers import ANY_PORT, PeerMatch, Peers
from k8s_neutron.policy.relation import Relation

_Way = tuple[PeerMatch, Ports]


class Fronts:
    """Tracks which policies allow all, or just some, backends of each port of a cluster IP."""

    def __init__(self, peers: Peers) -> None:
        self.open: Relation[Target, str] = Relation()  # To the policies that allow every backend.
        self.mixed: Relation[Target, str] = Relation()  # To those that allow just some.
        self.live: Relation[Target, Target] = Relation()  # To the backends that have not departed.
        self.owners: Relation[str, Target] = Relation()
        self._peers = peers
        self._routes: dict[str, Routes] = {}
        self._backends: Relation[Target, Target] = Relation()
        self._address_of: Relation[Target, str] = Relation()
        self._allowers: dict[Target, frozenset[str]] = {}  # Of each live backend that is not stale.
        self._holders: Relation[str, str] = Relation()  # From pods, departed or not, to addresses.
        self._live_at: Relation[Target, str] = (
            Relation()
        )  # From fronts with backends to cluster IPs.
        self._blocks: Relation[str, Grant] = Relation()  # From policies, as is the next.
        self._sends: Relation[str, _Way] = Relation()
        self._under: dict[Grant, set[Target]] = {}  # The fronts with backends in each block.
        self._match_of: Relation[_Way, PeerMatch] = Relation()
        self._stale: set[Target] = set()

    def set_routes(self, owner: str, routes: Routes) -> None:
        if self._routes.get(owner, {}) == routes:
            return
        before = self._routes.pop(owner, {})
        if routes:
            self._routes[owner] = routes
        self.owners.put(owner, routes)
        for front in {*before, *routes}:
            # A Service may have the address of one whose load balancer is still there.
            parts = (self._routes[each][front] for each in self.owners.to(front))
            for backend in self._backends.put(front, frozenset().union(*parts)):
                self._stale.add(front)
                is_used = bool(self._backends.to(backend))
                self._address_of.put(backend, [backend.address] if is_used else [])
                if not is_used:
                    self._allowers.pop(backend, None)

    def set_addresses(self, identity: str, addresses: Iterable[str]) -> None:
        """Also to be called when the pod is matched differently."""
        before = self._holders.of(identity)
        self._holders.put(identity, addresses)
        for backend in self.backends_at(before | self._holders.of(identity)):
            self._allowers.pop(backend, None)
            self._stale.update(self._backends.to(backend))

    def set_policy(self, uid: str, normalized: NormalizedPolicy | None) -> None:
        grants = normalized.grants if normalized else ()
        ways = {
            (self._peers.match(remote), ports)
            for direction, remote, ports in grants
            if direction == EGRESS and isinstance(remote, PeerQuery)
        }
        changed = self._sends.put(uid, ways)
        for way in changed:
            self._match_of.put(way, way[:1] if self._sends.to(way) else ())
        blocks = normalized.egress_blocks if normalized else ()
        changed_blocks = self._blocks.put(uid, blocks)
        for block in changed_blocks:
            if not self._blocks.to(block):
                del self._under[block]
            elif block not in self._under:
                self._under[block] = set(filter(block.is_block_over, self.live.lefts()))
        if not changed_blocks and not changed:
            return
        blocks_at = cache(lambda *port: [each for each in blocks if each.ports.include(*port)])
        for backend, allowers in self._allowers.items():
            is_allowed = bool(ways) and not ways.isdisjoint(self._ways_to(backend))
            is_covered = any(each.is_block_over(backend) for each in blocks_at(*backend[1:]))
            if (uid in allowers) != (is_allowed or is_covered):
                self._allowers[backend] = allowers ^ {uid}
                self._stale.update(self._backends.to(backend))

    def addresses_of(self, identity: str) -> frozenset[str]:
        return self._holders.of(identity)

    def backends_at(self, addresses: Iterable[str]) -> list[Target]:
        return [backend for each in addresses for backend in self._address_of.to(each)]

    def is_departed(self, address: str) -> bool:
        """Its port is still there, so nobody else has the address."""
        holders = self._holders.to(address)
        return bool(holders) and self._peers.pods.keys().isdisjoint(holders)

    def forbidden(self, front: Target, policies: AbstractSet[str]) -> list[Target]:
        return [each for each in self.live.of(front) if policies.isdisjoint(self._allowed_by(each))]

    def settle(self) -> tuple[set[str], set[str], set[str]]:
        """Returns what to look at again: policies' rules, policies' pods, and more pods."""
        policies: set[str] = set()
        mixers: set[str] = set()
        pods: set[str] = set()
        while self._stale:
            front = self._stale.pop()
            before = self.live.of(front)
            live = {each for each in self._backends.of(front) if not self.is_departed(each.address)}
            self.live.put(front, live)
            allowers = set(map(self._allowed_by, live)) or {frozenset()}
            everyone = frozenset.intersection(*allowers)
            mixers |= self.mixed.put(front, frozenset().union(*allowers) - everyone)
            mixers |= self.mixed.of(front)
            policies |= self.open.put(front, everyone)
            if bool(before) != bool(live):
                self._live_at.put(front, [front.address] if live else [])
                for block, under in self._under.items():
                    if block.is_block_over(front):
                        (under.add if live else under.remove)(front)
                        policies |= self._blocks.to(block)
                policies.update(*map(self.open.of, self._live_at.to(front.address)))
            for backends in (before, live):  # A front that is not mixed opens to a lone backend.
                if len(addresses := {each.address for each in backends}) == 1:
                    pods.update(self._holders.to(*addresses))
        return policies, mixers, pods

    def closed_under(self, block: Grant, uid: str) -> AbstractSet[Target]:
        """The fronts in one of a policy's egress blocks that have a backend which it forbids."""
        return self._under[block] - self.open.to(uid)

    def is_wholly_open(self, address: str, uid: str) -> bool:
        """At each port that leads anywhere."""
        return all(uid in self.open.of(each) for each in self._live_at.to(address))

    def _allowed_by(self, backend: Target) -> frozenset[str]:
        if backend not in self._allowers:
            by_pod = map(self._sends.to, self._ways_to(backend))
            self._allowers[backend] = frozenset(self._blocks_over(backend).union(*by_pod))
        return self._allowers[backend]

    def _blocks_over(self, target: Target) -> set[str]:
        grants = (each for each in self._blocks.rights() if each.is_block_over(target))
        return set().union(*map(self._blocks.to, grants))

    def _ways_to(self, backend: Target) -> Iterator[_Way]:
        for pod in self._holders.to(backend.address):
            for match in self._peers.matches_of(pod):
                number, addresses = match.pods[pod]
                if number in (ANY_PORT, backend.port) and backend.address in addresses:
                    yield from (e for e in self._match_of.to(match) if e[1].include(*backend[1:]))
