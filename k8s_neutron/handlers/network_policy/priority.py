"""Which security group matters most when the project's quota cannot hold them all. No I/O."""

from enum import IntEnum

from k8s_neutron.policy.desired_state import DesiredState
from k8s_neutron.policy.model import GROUP_KEY
from k8s_neutron.policy.side_groups import ISOLATED, KIN_KEYS

_NODE_KEY, _DEFAULT_KEY, _POLICY_KEY = (f"{GROUP_KEY}{e}-" for e in ("node", "default", "policy"))


class Priority(IntEnum):
    """What a group is for. A higher value gets room first."""

    UNUSED = 0  # No pod is to have it.
    EXTRA = 1  # It opens a Service to a few pods, or only marks a port as isolated.
    TENANT = 2  # It holds a policy's rules, or lets a Service's clients in.
    SHARED = 3  # It keeps a direction open for the pods of all namespaces.
    NODE = 4  # It admits a node, and so kubelet's probes.


def priority_of(key: str, wanted: DesiredState) -> Priority:
    if is_membership_group(key, wanted):
        return Priority.SHARED
    if not wanted.joins.to(key):
        return Priority.UNUSED
    if key.startswith(_NODE_KEY):
        return Priority.NODE
    if key.startswith(_DEFAULT_KEY):
        return Priority.SHARED
    return Priority.TENANT if key.startswith(_POLICY_KEY) else Priority.EXTRA


def is_membership_group(key: str, wanted: DesiredState) -> bool:
    """Return True for the groups by which pods that are not isolated admit those that are."""
    return key in (ISOLATED, *KIN_KEYS) and not KIN_KEYS.isdisjoint(wanted.groups)
