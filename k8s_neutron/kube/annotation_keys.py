"""Finds the annotations and labels that have our prefix but mean nothing on their object.

The module does no I/O. `find_unknown_keys` is cheap enough to run whenever an object is parsed.
`describe_unknown_keys` searches for the nearest real keys, so call it only to write the Event.
"""

import difflib
import heapq
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

PREFIX = "k8s-neutron.io/"
ANNOTATION, LABEL = "annotation", "label"

# The API server accepts capitals in an annotation's prefix, and a domain is easily misremembered.
_OUR_PREFIX = re.compile(r"k8s-?neutron(\.[a-z]+)?/", re.IGNORECASE)
_MOST_NAMED = 5
_LONGEST_KEY = 80
_LEAST_SIMILARITY = 0.6


@dataclass(frozen=True, slots=True)
class _RealKey:
    """A key that the product reads or writes, and the one place where it has a meaning."""

    name: str  # The part after the prefix.
    kind: str
    field: str = ANNOTATION
    is_for_users: bool = True  # A key that the controller writes is never suggested.
    only_on: str | None = None  # The name of the one object on which it counts.


_REAL_KEYS = (
    _RealKey("ip", "Pod"),
    _RealKey("keep-address", "Pod"),
    _RealKey("floating-ip", "Pod"),
    _RealKey("security-groups", "Pod"),
    _RealKey("floating-ip-address", "Pod", is_for_users=False),
    _RealKey("vif", "Pod", is_for_users=False),
    _RealKey("subnet", "Namespace"),
    _RealKey("warm-ports", "Namespace"),
    _RealKey("offered-external-ips", "Namespace", only_on="kube-system"),
    _RealKey("vif-driver", "Node", LABEL),
)
_KNOWN = {(real.kind, real.field, PREFIX + real.name): real for real in _REAL_KEYS}
_FOR_USERS = {real.name: real for real in _REAL_KEYS if real.is_for_users}


@dataclass(frozen=True, slots=True)
class UnknownKeys:
    """The first few unknown keys of one object, and how many the object has in all."""

    kind: str
    first: tuple[tuple[str, str], ...]  # Each is ANNOTATION or LABEL, and the key.
    count: int


def find_unknown_keys(kind: str, metadata: Mapping[str, Any]) -> UnknownKeys | None:
    """Return the unknown keys in the metadata of an object of this kind, or None if it has none."""
    unknown = [
        (field, key)
        for field in (ANNOTATION, LABEL)
        for key in metadata.get(f"{field}s") or ()
        if _OUR_PREFIX.match(key) and not _is_known(kind, metadata.get("name"), field, key)
    ]
    if not unknown:
        return None
    return UnknownKeys(kind, tuple(heapq.nsmallest(_MOST_NAMED, unknown)), len(unknown))


@lru_cache(maxsize=256)  # All replicas of a workload have the same keys.
def describe_unknown_keys(unknown: UnknownKeys) -> str:
    """Return the message of the Event, whose reason is AnnotationUnknown."""
    sentences = [_describe(unknown.kind, field, key) for field, key in unknown.first]
    if unnamed := unknown.count - len(unknown.first):
        sentences.append(f"Unknown keys that are not named here: {unnamed}.")
    return " ".join(sentences)


def _is_known(kind: str, object_name: str | None, field: str, key: str) -> bool:
    real = _KNOWN.get((kind, field, key))
    return real is not None and real.only_on in (None, object_name)


def _describe(kind: str, field: str, key: str) -> str:
    ignored = f"The {field} {key[:_LONGEST_KEY]} is ignored"
    real = _nearest_real_key(key)
    if real is None:
        names = [
            real.name for real in _FOR_USERS.values() if real.kind == kind and not real.only_on
        ]
        if not names:
            return f"{ignored}: no {kind} takes a key with this prefix."
        return f"{ignored}: a {kind} takes only {', '.join(names)}."
    nearest = PREFIX + real.name
    if (real.kind, real.field) == (kind, field) and not real.only_on:
        return f"{ignored}. Did you mean {nearest}?"
    place = f"a {real.kind}'s {real.field}s"
    if real.only_on:
        place = f"the {real.field}s of the {real.kind} {real.only_on}"
    if nearest == key:
        return f"{ignored} here: it belongs among {place}."
    return f"{ignored}. Did you mean {nearest}, among {place}?"


def _nearest_real_key(key: str) -> _RealKey | None:
    name = key.partition("/")[2][:_LONGEST_KEY].lower()
    matches = difflib.get_close_matches(name, _FOR_USERS, n=1, cutoff=_LEAST_SIMILARITY)
    return _FOR_USERS[matches[0]] if matches else None
