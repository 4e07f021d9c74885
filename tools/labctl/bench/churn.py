"""Sustained churn: how many pods a minute start and go, and what each costs Neutron."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor

from .. import kube_api
from ..layout import NODES
from ..shell import step, wait_for
from . import pods, usage

_MINUTES = 10
_AT_ONCE = 10


def measure() -> None:
    namespace = pods.add_namespace("bench")
    pods.start_target(namespace)
    pods.await_rest()
    step(f"Starting and deleting pods for {_MINUTES} minutes, {_AT_ONCE} at a time")
    numbers, began = itertools.count(), time.monotonic()

    def replace_pods(node: str) -> list[float]:
        """Returns when each of its pods has run."""
        running = []
        while time.monotonic() - began < 60 * _MINUTES:
            name = f"bench-churn-{next(numbers)}"
            pods.create(name, node, pods.IDLE, namespace)
            pods.await_running([name], namespace)
            running.append(time.monotonic() - began)
            _delete(name, namespace)
        return running

    before, daemon_before = usage.requests("neutron"), usage.requests("kubernetes", NODES[0])
    with usage.cpu_of_block() as cpu, ThreadPoolExecutor(_AT_ONCE) as threads:
        times = list(itertools.chain(*threads.map(replace_pods, pods.spread(_AT_ONCE))))
        backlog = len(pods.leftovers()) - 2  # The target's port and the network stay.
        pods.await_rest()
    by_minute = [sum(when // 60 == minute for when in times) for minute in range(_MINUTES)]
    print(f"pods in each minute: {by_minute}; ports yet to be deleted at the end: {backlog}")
    for title, counts in (
        ("the controller's requests to Neutron", usage.requests("neutron") - before),
        ("one daemon's to Kubernetes", usage.requests("kubernetes", NODES[0]) - daemon_before),
    ):
        each = ", ".join(f"{method} {count / len(times):.2f}" for method, count in counts.items())
        print(f"for each pod, {title}: {each}")
    each = ", ".join(f"{title} {seconds / len(times):.2f}" for title, seconds in cpu.items())
    print(f"CPU seconds for each pod: {each}")


def _delete(name: str, namespace: str) -> None:
    kube_api.call("DELETE", f"namespaces/{namespace}/pods/{name}")
    wait_for(f"{name} to go", lambda: not pods.read(name, namespace), 600, 0.5)
