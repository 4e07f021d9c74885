"""What the Service table costs a node with 100 pods, in a cluster of up to 5,000 Services."""

import contextlib
import itertools
import json
import re
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from .. import kube_api, product
from ..kubernetes import kubectl
from ..layout import NODES
from ..rest import Json
from ..shell import step, wait_for
from . import pods, usage
from .held_pod import HeldPod
from .listeners import Listeners

T = TypeVar("T")

_NODE = NODES[0]
_DAEMON = f"daemon-{_NODE}"
_NAMESPACE = "bench"
_SLICES = f"/apis/discovery.k8s.io/v1/namespaces/{_NAMESPACE}/endpointslices"
_MEMINFO = Path("/proc/meminfo")
_PODS = 100
_ADDS = 7
_CHANGES = 9
_SIZES = (0, 500, 5000)
_BATCH = 250  # Services that one request deletes.
_ENDPOINTS = 3
_PORTS = (7000, 7001)
_SECONDS_FOR_CHANGE = 1.2  # The daemon's report to the controller is part of the cost.
_SECONDS_IDLE = 10  # The daemon looks at each pod's table once in this time.


def measure() -> None:
    """Neither the controller nor kube-proxy runs, since they would take the lab's two cores."""
    pods.add_namespace(_NAMESPACE)
    target = pods.start_target(_NAMESPACE, NODES[1])
    held = _hold_pods()
    with contextlib.ExitStack() as undo:
        undo.enter_context(pods.stopped("controller", "kube-proxy", f"daemon-{NODES[1]}"))
        undo.callback(_in_parallel, lambda pod: pod.call("DEL"), held)
        step("Calling ADD for the pods that have no warm port")
        _in_parallel(lambda pod: pod.call("ADD"), held[_ADDS * len(_SIZES) :])
        services = _ManyServices()
        undo.callback(services.resize, 0)
        for place, size in enumerate(_SIZES):
            services.resize(size)
            pods.await_rest()
            warm = held[place * _ADDS :][:_ADDS]
            pods.report({f"ADD with {size} Services": [_timed_add(pod) for pod in warm]})
        moving = _MovingEndpoint(target, held, undo)
        for size in reversed(_SIZES[1:]):
            services.resize(size)
            moving.measure(f"{size} Services and {_PODS} pods")


def _hold_pods() -> list[HeldPod]:
    """The first ones get warm ports."""

    def hold(numbers: range) -> list[HeldPod]:
        made = [HeldPod(f"bench-held-{number}", _NODE, _NAMESPACE) for number in numbers]
        for pod in made:
            pod.await_port()
        return made

    step(f"Making ports for {_PODS} pods")
    warm = _ADDS * len(_SIZES)
    asked = {"metadata": {"annotations": {product.WARM_ANNOTATION: str(warm)}}}
    others = pods.parked(_NODE)
    kube_api.call("PATCH", f"namespaces/{_NAMESPACE}", asked)
    wait_for("warm ports", lambda: pods.parked(_NODE) >= others + warm, 240, 1)
    return hold(range(warm)) + hold(range(warm, _PODS))


def _timed_add(pod: HeldPod) -> float:
    time.sleep(0.3)  # OVS is still busy with the link that the last call has moved.
    return pod.call("ADD")


class _ManyServices:
    """Services whose endpoints do not exist. No packet is sent to them."""

    def __init__(self) -> None:
        self._batches = 0

    def resize(self, size: int) -> None:
        """The daemon is stopped meanwhile, and so its start is measured too."""
        former, wanted = self._batches, size // _BATCH
        if former == wanted:
            return
        step(f"Going from {former * _BATCH} Services to {size}")
        with pods.stopped(_DAEMON):
            self._batches = max(former, wanted)  # A failure leaves the rest to the next call.
            _in_parallel(_create_batch, range(former, wanted))
            _in_parallel(_delete_batch, range(wanted, former))
            self._batches = wanted
            began, memory = time.monotonic(), _kernel_megabytes()
        print(f"daemon's start with {size} Services: {time.monotonic() - began:.1f} s")
        if wanted > former:  # The kernel frees memory too late for a figure on shrinking.
            print(f"kernel memory for the new Services: {_kernel_megabytes() - memory:.0f} MiB")


class _MovingEndpoint:
    """A Service whose one endpoint changes between two ports of the target."""

    def __init__(self, target: str, held: Sequence[HeldPod], undo: contextlib.ExitStack) -> None:
        self._held = held
        self._listeners = Listeners(undo)
        self._listeners.add("bench-target", _PORTS)
        self._ports = itertools.cycle(_PORTS)
        service, endpoint_slice = _service("bench-moving", {pods.LABEL: ""}, [target])
        made = kube_api.call("POST", f"namespaces/{_NAMESPACE}/services", service) or {}
        self._address = made["spec"]["clusterIP"]
        kube_api.call("POST", _SLICES, endpoint_slice)

    def measure(self, title: str) -> None:
        pods.await_rest()
        pods.report({f"CPU for one endpoint, {title}": [self._move() for _ in range(_CHANGES)]})
        before = usage.cpu_seconds(_DAEMON)
        time.sleep(_SECONDS_IDLE)
        share = (usage.cpu_seconds(_DAEMON) - before) / _SECONDS_IDLE
        print(f"idle daemon, {title}: {share:.1%} of a core, {pods.megabytes(_DAEMON):.0f} MiB")

    def _move(self) -> float:
        port, before = next(self._ports), usage.cpu_seconds(_DAEMON)
        kube_api.call("PATCH", f"{_SLICES}/bench-moving", {"ports": [{"port": port}]})
        time.sleep(_SECONDS_FOR_CHANGE)
        for pod in self._held:  # The time counts until every pod has followed.
            wanted = [("bench-target", port)]
            self._listeners.await_connections(pod.netns, self._address, [80], wanted)
        return usage.cpu_seconds(_DAEMON) - before


def _service(name: str, labels: Json, addresses: Iterable[str]) -> list[Json]:
    """Return a Service and its EndpointSlice."""
    metadata = {"name": name, "labels": labels}
    return [
        {
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": metadata,
            "spec": {"ports": [{"port": 80}]},
        },
        {
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": metadata | {"labels": labels | {"kubernetes.io/service-name": name}},
            "addressType": "IPv4",
            "ports": [{"port": 8080}],
            "endpoints": [{"addresses": [a], "conditions": {"ready": True}} for a in addresses],
        },
    ]


def _create_batch(batch: int) -> None:
    items = []
    for number in range(_BATCH):
        addresses = (f"10.{200 + place}.{batch}.{number + 1}" for place in range(_ENDPOINTS))
        items += _service(f"bench-{batch}-{number}", {pods.LABEL: str(batch)}, addresses)
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    kubectl("create", "-n", _NAMESPACE, "--validate=false", "-f", "-", stdin=listed)


def _delete_batch(batch: int) -> None:
    for path in (f"namespaces/{_NAMESPACE}/services", _SLICES):
        kube_api.call("DELETE", path, labelSelector=f"{pods.LABEL}={batch}")


def _in_parallel(job: Callable[[T], object], items: Iterable[T]) -> None:
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(job, items))


def _kernel_megabytes() -> float:
    sizes = re.findall(r"(?:SUnreclaim|VmallocUsed|Percpu): +(\d+)", _MEMINFO.read_text())
    return sum(map(int, sizes)) / 1024
