"""The tags that say whose name a floating IP with our mark has served, and when it expires.

The mark names an owner by its UID, which tells nothing once that object is gone. These tags let the
address return to a successor of the same name. docs/formats.md defines them.
"""

import hashlib
import re
from dataclasses import dataclass

_PREFIX = "k8s-neutron-v1-"
_TAG = re.compile(f"{_PREFIX}(namespace|service|ingress|expires)=(.+)")
_SECONDS = re.compile(r"[0-9]{1,11}")
_LONGEST_NAME = 200  # A tag has at most 255 characters, and the name of an Ingress up to 253.


@dataclass(frozen=True)
class OwnerName:
    """The Service or Ingress that a floating IP serves, or has served last."""

    kind: str  # "service" or "ingress"
    namespace: str
    name: str

    @classmethod
    def of(cls, kind: str, namespace: str, name: str) -> "OwnerName":
        """Return the name as the tags hold it. A very long one ends in its hash."""
        if len(name) > _LONGEST_NAME:
            digest = hashlib.sha256(name.encode()).hexdigest()[:32]
            name = f"{name[: _LONGEST_NAME - len(digest) - 1]}_{digest}"
        return cls(kind, namespace, name)

    def __str__(self) -> str:
        return f"{self.kind}/{self.namespace}/{self.name}"


def namespace_tag(namespace: str) -> str:
    return f"{_PREFIX}namespace={namespace}"


def read_owner_name(tags: frozenset[str]) -> OwnerName | None:
    values = _values(tags)
    for kind in ("service", "ingress"):
        if kind in values and "namespace" in values:
            return OwnerName(kind, values["namespace"], values[kind])
    return None


def read_expiry(tags: frozenset[str]) -> int | None:
    """Return when the floating IP is to be deleted, in seconds since 1970."""
    text = _values(tags).get("expires", "")
    return int(text) if _SECONDS.fullmatch(text) else None


def rewrite(tags: frozenset[str], owner: OwnerName | None, expiry: int | None) -> frozenset[str]:
    """Return the tags with this owner and expiry in place of the earlier ones."""
    result = {tag for tag in tags if not _TAG.fullmatch(tag)}
    if owner:
        result |= {namespace_tag(owner.namespace), f"{_PREFIX}{owner.kind}={owner.name}"}
    if expiry is not None:
        result.add(f"{_PREFIX}expires={expiry}")
    return frozenset(result)


def _values(tags: frozenset[str]) -> dict[str, str]:
    matches = (_TAG.fullmatch(tag) for tag in sorted(tags))
    return {match[1]: match[2] for match in matches if match}
