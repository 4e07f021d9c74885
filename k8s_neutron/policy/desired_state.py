"""The compiler's output, with the keys of all that has changed in it."""

from collections.abc import Set as AbstractSet

from k8s_neutron.cloud.neutron.policy_groups import Entry
from k8s_neutron.policy.model import POD_KEY, DesiredAddressGroup, DesiredPort, DesiredSecurityGroup
from k8s_neutron.policy.relation import Relation

Changes = dict[str, set[str] | None]  # By key, the CIDRs concerned. None stands for everything.


class DesiredState:
    def __init__(self) -> None:
        self.security_groups: dict[str, DesiredSecurityGroup] = {}
        self.address_groups: dict[str, DesiredAddressGroup] = {}
        self.ports: dict[str, DesiredPort] = {}  # By the pod's identity.
        self.remotes: Relation[str, str] = Relation()  # From groups to sets.
        self.attached: Relation[str, str] = Relation()  # From pods to groups.
        self.changes: Changes = {}

    def entries(self, key: str) -> AbstractSet[Entry] | None:
        """None if the group or set is not wanted."""
        if key in self.security_groups:
            return self.security_groups[key].rules
        return self.address_groups[key].cidrs if key in self.address_groups else None

    def name_of(self, key: str) -> str:
        return (self.security_groups.get(key) or self.address_groups[key]).name

    def touch(self, key: str, cidrs: set[str]) -> None:
        """A set of peers is a view, and has changed by itself."""
        if (
            key in self.address_groups
            and (known := self.changes.setdefault(key, set())) is not None
        ):
            known |= cidrs

    def put_group(self, key: str, group: DesiredSecurityGroup | None) -> None:
        before = self.security_groups.pop(key, None)
        if group:
            self.security_groups[key] = group
        if (before and before.rules) != (group and group.rules):
            self.changes[key] = None
        sets = group.address_groups if group else {}
        for set_key, members in sets.items():
            known = self.address_groups.get(set_key)
            # A view may have every pod, and comparing it with itself would read them all.
            if known is None or (known is not members and known.cidrs != members.cidrs):
                self.changes[set_key] = None
            self.address_groups[set_key] = members
        for set_key in self.remotes.put(key, sets):
            if not self.remotes.to(set_key):
                del self.address_groups[set_key]
                self.changes[set_key] = None

    def attach(self, identity: str, desired_port: DesiredPort | None) -> None:
        if self.ports.pop(identity, None) != desired_port:
            self.changes[POD_KEY + identity] = None
        if desired_port:
            self.ports[identity] = desired_port
        self.attached.put(identity, desired_port.groups if desired_port else ())
