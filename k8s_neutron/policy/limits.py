"""How much the policies of one namespace may take, and the words for a policy that is past that.

All namespaces share the project's quotas, the controller's time and its requests to Neutron.
"""

from dataclasses import dataclass

MOST_RULES = 5000  # In all the groups of one policy.
MOST_BLOCK_CIDRS = 10_000
# The writes that one pod's start may cost because of one namespace's policies.
MOST_SETS_FOR_A_LOCAL_POD, MOST_SETS_FOR_ANY_POD, MOST_RULES_FOR_ANY_POD = 50, 20, 100

_MOST_GROUPS, _MOST_NAMESPACE_RULES = 1000, 20_000
_LEAST_GROUPS, _LEAST_RULES = 10, 50  # A small application fits in these.
_RAISE = "or have the operator raise the project's quota: openstack quota set --{} N PROJECT."


@dataclass(frozen=True)
class Limits:
    """The security groups and rules that the policies of each namespace may have together."""

    groups: int = _MOST_GROUPS
    rules: int = _MOST_NAMESPACE_RULES

    @classmethod
    def share_of(cls, group_quota: int, rule_quota: int, percent: int) -> "Limits":
        """Return a share of the project's quotas. Neutron writes -1 for no limit."""
        groups = _MOST_GROUPS if group_quota < 0 else group_quota * percent // 100
        rules = _MOST_NAMESPACE_RULES if rule_quota < 0 else rule_quota * percent // 100
        return cls(
            groups=min(max(groups, _LEAST_GROUPS), _MOST_GROUPS),
            rules=min(max(rules, _LEAST_RULES), _MOST_NAMESPACE_RULES),
        )

    @property
    def groups_of_a_policy(self) -> int:
        return self.groups // 2

    @property
    def too_many_groups(self) -> str:
        flaw = f"its namespace's policies need over {self.groups} security groups"
        more = f", {_RAISE.format('secgroups')}" if self.groups < _MOST_GROUPS else "."
        return f"{flaw}, the limit for one namespace. Merge some policies{more}"

    @property
    def too_many_rules(self) -> str:
        flaw = f"its namespace's policies need over {self.rules} security group rules"
        more = f", {_RAISE.format('secgroup-rules')}" if self.rules < _MOST_NAMESPACE_RULES else "."
        return f"{flaw}, the limit for one namespace. Name fewer ports or peers{more}"

    @property
    def too_many_numberings(self) -> str:
        flaw = f"its pods number its named ports in over {self.groups_of_a_policy} ways"
        limit = "and each way needs a security group. That is the limit for one policy"
        return f"{flaw}, {limit}. Write the ports as numbers, or select fewer pods."


def too_many_rules_in_a_policy() -> str:
    flaw = f"it needs over {MOST_RULES} security group rules, the limit for one policy"
    return f"{flaw}. Name fewer ports or peers."


def too_many_block_cidrs() -> str:
    flaw = f"the ipBlocks of its namespace's policies come to over {MOST_BLOCK_CIDRS} CIDRs"
    return f"{flaw}, the limit for one namespace. Write fewer or larger exceptions."


def too_many_writes(most: int, has_address_groups: bool) -> str:
    what = "address groups" if has_address_groups else "rules"
    flaw = f"one pod could be a peer in over {most} {what} of its namespace's policies"
    fix = "Use fewer peers that can match the same pod, or write them alike in every policy."
    fix = fix if has_address_groups else "Name fewer ports for peers with a namespaceSelector."
    return f"{flaw}, the limit for one namespace. {fix}"
