"""Pod start time: from the request that creates a pod to its container's first answered ping."""

import re
import statistics
import time
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from . import bench_policies, bench_services, cgroups, kube_api, product
from .kubernetes import kubectl
from .layout import NODES, PRODUCT_VENV
from .rest import neutron
from .shell import run, step, wait_for

PARTS = ("pods", "policies")

_LABEL = "k8s-neutron-bench"
_SINGLES = 10
_BURST = 30
_NAMESPACES = 5
_GUARDED = 10
_IDLE = 'trap "exit 0" TERM; sleep 3600 & wait'


def measure(parts: Sequence[str]) -> None:
    product.await_networks()
    for part in parts:
        try:
            _create("bench-target", NODES[0], _IDLE)
            _await_ready(["bench-target"])
            target = kubectl("get", "pod/bench-target", "-o", "jsonpath={.status.podIP}")
            (_measure_policies if part == "policies" else _measure_pods_and_services)(target)
        finally:
            kubectl("delete", "services,pods,namespaces", "--selector", _LABEL)
            wait_for("the ports to go", lambda: not _bench_ports())


def _measure_pods_and_services(target: str) -> None:
    step(f"Starting {_SINGLES} pods, one at a time")
    singles = [_start(f"single-{n}", [NODES[n % 2]], target)[0] for n in range(_SINGLES)]
    step(f"Starting {_BURST} pods at once")
    burst = _start("burst", [NODES[n % 2] for n in range(_BURST)], target)
    step(f"Starting the first pods of {_NAMESPACES} new namespaces, one at a time")
    firsts = [_start_in_new_namespace(n, target) for n in range(_NAMESPACES)]
    backends = [*(f"bench-burst-{n}" for n in range(_BURST)), "bench-single-0-0"]
    times = {"one pod": singles, f"burst of {_BURST}": burst, "first pod of a namespace": firsts}
    _report(times | bench_services.measure("bench-target", NODES[0], backends, _LABEL))
    for service in product.SERVICES:
        print(f"{service.name}: {_megabytes(service.name):.0f} MB")


def _measure_policies(target: str) -> None:
    step("Compiling policies in memory")
    print(run(PRODUCT_VENV / "bin/python", "-P", Path(__file__).with_name("bench_compiler.py")))
    _start("guarded", [NODES[n % 2] for n in range(_GUARDED)], target)
    client = bench_services.network_of("bench-target", NODES[0])
    _report(bench_policies.measure(client, [f"bench-guarded-{n}" for n in range(_GUARDED)]))


def _report(times: dict[str, list[float]]) -> None:
    for title, seconds in times.items():
        print(f"{title}: median {statistics.median(seconds):.2f} s, most {max(seconds):.2f} s")


def _bench_ports() -> list[str]:
    names = (port["name"] for port in neutron.find("port", fields="name"))
    return [name for name in names if "/bench-" in name]


def _start_in_new_namespace(number: int, target: str) -> float:
    """Counted from the request that creates the namespace."""
    name, began = f"bench-{number}", time.time()
    kube_api.call("POST", "namespaces", {"metadata": {"name": name, "labels": {_LABEL: ""}}})
    wait_for(
        "its account", lambda: kube_api.call("GET", f"namespaces/{name}/serviceaccounts/default")
    )
    return time.time() - began + _start("first", [NODES[number % 2]], target, name)[0]


def _start(prefix: str, nodes: list[str], target: str, namespace: str = "default") -> list[float]:
    ping = f"ping -q -c 1 -W 2 {target} >/dev/null"
    script = f"for n in $(seq 30); do {ping} && echo answered $n && break; done"
    script += f"; {bench_services.SERVE}; {_IDLE}"
    names = [f"bench-{prefix}-{number}" for number in range(len(nodes))]
    created = [
        _create(name, node, script, namespace) for name, node in zip(names, nodes, strict=True)
    ]
    _await_ready(names, namespace)
    return [_answered(name, namespace) - at for name, at in zip(names, created, strict=True)]


def _create(name: str, node: str, script: str, namespace: str = "default") -> float:
    container = {"name": "main", "image": "busybox:lab", "command": ["sh", "-c", script]}
    pod = {
        "metadata": {"name": name, "labels": {_LABEL: ""}},
        "spec": {"nodeName": node, "containers": [container]},
    }
    now = time.time()
    kube_api.call("POST", f"namespaces/{namespace}/pods", pod)
    return now


def _await_ready(names: list[str], namespace: str = "default") -> None:
    kubectl(
        "wait",
        "-n",
        namespace,
        "--for=condition=Ready",
        "--timeout=240s",
        *(f"pod/{name}" for name in names),
    )


def _answered(name: str, namespace: str) -> float:
    wait_for(f"the answer to {name}", lambda: kubectl("logs", "-n", namespace, name))
    when, _, attempt = kubectl("logs", "-n", namespace, "--timestamps", name).split()
    if attempt != "1":
        step(f"{name} got its answer only to ping number {attempt}")
    return datetime.fromisoformat(when).timestamp()


def _megabytes(service: str) -> float:
    """Proportional set size, so that pages shared with forked helpers count once."""
    reports = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in cgroups.members(service))
    return sum(int(re.findall(r"^Pss: +(\d+)", report, re.M)[0]) for report in reports) / 1024
