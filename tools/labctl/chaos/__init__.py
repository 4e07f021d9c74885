"""Churn and random faults on the lab. docs/reliability.md has the method and the figures."""

import contextlib
import random
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from .. import ovn, process, product
from ..rest import neutron
from ..shell import LabError, step
from . import audit, stage
from .administrator import Administrator
from .churn import Churn
from .faults import OURS, Faults
from .probes import Probes

_SECONDS_TO_CONVERGE = 600  # Neutron repairs what its own crash has left every 5 minutes.


@dataclass
class Report:
    """The figures of one run, and the problems that make it a failure."""

    figures: dict[str, object] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        lines = [f"{name}: {value}" for name, value in self.figures.items()]
        return "\n".join([*lines, *(f"PROBLEM: {problem}" for problem in self.problems)])


def run(seed: int, count: int, targets: Sequence[str]) -> Report:
    """The seed decides the faults and the churn, though not how they interleave."""
    report, administrator = Report({"seed": seed}), Administrator()
    logs = {name: _log(name) for name in OURS}
    kept_before = stage.kept_floating_ips()
    with stage.more_quota(), ovn.without_flow_cache(), _with_standby():
        with Probes(stage.build()) as probes:
            churn, faults = Churn(random.Random(seed)), Faults(random.Random(seed), targets)
            with churn.running(), administrator.on_call():
                faults.inflict(count)
            step("The faults are over. Waiting until the cloud matches the cluster")
            report.figures["seconds to converge"] = _converge(report, faults, administrator)
        step("Deleting everything")
        stage.clear()
        report.figures["seconds to clean up"] = _converge(report, faults, administrator)
    kept = stage.kept_floating_ips() - kept_before
    for floating_ip in kept:
        neutron.call("DELETE", f"floatingips/{floating_ip}")
    lost = [loss for loss in probes.lost if not faults.excuses(loss)]
    report.figures |= {
        "faults": f"{faults.done.total()} {dict(sorted(faults.done.items()))}",
        "changes to the cluster": churn.changes,
        "allowed connections": probes.allowed,
        "lost while OVS was down": len(probes.lost) - len(lost),
        "lost otherwise": len(lost),
        "forbidden packets sent": probes.forbidden,
        "forbidden packets that arrived": len(probes.intruders),
        "floating IPs that were kept for a day": len(kept),
        "load balancers that Octavia's crash left in PENDING": len(administrator.failed),
    }
    report.problems += [f"lost at {moment}" for moment in Counter(map(faults.moment, lost)).items()]
    report.problems += [f"{intruder} got in" for intruder in sorted(set(probes.intruders))]
    report.problems += [*probes.problems, *sorted(churn.duplicates), *faults.deaths]
    report.problems += [
        f"{name} has a traceback" for name in OURS if "Traceback" in _log(name)[len(logs[name]) :]
    ]
    return report


@contextlib.contextmanager
def _with_standby() -> Iterator[None]:
    product.STANDBY.start()
    try:
        yield
    finally:
        process.stop(product.STANDBY.name)


def _converge(report: Report, faults: Faults, administrator: Administrator) -> int:
    began = told_at = time.monotonic()
    while True:
        faults.supervise()
        try:
            administrator.answer_events()
            problems = audit.problems()
        except LabError as error:
            problems = [str(error)]
        if not problems or time.monotonic() - began > _SECONDS_TO_CONVERGE:
            report.problems += problems
            return round(time.monotonic() - began)
        if time.monotonic() - told_at > 30:
            told_at = time.monotonic()
            step(f"Not yet: {'; '.join(problems[:3])}")
        time.sleep(1)


def _log(name: str) -> str:
    file = process.log_file(name)
    return file.read_text(errors="replace") if file.exists() else ""
