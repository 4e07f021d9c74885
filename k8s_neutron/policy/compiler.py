"""Keeps the wanted groups and sets in step with the cluster, a change at a time.

The setters only note what is stale. settle() compiles just that.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from k8s_neutron.kube.network_policy import EGRESS, INGRESS, NetworkPolicy
from k8s_neutron.policy import hairpin, supporting_groups
from k8s_neutron.policy.admission import Admission
from k8s_neutron.policy.desired_state import Changes, DesiredState
from k8s_neutron.policy.fronts import Fronts
from k8s_neutron.policy.limits import Limits
from k8s_neutron.policy.model import (
    DesiredPort,
    DesiredSecurityGroup,
    NetworkFacts,
    PodFacts,
    Routes,
    ServiceClaim,
    Target,
)
from k8s_neutron.policy.normalized_policy import NormalizedPolicy
from k8s_neutron.policy.peers import Peers
from k8s_neutron.policy.relation import Relation
from k8s_neutron.policy.selected_pods import SelectedPods
from k8s_neutron.policy.supporting_groups import ISOLATED_KEY, ISOLATED_PEERS_KEYS
from k8s_neutron.runtime.addresses import family_of


class Compiler:
    def __init__(self) -> None:
        self.desired = DesiredState()
        self.policies: dict[str, NormalizedPolicy] = {}
        self.peers = Peers()
        self.fronts = Fronts(self.peers)
        self.network = NetworkFacts()
        self.limits = Limits()
        self._selected = SelectedPods(self.peers.index)
        self.admission = Admission(self._selected, self.peers, self.fronts, self.desired)
        self.namespace_of: Relation[str, str] = Relation()  # From policies.
        self.selected_by = self._selected.selected_by  # From pods to policies.
        self.policy_of = self.admission.policy_of  # From the groups of policies.
        self._nodes: dict[str, Sequence[str]] = {}
        self._kin: dict[str, DesiredSecurityGroup] = {}
        self._vips: Relation[str, str] = (
            Relation()
        )  # From Services to what their load balancers hold.
        self._hairpin: DesiredSecurityGroup | None = None
        self._is_hairpin_stale = False
        self._cluster_groups: Relation[str, str] = (
            Relation()
        )  # From pods to groups of no namespace.
        self._has_isolated_ports = self._wants_kin = False
        self._stale_policies: set[str] = set()
        self._stale_pods: set[str] = set()
        self._noteworthy: set[str] = set()

    def set_network(self, network: NetworkFacts) -> None:
        """A family stays, since pods may have addresses from an earlier configuration."""
        network = replace(network, families=network.families | self.network.families)
        if network != self.network:
            self.network = network
            self._kin = dict(supporting_groups.for_open_directions(set(), network))
            self._is_hairpin_stale = True
            self._count_afresh()
            self._stale_pods.update(self.peers.pods)

    def set_limits(self, limits: Limits) -> None:
        if limits != self.limits:
            self.limits = limits
            self._count_afresh()

    def set_node(self, name: str, addresses: Sequence[str]) -> None:
        if self._nodes.pop(name, ()) != addresses:
            self._stale_pods.update(key for key, pod in self.peers.pods.items() if pod.node == name)
        if addresses:
            self._nodes[name] = addresses

    def set_namespace(self, name: str, labels: Mapping[str, str] | None) -> None:
        for identity in self.peers.set_namespace(name, labels):
            self.fronts.set_addresses(identity, self.fronts.addresses_of(identity))

    def set_pod(self, identity: str, pod: PodFacts | None, left: Sequence[str] = ()) -> None:
        """A pod that has gone has left addresses, until its port is deleted."""
        if pod is not None and pod == self.peers.pods.get(identity):
            return
        self.peers.set_pod(identity, pod)
        self.fronts.set_addresses(identity, pod.addresses if pod else left)
        self._selected.set_pod(identity)
        families = frozenset(map(family_of, pod.addresses if pod else ()))
        if not families <= self.network.families:
            self.set_network(replace(self.network, families=families))

    def set_policy(self, uid: str, policy: NetworkPolicy | None) -> None:
        self.policies.pop(uid, None)
        if policy:
            self.policies[uid] = NormalizedPolicy(policy)
        self.namespace_of.put(uid, [policy.namespace] if policy else [])
        self._selected.set_policy(uid, self.policies.get(uid))
        self._stale_policies.add(uid)

    def set_has_isolated_ports(self, has_isolated_ports: bool) -> bool:
        """Whether a port is still isolated, so that kin must admit it. True if that is news."""
        before, self._has_isolated_ports = self._has_isolated_ports, has_isolated_ports
        return before != has_isolated_ports

    def set_routes(self, owner: str, routes: Routes) -> None:
        self.fronts.set_routes(owner, routes)

    def set_vips(self, owner: str, addresses: Iterable[str]) -> None:
        """Note the addresses that a Service's load balancer is known to hold."""
        changed = self._vips.put(owner, addresses)
        self._is_hairpin_stale |= any(map(self.network.service_pools.has, changed))

    def set_service_claim(self, uid: str, claim: ServiceClaim | None) -> None:
        self.admission.set_service_claim(uid, claim)

    def settle(self) -> Changes:
        self._keep_hairpin()
        if self._wants_kin != bool(self._kin and (self.policies or self._has_isolated_ports)):
            self._wants_kin = not self._wants_kin
            self._stale_pods.update(self.peers.pods)
        self._admit_policies()
        policies, mixers, pods = self.fronts.settle()
        policies |= self._stale_policies | self._take_peer_changes()
        pods = pods.union(self._stale_pods, *map(self.selected_by.to, mixers))
        self._stale_policies, self._stale_pods = set(), set()
        self._noteworthy |= mixers
        for identity in pods:
            self._ask_for_services(identity)
        pods |= self.admission.compile(policies)
        for key in set().union(*map(self._attach, pods)):
            if not self._cluster_groups.to(key):
                self.desired.put_group(key, None)
        self._keep_kin()
        changed, self.desired.changes = self.desired.changes, {}
        return changed

    def closed_fronts(self, uid: str) -> list[Target]:
        """Those that a pod of this policy cannot use, although the policy allows some backend."""

        def is_closed(front: Target, identity: str) -> bool:
            forbidden = self.fronts.forbidden(front, self.selected_by.of(identity))
            return any(
                each.address not in self.peers.pods[identity].addresses for each in forbidden
            )

        pods, mixed = self.selected_by.to(uid), self.fronts.mixed.to(uid)
        return [front for front in mixed if any(is_closed(front, each) for each in pods)]

    def take_policies_to_warn(self) -> set[str]:
        """The policies that may have come to do less than they say."""
        found = self._noteworthy | self.admission.take_policies_to_warn()
        self._noteworthy = set()
        return found

    def _count_afresh(self) -> None:
        self.admission.reset(self.network, self.limits)
        self._stale_policies.update(self.policies)

    def _admit_policies(self) -> None:
        selected = self._selected
        uids = self._stale_policies | selected.changed_policies
        flipped = self.admission.admit({uid: self.policies.get(uid) for uid in uids})
        self._stale_pods.update(selected.changed_pods, *map(self.selected_by.to, flipped))
        selected.changed_pods, selected.changed_policies = set(), set()

    def _take_peer_changes(self) -> set[str]:
        """Returns the policies whose rules change with them."""
        peers = self.peers
        if self.network.has_address_groups:
            for (match, number), cidrs in peers.changed.items():
                self.desired.touch(match.key(number), cidrs)
            matches = peers.renumbered
        else:
            matches = {match for match, _ in peers.changed}
        peers.changed, peers.renumbered = {}, set()
        return set().union(*map(peers.uses.to, matches))

    def _admitted_policies_of(self, identity: str) -> frozenset[str]:
        return frozenset(self.admission.admitted.keys() & self.selected_by.of(identity))

    def _ask_for_services(self, identity: str) -> None:
        pod, groups = self.peers.pods.get(identity), {}
        if pod and EGRESS in self._selected.isolated_directions(identity):
            policies = self._admitted_policies_of(identity)
            groups = dict(supporting_groups.for_services(identity, pod, policies, self.fronts))
        self.admission.set_cluster_ip_groups(identity, pod.namespace if pod else "", groups)

    def _attach(self, identity: str) -> frozenset[str]:
        """Set a pod's groups. Return the groups of no namespace that it has joined or left."""
        pod = self.peers.pods.get(identity)
        if pod is None:
            self.desired.attach(identity, None)
            return self._cluster_groups.put(identity, ())
        isolated = self._selected.isolated_directions(identity)
        shared = dict(self._supporting_groups(pod, isolated))
        for key, group in shared.items():
            self.desired.put_group(key, group)
        keys = {
            *shared,
            *(self.desired.security_groups.keys() & self.admission.cluster_ip_groups.of(identity)),
        }
        for uid in self._admitted_policies_of(identity):
            keys.add(self._selected.group_of_pod(uid, identity))
        if isolated and (self._kin or not keys):
            keys.add(ISOLATED_KEY)
        self.desired.attach(identity, DesiredPort(isolated, frozenset(keys)))
        return self._cluster_groups.put(identity, shared)

    def _supporting_groups(
        self, pod: PodFacts, isolated: frozenset[str]
    ) -> Iterator[tuple[str, DesiredSecurityGroup]]:
        if isolated or self._wants_kin:
            yield from supporting_groups.for_open_directions(isolated, self.network)
        if INGRESS in isolated:
            yield from supporting_groups.for_node(
                pod.node, self._nodes.get(pod.node, ()), self.network
            )
        if INGRESS in isolated and self._hairpin:
            yield hairpin.HAIRPIN_KEY, self._hairpin

    def _keep_hairpin(self) -> None:
        if self._is_hairpin_stale:
            self._is_hairpin_stale = False
            self._hairpin = hairpin.group_for_shared_ranges(self.network, self._vips.rights())
            if self._cluster_groups.to(hairpin.HAIRPIN_KEY):
                self.desired.put_group(hairpin.HAIRPIN_KEY, self._hairpin)

    def _keep_kin(self) -> None:
        for key in ISOLATED_PEERS_KEYS:
            self.desired.put_group(key, self._kin.get(key) if self._wants_kin else None)
        is_needed = self._wants_kin or self.desired.attached.to(ISOLATED_KEY)
        self.desired.put_group(
            ISOLATED_KEY, DesiredSecurityGroup("isolated") if is_needed else None
        )
