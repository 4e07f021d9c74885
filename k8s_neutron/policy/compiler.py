"""Keeps the desired groups in step with the cluster, a change at a time."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from k8s_neutron.kube.cluster_policy import DENY, ClusterPolicy
from k8s_neutron.kube.network_policy import EGRESS, INGRESS, NetworkPolicy
from k8s_neutron.policy import supporting_groups
from k8s_neutron.policy.admission import Admission
from k8s_neutron.policy.blocks import BlockResolver
from k8s_neutron.policy.cluster.address_space import AddressSpace
from k8s_neutron.policy.cluster.groups import ClusterGroups
from k8s_neutron.policy.cluster.remainders import REMAINDER_KEY
from k8s_neutron.policy.cluster.subjects import Subjects
from k8s_neutron.policy.cluster.subtractions import Subtractions
from k8s_neutron.policy.cluster.vm_addresses import BESIDE_PODS
from k8s_neutron.policy.desired_state import Changes, DesiredState
from k8s_neutron.policy.limits import Limits
from k8s_neutron.policy.model import (
    DesiredPort,
    DesiredSecurityGroup,
    NetworkFacts,
    NodeFacts,
    PodFacts,
    ServiceClaim,
)
from k8s_neutron.policy.normalized_policy import NormalizedPolicy
from k8s_neutron.policy.peers import Peers
from k8s_neutron.policy.relation import Relation
from k8s_neutron.policy.selected_pods import SelectedPods
from k8s_neutron.policy.supporting_groups import ISOLATED_KEY, ISOLATED_PEERS_KEYS, GroupsByKey
from k8s_neutron.runtime.addresses import family_of
from k8s_neutron.runtime.sharing import shared


class Compiler:
    """An incremental compiler. The setters only record what is stale, and settle() compiles that.

    A setter takes None for an object that has gone.
    """

    def __init__(self) -> None:
        self.desired = DesiredState()
        self.policies: dict[str, NormalizedPolicy] = {}  # By UID.
        self.peers = Peers()
        self.network = NetworkFacts()
        self._nodes: dict[str, NodeFacts] = {}
        self.subjects = Subjects(self.peers.index)
        self.address_space = AddressSpace(self.peers, self._nodes)
        self._subtractions = Subtractions(self.peers, self.address_space, self.desired)
        self.cluster_groups = ClusterGroups(self.desired, self._subtractions)
        self._selected = SelectedPods(self.peers.index, self.subjects)
        self.admission = Admission(self._selected, self.peers, self.desired, self._subtractions)
        self.namespace_of: Relation[str, str] = Relation()  # From policies to their namespaces.
        self.selected_by = self._selected.selected_by  # From pods to policies.
        self.policy_of = self.admission.policy_of  # From security groups to policies.
        self._node_of: Relation[str, str] = Relation(repeats=True)  # From pods to nodes.
        self._project_of: Relation[str, str] = Relation()  # From namespaces to tenant projects.
        self._stale_projects: set[str] = set()
        self._are_blocks_stale = False
        # From pods and tenant projects to their groups that belong to no namespace.
        self._shared_groups: Relation[str, str] = Relation(repeats=True)
        # These groups admit isolated pods wherever pod_security_groups admit their own members.
        self._isolated_peers: dict[str, DesiredSecurityGroup] = {}
        self._needs_isolated_peers = False
        self._has_isolated_ports = self._has_denials = False
        self._stale_policies: set[str] = set()
        self._stale_pods: set[str] = set()

    def set_network(self, network: NetworkFacts) -> None:
        # An IP family stays, since pods may have addresses from an earlier configuration.
        network = replace(network, families=network.families | self.network.families)
        if network != self.network:
            self.network = network
            self._isolated_peers = supporting_groups.for_open_directions(set(), network)
            self._are_blocks_stale = True
            self._count_afresh()
            self.cluster_groups.set_network(network)
            self._stale_projects.update(self._project_of.rights())
            self._stale_pods.update(self.peers.pods)

    def set_limits(self, limits: Limits) -> None:
        """Give every namespace these limits, whatever it uses."""
        self.admission.limits_of = lambda namespace: limits
        self.review_limits(keeps_use=False)

    def review_limits(self, names: Iterable[str] | None = None, keeps_use: bool = True) -> None:
        """Apply what admission.limits_of says now, by default to all namespaces."""
        for name in self.admission.review_limits(names, keeps_use):
            self._stale_policies.update(self.namespace_of.to(name))

    def set_node(self, name: str, node: NodeFacts | None) -> bool:
        """Record a node, and return True if it has changed. ipBlocks wait for review_blocks."""
        if has_changed := self._nodes.pop(name, None) != node:
            self._stale_pods.update(self._node_of.to(name))
        if node:
            self._nodes[name] = node
        return has_changed

    def review_blocks(self) -> None:
        """Have the ipBlocks follow the nodes, which compiles every policy that has one."""
        self._are_blocks_stale = True

    def set_namespace(self, name: str, labels: Mapping[str, str] | None) -> None:
        if labels != self.peers.index.namespace_labels.get(name):
            self.peers.set_namespace(name, labels)
            self.address_space.review_namespace(name)
            self._select(self.subjects.review(self.peers.index.namespace_of.to(name)))

    def set_project(self, namespace: str, project: str) -> None:
        """Record in which project a namespace has its groups. Empty is the cluster's own."""
        if changed := self._project_of.put(namespace, [project] if project else ()):
            self._stale_projects |= changed
            self._stale_pods.update(self.peers.index.namespace_of.to(namespace))
            for uid in list(self.namespace_of.to(namespace)):
                policy = self.policies[uid].policy
                self.set_policy(uid, None)
                self.set_policy(uid, policy)

    def project_of(self, namespace: str) -> str:
        return next(iter(self._project_of.of(namespace)), "")

    def set_pod(
        self, identity: str, pod: PodFacts | None, departed_addresses: Sequence[str] = ()
    ) -> None:
        """Record a pod. A pod that has gone keeps departed_addresses until its port is deleted."""
        if pod is not None and pod == self.peers.pods.get(identity):
            return
        self.peers.set_pod(identity, pod, departed_addresses)
        self._select({identity, *self.subjects.review([identity])})
        self.address_space.review_pods([identity])
        self._node_of.put(identity, [pod.node] if pod else ())
        families = frozenset(map(family_of, pod.addresses if pod else ()))
        if not families <= self.network.families:
            self.set_network(replace(self.network, families=families))

    def set_policy(self, uid: str, policy: NetworkPolicy | None) -> None:
        self.policies.pop(uid, None)
        if policy:
            self.policies[uid] = NormalizedPolicy(policy, self.project_of(policy.namespace))
        self.namespace_of.put(uid, [policy.namespace] if policy else [])
        self._selected.set_policy(uid, self.policies.get(uid))
        self._stale_policies.add(uid)

    def set_cluster_policy(self, uid: str, policy: ClusterPolicy | None) -> None:
        self._select(self.subjects.set_policy(uid, policy))
        policies = self.subjects.policies.values()
        self._has_denials = any(rule.action == DENY for each in policies for rule in each.rules)
        self.address_space.set_in_use(bool(policies))

    def review_further_groups(self, identities: Iterable[str]) -> None:
        """Apply what cluster_groups.further_groups_of says now of these pods."""
        self._stale_pods.update(filter(self.subjects.selected_by.of, identities))

    def subtracts_pods(self, key: str) -> bool:
        """Return True for a group that has ranges, and VMs, from which pods are left out."""
        return key.startswith(REMAINDER_KEY) or BESIDE_PODS in self.address_space.vms.needs.of(key)

    def set_has_isolated_ports(self, has_isolated_ports: bool) -> bool:
        """Record whether Neutron still has an isolated port, and return True if that has changed.

        The other pods must go on admitting such a port, even after the last policy has gone.
        """
        before, self._has_isolated_ports = self._has_isolated_ports, has_isolated_ports
        return before != has_isolated_ports

    def set_service_claim(self, uid: str, claim: ServiceClaim | None) -> None:
        self.admission.set_service_claim(uid, claim)

    def settle(self) -> Changes:
        """Compile what is stale, and return what that has changed in the desired state."""
        may_be_isolated = self.policies or self._has_denials or self._has_isolated_ports
        if self._needs_isolated_peers != bool(self._isolated_peers and may_be_isolated):
            self._needs_isolated_peers = not self._needs_isolated_peers
            self._stale_pods.update(self.peers.pods)
        self._admit_policies()

        # These are the UIDs of policies, and the keys of groups from which denials are subtracted.
        stale = self._stale_policies | self._take_peer_changes()
        pods, self._stale_policies, self._stale_pods = self._stale_pods, set(), set()
        if self._are_blocks_stale:
            self._are_blocks_stale = False
            resolver = BlockResolver(self.network, list(self._nodes.values()))
            stale |= self.admission.set_resolver(resolver)
            stale |= self._subtractions.set_resolver(resolver, self.network)
        stale |= self._subtractions.take_stale_keys()
        self.admission.compile(stale.union(*map(self.policy_of.of, stale)))
        self._attach_all(pods)
        self.cluster_groups.compile(stale)
        self.peers.take_changes()  # These are only the first answers to what compiling has asked.
        self.address_space.vms.announce_needs()
        self._update_membership_groups()
        # The addresses of the VMs that are needed now may have been known already.
        return self.settle() if self.address_space.is_stale else self.desired.take_changes()

    def _select(self, identities: Iterable[str]) -> None:
        """Match these pods with the NetworkPolicies, after the ClusterNetworkPolicies."""
        for identity in identities:
            self._selected.set_pod(identity)

    def _count_afresh(self) -> None:
        self.admission.reset(self.network)
        self._stale_policies.update(self.policies)

    def _admit_policies(self) -> None:
        changed_pods, changed_policies = self._selected.take_changes()
        self._stale_policies |= changed_policies
        flipped = self.admission.admit(
            {uid: self.policies.get(uid) for uid in self._stale_policies}
        )
        self._stale_pods.update(changed_pods, *map(self.selected_by.to, flipped))

    def _take_peer_changes(self) -> set[str]:
        """Pass on the peers' changed addresses. Return the policies whose rules change too."""
        changed_cidrs, renumbered = self.peers.take_changes()
        if self.network.has_address_groups:
            for (match, number), cidrs in changed_cidrs.items():
                self.desired.record_changed_cidrs(match.key(number), cidrs)
            matches = renumbered
        else:
            matches = {match for match, _ in changed_cidrs}
        return set().union(*map(self.peers.uses.to, matches))

    def _admitted_policies_of(self, identity: str) -> frozenset[str]:
        return frozenset(self.admission.admitted.keys() & self.selected_by.of(identity))

    def _attach_all(self, pods: Iterable[str]) -> None:
        """Set these pods' groups, and remove each shared group that has lost its last pod."""
        changed_keys: set[str] = set()
        for identity in pods:
            changed_keys |= self._attach(identity)
        while self._stale_projects:
            changed_keys |= self._keep_copies(self._stale_projects.pop())
        for key in changed_keys:
            if not self._shared_groups.to(key):
                self.desired.put_group(key, None)

    def _keep_copies(self, project: str) -> frozenset[str]:
        """Keep a project's copies of pod_security_groups even without a pod, for its warm ports."""
        copies: GroupsByKey = {}
        if self._project_of.to(project):
            copies = supporting_groups.copies_of_pod_groups(project, frozenset(), self.network)
        for key, group in copies.items():
            self.desired.put_group(key, group)
        return self._shared_groups.put(project, copies)

    def _attach(self, identity: str) -> frozenset[str]:
        """Set a pod's groups. Return the shared groups that it has gained or lost."""
        pod = self.peers.pods.get(identity)
        if pod is None:
            self.desired.attach(identity, None)
            self.cluster_groups.attach(identity, None, frozenset(), "")
            return self._shared_groups.put(identity, ())
        selected = self._selected.isolated_directions(identity)
        layout, project = self.subjects.layout_of(identity), self.project_of(pod.namespace)
        isolated = selected | layout.denying_directions if layout else selected
        groups = self._shared_groups_for(isolated, project)
        cluster_keys = self.cluster_groups.attach(identity, layout, selected, project)
        if cluster_keys and not (isolated or project or self.network.are_pod_groups_stateful):
            # The port cannot keep those beside the groups of Accept rules, so it gets copies.
            groups |= supporting_groups.copies_of_pod_groups(project, isolated, self.network)
            isolated = frozenset({INGRESS, EGRESS})
        if INGRESS in selected or (layout and layout.denies_nodes):
            addresses = self._nodes.get(pod.node, NodeFacts()).own_addresses
            groups |= supporting_groups.for_node(pod.node, addresses, project)
        for key, group in groups.items():
            self.desired.put_group(key, group)
        keys = {*groups, *cluster_keys}
        for uid in self._admitted_policies_of(identity):
            keys.add(self._selected.group_of_pod(uid, identity))
        if isolated and not project and (self._isolated_peers or not keys):
            keys.add(ISOLATED_KEY)
        self.desired.attach(
            identity, DesiredPort(shared(isolated), frozenset(map(shared, keys)), project)
        )
        return self._shared_groups.put(identity, map(shared, groups))

    def _shared_groups_for(self, isolated: frozenset[str], project: str) -> GroupsByKey:
        if project:
            return supporting_groups.copies_of_pod_groups(project, isolated, self.network)
        if isolated or self._needs_isolated_peers:
            return supporting_groups.for_open_directions(isolated, self.network)
        return {}

    def _update_membership_groups(self) -> None:
        """Set the group that marks isolated pods, and the groups that admit its members."""
        for key in ISOLATED_PEERS_KEYS:
            group = self._isolated_peers.get(key) if self._needs_isolated_peers else None
            self.desired.put_group(key, group)
        if self._needs_isolated_peers or self.desired.attached.to(ISOLATED_KEY):
            self.desired.put_group(ISOLATED_KEY, DesiredSecurityGroup("isolated"))
        else:
            self.desired.put_group(ISOLATED_KEY, None)
