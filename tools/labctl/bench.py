"""Pod start time: from the request that creates a pod to its container's first answered ping."""

import json
import re
import ssl
import statistics
import time
import urllib.request
from datetime import datetime
from pathlib import Path

from . import cgroups, pki, product
from .kubernetes import kubectl
from .layout import API_SERVER, NODES, PKI
from .rest import neutron
from .shell import step, wait_for

_LABEL = "k8s-neutron-bench"
_SINGLES = 10
_BURST = 30
_IDLE = 'trap "exit 0" TERM; sleep 3600 & wait'


def measure() -> None:
    try:
        _create("bench-target", NODES[0], _IDLE)
        _await_ready(["bench-target"])
        target = kubectl("get", "pod/bench-target", "-o", "jsonpath={.status.podIP}")
        step(f"Starting {_SINGLES} pods, one at a time")
        singles = [_start(f"single-{n}", [NODES[n % 2]], target)[0] for n in range(_SINGLES)]
        step(f"Starting {_BURST} pods at once")
        burst = _start("burst", [NODES[n % 2] for n in range(_BURST)], target)
        for title, seconds in (("one pod", singles), (f"burst of {_BURST}", burst)):
            print(f"{title}: median {statistics.median(seconds):.2f} s, most {max(seconds):.2f} s")
        for service in product.SERVICES:
            print(f"{service.name}: {_megabytes(service.name):.0f} MB")
    finally:
        kubectl("delete", "pods", "--selector", _LABEL)
        wait_for("the ports to go", lambda: not _bench_ports())


def _bench_ports() -> list[str]:
    names = (port["name"] for port in neutron.find("port", fields="name"))
    return [name for name in names if name.startswith("default/bench-")]


def _start(prefix: str, nodes: list[str], target: str) -> list[float]:
    script = f"ping -q -c 1 -W 60 {target} >/dev/null && echo answered; {_IDLE}"
    names = [f"bench-{prefix}-{number}" for number in range(len(nodes))]
    created = [_create(name, node, script) for name, node in zip(names, nodes, strict=True)]
    _await_ready(names)
    return [_answered(name) - at for name, at in zip(names, created, strict=True)]


def _create(name: str, node: str, script: str) -> float:
    """Not by kubectl, whose own start would be measured too."""
    container = {"name": "main", "image": "busybox:lab", "command": ["sh", "-c", script]}
    pod = {
        "metadata": {"name": name, "labels": {_LABEL: ""}},
        "spec": {"nodeName": node, "containers": [container]},
    }
    tls = ssl.create_default_context(cafile=pki.CA)
    tls.load_cert_chain(PKI / "admin.crt", PKI / "admin.key")
    handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
    request = urllib.request.Request(
        f"{API_SERVER}/api/v1/namespaces/default/pods",
        json.dumps(pod).encode(),
        {"Content-Type": "application/json"},
    )
    now = time.time()
    urllib.request.build_opener(*handlers).open(request, timeout=60).close()
    return now


def _await_ready(names: list[str]) -> None:
    kubectl("wait", "--for=condition=Ready", "--timeout=240s", *(f"pod/{name}" for name in names))


def _answered(name: str) -> float:
    wait_for(f"the answer to {name}", lambda: kubectl("logs", name))
    return datetime.fromisoformat(kubectl("logs", "--timestamps", name).split()[0]).timestamp()


def _megabytes(service: str) -> float:
    """Proportional set size, so that pages shared with forked helpers count once."""
    reports = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in cgroups.members(service))
    return sum(int(re.findall(r"^Pss: +(\d+)", report, re.M)[0]) for report in reports) / 1024
