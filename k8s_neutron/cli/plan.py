"""Changes that are shown before they are made. Any of them may be made again."""

import itertools
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from k8s_neutron.cli.cloud_view import Resource
from k8s_neutron.cli.report import Report, printable
from k8s_neutron.runtime.outcome import Outage, Problem

LOG = logging.getLogger(__name__)

ADOPT, DELETE, CHANGE, LEAVE, REFUSE = "adopt", "delete", "change", "leave", "refuse"
_AT_ONCE = 4


@dataclass(frozen=True)
class PlanStep:
    action: str
    kind: str
    id: str
    name: str
    note: str = ""
    run: Callable[[], object] | None = None

    @classmethod
    def on(
        cls, action: str, found: Resource, note: str = "", run: Callable[[], object] | None = None
    ) -> "PlanStep":
        name = found.name or ", ".join(found.addresses)
        return cls(action, found.kind, found.id, name, note, run)

    def __str__(self) -> str:
        return printable(" ".join(filter(None, (self.action, self.kind, self.id, self.name))))


def report(steps: Sequence[PlanStep], summary: str) -> Report:
    rows = [
        {"action": e.action, "kind": e.kind, "id": e.id, "name": e.name, "note": e.note}
        for e in steps
    ]
    return Report({"steps": rows}, summary, is_good=all(e.action != REFUSE for e in steps))


def carry_out(steps: Sequence[PlanStep], is_best_effort: bool) -> None:
    """Neighbours of one kind go side by side. Unless it is best effort, a failure ends the rest."""
    due, numbers = [each for each in steps if each.run], itertools.count(1)

    def take(step: PlanStep) -> Problem | None:
        assert step.run
        try:
            step.run()
        except Problem as problem:
            LOG.warning("[%d/%d] Cannot %s: %s", next(numbers), len(due), step, problem)
            if isinstance(problem, Outage):  # The others would only wait in vain, too.
                raise
            return problem
        LOG.info("[%d/%d] %s", next(numbers), len(due), step)
        return None

    failures: list[Problem] = []
    with ThreadPoolExecutor(_AT_ONCE) as workers:
        for _, alike in itertools.groupby(due, key=lambda each: (each.action, each.kind)):
            if is_best_effort or not failures:
                failures += filter(None, workers.map(take, list(alike)))
    if failures:
        said = f"{len(failures)} of {len(due)} steps have failed, the first with: {failures[0]}"
        raise Problem("Unfinished", f"{said} Then run this again.")
