"""Pod start time with each network: from the request for a pod to its first answered ping."""

import statistics
import time
from collections.abc import Mapping, Sequence

from .. import kube_api, peers, product
from ..layout import LOGS, NODES
from ..rest import neutron
from ..shell import step, wait_for, write
from . import chart, pods, rolling, usage
from .pods import Times

ONE, WARM = "one pod", "burst of 30, warmed"
NEW, COLD = "burst of 30, in a new namespace", "burst of 30, without warm ports"
BURST, ROLLING = "burst of 30", "rolling restart of 30"
FIRST, DENIED = "first pod of a namespace", "first pod of a namespace with a default-deny policy"

# A shared machine's speed drifts, so all but the slowest get a turn on each side of it.
_TURNS = (peers.OURS, "bridge", "kuryr", "bridge", peers.OURS)
# Each pair has our measure, and the peers' counterpart.
_COMPARED = ((ONE, ONE), (WARM, BURST), (NEW, BURST), (COLD, BURST))
_SINGLES = 6
_BURST = 30
_NAMESPACES = 3


def measure(networks: Sequence[str]) -> None:
    times: dict[str, Times] = {name: {} for name in networks}
    turns: dict[str, list[Times]] = {name: [] for name in networks}
    try:
        for name in filter(networks.__contains__, _TURNS):
            peers.switch(name)
            with pods.cleared_afterwards():
                turn = _with_ours() if name == peers.OURS else _with_peer()
            turns[name].append(turn)
            for title, seconds in turn.items():
                step(f"{title}: median {statistics.median(seconds):.2f} s in this turn")
                times[name].setdefault(title, []).extend(seconds)
    finally:
        peers.switch(peers.OURS)
    for name in times:
        pods.report({f"{name}, {title}": seconds for title, seconds in times[name].items()})
    if {"bridge", peers.OURS} <= times.keys():
        _compare_with_bridge(turns[peers.OURS], turns["bridge"])
    if len(times) == len(peers.NAMES):
        _compare_with_kuryr(times)


def _with_peer() -> Times:
    namespace = pods.add_namespace("bench")
    probe = pods.ping(pods.start_target(namespace))
    times = {ONE: _singles(probe, namespace), BURST: _burst(probe, namespace)}
    return times | {ROLLING: _rolling_restart(probe, namespace)}


def _with_ours() -> Times:
    namespace = pods.add_namespace("bench")
    probe = pods.ping(pods.start_target(namespace))
    times: Times = {}
    step(f"Starting the first pods of {_NAMESPACES} new namespaces, one at a time")
    nodes = pods.spread(_NAMESPACES)
    times[FIRST] = [first_pod(f"bench-new-{n}", node, probe) for n, node in enumerate(nodes)]
    step("The same, each with a policy that denies everything")
    times[DENIED] = [_first_denied_pod(f"bench-deny-{n}", node) for n, node in enumerate(nodes)]
    pods.await_rest()
    # It follows another namespace closely, so its spare network has no warm ports.
    cold = pods.add_namespace("bench-cold")
    for prefix in ("new", "deny"):
        for number in range(_NAMESPACES):
            kube_api.call("DELETE", f"namespaces/bench-{prefix}-{number}")
    wait_for("their networks to go", lambda: len(pods.leftovers()) <= 3, 240, 1)
    times[ONE] = _singles(probe, namespace)
    times[COLD] = _burst(probe, cold)
    kube_api.call("DELETE", f"namespaces/{cold}")
    times[ROLLING] = _rolling_restart(probe, namespace)
    _await_warm_ports("k8s-neutron-spare")
    times[NEW] = _burst(probe, pods.add_namespace("bench-burst"))
    kube_api.call("DELETE", "namespaces/bench-burst")
    share = _BURST // len(NODES)
    asked = {"metadata": {"annotations": {product.WARM_ANNOTATION: str(share)}}}
    kube_api.call("PATCH", f"namespaces/{namespace}", asked)
    _await_warm_ports(f"k8s-neutron-ns-{namespace}")
    return times | {WARM: _burst(probe, namespace)}


def _await_warm_ports(network_name: str) -> None:
    """Until the network has enough for a burst, and the machine is at rest."""
    (network,) = neutron.find("network", name=network_name)

    def has_enough() -> bool:
        ports = neutron.find("port", network_id=network["id"], status="ACTIVE", fields="name")
        return sum(port["name"].startswith("k8s-neutron-warm-") for port in ports) >= _BURST

    wait_for(f"warm ports on {network_name}", has_enough, 300, 2)
    pods.await_rest()


def first_pod(namespace: str, node: str, probe: str, rests: bool = True) -> float:
    """Counted from the request that creates the namespace."""
    if rests:
        pods.await_rest()
    began = time.time()
    pods.add_namespace(namespace)
    return time.time() - began + pods.start("first", [node], probe, namespace)[0]


def _first_denied_pod(namespace: str, node: str) -> float:
    """No packet may pass, so this counts until the container runs."""
    pods.await_rest()
    began = time.time()
    pods.add_namespace(namespace)
    spec = {"podSelector": {}, "policyTypes": ["Ingress", "Egress"]}
    policies = f"/apis/networking.k8s.io/v1/namespaces/{namespace}/networkpolicies"
    kube_api.call("POST", policies, {"metadata": {"name": "deny"}, "spec": spec})
    return time.time() - began + pods.start("first", [node], "true", namespace)[0]


def _rolling_restart(probe: str, namespace: str) -> list[float]:
    step(f"Restarting a Deployment of {_BURST} pods")
    deployment = rolling.Deployment(namespace, _BURST, probe)
    try:
        pods.await_rest()
        return [deployment.restart()]
    finally:
        deployment.delete()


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
    seconds = pods.start("burst", pods.spread(_BURST), probe, namespace, usage.cpu_reported())
    pods.delete_pods("burst")
    return seconds


def _compare_with_bridge(ours: Sequence[Times], bridge: Sequence[Times]) -> None:
    """Each of our turns is compared with the bridge's turn beside it."""
    for title, theirs in (*_COMPARED, (ROLLING, ROLLING)):
        for name, pick in (("median", statistics.median), ("slowest", max)):
            pairs = zip(ours, bridge, strict=True)
            ratios = ", ".join(
                f"{pick(own[title]) / pick(peer[theirs]):.2f}" for own, peer in pairs
            )
            print(f"{title}, {name}: {ratios} x the bridge's time")


def _compare_with_kuryr(times: Mapping[str, Times]) -> None:
    bridge, kuryr, ours = (
        {title: statistics.median(seconds) for title, seconds in times[name].items()}
        for name in peers.NAMES
    )
    for title, theirs in _COMPARED:
        print(f"{title}: {kuryr[theirs] / ours[title]:.1f} x faster than Kuryr")
    panels = {
        "One pod": {"bridge": bridge[ONE], peers.OURS: ours[ONE], "Kuryr": kuryr[ONE]},
        "Burst of 30": {
            "bridge": bridge[BURST],
            f"{peers.OURS}, warmed": ours[WARM],
            f"{peers.OURS}, new namespace": ours[NEW],
            f"{peers.OURS}, cold": ours[COLD],
            "Kuryr": kuryr[BURST],
        },
    }
    write(LOGS / "pod-start.svg", chart.bars(panels, stressed=peers.OURS))
    print(f"The chart is in {LOGS / 'pod-start.svg'}")
