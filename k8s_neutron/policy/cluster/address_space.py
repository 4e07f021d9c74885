"""Knows which addresses are those of nodes and VMs, and which a pod has or may get.

"Everybody but these pods" cannot be the other addresses, since a new pod would be admitted until
the rules had changed. So the ranges of pods are left out whole, and what is known to be harmless
is put back: the subnets of the namespaces that no denial concerns, nodes, and VMs.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from k8s_neutron.kube.network_policy import Block
from k8s_neutron.kube.selector import Selector
from k8s_neutron.policy.cluster.vm_addresses import BESIDE_PODS, VmAddresses
from k8s_neutron.policy.model import NodeFacts
from k8s_neutron.policy.peers import Peers
from k8s_neutron.policy.ranges import Ranges, host_cidr


class PodRanges(NamedTuple):
    """Where pods get their addresses."""

    pools: Ranges = Ranges()  # Each namespace gets subnets of its own from these.
    shared: Ranges = Ranges()  # Any namespace may have pods in these.


class NodeLabels(NamedTuple):
    """What a peer that selects nodes looks at, and the addresses in the Node's status."""

    labels: Mapping[str, str]
    addresses: tuple[str, ...]


class AddressSpace:
    """The addresses beside those of pods. is_stale tells that an answer has changed."""

    def __init__(self, peers: Peers, nodes: Mapping[str, NodeFacts]) -> None:
        self.is_stale = False
        self._is_in_use = False  # Without a ClusterNetworkPolicy, nothing looks at pods here.
        self.vms = VmAddresses(peers, self._review_vms)
        self._peers = peers
        self._nodes = nodes
        self._node_labels: dict[str, NodeLabels] = {}
        self._ranges = PodRanges()
        self._subnets: dict[str, tuple[str, ...]] = {}  # By namespace.
        self._strays: dict[str, list[str]] = {}  # By pod, its addresses outside all those ranges.
        self._stale_needs: set[str] = set()
        # These two are made when they are needed.
        self._all_subnets: Ranges | None = None
        self._of_no_pod: Ranges | None = None

    @property
    def shared(self) -> Ranges:
        """The addresses at which a pod of any namespace may be."""
        strays = Ranges.of(address for each in self._strays.values() for address in each)
        return Ranges.union([self._ranges.shared, strays])

    def set_in_use(self, is_in_use: bool) -> None:
        if is_in_use != self._is_in_use:
            self._is_in_use, self._strays = is_in_use, {}
            self.review_pods(self._peers.addresses.lefts())

    def set_ranges(self, ranges: PodRanges) -> None:
        if ranges != self._ranges:
            self._ranges = ranges
            self._invalidate(BESIDE_PODS)
            self.review_pods(self._peers.addresses.lefts())

    def set_subnets(self, namespace: str, cidrs: tuple[str, ...]) -> None:
        """Record the subnets of the namespace's own network."""
        before = self._subnets.pop(namespace, ())
        if cidrs:
            self._subnets[namespace] = cidrs
        if before != cidrs:
            self._all_subnets, self.is_stale = None, True
            self.review_pods(self._peers.index.namespace_of.to(namespace))

    def set_node(self, name: str, node: NodeLabels | None) -> bool:
        """Return True if the blocks are to be reviewed, which is how groups follow nodes."""
        before = self._node_labels.pop(name, None)
        if node:
            self._node_labels[name] = node
        return self._is_in_use and before != node

    def review_pods(self, identities: Iterable[str]) -> None:
        """Look for pods at addresses that were taken for those of VMs, or for nobody's."""
        for identity in identities if self._is_in_use else ():
            addresses = self._peers.addresses.of(identity)
            strays = sorted(each for each in addresses if not self._is_for_pods(each))
            if self._strays.pop(identity, []) != strays:
                self._invalidate(BESIDE_PODS)
            self.vms.review(addresses)
            if strays:
                self._strays[identity] = strays

    def without_pods_of(self, ranges: Ranges, namespaces: Sequence[Selector]) -> Ranges:
        """Cut out each address at which a pod of these namespaces is, or may be."""
        labels_of = self._peers.index.namespace_labels
        harmless = Ranges.of(
            cidr
            for name, cidrs in self._subnets.items()
            if name in labels_of and not any(each.matches(labels_of[name]) for each in namespaces)
            for cidr in cidrs
        )
        own = Ranges.union([self._ranges.pools, self._own_subnets()]).without(harmless)
        if self._of_no_pod is None:
            of_nodes = (each for node in self._nodes.values() for each in node.all_addresses)
            self._of_no_pod = Ranges.of([*self.vms.of(BESIDE_PODS), *of_nodes])
        return ranges.without(Ranges.union([own, self.shared]).without(self._of_no_pod))

    def review_namespace(self, name: str) -> None:
        self.is_stale |= name in self._subnets

    def review_nodes(self) -> None:
        self._of_no_pod, self.is_stale = None, True

    def take_stale_keys(self) -> set[str]:
        """Return the groups that a change concerns by more than their remainders."""
        needs, self._stale_needs, self.is_stale = self._stale_needs, set(), False
        return set[str]().union(*map(self.vms.needs.to, needs))

    def blocks_of_nodes(self, selectors: Sequence[Selector]) -> tuple[Block, ...]:
        return tuple(
            Block(host_cidr(address))
            for _, node in sorted(self._node_labels.items())
            if any(selector.matches(node.labels) for selector in selectors)
            for address in node.addresses
        )

    def higher_addresses(self, ranges: Ranges) -> Ranges:
        """Return the forwarding addresses of the nodes whose InternalIP is in these ranges."""
        nodes = (n for n in self._nodes.values() if any(map(ranges.has, n.internal_addresses)))
        return Ranges.of(address for node in nodes for address in node.forwarding_addresses)

    def _review_vms(self, need: str) -> None:
        if need == BESIDE_PODS:
            self._of_no_pod, self.is_stale = None, True
        else:
            self._invalidate(need)

    def _invalidate(self, need: str) -> None:
        self._stale_needs.add(need)
        self.is_stale = True

    def _own_subnets(self) -> Ranges:
        if self._all_subnets is None:
            self._all_subnets = Ranges.of(cidr for own in self._subnets.values() for cidr in own)
        return self._all_subnets

    def _is_for_pods(self, address: str) -> bool:
        return any(ranges.has(address) for ranges in (*self._ranges, self._own_subnets()))
