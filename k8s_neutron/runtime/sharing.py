"""Lets equal values be one object, since thousands of pods and ports repeat the same few."""

from collections.abc import Hashable, Mapping
from functools import lru_cache
from typing import TypeVar, cast

T = TypeVar("T", bound=Hashable)
V = TypeVar("V", bound=Hashable)

_LARGEST_MAPPING = 64  # A tenant's huge one is not to outlive its object.


def shared(value: T) -> T:
    """Return an equal value that was passed here lately, or else this one.

    It is for values that repeat. Unique ones, such as a port's id, only push the others out.
    """
    return cast(T, _recent(value))


def shared_mapping(mapping: Mapping[T, V]) -> Mapping[T, V]:
    """Return an equal mapping that was passed here just before, such as a sibling pod's labels."""
    if len(mapping) > _LARGEST_MAPPING:
        return mapping
    return cast(Mapping[T, V], _recent_mapping(*mapping.items()))


@lru_cache(maxsize=256)
def _recent_mapping(*items: tuple[Hashable, Hashable]) -> Mapping[Hashable, Hashable]:
    return dict(items)


# sys.intern takes only strings, and Python 3.12 never frees them.
@lru_cache(maxsize=2**16, typed=True)
def _recent(value: Hashable) -> Hashable:
    return value
