"""What one trial has measured, and the table that compares trials."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .workload import Size


@dataclass(frozen=True)
class FirstRun:
    """Of a controller that finds a full cluster and an empty cloud."""

    seconds: float
    cpu_seconds: float
    pss_mib: float
    peak_rss_mib: float


@dataclass(frozen=True)
class Restart:
    ready_seconds: float
    drained_seconds: float
    cpu_seconds: float  # Until drained.
    idle_share: float  # Of a core.
    pss_mib: float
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
    "first run: PSS, MiB": lambda each: each.first.pss_mib,
    "first run: peak RSS, MiB": lambda each: each.first.peak_rss_mib,
    "restart: /ready after, s": lambda each: each.restart.ready_seconds,
    "restart: queues drained after, s": lambda each: each.restart.drained_seconds,
    "restart: CPU until then, s": lambda each: each.restart.cpu_seconds,
    "restart: PSS, MiB": lambda each: each.restart.pss_mib,
    "restart: peak RSS, MiB": lambda each: each.restart.peak_rss_mib,
    "restart and idle: writes": lambda each: sum(each.restart.writes.values()),
    "idle with sweeps: % of a core": lambda each: 100 * each.restart.idle_share,
}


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
    return "\n".join(lines)
