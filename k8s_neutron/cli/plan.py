"""The plans of adopt-kuryr and uninstall: changes that are shown before they are made.

Every step is safe to repeat, so a second run finishes what an interrupted run began.
"""

import argparse
import itertools
import logging
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from k8s_neutron.cli.cloud_view import Resource
from k8s_neutron.cli.report import Report, Row, printable
from k8s_neutron.runtime.outcome import Outage, Problem

LOG = logging.getLogger(__name__)

ADOPT, DELETE, CHANGE, LEAVE, REFUSE = "adopt", "delete", "change", "leave", "refuse"
_WORKERS = 4


@dataclass(frozen=True)
class PlanStep:
    """One row of a plan. A step without `run` only informs, and changes nothing."""

    action: str
    kind: str
    id: str
    name: str
    note: str = ""
    run: Callable[[], object] | None = None
    is_final: bool = False  # It removes what a second run needs, so any failure cancels it.

    @classmethod
    def on(
        cls,
        action: str,
        resource: Resource,
        note: str = "",
        run: Callable[[], object] | None = None,
    ) -> "PlanStep":
        """Return a step that concerns an OpenStack resource."""
        name = resource.name or ", ".join(resource.addresses)
        return cls(action, resource.kind, resource.id, name, note, run)

    def __str__(self) -> str:
        return printable(" ".join(filter(None, (self.action, self.kind, self.id, self.name))))


def show_or_carry_out(
    steps: Sequence[PlanStep],
    args: argparse.Namespace,
    advice: str,
    last_check: Callable[[], object] = lambda: None,
    is_best_effort: bool = False,
) -> Report:
    """Carry out the plan if --yes is given and no step is refused. Otherwise only report it.

    advice tells the operator what to do afterwards. last_check runs before the first change.
    """
    logging.getLogger("k8s_neutron.cloud").setLevel(logging.WARNING)  # Each step has its own line.
    counts = Counter(step.action for step in steps)
    tally = ", ".join(f"{action} {number}" for action, number in counts.items())
    if counts[REFUSE]:
        return report(steps, "Nothing was changed. First put right what is refused above.")
    if not any(step.run for step in steps):
        return report(steps, "There is nothing to do.")
    if not args.yes:
        return report(steps, f"Plan: {tally}. Nothing was changed. To go ahead, add --yes.")

    is_table = args.format == "table"
    if is_table:
        print(report(steps, "").as_tables(), flush=True)
    last_check()
    carry_out(steps, is_best_effort)
    summary = f"Done: {tally}. {advice}".rstrip()
    return Report({}, summary) if is_table else report(steps, summary)


def report(steps: Sequence[PlanStep], summary: str) -> Report:
    is_refused = any(step.action == REFUSE for step in steps)
    return Report({"steps": [_row(step) for step in steps]}, summary, is_good=not is_refused)


def carry_out(steps: Sequence[PlanStep], is_best_effort: bool) -> None:
    """Run the steps in batches: consecutive steps of one action and kind run in parallel.

    A failure cancels the later batches, unless is_best_effort is set.
    """
    runnable = [step for step in steps if step.run]
    numbers = itertools.count(1)

    def run_step(step: PlanStep) -> Problem | None:
        assert step.run
        try:
            step.run()
        except Problem as problem:
            LOG.warning("[%d/%d] Cannot %s: %s", next(numbers), len(runnable), step, problem)
            if isinstance(problem, Outage):  # The other steps would wait in vain too.
                raise
            return problem
        LOG.info("[%d/%d] %s", next(numbers), len(runnable), step)
        return None

    failures: list[Problem] = []
    with ThreadPoolExecutor(_WORKERS) as workers:
        batches = itertools.groupby(runnable, lambda step: (step.is_final, step.action, step.kind))
        for (is_final, *_), batch in batches:
            if not failures or (is_best_effort and not is_final):
                failures += filter(None, workers.map(run_step, list(batch)))
    if failures:
        count = f"{len(failures)} of {len(runnable)} steps"
        message = f"{count} have failed, the first with: {failures[0]} Then run this again."
        raise Problem("Unfinished", message)


def _row(step: PlanStep) -> Row:
    return {
        "action": step.action,
        "kind": step.kind,
        "id": step.id,
        "name": step.name,
        "note": step.note,
    }
