"""What a check has found. One that is not OK ends with what to do."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from k8s_neutron.cli.report import Report, Row, counted
from k8s_neutron.runtime.outcome import Problem

OK, WARN, FAIL, SKIP = "ok", "warn", "fail", "skip"


class Finding(NamedTuple):
    result: str
    message: str


Findings = Iterable[Finding]


class Chart:
    def __init__(self) -> None:
        self._rows: list[Row] = []

    def check(self, name: str, look: Callable[[], Findings], lacking: str | None = None) -> bool:
        """Tells whether it has run without a failure. lacking names a check that it needs."""
        found = []
        try:
            if lacking:
                found.append(Finding(SKIP, f"It needs the check {lacking} to pass."))
            for each in () if lacking else look():
                found.append(each)
        except Problem as problem:
            found.append(Finding(FAIL, str(problem)))
        except OSError as error:
            found.append(Finding(FAIL, f"{error.filename}: {error.strerror}. Run this as root."))
        flaws = [each for each in found if each.result != OK]
        self._rows += [{"check": name, **each._asdict()} for each in flaws or found]
        return all(each.result in (OK, WARN) for each in found)

    def report(self) -> Report:
        results = [each["result"] for each in self._rows]
        failures, warnings = results.count(FAIL), results.count(WARN)
        said = f"{counted(failures, 'failure')}, {counted(warnings, 'warning')}."
        return Report({"checks": self._rows}, said, is_good=not failures)
