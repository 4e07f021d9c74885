"""Keeps each key's last result of a pure function, so that a resync does not compute it again."""

from collections.abc import Callable
from typing import Generic, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class Memo(Generic[P, T]):
    """Calls a function only if its arguments differ from those of the key's last call.

    Calls for one key must not overlap, and nobody may change an argument or a result.
    """

    def __init__(self, function: Callable[P, T]) -> None:
        self._function = function
        self._last: dict[str, tuple[object, T]] = {}  # The arguments and the result, by key.

    def call(self, key: str, /, *args: P.args, **kwargs: P.kwargs) -> T:
        arguments = (args, kwargs)
        last = self._last.get(key)
        result = last[1] if last and last[0] == arguments else self._function(*args, **kwargs)
        self._last[key] = arguments, result
        return result

    def forget(self, key: str) -> None:
        self._last.pop(key, None)
