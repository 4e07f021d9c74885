"""What one trial has measured, and how trials compare with each other and with the targets."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from .workload import Size


@dataclass(frozen=True)
class FirstRun:
    """Of a controller that finds a full cluster and an empty cloud."""

    seconds: float
    cpu_seconds: float
    peak_rss_mib: float
    writes: int


@dataclass(frozen=True)
class Restart:
    ready_seconds: float
    drained_seconds: float
    cpu_seconds: float  # Until drained.
    idle_share: float  # Of a core.
    peak_rss_mib: float
    writes: dict[str, int]  # Until the end of the idle time.


@dataclass(frozen=True)
class Figures:
    size: Size
    first: FirstRun
    restart: Restart


_ROWS: dict[str, Callable[[Figures], float]] = {
    "pods": lambda each: each.size.pods,
    "nodes": lambda each: each.size.nodes,
    "namespaces": lambda each: each.size.namespaces,
    "Services, and as many policies": lambda each: len(each.size.apps),
    "first run: converged after, s": lambda each: each.first.seconds,
    "first run: CPU, s": lambda each: each.first.cpu_seconds,
    "first run: peak RSS, MiB": lambda each: each.first.peak_rss_mib,
    "first run: writes": lambda each: each.first.writes,
    "restart: /ready after, s": lambda each: each.restart.ready_seconds,
    "restart: queues drained after, s": lambda each: each.restart.drained_seconds,
    "restart: CPU until then, s": lambda each: each.restart.cpu_seconds,
    "restart: peak RSS, MiB": lambda each: each.restart.peak_rss_mib,
    "restart and idle: writes": lambda each: sum(each.restart.writes.values()),
    "idle with sweeps: % of a core": lambda each: 100 * each.restart.idle_share,
}
_LIMITS = {
    "first run: peak RSS, MiB": 400,
    "restart: /ready after, s": 30,
    "restart: peak RSS, MiB": 400,
    "restart and idle: writes": 0,
    "idle with sweeps: % of a core": 2,
}
# Time is CPU time, since the clock also counts the servers and whatever else the machine does.
_AT_MOST_LINEAR = (
    "first run: CPU, s",
    "first run: peak RSS, MiB",
    "restart: CPU until then, s",
    "restart: peak RSS, MiB",
    "idle with sweeps: % of a core",
)


def misses(trials: Sequence[Figures]) -> Iterator[str]:
    for title, limit in _LIMITS.items():
        for each in trials:
            if _ROWS[title](each) > limit:
                yield f"{title}: over {limit} with {each.size.pods} pods"
    small, large = (pick(trials, key=lambda each: each.size.pods) for pick in (min, max))
    for title in _AT_MOST_LINEAR:
        if _ROWS[title](large) * small.size.pods > _ROWS[title](small) * large.size.pods:
            yield f"{title}: grows faster than the number of pods"


def table(trials: Sequence[Figures]) -> str:
    """With several trials, the last column is the growth from the first to the last."""
    lines = []
    for title, read in _ROWS.items():
        values = list(map(read, trials))
        cells = [f"{e:10}" if isinstance(e, int) else f"{e:10.2f}" for e in values]
        growth = f"{values[-1] / values[0]:8.1f}x" if values[1:] and values[0] else ""
        lines.append(f"{title:34}{''.join(cells)}{growth}")
    for each in trials:
        writes = each.restart.writes.items()
        lines += [f"With {each.size.pods} pods, it sent {n} times: {name}" for name, n in writes]
    lines += [f"Missed: {each}" for each in misses(trials)] or ["No target is missed."]
    return "\n".join(lines)
