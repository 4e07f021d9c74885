"""Work on several things, of which one that fails must not stop the rest."""

from collections.abc import Callable, Iterable

from k8s_neutron.runtime.outcome import Problem


def try_all(jobs: Iterable[Callable[[], object]]) -> None:
    """Raises the first failure, once every job has had its turn."""
    failures: list[Exception] = []
    for job in jobs:
        try:
            job()
        except (Problem, OSError) as failure:
            failures.append(failure)
    if failures:
        raise failures[0]
