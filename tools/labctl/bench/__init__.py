"""The benchmarks. docs/performance.md has their figures."""

from collections.abc import Callable, Sequence
from pathlib import Path

from .. import product
from ..layout import NODES, PRODUCT_VENV
from ..scale import bench as scale
from ..shell import run, step
from . import crowd, node, pods, policies, recovery, services, start_times

_BACKENDS = 31
_GUARDED = 10


def measure(parts: Sequence[str], networks: Sequence[str]) -> None:
    for part in parts:
        product.await_networks()
        if part == "pods":
            start_times.measure(networks)
        elif part == "scale":
            scale.measure()
        else:
            with pods.cleared_afterwards():
                _OTHERS[part]()


def _services() -> None:
    names = _start_backends(_BACKENDS)
    pods.report(services.measure("bench-target", NODES[0], names))


def _policies() -> None:
    step("Compiling policies in memory")
    print(run(PRODUCT_VENV / "bin/python", "-P", Path(__file__).with_name("compiler.py")))
    names = _start_backends(_GUARDED)
    pods.report(policies.measure(services.network_of("bench-target", NODES[0]), names))


def _start_backends(count: int) -> list[str]:
    pods.start("backend", pods.spread(count), pods.ping(pods.start_target("default")), "default")
    pods.await_rest()
    return [f"bench-backend-{number}" for number in range(count)]


_OTHERS: dict[str, Callable[[], None]] = {
    "add": node.measure_add,
    "daemon": node.measure_memory,
    "services": _services,
    "policies": _policies,
    "crowd": crowd.measure,
    "takeover": recovery.measure_takeover,
    "drift": recovery.measure_drift,
}
PARTS = ("pods", *_OTHERS, "scale")
