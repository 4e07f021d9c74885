"""The compiler's output, with the keys of all that has changed in it."""

from collections.abc import Set as AbstractSet

from k8s_neutron.cloud.neutron.policy_groups import Entry
from k8s_neutron.cloud.owner_keys import names_project, owner_in
from k8s_neutron.policy.model import POD_KEY, DesiredAddressGroup, DesiredPort, DesiredSecurityGroup
from k8s_neutron.policy.relation import Relation

Changes = dict[str, set[str] | None]  # By key, the CIDRs concerned. None stands for everything.


class DesiredState:
    """The security groups, address groups and ports' groups that Neutron is to have."""

    def __init__(self) -> None:
        self.security_groups: dict[str, DesiredSecurityGroup] = {}
        self.address_groups: dict[str, DesiredAddressGroup] = {}
        self.ports: dict[str, DesiredPort] = {}  # By the pod's identity.
        # From security groups to the address groups that their rules name.
        self.remotes: Relation[str, str] = Relation()
        self.attached: Relation[str, str] = Relation()  # From pods to security groups.
        self._changes: Changes = {}
        # From the address groups in tenant projects to the key that they would have without one.
        self._copy_of: Relation[str, str] = Relation()

    def entries(self, key: str) -> AbstractSet[Entry] | None:
        """Return a group's rules or CIDRs, or None if the group is not desired."""
        if key in self.security_groups:
            return self.security_groups[key].rules
        return self.address_groups[key].cidrs if key in self.address_groups else None

    def name_of(self, key: str) -> str:
        return (self.security_groups.get(key) or self.address_groups[key]).name

    def take_changes(self) -> Changes:
        """Return what has changed since the last call."""
        changes, self._changes = self._changes, {}
        return changes

    def record_changed_cidrs(self, key: str, cidrs: set[str]) -> None:
        """Record a change to an address group of peers, which is a live view of their addresses."""
        for each in self.address_groups.keys() & {key, *self._copy_of.to(key)}:
            known = self._changes.setdefault(each, set())
            if known is not None:
                known |= cidrs

    def put_group(self, key: str, group: DesiredSecurityGroup | None) -> None:
        """Set or remove a security group, and with it the address groups that it names."""
        before = self.security_groups.pop(key, None)
        if group:
            self.security_groups[key] = group
        if (before and before.rules) != (group and group.rules):
            self._changes[key] = None
        address_groups = group.address_groups if group else {}
        for remote, members in address_groups.items():
            known = self.address_groups.get(remote)
            # A view may have every pod, and comparing it with itself would read them all.
            if known is None or (known is not members and known.cidrs != members.cidrs):
                self._changes[remote] = None
            self.address_groups[remote] = members
            if names_project(remote):
                self._copy_of.put(remote, [owner_in(remote)])
        for remote in self.remotes.put(key, address_groups):
            if not self.remotes.to(remote):
                del self.address_groups[remote]
                self._copy_of.put(remote, ())
                self._changes[remote] = None

    def attach(self, identity: str, desired_port: DesiredPort | None) -> None:
        if self.ports.pop(identity, None) != desired_port:
            self._changes[POD_KEY + identity] = None
        if desired_port:
            self.ports[identity] = desired_port
        self.attached.put(identity, desired_port.groups if desired_port else ())
