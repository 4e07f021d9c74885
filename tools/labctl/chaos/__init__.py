"""Churn and random faults on the lab. docs/reliability.md has the method and the figures."""

import contextlib
import random
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from .. import process, product
from ..rest import neutron
from ..shell import LabError, step
from . import audit, stage
from .administrator import Administrator
from .churn import Churn
from .faults import OURS, Faults
from .moves import Move, Moves
from .probes import Probes

_SECONDS_TO_CONVERGE = 600  # Neutron repairs what its own crash has left every 5 minutes.
_SECONDS_TO_FOLLOW = 5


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
    with stage.more_quota(), _with_standby():
        built = stage.build()
        moves, churn = Moves(built), Churn(random.Random(seed))
        faults = Faults(random.Random(seed), targets, [moves.client, built.stranger])
        with Probes(built) as probes:
            with moves.running(), churn.running(), administrator.on_call():
                faults.inflict(count)
            step("The faults are over. Waiting until the cloud matches the cluster")
            report.figures["seconds to converge"] = _converge(report, faults, administrator)
        step("Deleting everything")
        stage.clear()
        report.figures["seconds to clean up"] = _converge(report, faults, administrator)
    kept = stage.kept_floating_ips() - kept_before
    for floating_ip in kept:
        neutron.call("DELETE", f"floatingips/{floating_ip}")
    lost = [loss for loss in probes.lost if not faults.excuses(loss.began)]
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
    _judge_moves(report, faults, moves.done)
    losses = Counter(f"through {loss.way} at {faults.moment(loss.began)}" for loss in lost)
    report.problems += [f"{count} lost {where}" for where, count in losses.items()]
    report.problems += [f"{intruder} got in" for intruder in sorted(set(probes.intruders))]
    report.problems += [*probes.problems, *sorted(churn.duplicates), *faults.deaths]
    report.problems += [
        f"{name} has a traceback" for name in OURS if "Traceback" in _log(name)[len(logs[name]) :]
    ]
    return report


def _judge_moves(report: Report, faults: Faults, moves: Sequence[Move]) -> None:
    delays = {move: faults.delay_of(move) for move in moves}
    others = (*product.HEALTH_PORTS, "octavia-api", "octavia-agent")
    report.figures |= {
        "moves of an endpoint": len(moves),
        "moves while a controller or Octavia was down": sum(
            faults.is_during(move, others) for move in moves
        ),
        "most seconds until a pod followed": round(max(delays.values(), default=0), 2),
    }
    report.problems += [
        f"a pod followed {delay:.0f} s late at {faults.moment(move.began)}"
        for move, delay in delays.items()
        if delay > _SECONDS_TO_FOLLOW
    ]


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
