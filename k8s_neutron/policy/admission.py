"""Keeps the groups of every namespace within its limits, and writes them to the desired state."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from collections.abc import Set as AbstractSet
from typing import NamedTuple

from k8s_neutron.policy.blocks import BlockResolver
from k8s_neutron.policy.budget import PolicyClaim
from k8s_neutron.policy.cluster.subtractions import Subtractions
from k8s_neutron.policy.demand import Demand
from k8s_neutron.policy.desired_state import DesiredState
from k8s_neutron.policy.limits import Limits
from k8s_neutron.policy.model import DesiredSecurityGroup, NetworkFacts, ServiceClaim
from k8s_neutron.policy.namespace_groups import NamespaceGroups
from k8s_neutron.policy.normalized_policy import NormalizedPolicy
from k8s_neutron.policy.peers import Peers
from k8s_neutron.policy.policy_group import PolicyRules
from k8s_neutron.policy.relation import Relation
from k8s_neutron.policy.selected_pods import SelectedPods


class LimitedPolicy(NamedTuple):
    """A policy that is past a limit, with the pods whose allowed traffic is dropped for that."""

    uid: str
    cause: str
    is_refused: bool  # A refused policy allows nothing. Any other allows a part.
    pods: AbstractSet[str]


class Admission:
    """Decides which policies of each namespace are in force, and which groups they get.

    A policy is admitted if it selects a pod and fits within its namespace's limits. The peers of
    other policies are not followed, so those cost nothing when a pod changes.
    """

    def __init__(
        self,
        selected: SelectedPods,
        peers: Peers,
        desired: DesiredState,
        subtractions: Subtractions,
    ) -> None:
        self._subtractions = subtractions
        self.admitted: dict[str, NormalizedPolicy] = {}
        # From the security groups of policies to those policies.
        self.policy_of: Relation[str, str] = Relation()
        self._selected = selected
        self._peers = peers
        self._desired = desired
        self._network = NetworkFacts()
        self._resolver = BlockResolver(self._network, ())
        self.limits_of: Callable[[str], Limits] = lambda namespace: Limits()
        self._namespaces: dict[str, NamespaceGroups] = {}
        self._namespace_of: dict[str, str] = {}  # By policy and by Service.
        self._demands: dict[str, tuple[NormalizedPolicy, Demand]] = {}
        self._stale_namespaces: set[str] = set()
        self._policies_to_warn: set[str] = set()
        self._flipped_services: set[str] = set()

    def reset(self, network: NetworkFacts) -> None:
        """Count everything afresh. The caller then passes every policy to admit()."""
        self._network = network
        self._demands.clear()
        for name, namespace in self._namespaces.items():
            namespace.reset(namespace.limits, network.has_address_groups)
            self._stale_namespaces.add(name)

    def review_limits(self, names: Iterable[str] | None, keeps_use: bool) -> list[str]:
        """Ask limits_of again. Return the namespaces whose policies the caller is to admit()."""
        changed = []
        for name in self._namespaces if names is None else self._namespaces.keys() & names:
            namespace, limits = self._namespaces[name], self.limits_of(name)
            if keeps_use:
                limits = limits.keeping(*namespace.in_use)
            if limits != namespace.limits:
                namespace.reset(limits, self._network.has_address_groups)
                changed.append(name)
        self._stale_namespaces.update(changed)
        return changed

    def assume_in_use(self, existing_rules: Mapping[str, int]) -> None:
        for namespace in self._namespaces.values():
            namespace.assume_in_use(existing_rules)

    def set_resolver(self, resolver: BlockResolver) -> set[str]:
        """Resolve ipBlocks anew. Return the policies that have to be compiled again for that."""
        self._resolver = resolver
        return {uid for uid, normalized in self.admitted.items() if normalized.has_blocks}

    def admit(self, policies: Mapping[str, NormalizedPolicy | None]) -> set[str]:
        """Judge the policies that have changed. Return those that have gained or lost admission."""
        claims: defaultdict[str, dict[str, PolicyClaim | None]] = defaultdict(dict)
        for uid, normalized in policies.items():
            if normalized:
                self._namespace_of[uid] = normalized.policy.namespace
            if name := self._namespace_of.get(uid):
                claims[name][uid] = self._claim(self._namespace(name), uid, normalized)
            if normalized is None:
                self._namespace_of.pop(uid, None)
                self._demands.pop(uid, None)
        flipped = set()
        for name, changed_claims in claims.items():
            self._stale_namespaces.add(name)
            budget = self._namespaces[name].budget
            for uid in budget.update(changed_claims):
                claim = budget.admitted.get(uid)
                if bool(claim) != (uid in self.admitted):
                    flipped.add(uid)
                if uid in budget.refusals:
                    self._policies_to_warn.add(uid)
                self._follow_peers(uid, claim.normalized if claim else None)
        return flipped

    def set_service_claim(self, uid: str, claim: ServiceClaim | None) -> None:
        """Record what an exposed Service needs, or None once it needs no group."""
        if name := self._namespace_of.pop(uid, None):
            del self._namespaces[name].service_claims[uid]
            self._stale_namespaces.add(name)
        if claim:
            self._namespace_of[uid] = claim.namespace
            self._namespace(claim.namespace).service_claims[uid] = claim
            self._stale_namespaces.add(claim.namespace)

    def compile(self, stale_policies: AbstractSet[str]) -> None:
        """Update the desired groups."""
        names, self._stale_namespaces = self._stale_namespaces, set()
        for uid in stale_policies:
            if uid in self.admitted:
                names.add(self.admitted[uid].policy.namespace)
        for name in names:
            namespace = self._namespaces[name]
            self._compile_namespace(namespace, stale_policies)
            if namespace.is_empty:
                del self._namespaces[name]

    def take_policies_to_warn(self) -> set[str]:
        """Return the policies that may have gone past a limit since the last call."""
        uids, self._policies_to_warn = self._policies_to_warn, set()
        return uids

    def take_flipped_services(self) -> set[str]:
        """Return the Services whose refusal has begun or ended since the last call."""
        uids, self._flipped_services = self._flipped_services, set()
        return uids

    def groups_in_use(self, name: str) -> int:
        """Count the security groups that a namespace's policies and Services need."""
        return self._namespaces[name].in_use[0] if name in self._namespaces else 0

    def refusal_of_service(self, uid: str) -> str | None:
        """Return why an exposed Service gets no security group, if it is past a limit."""
        namespace = self._namespaces.get(self._namespace_of.get(uid, ""))
        return namespace.refused_services.get(uid) if namespace else None

    def refusal_of(self, uid: str) -> str | None:
        """Return why a policy that selects pods allows nothing, if it is past a limit."""
        namespace = self._namespaces.get(self._namespace_of.get(uid, ""))
        return namespace.budget.refusals.get(uid) if namespace else None

    def shortfall_of(self, uid: str) -> str | None:
        """Return why a policy's pods lack some of what they may reach or admit, if they do."""
        namespace = self._namespaces.get(self._namespace_of.get(uid, ""))
        return namespace.cut_short.get(uid) if namespace else None

    def limited_policies(self) -> Iterator[LimitedPolicy]:
        """Yield each policy for which refusal_of or shortfall_of has a cause."""
        for namespace in self._namespaces.values():
            for uid, cause in namespace.budget.refusals.items():
                yield LimitedPolicy(uid, cause, True, self._selected.selected_by.to(uid))
            for uid, cause in namespace.cut_short.items():
                yield LimitedPolicy(uid, cause, False, self._pods_in_groups_cut_short(uid))

    def _pods_in_groups_cut_short(self, uid: str) -> set[str]:
        pods: set[str] = set()
        for key in self.policy_of.to(uid):
            if self._desired.security_groups[key].is_cut_short:
                pods |= self._desired.attached.to(key)
        return pods

    def _namespace(self, name: str) -> NamespaceGroups:
        if name not in self._namespaces:
            self._namespaces[name] = NamespaceGroups(
                self.limits_of(name), self._network.has_address_groups
            )
        return self._namespaces[name]

    def _claim(
        self, namespace: NamespaceGroups, uid: str, normalized: NormalizedPolicy | None
    ) -> PolicyClaim | None:
        """Return what a policy needs, or record it as idle if it selects no pod."""
        namespace.idle.pop(uid, None)
        if normalized is None or not normalized.grants:
            return None
        variants = self._selected.groups_of_policy(uid)
        if not variants:
            if not normalized.named_ingress_ports:
                namespace.idle[uid] = normalized
            return None
        if uid not in self._demands or self._demands[uid][0] is not normalized:
            self._demands[uid] = normalized, Demand(normalized, self._network)
        _, demand = self._demands[uid]
        return PolicyClaim(normalized, demand, variants)

    def _follow_peers(self, uid: str, normalized: NormalizedPolicy | None) -> None:
        """Start to follow an admitted policy's peers. None stops that."""
        if self.admitted.get(uid) is normalized:
            return
        self.admitted.pop(uid, None)
        if normalized:
            self.admitted[uid] = normalized
        self._peers.set_queries(uid, normalized.queries if normalized else ())

    def _compile_namespace(
        self, namespace: NamespaceGroups, stale_policies: AbstractSet[str]
    ) -> None:
        """Share out the namespace's limits again."""
        old_groups, were_refused = namespace.groups, namespace.refused_services
        were_cut_short = namespace.cut_short
        namespace.share_out(stale_policies, self._rules_of)
        self._publish(old_groups, namespace)
        self._flipped_services |= were_refused.keys() ^ namespace.refused_services.keys()
        self._policies_to_warn |= namespace.cut_short.keys() - were_cut_short.keys()

    def _rules_of(self, normalized: NormalizedPolicy) -> PolicyRules:
        return PolicyRules(
            normalized, self._peers, self._resolver, self._network, self._subtractions
        )

    def _publish(
        self, old_groups: Mapping[str, DesiredSecurityGroup], namespace: NamespaceGroups
    ) -> None:
        for key, group in namespace.groups.items():
            if group is not old_groups.get(key):
                self._desired.put_group(key, group)
                uid = namespace.policy_of.get(key)
                self.policy_of.put(key, [uid] if uid else ())
        for key in old_groups.keys() - namespace.groups.keys():
            self._desired.put_group(key, None)
            self.policy_of.put(key, ())
            self._subtractions.forget(key)
