"""Service times for a pod: from a request to Kubernetes until its connections show the change."""

import contextlib
import time
from collections.abc import Callable, Iterable, Sequence

from .. import kube_api, peers
from ..chaos import netns
from ..layout import NODES
from ..rest import Json
from ..shell import step
from . import load_balancers, pods, traffic
from .listeners import Listener, Listeners

_ROUNDS = 5
_ROUNDS_WITH_OCTAVIA = 3
_SERVICES = "namespaces/default/services"
_CLIENT = "bench-client"
_FIRST, *_OTHERS = _BACKENDS = [f"bench-backend-{number}" for number in range(31)]
_PORTS = range(7000, 7016)
# kube-proxy and the EndpointSlice controller each wait up to a second after their last change.
_SECONDS_OF_REST = 1.3


def measure(networks: Sequence[str]) -> None:
    try:
        for name in filter(networks.__contains__, (peers.OURS, "bridge")):
            peers.switch(name)
            with pods.cleared_afterwards(), contextlib.ExitStack() as undo:
                changes = _Changes(undo)
                if name == peers.OURS:
                    _with_ours(changes)
                else:
                    changes.measure_all("kube-proxy")
                    traffic.measure_with_kube_proxy(_CLIENT, _FIRST, add_traffic_service(_FIRST))
    finally:
        peers.switch(peers.OURS)


def _with_ours(changes: "_Changes") -> None:
    """Octavia would take the lab's two cores, so most rounds run without the controller."""
    pairs = [(_CLIENT, _FIRST), (f"{_CLIENT}-bare", _OTHERS[0])]
    with_table, bare = ((*pair, add_traffic_service(pair[1])) for pair in pairs)
    changes.measure_some("k8s-neutron, beside Octavia", _await_octavia)
    with pods.stopped("controller"):
        changes.measure_all("k8s-neutron")
        with pods.stopped(*(f"daemon-{node}" for node in NODES)):
            traffic.measure_with_ours(with_table, bare)


class _Changes:
    """Changes Services and times them. The client is on one node, and the backends on the other."""

    def __init__(self, undo: contextlib.ExitStack) -> None:
        step(f"Starting {len(_BACKENDS)} backends")
        nodes = dict.fromkeys((_CLIENT, f"{_CLIENT}-bare"), NODES[0])
        nodes |= dict.fromkeys(_BACKENDS, NODES[1])
        for name, node in nodes.items():
            pods.create(name, node, pods.IDLE, "default")
        running = pods.await_running(list(nodes), "default")[-len(_BACKENDS) :]
        self._client, self._listeners = netns.of_pod(_CLIENT), Listeners(undo)
        for name, pod in zip(_BACKENDS, running, strict=True):
            label([name], name=name, group="first" if name == _FIRST else "others")
            self._listeners.add(name, _PORTS if name in _BACKENDS[:2] else _PORTS[:1])
            self._await(pod["status"]["podIP"], [name])  # So that no round waits for ARP.
        self._times: pods.Times = {}
        pods.await_rest()

    def measure_some(self, title: str, rest: Callable[[], None]) -> None:
        step(f"Changing Services: {title}")
        for number in range(_ROUNDS_WITH_OCTAVIA):
            rest()
            self._create_and_grow(f"bench-some-{number}", rest)
        rest()
        self._report(title)

    def measure_all(self, title: str) -> None:
        step(f"Changing Services: {title}")
        for count in (1, len(_PORTS)):
            self._await(_create(f"bench-ports-{count}", {"name": _FIRST}, _PORTS[:count]), [_FIRST])
        for number in range(_ROUNDS):
            _create(f"bench-labels-{number}", {"round": str(number)})
            _rest()
            self._create_and_grow(f"bench-all-{number}", _rest)
            self._follow(_BACKENDS[(number + 1) % 2])
            _rest()
            began = time.monotonic()
            label(_OTHERS, round=str(number))
            self._note("30 requests that label pods", began)
            self._await(_address(f"bench-labels-{number}"), _OTHERS)
            self._note("30 new endpoints, by those labels", began)
        self._report(title)

    def _create_and_grow(self, name: str, rest: Callable[[], None]) -> None:
        began = time.monotonic()
        self._await(address := _create(name, {"group": "first"}), [_FIRST])
        self._note("new Service", began)
        rest()
        began = time.monotonic()
        _select(name, {"group": "others"})
        self._await(address, _OTHERS)
        self._note("30 new endpoints, by the selector", began)
        began = time.monotonic()
        self._await(address, _OTHERS)
        self._note("reaching 30 endpoints without a change", began)

    def _follow(self, backend: str) -> None:
        for count in (1, len(_PORTS)):
            _rest()
            began = time.monotonic()
            address = _select(f"bench-ports-{count}", {"name": backend})
            self._await(address, [backend], _PORTS[:count])
            self._note(f"new backend at {count} ports", began)

    def _await(self, address: str, names: Iterable[str], ports: range = _PORTS[:1]) -> None:
        wanted: list[Listener] = [(name, port) for name in names for port in ports]
        self._listeners.await_connections(self._client, address, ports, wanted)

    def _note(self, title: str, began: float) -> None:
        self._times.setdefault(title, []).append(time.monotonic() - began)

    def _report(self, prefix: str) -> None:
        pods.report({f"{prefix}, {title}": seconds for title, seconds in self._times.items()})
        self._times = {}


def _rest() -> None:
    time.sleep(_SECONDS_OF_REST)


def _await_octavia() -> None:
    _rest()  # Until then, the controller may not have sent its first request.
    load_balancers.await_rest()


def _create(name: str, selector: Json, ports: Iterable[int] = _PORTS[:1]) -> str:
    spec = {"selector": selector, "ports": [{"name": f"p{port}", "port": port} for port in ports]}
    wanted = {"metadata": {"name": name, "labels": {pods.LABEL: ""}}, "spec": spec}
    return _cluster_ip(kube_api.call("POST", _SERVICES, wanted))


def add_traffic_service(backend: str) -> str:
    return _create(backend, {"name": backend}, [traffic.PORT])


def _select(name: str, selector: Json) -> str:
    change = {"spec": {"selector": selector}}
    return _cluster_ip(kube_api.call("PATCH", f"{_SERVICES}/{name}", change))


def _address(name: str) -> str:
    return _cluster_ip(kube_api.call("GET", f"{_SERVICES}/{name}"))


def _cluster_ip(service: Json | None) -> str:
    return str((service or {})["spec"]["clusterIP"])


def label(names: Iterable[str], **labels: str) -> None:
    for pod in names:
        kube_api.call("PATCH", f"namespaces/default/pods/{pod}", {"metadata": {"labels": labels}})
