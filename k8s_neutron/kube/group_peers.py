"""The annotations with which a NetworkPolicy names the members of security groups as peers.

They add rules of their own, and only in a direction that the spec isolates. So the policy allows
less on a network that ignores them, and never more.
"""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from k8s_neutron.kube.annotation_keys import GROUP_PEER_KEYS

_MOST_ENTRIES = 50
_LONGEST_VALUE = 4096
_ENTRY = re.compile(
    r"(?P<group>[^:]+?)"
    r"(:(?P<first>[0-9]{1,5})(-(?P<last>[0-9]{1,5}))?(/(?P<protocol>(?ai:tcp|udp|sctp)))?)?"
)
_FORMS = "Write GROUP, GROUP:5432, GROUP:53/UDP or GROUP:8000-8099, with commas between entries."


class GroupPeer(NamedTuple):
    """One entry: the name or id of a security group, and a range of ports or all traffic."""

    direction: str
    group: str
    protocol: str | None = None
    first: int | None = None
    last: int | None = None


def parse(
    annotations: Mapping[str, str], directions: Collection[str]
) -> tuple[tuple[GroupPeer, ...], str | None]:
    """Return the valid entries, and a message about the first fault, which costs no other entry."""
    peers, faults = [], []
    for direction, key in GROUP_PEER_KEYS.items():
        if key not in annotations:
            continue
        try:
            entries = _entries(annotations[key], direction, directions)
        except ValueError as error:
            faults.append(f"{key} {error}")
            continue
        for entry in entries:
            if peer := _peer(direction, entry):
                peers.append(peer)
            else:
                faults.append(f"{key} has {entry[:60]!r}, which is not valid. {_FORMS}")
    return tuple(dict.fromkeys(peers)), next(iter(faults), None)


def _entries(value: str, direction: str, directions: Collection[str]) -> list[str]:
    if direction not in directions:
        raise ValueError(f"has no effect. Add {direction.title()} to the policy's policyTypes.")
    if len(value) > _LONGEST_VALUE:
        raise ValueError(f"has over {_LONGEST_VALUE} characters. Split the policy.")
    entries = [entry for part in re.split(r"[,\n]", value) if (entry := part.strip())]
    if len(entries) > _MOST_ENTRIES:
        raise ValueError(f"has over {_MOST_ENTRIES} entries. Split the policy.")
    return entries


def _peer(direction: str, entry: str) -> GroupPeer | None:
    if (match := _ENTRY.fullmatch(entry)) is None:
        return None
    if not match["first"]:
        return GroupPeer(direction, match["group"])
    protocol = (match["protocol"] or "tcp").lower()
    first, last = int(match["first"]), int(match["last"] or match["first"])
    if (first, last) == (1, 65535):  # Neutron shows this range as none.
        return GroupPeer(direction, match["group"], protocol)
    is_valid = 1 <= first <= last <= 65535
    return GroupPeer(direction, match["group"], protocol, first, last) if is_valid else None
