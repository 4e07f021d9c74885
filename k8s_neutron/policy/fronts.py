"""Which policies let their pods send to which cluster IPs.

A sender's rules see the cluster IP in a connection's first packet, and that packet is delivered
whichever backend it goes to. So a front is open only to a sender that may reach all its backends.
"""

from collections.abc import Collection, Iterable, Mapping
from collections.abc import Set as AbstractSet

from k8s_neutron.policy.links import Links
from k8s_neutron.policy.model import Routes, Target
from k8s_neutron.policy.peers import ANY_PORT, Peers
from k8s_neutron.policy.reading import Query, Reading


class Fronts:
    def __init__(self, readings: Mapping[str, Reading], peers: Peers) -> None:
        self.open: Links[Target, str] = Links()  # To the policies that allow every backend.
        self.mixed: Links[Target, str] = Links()  # To those that allow just some.
        self.live: Links[Target, Target] = Links()  # To the backends that have not departed.
        self.owners: Links[str, Target] = Links()
        self._readings = readings
        self._peers = peers
        self._routes: dict[str, Routes] = {}
        self._backends: Links[Target, Target] = Links()
        self._address_of: Links[Target, str] = Links()
        self._allowers: dict[Target, frozenset[str]] = {}  # Of each live backend that is not stale.
        self._holders: Links[str, str] = Links()  # From pods, departed or not, to addresses.
        self._with_blocks: set[str] = set()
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

    def review_policy(self, uid: str) -> None:
        reading = self._readings.get(uid)
        self._with_blocks.discard(uid)
        if reading and reading.egress_blocks:
            self._with_blocks.add(uid)
        for backend, allowers in self._allowers.items():
            if (uid in allowers) != bool(reading and self._allows(reading, backend)):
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
                policies.update(self._blocks_over(front))
            pods.update(pod for each in before | live for pod in self._holders.to(each.address))
        return policies, mixers, pods

    def _blocks_over(self, target: Target) -> Collection[str]:
        blocks = ((uid, self._readings[uid].egress_blocks) for uid in self._with_blocks)
        return [uid for uid, grants in blocks if any(each.is_block_over(target) for each in grants)]

    def _allowed_by(self, backend: Target) -> frozenset[str]:
        if backend not in self._allowers:
            matches = (
                m for pod in self._holders.to(backend.address) for m in self._peers.matches_of(pod)
            )
            likely = self._with_blocks.union(*map(self._peers.uses.to, matches))
            found = frozenset(uid for uid in likely if self._allows(self._readings[uid], backend))
            self._allowers[backend] = found
        return self._allowers[backend]

    def _allows(self, reading: Reading, backend: Target) -> bool:
        for grant in reading.egress_queries:
            if isinstance(grant.remote, Query) and grant.has_port(backend):
                hits = map(
                    self._peers.match(grant.remote).pods.get, self._holders.to(backend.address)
                )
                for number, addresses in filter(None, hits):
                    if number in (ANY_PORT, backend.port) and backend.address in addresses:
                        return True
        return any(each.is_block_over(backend) for each in reading.egress_blocks)
