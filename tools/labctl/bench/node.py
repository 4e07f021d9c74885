"""What a node pays: the time of an ADD with a warm port, and the daemon's memory and requests."""

import json
import time

from ..layout import NODES
from ..shell import step
from . import pods, usage
from .held_pod import HeldPod

_NODE = NODES[0]
_ADDS = 11
_PODS = 100
_AT_ONCE = 20
_MINUTES_IDLE = 4


def measure_add() -> None:
    namespace = pods.add_namespace("bench")
    pods.start_target(namespace)  # From now on, its node has a pool.
    step(f"Calling ADD for {_ADDS} pods")
    seconds, requests = [], []
    for name in (f"bench-held-{number}" for number in range(_ADDS)):
        pods.await_rest()
        before = usage.requests("neutron").total()
        pod = HeldPod(name, _NODE, namespace)
        pod.await_port()
        try:
            seconds.append(pod.call("ADD"))
        finally:
            pod.call("DEL")
        requests.append(usage.requests("neutron").total() - before)
        pods.delete_pods("held")
    pods.report({"ADD with a warm port": seconds})
    print(f"requests to Neutron from each pod's creation to its ADD's end: {json.dumps(requests)}")


def measure_memory() -> None:
    step(f"Starting {_PODS} pods on {_NODE}")
    for first in range(0, _PODS, _AT_ONCE):
        names = [f"bench-many-{number}" for number in range(first, first + _AT_ONCE)]
        for name in names:
            pods.create(name, _NODE, pods.IDLE, "default")
        pods.await_running(names, "default")
    pods.await_rest()
    size = pods.megabytes(f"daemon-{_NODE}")
    print(f"daemon with {_PODS} pods and {pods.parked(_NODE)} warm ports: {size:.0f} MiB")


def measure_requests() -> None:
    step(f"Counting the requests of an idle daemon for {_MINUTES_IDLE} minutes")
    before = usage.requests("kubernetes", _NODE)
    time.sleep(60 * _MINUTES_IDLE)
    for method, count in (usage.requests("kubernetes", _NODE) - before).items():
        print(f"{method} requests of an idle daemon: {count / _MINUTES_IDLE:.1f} a minute")
