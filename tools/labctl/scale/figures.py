"""What one trial has measured, and how trials compare with each other and with the targets."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from .workload import Size


@dataclass(frozen=True)
class FirstRun:
    """The cost of a controller that finds a full cluster and an empty cloud."""

    seconds: float
    cpu_seconds: float
    peak_rss_mib: float
    writes: int


@dataclass(frozen=True)
class Restart:
    """The cost of a controller that starts with everything in place, and then stays idle."""

    ready_seconds: float
    ready_cpu_seconds: float
    drained_seconds: float
    cpu_seconds: float  # Until drained.
    idle_share: float  # Of a core.
    idle_requests: float  # This and the next are of Neutron, in a minute.
    idle_bytes: dict[str, float]  # By the path of a collection.
    peak_rss_mib: float
    writes: dict[str, int]  # Until the end of the idle time.
    edit_seconds: float  # This and the next are until the repair of a port.
    deletion_seconds: float


@dataclass(frozen=True)
class Figures:
    """All that the trial of one size has measured."""

    size: Size
    first: FirstRun | None  # A large cluster is filled with copies instead.
    restart: Restart


def _idle_megabytes(path: str, trial: Figures) -> float:
    return trial.restart.idle_bytes.get(path, 0) / 1e6


_LISTED = "ports", "subnets", "networks", "security-groups", "address-groups", "floatingips"
_ROWS: dict[str, Callable[[Figures], float | None]] = {
    "pods": lambda trial: trial.size.pods,
    "nodes": lambda trial: trial.size.nodes,
    "namespaces": lambda trial: trial.size.namespaces,
    "Services, and as many policies": lambda trial: len(trial.size.apps),
    "first run: converged after, s": lambda trial: trial.first.seconds if trial.first else None,
    "first run: CPU, s": lambda trial: trial.first.cpu_seconds if trial.first else None,
    "first run: peak RSS, MiB": lambda trial: trial.first.peak_rss_mib if trial.first else None,
    "first run: writes": lambda trial: trial.first.writes if trial.first else None,
    "restart: /ready after, s": lambda trial: trial.restart.ready_seconds,
    "restart: CPU until /ready, s": lambda trial: trial.restart.ready_cpu_seconds,
    "restart: queues drained after, s": lambda trial: trial.restart.drained_seconds,
    "restart: CPU until drained, s": lambda trial: trial.restart.cpu_seconds,
    "restart: peak RSS, MiB": lambda trial: trial.restart.peak_rss_mib,
    "restart and idle: writes": lambda trial: sum(trial.restart.writes.values()),
    "idle with resyncs: % of a core": lambda trial: 100 * trial.restart.idle_share,
    "idle: Neutron requests a minute": lambda trial: trial.restart.idle_requests,
    "idle: Neutron's MB a minute": lambda trial: sum(trial.restart.idle_bytes.values()) / 1e6,
    **{f"idle: of those, {path}": partial(_idle_megabytes, path) for path in _LISTED},
    "drift: edit undone after, s": lambda trial: trial.restart.edit_seconds,
    "drift: deletion undone after, s": lambda trial: trial.restart.deletion_seconds,
}
_LIMITS = {
    "first run: peak RSS, MiB": 400,
    "restart: /ready after, s": 30,
    "restart: peak RSS, MiB": 400,
    "restart and idle: writes": 0,
    "idle with resyncs: % of a core": 2,
}
_LARGEST_FOR_LIMITS = 5000
_LIMITS_OF_LARGER = {
    "restart: /ready after, s": 60,
    "restart: peak RSS, MiB": 1024,
    "restart and idle: writes": 0,
}
# Time is CPU time, since the clock also counts the servers and whatever else the machine does.
_AT_MOST_LINEAR = (
    "first run: CPU, s",
    "first run: peak RSS, MiB",
    "restart: CPU until drained, s",
    "restart: peak RSS, MiB",
    "idle with resyncs: % of a core",
)


def misses(trials: Sequence[Figures]) -> Iterator[str]:
    for trial in trials:
        limits = _LIMITS if trial.size.pods <= _LARGEST_FOR_LIMITS else _LIMITS_OF_LARGER
        for title, limit in limits.items():
            if (_ROWS[title](trial) or 0) > limit:
                yield f"{title}: over {limit} with {trial.size.pods} pods"
    small, large = (pick(trials, key=lambda trial: trial.size.pods) for pick in (min, max))
    for title in _AT_MOST_LINEAR:
        less, more = _ROWS[title](small), _ROWS[title](large)
        if less and more and more * small.size.pods > less * large.size.pods:
            yield f"{title}: grows faster than the number of pods"


def _cell(value: float | None) -> str:
    if value is None:
        return f"{'-':>10}"
    return f"{value:10}" if isinstance(value, int) else f"{value:10.2f}"


def table(trials: Sequence[Figures]) -> str:
    """With several trials, the last column is the growth from the first to the last."""
    lines = []
    for title, read in _ROWS.items():
        values = list(map(read, trials))
        first, last = values[0], values[-1]
        growth = f"{last / first:8.1f}x" if values[1:] and first and last else ""
        lines.append(f"{title:34}{''.join(map(_cell, values))}{growth}")
    for trial in trials:
        writes = trial.restart.writes.items()
        lines += [f"With {trial.size.pods} pods, it sent {n} times: {name}" for name, n in writes]
    lines += [f"Missed: {miss}" for miss in misses(trials)] or ["No target is missed."]
    return "\n".join(lines)
