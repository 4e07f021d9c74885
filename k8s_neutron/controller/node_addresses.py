"""Tells a Node's own addresses from those of its pods. No I/O.

cloud-provider-openstack lists the addresses of a trunk's subports as InternalIPs, after the VM's
own. Taken for the Node's, they would lead a pod's traffic to hostPorts and node ports.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from ipaddress import ip_address, ip_network

from k8s_neutron.cloud.neutron.topology import Topology
from k8s_neutron.kube.node import Node
from k8s_neutron.runtime.addresses import family_of


def own_addresses(addresses: Sequence[str], topology: Topology) -> tuple[str, ...]:
    """Leave out the addresses in the ranges of subports.

    The first address is always the machine's. If that is in such a range, the machine shares a
    network with pods, and keeps its first address of each family.
    """
    selections = topology.shared, *topology.offers, *topology.attachable, topology.nodes
    cidrs = [subnet.cidr for selection in selections if selection for subnet in selection.subnets]
    cidrs += [prefix for pool in topology.pools for prefix in pool.prefixes]
    ranges = [ip_network(cidr) for cidr in cidrs]
    dropped = {text for text in addresses if any(ip_address(text) in each for each in ranges)}
    if addresses and addresses[0] in dropped:
        dropped -= set({family_of(text): text for text in reversed(addresses)}.values())
    return tuple(text for text in addresses if text not in dropped)


class NodeView:
    """The Nodes, each with only its own addresses. Only one with several needs the topology."""

    def __init__(
        self, node_with_uid: Callable[[str], Node | None], topology: Callable[[], Topology]
    ) -> None:
        self._node_with_uid = node_with_uid
        self._topology = topology

    def get(self, uid: str) -> Node | None:
        node = self._node_with_uid(uid)
        if node is None or len(node.addresses) < 2:
            return node
        return replace(node, addresses=own_addresses(node.addresses, self._topology()))
