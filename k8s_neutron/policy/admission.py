"""Keeps the groups of every namespace within its limits, and writes them to the wanted state."""

from collections import defaultdict
from collections.abc import Mapping
from collections.abc import Set as AbstractSet

from k8s_neutron.kube.network_policy import EGRESS
from k8s_neutron.policy.budget import PolicyClaim
from k8s_neutron.policy.demand import Demand
from k8s_neutron.policy.desired_state import DesiredState
from k8s_neutron.policy.fronts import Fronts
from k8s_neutron.policy.limits import Limits
from k8s_neutron.policy.model import DesiredSecurityGroup, NetworkFacts
from k8s_neutron.policy.namespace_groups import NamespaceGroups
from k8s_neutron.policy.normalized_policy import NormalizedPolicy
from k8s_neutron.policy.peers import Peers
from k8s_neutron.policy.policy_group import PolicyRules
from k8s_neutron.policy.relation import Relation
from k8s_neutron.policy.selected_pods import SelectedPods


class Admission:
    """The policies that are in force in each namespace, and the groups that they get.

    A policy is admitted if it selects a pod and fits within its namespace's limits. The peers of
    other policies are not followed, so those cost nothing when a pod or a Service changes.
    """

    def __init__(
        self, selected: SelectedPods, peers: Peers, fronts: Fronts, desired: DesiredState
    ) -> None:
        self.admitted: dict[str, NormalizedPolicy] = {}
        self.policy_of: Relation[str, str] = Relation()  # From the groups of policies.
        self.asks: Relation[str, str] = (
            Relation()
        )  # From pods to the groups that lead them to Services.
        self.noteworthy: set[str] = set()  # The policies that may do less than they say.
        self._selected = selected
        self._peers = peers
        self._fronts = fronts
        self._desired = desired
        self._network, self._limits = NetworkFacts(), Limits()
        self._namespaces: dict[str, NamespaceGroups] = {}
        self._namespace_of: dict[str, str] = {}  # By policy, and by group that leads to Services.
        self._demands: dict[str, tuple[NormalizedPolicy, Demand]] = {}
        self._stale_namespaces: set[str] = set()

    def reset(self, network: NetworkFacts, allowed: Limits) -> None:
        """Count everything afresh. The caller then passes every policy to admit()."""
        self._network, self._limits = network, allowed
        self._demands.clear()
        for name, before in self._namespaces.items():
            groups = self._namespaces[name] = NamespaceGroups(allowed, network.has_address_groups)
            groups.groups, groups.for_services = before.groups, before.for_services
        self._stale_namespaces.update(self._namespaces)

    def admit(self, policies: Mapping[str, NormalizedPolicy | None]) -> set[str]:
        """Judge the policies that have changed. Return those that have gained or lost admission."""
        claims: defaultdict[str, dict[str, PolicyClaim | None]] = defaultdict(dict)
        for uid, normalized in policies.items():
            if normalized:
                self._namespace_of[uid] = normalized.policy.namespace
            if name := self._namespace_of.get(uid):
                claims[name][uid] = self._claim(self._groups_in(name), uid, normalized)
            if normalized is None:
                self._namespace_of.pop(uid, None)
                self._demands.pop(uid, None)
        flipped = set()
        for name, changed in claims.items():
            self._stale_namespaces.add(name)
            budget = self._namespaces[name].budget
            for uid in budget.update(changed):
                claim = budget.admitted.get(uid)
                if bool(claim) != (uid in self.admitted):
                    flipped.add(uid)
                if uid in budget.refusals:
                    self.noteworthy.add(uid)
                self._follow(uid, claim.normalized if claim else None)
        return flipped

    def ask(
        self, identity: str, namespace: str, groups: Mapping[str, DesiredSecurityGroup]
    ) -> None:
        """Note the groups that a pod needs in order to reach Services."""
        for key in self.asks.put(identity, groups):
            if not self.asks.to(key):
                name = self._namespace_of.pop(key)
                del self._namespaces[name].for_services[key]
                self._stale_namespaces.add(name)
        for key, group in groups.items():
            asked = self._groups_in(namespace).for_services
            if asked.get(key) != group:
                asked[key], self._namespace_of[key] = group, namespace
                self._stale_namespaces.add(namespace)

    def compile(self, stale: AbstractSet[str]) -> set[str]:
        """Update the wanted groups. Return the pods that gain or lose a group for Services."""
        names = {self.admitted[uid].policy.namespace for uid in stale if uid in self.admitted}
        names, self._stale_namespaces = names | self._stale_namespaces, set()
        pods: set[str] = set()
        for name in names:
            groups = self._namespaces[name]
            before, were_cut_short, were_left_out = groups.groups, groups.cut_short, groups.left_out
            groups.share_out(stale, self._rules_of)
            self._publish(before, groups)
            self.noteworthy.update(groups.cut_short.keys() - were_cut_short.keys())
            for key in groups.left_out.keys() - were_left_out.keys():
                self.noteworthy.update(*map(self._selected.selected_by.of, self.asks.to(key)))
            pods.update(*map(self.asks.to, before.keys() ^ groups.groups.keys()))
            if groups.is_empty:
                del self._namespaces[name]
        return pods

    def refusal_of(self, uid: str) -> str | None:
        """Return why a policy that selects pods allows nothing, if it is past a limit."""
        groups = self._namespaces.get(self._namespace_of.get(uid, ""))
        return groups.budget.refusals.get(uid) if groups else None

    def shortfall_of(self, uid: str) -> str | None:
        """Return why a policy's pods lack some of what they may reach or admit, if they do."""
        groups = self._namespaces.get(self._namespace_of.get(uid, ""))
        if groups is None:
            return None
        if uid in groups.cut_short or not self._selected.isolates(uid, EGRESS):
            return groups.cut_short.get(uid)
        pods = self._selected.selected_by.to(uid)
        reasons = (why for key, why in groups.left_out.items() if self.asks.to(key) & pods)
        return next(reasons, None)

    def _groups_in(self, name: str) -> NamespaceGroups:
        if name not in self._namespaces:
            self._namespaces[name] = NamespaceGroups(self._limits, self._network.has_address_groups)
        return self._namespaces[name]

    def _claim(
        self, groups: NamespaceGroups, uid: str, normalized: NormalizedPolicy | None
    ) -> PolicyClaim | None:
        groups.idle.pop(uid, None)
        if normalized is None or not normalized.grants:
            return None
        if not (numberings := self._selected.groups_of_policy(uid)):
            if not normalized.own_ports:
                groups.idle[uid] = normalized
            return None
        if uid not in self._demands or self._demands[uid][0] is not normalized:
            self._demands[uid] = normalized, Demand(normalized, self._network)
        return PolicyClaim(normalized, self._demands[uid][1], numberings)

    def _follow(self, uid: str, normalized: NormalizedPolicy | None) -> None:
        if self.admitted.get(uid) is normalized:
            return
        self.admitted.pop(uid, None)
        if normalized:
            self.admitted[uid] = normalized
        self._peers.set_queries(uid, normalized.queries if normalized else ())
        self._fronts.set_policy(uid, normalized)

    def _rules_of(self, normalized: NormalizedPolicy) -> PolicyRules:
        return PolicyRules(normalized, self._peers, self._fronts, self._network)

    def _publish(self, before: Mapping[str, DesiredSecurityGroup], now: NamespaceGroups) -> None:
        for key, group in now.groups.items():
            if group is not before.get(key):
                self._desired.put_group(key, group)
                self.policy_of.put(key, [now.policy_of[key]] if key in now.policy_of else ())
        for key in before.keys() - now.groups.keys():
            self._desired.put_group(key, None)
            self.policy_of.put(key, ())
