"""The compiler's output, with the keys of all that has changed in it."""

from collections.abc import Set as AbstractSet

from k8s_neutron.cloud.neutron.policy_groups import Entry
from k8s_neutron.policy.links import Links
from k8s_neutron.policy.model import POD_KEY, AddressSet, Attachment, Group

Changes = dict[str, set[str] | None]  # By key, the CIDRs concerned. None stands for everything.


class DesiredState:
    def __init__(self) -> None:
        self.groups: dict[str, Group] = {}
        self.sets: dict[str, AddressSet] = {}
        self.attachments: dict[str, Attachment] = {}  # By the pod's identity.
        self.uses: Links[str, str] = Links()  # From groups to sets.
        self.joins: Links[str, str] = Links()  # From pods to groups.
        self.changed: Changes = {}

    def entries(self, key: str) -> AbstractSet[Entry] | None:
        """None if the group or set is not wanted."""
        if key in self.groups:
            return self.groups[key].rules
        return self.sets[key].cidrs if key in self.sets else None

    def touch(self, key: str, cidrs: set[str]) -> None:
        """A set of peers is a view, and has changed by itself."""
        if key in self.sets and (known := self.changed.setdefault(key, set())) is not None:
            known |= cidrs

    def put_group(self, key: str, group: Group | None) -> None:
        before = self.groups.pop(key, None)
        if group:
            self.groups[key] = group
        if (before and before.rules) != (group and group.rules):
            self.changed[key] = None
        sets = group.sets if group else {}
        for set_key, members in sets.items():
            known = self.sets.get(set_key)
            # A view may have every pod, and comparing it with itself would read them all.
            if known is None or (known is not members and known.cidrs != members.cidrs):
                self.changed[set_key] = None
            self.sets[set_key] = members
        for set_key in self.uses.put(key, sets):
            if not self.uses.to(set_key):
                del self.sets[set_key]
                self.changed[set_key] = None

    def attach(self, identity: str, attachment: Attachment | None) -> None:
        if self.attachments.pop(identity, None) != attachment:
            self.changed[POD_KEY + identity] = None
        if attachment:
            self.attachments[identity] = attachment
        self.joins.put(identity, attachment.groups if attachment else ())
