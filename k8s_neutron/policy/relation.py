"""A many-to-many relation with an index in each direction."""

from collections.abc import Hashable, Iterable
from collections.abc import Set as AbstractSet
from typing import Generic, TypeVar

from k8s_neutron.runtime.sharing import shared

L = TypeVar("L", bound=Hashable)
R = TypeVar("R", bound=Hashable)

# Most relations have an entry for each pod, and a set takes four times the memory of a short tuple.
_MOST_RIGHTS_IN_A_TUPLE, _MOST_LEFTS_IN_A_TUPLE = 8, 64


class Relation(Generic[L, R]):
    """Pairs of a left and a right value. A declaration says what they are: "From pods to groups".

    In that example, of(pod) gives the groups of a pod, and to(group) the pods that have a group.
    """

    def __init__(self, *, repeats: bool = False) -> None:
        """repeats says that many left values have the same right ones, which are to be shared."""
        self._repeats = repeats
        self._forward: dict[L, tuple[R, ...] | frozenset[R]] = {}
        self._backward: dict[R, tuple[L, ...] | set[L]] = {}

    def of(self, left: L) -> frozenset[R]:
        return frozenset(self._forward.get(left, ()))

    def to(self, right: R) -> AbstractSet[L]:
        """Return the left values that lead to this one. Copy the result before calling put."""
        lefts = self._backward.get(right, ())
        return lefts if isinstance(lefts, set) else frozenset(lefts)

    def lefts(self) -> AbstractSet[L]:
        return self._forward.keys()

    def rights(self) -> AbstractSet[R]:
        return self._backward.keys()

    def put(self, left: L, rights: Iterable[R]) -> frozenset[R]:
        """Replace all right values of a left one, and return those that have come or gone."""
        before, now = self.of(left), frozenset(rights)
        if not now:
            self._forward.pop(left, None)
        elif len(now) > _MOST_RIGHTS_IN_A_TUPLE:
            self._forward[left] = now
        else:
            self._forward[left] = shared(tuple(now)) if self._repeats else tuple(now)
        for right in now - before:
            lefts = self._backward.get(right, ())
            if isinstance(lefts, set):
                lefts.add(left)
            elif len(lefts) < _MOST_LEFTS_IN_A_TUPLE:
                self._backward[right] = (*lefts, left)
            else:
                self._backward[right] = {*lefts, left}
        for right in before - now:
            lefts = self._backward[right]
            if len(lefts) == 1:
                del self._backward[right]
            elif isinstance(lefts, set):
                lefts.remove(left)
            else:
                self._backward[right] = tuple(other for other in lefts if other != left)
        return before ^ now
