"""A many-to-many relation with an index in each direction."""

from collections.abc import Hashable, Iterable
from collections.abc import Set as AbstractSet
from typing import Generic, TypeVar

L = TypeVar("L", bound=Hashable)
R = TypeVar("R", bound=Hashable)


class Relation(Generic[L, R]):
    """Pairs of a left and a right value. A declaration says what they are: "From pods to groups".

    In that example, of(pod) gives the groups of a pod, and to(group) the pods that have a group.
    """

    def __init__(self) -> None:
        self._forward: dict[L, frozenset[R]] = {}
        self._backward: dict[R, set[L]] = {}

    def of(self, left: L) -> frozenset[R]:
        return self._forward.get(left, frozenset())

    def to(self, right: R) -> AbstractSet[L]:
        """Return the left values that lead to this one. Copy the result before calling put."""
        return self._backward.get(right, frozenset())

    def lefts(self) -> AbstractSet[L]:
        return self._forward.keys()

    def rights(self) -> AbstractSet[R]:
        return self._backward.keys()

    def put(self, left: L, rights: Iterable[R]) -> frozenset[R]:
        """Replace all right values of a left one, and return those that have come or gone."""
        before, now = self._forward.pop(left, frozenset()), frozenset(rights)
        if now:
            self._forward[left] = now
        for right in now - before:
            self._backward.setdefault(right, set()).add(left)
        for right in before - now:
            self._backward[right].remove(left)
            if not self._backward[right]:
                del self._backward[right]
        return before ^ now
