"""Pod start time with each network: from the request for a pod to its first answered ping."""

import statistics
import time
from collections.abc import Mapping, Sequence

from .. import kube_api, peers, product
from ..layout import LOGS, NODES
from ..rest import neutron
from ..shell import step, wait_for, write
from . import chart, pods
from .pods import Times

ONE, WARM, COLD = "one pod", "burst of 30, warmed", "burst of 30, cold"
FIRST = "first pod of a namespace"

# A shared machine's speed drifts, so all but the slowest get a turn on each side of it.
_TURNS = (peers.OURS, "bridge", "kuryr", "bridge", peers.OURS)
_SINGLES = 6
_BURST = 30
_NAMESPACES = 3


def measure(networks: Sequence[str]) -> None:
    times: dict[str, Times] = {name: {} for name in networks}
    try:
        for name in filter(networks.__contains__, _TURNS):
            peers.switch(name)
            with pods.cleared_afterwards():
                turn = _with_ours() if name == peers.OURS else _with_peer()
            for title, seconds in turn.items():
                step(f"{title}: median {statistics.median(seconds):.2f} s in this turn")
                times[name].setdefault(title, []).extend(seconds)
    finally:
        peers.switch(peers.OURS)
    for name in times:
        pods.report({f"{name}, {title}": seconds for title, seconds in times[name].items()})
    if len(times) == len(peers.NAMES):
        _compare(times)


def _with_peer() -> Times:
    namespace = pods.add_namespace("bench")
    probe = pods.ping(pods.start_target(namespace))
    return {ONE: _singles(probe, namespace), "burst of 30": _burst(probe, namespace)}


def _with_ours() -> Times:
    namespace = pods.add_namespace("bench")
    probe = pods.ping(pods.start_target(namespace))
    times = {ONE: _singles(probe, namespace)}
    step(f"Starting the first pods of {_NAMESPACES} new namespaces, one at a time")
    nodes = pods.spread(_NAMESPACES)
    times[FIRST] = [first_pod(f"bench-new-{n}", node, probe) for n, node in enumerate(nodes)]
    pods.delete_pods("first")
    times[COLD] = _burst(probe, pods.add_namespace("bench-cold"))
    share = _BURST // len(NODES)
    kube_api.call("DELETE", "namespaces/bench-cold")
    asked = {"metadata": {"annotations": {product.WARM_ANNOTATION: str(share)}}}
    kube_api.call("PATCH", f"namespaces/{namespace}", asked)
    wait_for("warm ports", lambda: _warm_ports(namespace) >= _BURST, 240, 2)
    return times | {WARM: _burst(probe, namespace)}


def _warm_ports(namespace: str) -> int:
    (network,) = neutron.find("network", name=f"k8s-neutron-ns-{namespace}")
    ports = neutron.find("port", network_id=network["id"], status="ACTIVE", fields="name")
    return sum(port["name"].startswith("k8s-neutron-warm-") for port in ports)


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
        {title: statistics.median(seconds) for title, seconds in times[name].items()}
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
