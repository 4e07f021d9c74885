"""Finds the addresses that the rules of an ipBlock have to name.

They are not quite the block's own. A load balancer hides from a security group where a packet goes
or where it came from, and pods reach a node at its Neutron port, not at its InternalIP.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from k8s_neutron.kube.network_policy import EGRESS, INGRESS, Block, Ports
from k8s_neutron.policy.model import NetworkFacts, NodeFacts
from k8s_neutron.policy.normalized_policy import Grant, ranges_of
from k8s_neutron.policy.ranges import Ranges
from k8s_neutron.runtime.addresses import family_of
from k8s_neutron.runtime.protocols import DNS_PORT

_DNS_PORTS = Ports("tcp", DNS_PORT, DNS_PORT), Ports("udp", DNS_PORT, DNS_PORT)


def without_load_balancers(grant: Grant, ranges: Ranges, network: NetworkFacts) -> Ranges:
    """Cut out of a grant's ranges each way by which a load balancer could carry what it forbids.

    A load balancer delivers a packet for a cluster IP to any address and any port. An amphora
    sends the packets of any client, which is meant only where a block lies within its subnet.
    """
    holes = network.service_ranges if grant.direction == EGRESS else network.amphora_subnets
    if not holes.spans:
        return ranges
    if grant.direction == INGRESS or grant.ports.first is None:
        holes = holes.without(ranges.whole_families())  # There the grant forbids nothing.
    if grant.direction == INGRESS:
        holes = holes.without(_named_amphorae(grant, network))
    return ranges.without(holes)


def shuts_out_amphorae(grants: Sequence[Grant], network: NetworkFacts) -> bool:
    """Return True if an ingress block loses the amphorae's addresses, and no block names them."""
    ingress = [grant for grant in grants if grant.direction == INGRESS]
    if any(_named_amphorae(grant, network).spans for grant in ingress):
        return False
    return any(
        without_load_balancers(grant, grant.remote, network) != grant.remote
        for grant in ingress
        if isinstance(grant.remote, Ranges)
    )


def _named_amphorae(grant: Grant, network: NetworkFacts) -> Ranges:
    subnets = network.amphora_subnets
    within = (block for block in grant.blocks if subnets.contains(Ranges.of([block.cidr])))
    return Ranges.union(map(ranges_of, within))


class BlockPart(NamedTuple):
    """Some of the ranges that a grant of ipBlocks admits, with their ports."""

    ports: Ports
    ranges: Ranges
    # If set, this names the address group in place of the ranges, which can then change within it.
    origin: tuple[str, tuple[Block, ...]] | None = None


class BlockResolver:
    """Resolves ipBlocks for one state of the network and of the nodes."""

    def __init__(self, network: NetworkFacts, nodes: Sequence[NodeFacts]) -> None:
        self._network = network
        # Each pair is an InternalIP, and the address of the node's port that stands for it.
        self._node_ports = [
            (internal, own)
            for node in nodes
            for internal in node.internal_addresses
            for own in node.own_addresses
            if own != internal and family_of(own) == family_of(internal)
        ]
        # A pod asks its node's DNS cache at the higher address. A subnet takes the fewest rules.
        forwarding = Ranges.of(address for node in nodes for address in node.forwarding_addresses)
        self._dns_caches = Ranges.union([network.node_subnets, forwarding])
        self._follow_nodes = lru_cache(maxsize=1024)(self._with_nodes)

    def resolve(self, grant: Grant) -> Iterator[BlockPart]:
        """Yield what a grant of ipBlocks admits."""
        own, *of_nodes = self.reach(grant.blocks, grant.direction, grant.ports)
        yield own._replace(ranges=without_load_balancers(grant, own.ranges, self._network))
        yield from of_nodes

    def reach(self, blocks: tuple[Block, ...], direction: str, ports: Ports) -> Iterator[BlockPart]:
        """Yield the addresses that stand for these blocks, the load balancers' included."""
        ranges, node_ports, dns_caches = self._follow_nodes(blocks)
        yield BlockPart(ports, ranges)
        # These stand apart, so that a new node does not replace the block's own address group.
        if direction == INGRESS:
            # A new source needs a new rule, since rules are what waits for a Service to close.
            yield BlockPart(ports, node_ports)
            return
        yield BlockPart(ports, node_ports, ("nodes", blocks))
        for dns_ports in _DNS_PORTS:
            if ports.include(str(dns_ports.protocol), DNS_PORT):
                yield BlockPart(dns_ports, dns_caches, ("dns", blocks))

    def _with_nodes(self, blocks: Sequence[Block]) -> tuple[Ranges, Ranges, Ranges]:
        """Return the blocks without the nodes that they except, and what they gain of nodes."""
        parts: list[Ranges] = []
        covered: set[str] = set()
        for block in blocks:
            part, exceptions = ranges_of(block), Ranges.of(block.exceptions)
            covered.update(own for internal, own in self._node_ports if part.has(internal))
            excepted = (own for internal, own in self._node_ports if exceptions.has(internal))
            parts.append(part.without(Ranges.of(excepted)))
        ranges = Ranges.union(parts)
        node_ports = Ranges.of(address for address in covered if not ranges.has(address))
        families = {family_of(each) for each in self._network.dns_addresses if ranges.has(each)}
        dns_caches = Ranges.of(cidr for n in families for cidr in self._dns_caches.cidrs(n))
        return ranges, node_ports, Ranges() if ranges.contains(dns_caches) else dns_caches
