"""Pod start time with each network: from the request for a pod to its first answered ping."""

import statistics
import time
from collections.abc import Mapping, Sequence

from .. import kube_api, peers, product
from ..layout import LOGS, NODES
from ..shell import step, wait_for, write
from . import chart, pods
from .pods import Times

ONE, WARM, COLD = "one pod", "burst of 30, warmed", "burst of 30, cold"

_SINGLES = 11
_BURST = 30
_ROUNDS = 3
_NAMESPACES = 5


def measure(networks: Sequence[str]) -> None:
    times = {}
    try:
        for name in networks:
            peers.switch(name)
            with pods.cleared_afterwards():
                times[name] = _with_ours() if name == peers.OURS else _with_peer(name)
            pods.report({f"{name}, {title}": each for title, each in times[name].items()})
    finally:
        peers.switch(peers.OURS)
    if len(times) == len(peers.NAMES):
        _compare(times)


def _with_peer(name: str) -> Times:
    namespace = pods.add_namespace("bench")
    probe = pods.ping(pods.start_target(namespace))
    singles = _singles(probe, namespace)
    rounds = range(1 if name == "kuryr" else _ROUNDS)  # One of Kuryr's takes minutes.
    return {ONE: singles, "burst of 30": [e for _ in rounds for e in _burst(probe, namespace)]}


def _with_ours() -> Times:
    namespace = pods.add_namespace("bench")
    probe = pods.ping(pods.start_target(namespace))
    times: Times = {ONE: _singles(probe, namespace), WARM: [], COLD: []}
    share = _BURST // len(NODES)
    asked = {"metadata": {"annotations": {product.WARM_ANNOTATION: str(share)}}}
    kube_api.call("PATCH", f"namespaces/{namespace}", asked)
    for _ in range(_ROUNDS):
        wait_for("warm ports", lambda: all(pods.parked(each) >= share for each in NODES), 240, 2)
        times[WARM] += _burst(probe, namespace)
    for number in range(_ROUNDS):
        fresh = pods.add_namespace(f"bench-cold-{number}")
        times[COLD] += _burst(probe, fresh)
        kube_api.call("DELETE", f"namespaces/{fresh}")
        wait_for("it to go", lambda: not kube_api.call("GET", f"namespaces/{fresh}"))  # noqa: B023
    step(f"Starting the first pods of {_NAMESPACES} new namespaces, one at a time")
    nodes = pods.spread(_NAMESPACES)
    firsts = [first_pod(f"bench-new-{n}", node, probe) for n, node in enumerate(nodes)]
    return times | {"first pod of a namespace": firsts}


def first_pod(namespace: str, node: str, probe: str, rests: bool = True) -> float:
    """Counted from the request that creates the namespace."""
    if rests:
        pods.await_rest()
    began = time.time()
    pods.add_namespace(namespace)
    return time.time() - began + pods.start("first", [node], probe, namespace)[0]


def _singles(probe: str, namespace: str) -> list[float]:
    step(f"Starting {_SINGLES} pods, one at a time")
    seconds = []
    for number, node in enumerate(pods.spread(_SINGLES)):
        pods.await_rest()
        seconds += pods.start(f"single-{number}", [node], probe, namespace)
    pods.delete_pods("single")
    return seconds


def _burst(probe: str, namespace: str) -> list[float]:
    step(f"Starting {_BURST} pods at once")
    pods.await_rest()
    seconds = pods.start("burst", pods.spread(_BURST), probe, namespace)
    pods.delete_pods("burst")
    return seconds


def _compare(times: Mapping[str, Times]) -> None:
    bridge, kuryr, ours = (
        {title: statistics.median(each) for title, each in times[name].items()}
        for name in peers.NAMES
    )
    for title, theirs in ((ONE, ONE), (WARM, "burst of 30"), (COLD, "burst of 30")):
        floor, faster = ours[title] / bridge[theirs], kuryr[theirs] / ours[title]
        print(f"{title}: {floor:.2f} x the bridge's time, {faster:.1f} x faster than Kuryr")
    panels = {
        "One pod": {"bridge": bridge[ONE], peers.OURS: ours[ONE], "Kuryr": kuryr[ONE]},
        "Burst of 30": {
            "bridge": bridge["burst of 30"],
            f"{peers.OURS}, warmed": ours[WARM],
            f"{peers.OURS}, cold": ours[COLD],
            "Kuryr": kuryr["burst of 30"],
        },
    }
    write(LOGS / "pod-start.svg", chart.bars(panels, stressed=peers.OURS))
    print(f"The chart is in {LOGS / 'pod-start.svg'}")
