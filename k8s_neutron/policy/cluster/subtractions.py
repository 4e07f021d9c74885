"""Starts each subtraction, and knows which groups a change of the cluster makes stale."""

import contextlib
from collections.abc import Iterator

from k8s_neutron.policy.blocks import BlockResolver
from k8s_neutron.policy.cluster.address_space import AddressSpace
from k8s_neutron.policy.cluster.remainders import Remainders
from k8s_neutron.policy.cluster.rule_packets import BlockPackets
from k8s_neutron.policy.cluster.subtraction import Subtraction
from k8s_neutron.policy.desired_state import DesiredState
from k8s_neutron.policy.model import NetworkFacts
from k8s_neutron.policy.peers import Peers


class Subtractions:
    """Follows what each group's last subtraction has asked for, under the group's key."""

    def __init__(self, peers: Peers, space: AddressSpace, desired: DesiredState) -> None:
        self._peers = peers
        self._space = space
        self._desired = desired
        self._remainders = Remainders(space)
        self._network = NetworkFacts()
        self._blocks = BlockPackets(BlockResolver(self._network, ()), space)
        self._uses_blocks: dict[str, bool] = {}  # Each group has an item.

    def set_resolver(self, resolver: BlockResolver, network: NetworkFacts) -> set[str]:
        """Follow a change of the nodes or of the network. Return the groups that are stale."""
        is_same, self._network = network is self._network, network
        self._blocks = BlockPackets(resolver, self._space)
        self._space.review_nodes()
        return {key for key, uses_blocks in self._uses_blocks.items() if uses_blocks or not is_same}

    def take_stale_keys(self) -> set[str]:
        """Follow a change of the subnets or of the VMs. Return the groups that are stale."""
        if not self._space.is_stale:
            return set()
        stale = self._space.take_stale_keys()
        for remainder, cidrs in self._remainders.update():
            if self._network.has_address_groups:
                self._desired.record_changed_cidrs(remainder.key, cidrs)
            else:
                stale |= self._remainders.users.to(remainder)
        return stale

    @contextlib.contextmanager
    def compiling(self, key: str) -> Iterator[Subtraction]:
        subtraction = Subtraction(
            self._peers, self._blocks, self._remainders, self._space, self._network
        )
        yield subtraction
        self._uses_blocks[key] = subtraction.rule_packets.uses_blocks
        self._peers.set_queries(key, subtraction.queries)
        self._remainders.set_uses(key, subtraction.remainders)
        self._space.vms.needs.put(key, subtraction.vm_needs)

    def forget(self, key: str) -> None:
        if self._uses_blocks.pop(key, None) is not None:
            self._peers.set_queries(key, ())
            self._remainders.set_uses(key, ())
            self._space.vms.needs.put(key, ())
