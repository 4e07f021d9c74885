"""How much one namespace may take, and the words for a policy or a Service that is past that.

Namespaces share their project's quotas, the controller's time and its requests to Neutron.
Each text completes a sentence such as "The policy allows nothing, since".
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from k8s_neutron.config.shares import GROUPS, RULES, Share, how_to_raise

MOST_RULES = 5000  # In all the groups of one policy.
MOST_BLOCK_CIDRS = 10_000
# Tenants choose the numbers of the ports that ClusterNetworkPolicies name, which cost everybody.
MOST_NUMBERINGS_IN_A_NAMESPACE, MOST_NUMBERS_OF_A_PEER = 20, 32
# The writes that one pod's start may cost because of one namespace's policies.
MOST_ADDRESS_GROUPS_FOR_A_LOCAL_POD = 50
MOST_ADDRESS_GROUPS_FOR_ANY_POD = 20
MOST_RULES_FOR_ANY_POD = 100

_MOST_GROUPS, _MOST_NAMESPACE_RULES = 1000, 20_000
_LEAST_GROUPS, _LEAST_RULES = 10, 50  # A small application fits in these.


@dataclass(frozen=True)
class Limits:
    """The security groups and rules that each namespace's policies and Services may have in all."""

    groups: int = _MOST_GROUPS
    rules: int = _MOST_NAMESPACE_RULES
    # A namespace that was past a limit when that came keeps what it had, and gets no more.
    kept_groups: int = 0
    kept_rules: int = 0
    usual_groups: int = 0  # The limit without a share of the namespace's own.
    with_own_share: frozenset[str] = frozenset()

    @classmethod
    def share_of(cls, group_quota: int, rule_quota: int, percent: int) -> "Limits":
        """Return a share of the project's quotas. Neutron writes -1 for no limit."""
        groups = _MOST_GROUPS if group_quota < 0 else group_quota * percent // 100
        rules = _MOST_NAMESPACE_RULES if rule_quota < 0 else rule_quota * percent // 100
        return cls(
            groups=min(max(groups, _LEAST_GROUPS), _MOST_GROUPS),
            rules=min(max(rules, _LEAST_RULES), _MOST_NAMESPACE_RULES),
        )

    def with_shares(
        self, groups: Sequence[Share], rules: Sequence[Share], group_quota: int, rule_quota: int
    ) -> "Limits":
        """Replace each limit for which the operator has set shares with the largest of them."""
        if not (groups or rules):
            return self
        return Limits(
            groups=_largest(groups, group_quota, _MOST_GROUPS) if groups else self.groups,
            rules=_largest(rules, rule_quota, _MOST_NAMESPACE_RULES) if rules else self.rules,
            usual_groups=self.groups,
            with_own_share=frozenset(
                name for name, own in ((GROUPS, groups), (RULES, rules)) if own
            ),
        )

    def keeping(self, groups: int, rules: int) -> "Limits":
        """Return the limits for a namespace that has so much already."""
        if groups <= self.groups and rules <= self.rules:
            return self
        kept_groups, kept_rules = groups * (groups > self.groups), rules * (rules > self.rules)
        return replace(self, kept_groups=kept_groups, kept_rules=kept_rules)

    @property
    def most_groups(self) -> int:
        return max(self.groups, self.kept_groups)

    @property
    def most_rules(self) -> int:
        return max(self.rules, self.kept_rules)

    @property
    def groups_of_a_policy(self) -> int:
        return max(self.most_groups, self.usual_groups) // 2

    @property
    def too_many_groups(self) -> str:
        fix = "Merge some policies or Services"
        if GROUPS in self.with_own_share:
            fix += f", or {how_to_raise(GROUPS)}"
        elif self.groups < _MOST_GROUPS:
            fix += _or_raise_quota("secgroups")
        return _past_the_share(f"{self.groups} security groups", fix)

    @property
    def too_many_rules(self) -> str:
        fix = "Name fewer ports or peers"
        if RULES in self.with_own_share:
            fix += f", or {how_to_raise(RULES)}"
        elif self.rules < _MOST_NAMESPACE_RULES:
            fix += _or_raise_quota("secgroup-rules")
        return _past_the_share(f"{self.rules} security group rules", fix)

    @property
    def too_many_numberings(self) -> str:
        return (
            f"its pods number its named ports in over {self.groups_of_a_policy} ways, and each way "
            "needs a security group. That is the limit for one policy. "
            "Write the ports as numbers, or select fewer pods."
        )


def too_many_rules_in_a_policy() -> str:
    return (
        f"it needs over {MOST_RULES} security group rules, the limit for one policy. "
        "Name fewer ports or peers."
    )


def too_large_for_a_group(name: str, has_address_groups: bool) -> str:
    fix = "Name fewer ports or peers"
    if not has_address_groups:
        fix += ", or set [neutron_defaults] use_address_groups"
    return (
        f"the security group k8s-neutron-{name} needs over {MOST_RULES} rules, or a named port of "
        f"its peers has over {MOST_NUMBERS_OF_A_PEER} numbers. {fix}."
    )


def too_many_numberings_in(namespace: str) -> str:
    return (
        f"the pods of the namespace {namespace} number its named ports in over "
        f"{MOST_NUMBERINGS_IN_A_NAMESPACE} ways. Write the ports as numbers."
    )


def too_many_block_cidrs() -> str:
    return (
        f"the ipBlocks of its namespace's policies come to over {MOST_BLOCK_CIDRS} CIDRs, "
        "the limit for one namespace. Write fewer or larger exceptions."
    )


def too_many_writes(most: int, has_address_groups: bool) -> str:
    if has_address_groups:
        what = "address groups"
        fix = "Use fewer peers that can match the same pod, or write them alike in every policy."
    else:
        what = "rules"
        fix = "Name fewer ports for peers with a namespaceSelector."
    return (
        f"one pod could be a peer in over {most} {what} of its namespace's policies, "
        f"the limit for one namespace. {fix}"
    )


def _largest(shares: Sequence[Share], quota: int, most: int) -> int:
    def amount(share: Share) -> int:
        if not share.is_percent:
            return share.amount
        return most if quota < 0 else max(quota * share.amount // 100, 1)

    return min(max(map(amount, shares)), most)


def _past_the_share(limit: str, fix: str) -> str:
    return (
        f"its namespace's policies and LoadBalancer Services need over {limit}, "
        f"the limit for one namespace. {fix}."
    )


def _or_raise_quota(flag: str) -> str:
    command = f"openstack quota set --{flag} N PROJECT"
    return f", or have the operator raise the project's quota: {command}"
