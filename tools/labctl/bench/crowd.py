"""A fuller cloud. The OVN provider updates every load balancer for each new router interface."""

import time

from .. import kube_api
from ..layout import NODES
from ..rest import Json, octavia
from ..shell import step, wait_for
from . import pods, usage
from .start_times import first_pod

_NAMESPACES = 30
_SERVICES = 100
_ROUNDS = 3


def measure() -> None:
    pods.add_namespace("bench-0")
    target = pods.start_target("bench-0")
    pods.await_rest()
    step(f"Making {_SERVICES} Services")
    began = time.monotonic()
    addresses = [_add_service(number) for number in range(_SERVICES)]
    wait_for("the load balancers", lambda: _with_members() >= _SERVICES, 1800, 5)
    print(f"load balancers for {_SERVICES} Services: {time.monotonic() - began:.0f} s")
    _namespaces_at_once(target)
    _new_namespaces(target, addresses[-1])
    print(f"controller: {pods.megabytes('controller'):.0f} MiB")


def _namespaces_at_once(target: str) -> None:
    pods.await_rest()
    step(f"Making {_NAMESPACES} namespaces, each with a pod")
    names, began = [f"bench-many-{number}" for number in range(_NAMESPACES)], time.time()
    with usage.cpu_reported():
        for name, node in zip(names, pods.spread(_NAMESPACES), strict=True):
            pods.create(
                "bench-first", node, pods.probing(pods.ping(target)), pods.add_namespace(name)
            )
        for name in names:
            pods.await_running(["bench-first"], name)
    seconds = [pods.answered("bench-first", name) - began for name in names]
    pods.report({f"{_NAMESPACES} namespaces at once, first ping": seconds})


def _new_namespaces(target: str, service: str) -> None:
    step("Starting the first pods of new namespaces")
    to_service = f"timeout 1 wget -O - {service}"
    times: pods.Times = {}
    for number in range(_ROUNDS):
        for title, probe, rests in (
            ("first ping", pods.ping(target), True),
            ("first Service answer", to_service, True),
            ("first Service answer, with the spare network just used", to_service, False),
        ):
            name = f"bench-new-{number}-{len(title)}"
            seconds = first_pod(name, NODES[1], probe, rests)
            times.setdefault(f"new namespace, {title}", []).append(seconds)
    pods.report(times)


def _add_service(number: int) -> str:
    """All have the target as their endpoint."""
    spec: Json = {"selector": {pods.LABEL: ""}, "ports": [{"port": 80, "targetPort": 8080}]}
    wanted = {"metadata": {"name": f"bench-{number}", "labels": {pods.LABEL: ""}}, "spec": spec}
    made = kube_api.call("POST", "namespaces/bench-0/services", wanted) or {}
    return str(made["spec"]["clusterIP"])


def _with_members() -> int:
    ours = (pool for pool in octavia.find("pool") if "bench-0/" in pool["name"])
    return sum(pool["provisioning_status"] == "ACTIVE" and bool(pool["members"]) for pool in ours)
