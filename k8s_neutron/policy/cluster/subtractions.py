"""Starts each subtraction, and knows which groups a change of the cluster makes stale."""

import contextlib
from collections.abc import Iterator

from k8s_neutron.policy.blocks import BlockResolver
from k8s_neutron.policy.cluster.address_space import AddressSpace
from k8s_neutron.policy.cluster.subtraction import Subtraction
from k8s_neutron.policy.model import NetworkFacts
from k8s_neutron.policy.peers import Peers


class Subtractions:
    """Has the peers follow what each group's last subtraction has asked for, under its key."""

    def __init__(self, peers: Peers, space: AddressSpace) -> None:
        self.keys: set[str] = set()
        self._peers = peers
        self._space = space
        self._network = NetworkFacts()
        self._resolver = BlockResolver(self._network, ())
        self._with_addresses: set[str] = set()

    def set_resolver(self, resolver: BlockResolver, network: NetworkFacts) -> set[str]:
        """Return the groups that have to be compiled again."""
        is_same, self._resolver, self._network = network is self._network, resolver, network
        return set(self._with_addresses if is_same else self.keys)

    def take_stale_keys(self) -> set[str]:
        """Return the groups that rest on addresses of VMs or subnets, if those have changed."""
        is_stale, self._space.is_stale = self._space.is_stale, False
        return set(self._with_addresses) if is_stale else set()

    @contextlib.contextmanager
    def compiling(self, key: str) -> Iterator[Subtraction]:
        subtraction = Subtraction(self._peers, self._resolver, self._space, self._network)
        yield subtraction
        self._peers.set_queries(key, subtraction.queries)
        self._space.set_needs(key, subtraction.vm_needs)
        self.keys.add(key)
        self._with_addresses.discard(key)
        if subtraction.uses_address_space:
            self._with_addresses.add(key)

    def forget(self, key: str) -> None:
        if key in self.keys:
            self._peers.set_queries(key, ())
            self._space.set_needs(key, ())
            self.keys.remove(key)
            self._with_addresses.discard(key)
