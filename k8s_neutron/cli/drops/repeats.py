"""Limits the output: a packet's first drop is shown at once, and its repeats as a count. No I/O."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

T = TypeVar("T")

SECONDS_IN_A_PERIOD, MOST_KEYS_IN_A_PERIOD = 10, 100


class RepeatCounter(Generic[T]):
    """Counts by key, and gives out rows with their counts. Each count is given out once."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self.left_out = 0  # These came while there were too many other keys.
        self._clock = clock
        self._period_began = clock()
        self._rows: dict[Hashable, T] = {}
        self._repeats: dict[Hashable, int] = {}
        self._due: list[tuple[T, int]] = []

    def add(self, key: Hashable, make_row: Callable[[], T]) -> None:
        if key in self._rows:
            self._repeats[key] = self._repeats.get(key, 0) + 1
        elif len(self._rows) < MOST_KEYS_IN_A_PERIOD:
            self._rows[key] = make_row()
            self._due.append((self._rows[key], 1))
        else:
            self.left_out += 1

    def take_due(self) -> list[tuple[T, int]]:
        if self._clock() - self._period_began >= SECONDS_IN_A_PERIOD:
            return self.take_all()
        due, self._due = self._due, []
        return due

    def take_all(self) -> list[tuple[T, int]]:
        """End the period. The next drop of each key makes a new row, with the policies of then."""
        due = self._due + [(self._rows[key], count) for key, count in self._repeats.items()]
        self._rows, self._repeats, self._due = {}, {}, []
        self._period_began = self._clock()
        return due
