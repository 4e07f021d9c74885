"""The benchmarks. docs/performance.md has their figures."""

from collections.abc import Callable, Sequence
from pathlib import Path

from .. import product, switch
from ..chaos import netns
from ..layout import PRODUCT_VENV
from ..scale import bench as scale
from ..scale.programs import module_command
from ..shell import run, step
from . import (
    churn,
    crowd,
    data_path,
    load_balancers,
    node,
    pods,
    policies,
    projects,
    recovery,
    selector,
    services,
    start_times,
    table,
)

_BACKENDS = 31
_GUARDED = 10


def measure(parts: Sequence[str], networks: Sequence[str], sizes: Sequence[int] | None) -> None:
    for part in parts:
        product.await_networks()
        if part == "pods":
            start_times.measure(networks)
        elif part == "services":
            with switch.with_flow_cache():
                services.measure(networks)
        elif part == "scale":
            scale.measure(sizes or scale.SIZES)
        else:
            with pods.cleared_afterwards():
                _OTHERS[part]()


def _load_balancers() -> None:
    names = _start_backends(_BACKENDS)
    pods.report(load_balancers.measure(netns.of_pod("bench-target"), names))


def _selector() -> None:
    names = _start_backends(2)
    pods.report(selector.measure(netns.of_pod("bench-target"), names))


def _policies() -> None:
    step("Compiling policies in memory")
    print(run(PRODUCT_VENV / "bin/python", "-P", Path(__file__).with_name("compiler.py")))
    names = _start_backends(_GUARDED)
    pods.report(policies.measure(netns.of_pod("bench-target"), names))


def _listing() -> None:
    print(run(*module_command("bench.listing", PRODUCT_VENV / "bin/python")))


def _start_backends(count: int) -> list[str]:
    pods.start("backend", pods.spread(count), pods.ping(pods.start_target("default")), "default")
    pods.await_rest()
    return [f"bench-backend-{number}" for number in range(count)]


_OTHERS: dict[str, Callable[[], None]] = {
    "add": node.measure_add,
    "daemon": node.measure_memory,
    "requests": node.measure_requests,
    "churn": churn.measure,
    "data-path": data_path.measure,
    "table": table.measure,
    "load-balancers": _load_balancers,
    "selector": _selector,
    "policies": _policies,
    "project-starts": projects.measure_starts,
    "projects-at-rest": projects.measure_rest,
    "crowd": crowd.measure,
    "listing": _listing,
    "takeover": recovery.measure_takeover,
    "drift": recovery.measure_drift,
}
PARTS = ("pods", "services", *_OTHERS, "scale")
