"""Lets equal values be one object, since thousands of pods and ports repeat the same few."""

from collections.abc import Hashable
from functools import lru_cache
from typing import TypeVar, cast

T = TypeVar("T", bound=Hashable)


def shared(value: T) -> T:
    """Return an equal value that was passed here lately, or else this one.

    It is for values that repeat. Unique ones, such as a port's id, only push the others out.
    """
    return cast(T, _recent(value))


# sys.intern takes only strings, and Python 3.12 never frees them.
@lru_cache(maxsize=2**16, typed=True)
def _recent(value: Hashable) -> Hashable:
    return value
