"""Runs doctor's checks and collects their findings. A warning or a failure says what to do."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from k8s_neutron.cli.report import Report, Row, counted
from k8s_neutron.runtime.outcome import Problem

OK, WARN, FAIL, SKIP = "ok", "warn", "fail", "skip"


class Finding(NamedTuple):
    """One thing that a check has found. The field names are JSON keys."""

    result: str
    message: str


Findings = Iterable[Finding]


class Checklist:
    """Collects the findings of the checks.

    A check's OK finding is shown only if it has no other, so a check may always end with one.
    """

    def __init__(self) -> None:
        self._rows: list[Row] = []

    def check(
        self, name: str, run: Callable[[], Findings], failed_check: str | None = None
    ) -> bool:
        """Run a check, and return True unless it has failed or was skipped.

        If failed_check names an earlier check that this one depends on, this one is skipped.
        """
        if failed_check:
            findings = [Finding(SKIP, f"This check needs the check {failed_check} to pass.")]
        else:
            findings = _collect(run)
        shown = [finding for finding in findings if finding.result != OK] or findings
        self._rows += [{"check": name, **finding._asdict()} for finding in shown]
        return all(finding.result in (OK, WARN) for finding in findings)

    def report(self) -> Report:
        results = [row["result"] for row in self._rows]
        failures, warnings = results.count(FAIL), results.count(WARN)
        summary = f"{counted(failures, 'failure')}, {counted(warnings, 'warning')}."
        return Report({"checks": self._rows}, summary, is_good=not failures)


def _collect(run: Callable[[], Findings]) -> list[Finding]:
    """Return a check's findings. An error becomes one more, after those that came before it."""
    findings = []
    try:
        for finding in run():
            findings.append(finding)
    except Problem as problem:
        findings.append(Finding(FAIL, str(problem)))
    except OSError as error:
        findings.append(Finding(FAIL, f"{error.filename}: {error.strerror}. Run this as root."))
    return findings
