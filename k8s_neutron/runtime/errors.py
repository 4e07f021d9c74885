"""Work on several things, of which one that fails must not stop the rest."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from k8s_neutron.runtime.outcome import Outcome, Problem

T = TypeVar("T")


def try_all(jobs: Iterable[Callable[[], object]]) -> None:
    """Run every job, and then raise the first failure."""
    failures: list[Exception] = []
    for job in jobs:
        try:
            job()
        except (Problem, OSError) as failure:
            failures.append(failure)
    if failures:
        raise failures[0]


class ErrorCollector:
    """Runs the steps of a reconcile, and keeps their failures instead of stopping at the first."""

    def __init__(self) -> None:
        self.problems: list[Problem] = []
        self.last_has_failed = False

    def take(self, step: Callable[[], T]) -> T | None:
        """Run a step and return its result. If it raises a Problem, keep that and return None."""
        self.last_has_failed = False
        try:
            return step()
        except Problem as problem:
            self.problems.append(problem)
            self.last_has_failed = True
            return None

    def finish(self, outcome: Outcome) -> Outcome:
        """Raise the first failure, unless a requeue brings the key back before a retry would."""
        if self.problems and outcome is None:
            raise self.problems[0]
        return outcome
