"""Ranks the security groups, for when the project's quota cannot hold them all. No I/O."""

from enum import IntEnum

from k8s_neutron.cloud.owner_keys import names_project
from k8s_neutron.policy.cluster.layout import CLUSTER_KEY, is_made_by_tenants
from k8s_neutron.policy.desired_state import DesiredState
from k8s_neutron.policy.model import SECURITY_GROUP_KEY
from k8s_neutron.policy.supporting_groups import (
    DEFAULT_KEY,
    ISOLATED_KEY,
    ISOLATED_PEERS_KEYS,
    NODE_KEY,
)

_POLICY_KEY = f"{SECURITY_GROUP_KEY}policy-"


class Priority(IntEnum):
    """What a security group is for. A group with a higher value gets quota first."""

    UNUSED = 0  # No pod is to have the group.
    EXTRA = 1  # The group opens a Service to a few pods, or only marks a port as isolated.
    TENANT = 2  # The group holds a policy's rules, or lets a Service's clients in.
    SHARED = 3  # The group keeps a direction open for the pods of all namespaces.
    NODE = 4  # The group admits a node, and so kubelet's probes.


def priority_of(key: str, desired: DesiredState) -> Priority:
    is_projects_copy = key.startswith(DEFAULT_KEY) and names_project(key)
    if is_membership_group(key, desired) or (is_projects_copy and key in desired.security_groups):
        return Priority.SHARED
    if not desired.attached.to(key):
        return Priority.UNUSED
    if key.startswith(NODE_KEY):
        return Priority.NODE
    if key.startswith(DEFAULT_KEY):
        return Priority.SHARED
    if key.startswith(CLUSTER_KEY):
        return Priority.TENANT if is_made_by_tenants(key) else Priority.SHARED
    return Priority.TENANT if key.startswith(_POLICY_KEY) else Priority.EXTRA


def is_membership_group(key: str, desired: DesiredState) -> bool:
    """Return True for the groups by which pods that are not isolated admit those that are."""
    if key != ISOLATED_KEY and key not in ISOLATED_PEERS_KEYS:
        return False
    return not ISOLATED_PEERS_KEYS.isdisjoint(desired.security_groups)
