"""Finds the annotations and labels that have k8s-neutron's prefix but mean nothing on their object.

The module does no I/O. `find_prefixed_keys` is cheap enough to run whenever an object is parsed.
A `KeyCatalog` later tells the unknown keys from the real ones.
"""

import difflib
import heapq
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

PREFIX = "k8s-neutron.io/"
ANNOTATION, LABEL = "annotation", "label"
LOAD_BALANCER_KEY = PREFIX + "load-balancer"
BACKEND_GROUP_KEY, BACKEND_TAG_KEY = PREFIX + "backend-group", PREFIX + "backend-tag"
POLICY_STATUS_KEY = PREFIX + "status.v1"
GROUP_PEER_KEYS = {"ingress": PREFIX + "ingress-from-groups", "egress": PREFIX + "egress-to-groups"}

PrefixedKeys = tuple[tuple[str, str], ...]  # Each is ANNOTATION or LABEL, and the key.

# The API server accepts capitals in an annotation's prefix, and a domain is easily misremembered.
_SIMILAR_PREFIX = re.compile(r"k8s-?neutron(\.[a-z]+)?/", re.IGNORECASE)
_MOST_NAMED = 5
_LONGEST_KEY = 80
_LEAST_SIMILARITY = 0.6


@dataclass(frozen=True, slots=True)
class RealKey:
    """A key that k8s-neutron reads or writes, and the one place where it has a meaning."""

    key: str
    kind: str
    field: str = ANNOTATION
    is_for_users: bool = True  # A key that the controller writes is never suggested.
    only_on: str | None = None  # The name of the one object on which the key counts.


_KEYS_OF_OTHER_KINDS = (
    RealKey(PREFIX + "subnet", "Namespace"),
    RealKey(PREFIX + "project", "Namespace"),
    RealKey(PREFIX + "warm-ports", "Namespace"),
    RealKey(PREFIX + "egress-ip", "Namespace"),
    RealKey(PREFIX + "egress-ip-address", "Namespace", is_for_users=False),
    RealKey(PREFIX + "own-subnets", "Namespace", is_for_users=False),
    RealKey(PREFIX + "peer-group-ids", "Namespace", is_for_users=False),
    RealKey(PREFIX + "offered-external-ips", "Namespace", only_on="kube-system"),
    RealKey(PREFIX + "vif-driver", "Node", LABEL),
    RealKey(LOAD_BALANCER_KEY, "Service"),
    RealKey(BACKEND_GROUP_KEY, "Service"),
    RealKey(BACKEND_TAG_KEY, "Service"),
    *(RealKey(key, "NetworkPolicy") for key in GROUP_PEER_KEYS.values()),
)


def find_prefixed_keys(
    metadata: Mapping[str, Any], except_annotation: str | None = None
) -> PrefixedKeys:
    """Return the keys of an object's annotations and labels whose prefix is PREFIX, or like it."""
    keys = []
    for key in metadata.get("annotations") or ():
        if key != except_annotation and _SIMILAR_PREFIX.match(key):
            keys.append((ANNOTATION, key))
    for key in metadata.get("labels") or ():
        if _SIMILAR_PREFIX.match(key):
            keys.append((LABEL, key))
    return tuple(keys)


class KeyCatalog:
    """The real keys of every kind. The pod handler supplies those of pods."""

    def __init__(self, pod_keys: Iterable[RealKey]) -> None:
        real_keys = [*pod_keys, *_KEYS_OF_OTHER_KINDS]
        self._by_place = {(real.kind, real.field, real.key): real for real in real_keys}
        self._suggestions = {
            real.key.removeprefix(PREFIX): real
            for real in real_keys
            if real.is_for_users and real.key.startswith(PREFIX)
        }
        # The search for the nearest key is slow, and all replicas of a workload have the same keys.
        self._cached_sentence = lru_cache(maxsize=1024)(self._sentence)

    def describe_unknown(self, kind: str, object_name: str, keys: PrefixedKeys) -> str | None:
        """Return a message about the object's first few unknown keys, or None if it has none."""
        unknown = [
            (field, key) for field, key in keys if not self._is_real(kind, object_name, field, key)
        ]
        if not unknown:
            return None
        named = heapq.nsmallest(_MOST_NAMED, unknown)
        sentences = [self._cached_sentence(kind, field, key) for field, key in named]
        if len(unknown) > len(named):
            sentences.append(f"Unknown keys that are not named here: {len(unknown) - len(named)}.")
        return " ".join(sentences)

    def _is_real(self, kind: str, object_name: str, field: str, key: str) -> bool:
        real = self._by_place.get((kind, field, key))
        return real is not None and real.only_on in (None, object_name)

    def _sentence(self, kind: str, field: str, key: str) -> str:
        ignored = f"The {field} {key[:_LONGEST_KEY]} is ignored"
        nearest = self._nearest(key)
        if nearest is None:
            names = [
                name
                for name, real in self._suggestions.items()
                if real.kind == kind and not real.only_on
            ]
            if not names:
                return f"{ignored}: no {kind} takes a key with this prefix."
            return f"{ignored}: a {kind} takes only {', '.join(names)}."
        if (nearest.kind, nearest.field) == (kind, field) and not nearest.only_on:
            return f"{ignored}. Did you mean {nearest.key}?"
        place = f"a {nearest.kind}'s {nearest.field}s"
        if nearest.only_on:
            place = f"the {nearest.field}s of the {nearest.kind} {nearest.only_on}"
        if nearest.key == key:
            return f"{ignored} here: it belongs among {place}."
        return f"{ignored}. Did you mean {nearest.key}, among {place}?"

    def _nearest(self, key: str) -> RealKey | None:
        name = key.partition("/")[2][:_LONGEST_KEY].lower()
        matches = difflib.get_close_matches(name, self._suggestions, n=1, cutoff=_LEAST_SIMILARITY)
        return self._suggestions[matches[0]] if matches else None
