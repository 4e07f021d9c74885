"""Pods that report their first answered packet, and what all benchmarks need around them."""

import contextlib
import re
import statistics
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import datetime
from pathlib import Path

from .. import cgroups, hosts, kube_api, lifecycle, process
from ..kubernetes import kubectl
from ..layout import NODES
from ..rest import Json, neutron
from ..shell import LabError, step, wait_for

LABEL = "k8s-neutron-bench"
IDLE = 'trap "exit 0" TERM; sleep 3600 & wait'
SERVE = "mkdir /w; hostname >/w/index.html; httpd -p 8080 -h /w"

Times = dict[str, list[float]]

_BUSY_AT_REST = 0.4  # Of all cores.


@contextlib.contextmanager
def cleared_afterwards() -> Iterator[None]:
    try:
        yield
    finally:
        delete_pods()
        kubectl("delete", "services,namespaces", "--all-namespaces", "--selector", LABEL)
        wait_for("the ports and networks to go", lambda: not leftovers(), 900, 2)


@contextlib.contextmanager
def stopped(*names: str) -> Iterator[None]:
    """Stop some of the lab's services for the length of a block."""
    with contextlib.ExitStack() as undo:
        for service in (service for name in names for service in lifecycle.named(name)):
            undo.callback(service.start)
            process.stop(service.name)
        yield


def add_namespace(name: str, annotations: Mapping[str, str] | None = None) -> str:
    metadata = {"name": name, "labels": {LABEL: ""}, "annotations": annotations or {}}
    kube_api.call("POST", "namespaces", {"metadata": metadata})
    account = f"namespaces/{name}/serviceaccounts/default"
    wait_for("its account", lambda: kube_api.call("GET", account))
    return name


def start_target(namespace: str, node: str = NODES[0]) -> str:
    """Returns its address."""
    create("bench-target", node, f"{SERVE}; {IDLE}", namespace)
    return str(await_running(["bench-target"], namespace)[0]["status"]["podIP"])


def ping(address: str) -> str:
    return f"ping -q -c 1 -W 1 {address}"


def spread(count: int) -> list[str]:
    return [NODES[number % len(NODES)] for number in range(count)]


def start(
    prefix: str,
    nodes: Sequence[str],
    probe: str,
    namespace: str,
    meanwhile: AbstractContextManager[object] | None = None,
) -> list[float]:
    """For each pod, the seconds from its request until the probe has succeeded in it."""
    names = [f"bench-{prefix}-{number}" for number in range(len(nodes))]
    with meanwhile or contextlib.nullcontext():
        created = [
            create(name, node, probing(probe), namespace)
            for name, node in zip(names, nodes, strict=True)
        ]
        await_running(names, namespace)
    return [answered(name, namespace) - at for name, at in zip(names, created, strict=True)]


def probing(probe: str) -> str:
    """The script of a pod that logs the probe's first success, and then serves."""
    tries = f"for n in $(seq 120); do {probe} >/dev/null 2>&1 && echo answered $n && break; done"
    return f"{tries}; {SERVE}; {IDLE}"


def spec(script: str) -> Json:
    container = {"name": "main", "image": "busybox:lab", "command": ["sh", "-c", script]}
    return {"containers": [container], "terminationGracePeriodSeconds": 1}


def create(name: str, node: str, script: str, namespace: str, is_held: bool = False) -> float:
    """kubelet makes no sandbox for a held pod, since a volume is missing."""
    wanted: Json = spec(script) | {"nodeName": node}
    if is_held:
        wanted["volumes"] = [{"name": "v", "secret": {"secretName": "missing"}}]
        wanted["containers"][0]["volumeMounts"] = [{"name": "v", "mountPath": "/v"}]
    pod, now = {"metadata": {"name": name, "labels": {LABEL: ""}}, "spec": wanted}, time.time()
    kube_api.call("POST", f"namespaces/{namespace}/pods", pod)
    return now


def read(name: str, namespace: str) -> Json:
    return kube_api.call("GET", f"namespaces/{namespace}/pods/{name}") or {}


def await_running(names: Sequence[str], namespace: str) -> list[Json]:
    """It looks seldom, since that takes the processor from the pods."""
    deadline = time.monotonic() + 600
    found: list[Json] = []
    while len(found) < len(names):
        if (pod := read(names[len(found)], namespace))["status"]["phase"] == "Running":
            found.append(pod)
        elif time.monotonic() > deadline:
            raise LabError(f"{names[len(found)]} does not start. See its Events.")
        else:
            time.sleep(1)
    return found


def delete_pods(prefix: str = "") -> None:
    def paths() -> list[str]:
        listed = (kube_api.call("GET", "pods", labelSelector=LABEL) or {})["items"]
        found = (pod["metadata"] for pod in listed)
        ours = (metadata for metadata in found if metadata["name"].startswith(f"bench-{prefix}"))
        return [f"namespaces/{metadata['namespace']}/pods/{metadata['name']}" for metadata in ours]

    for path in paths():
        kube_api.call("DELETE", path)
    wait_for("the pods to go", lambda: not paths(), 600, 1)


def await_rest() -> None:
    """Until the machine has been quiet for 3 s: whatever a network does afterwards is then done."""
    quiet, deadline = 0, time.monotonic() + 180
    while quiet < 3 and time.monotonic() < deadline:
        busy, total = ticks()
        time.sleep(1)
        busy_later, total_later = ticks()
        quiet = quiet + 1 if busy_later - busy < _BUSY_AT_REST * (total_later - total) else 0
    if quiet < 3:
        step("The machine does not come to rest, so the next figure may be too high")


def parked(node: str) -> int:
    """How many warm ports carry packets there."""
    query = "find", "Interface", "external_ids:ovn-installed=true", "link_state=down"
    return len(hosts.on(node, "ovs-vsctl", "--bare", "--columns=name", *query).split())


def megabytes(service: str) -> float:
    """Proportional set size, so that pages shared with the forked helper count once."""
    reports = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in cgroups.members(service))
    return sum(int(re.findall(r"^Pss: +(\d+)", report, re.M)[0]) for report in reports) / 1024


def report(times: Mapping[str, Sequence[float]]) -> None:
    for title, seconds in times.items():
        median = statistics.median(seconds)
        print(f"{title}: median {median:.3f} s, most {max(seconds):.3f} s", flush=True)


def ticks() -> tuple[int, int]:
    ticks = list(map(int, Path("/proc/stat").read_text().split()[1:8]))
    _user, nice, _system, idle, iowait, *_interrupts = ticks
    return sum(ticks) - nice - idle - iowait, sum(ticks)


def leftovers() -> list[str]:
    found = (
        resource for kind in ("port", "network") for resource in neutron.find(kind, fields="name")
    )
    return [resource["name"] for resource in found if re.search("(/|-ns-)bench", resource["name"])]


def answered(name: str, namespace: str) -> float:
    """When the pod's probe has first succeeded, by the time in its log."""
    logs = "logs", "-n", namespace, "--timestamps", name
    wait_for(f"the answer to {name}", lambda: kubectl(*logs))
    when, _, attempt = kubectl(*logs).split()
    if attempt != "1":
        step(f"{name} got its answer only at try {attempt}")
    return datetime.fromisoformat(when).timestamp()
