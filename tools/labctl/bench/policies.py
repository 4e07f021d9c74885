"""Policy times: from a request to Kubernetes until a client sees the effect on each of 10 pods."""

import contextlib
import socket
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from .. import hosts, kube_api
from ..rest import Json, neutron
from ..seed import VM_GROUP
from ..shell import LabError, step, wait_for

_ROUNDS = 5
_PATIENCE = 60
_PAUSE = 0.2  # More tries would take the processor from Neutron.
_POLICIES = "/apis/networking.k8s.io/v1/namespaces/default/networkpolicies"
_SECOND_GROUP = "k8s-neutron-policy-default/bench-second"
_RULE = "direction ethertype protocol port_range_min port_range_max remote_ip_prefix".split()


def measure(client: Path, pods: Sequence[str]) -> dict[str, list[float]]:
    """The pods are in the namespace default, and listen on port 8080. The client is there too."""
    step(f"Making, editing and deleting a policy on {len(pods)} pods, {_ROUNDS} times")
    change = {"metadata": {"labels": {"guarded": "yes"}}}
    found = (kube_api.call("PATCH", f"namespaces/default/pods/{name}", change) for name in pods)
    addresses = [pod["status"]["podIP"] for pod in found if pod]
    first, second = f"{_POLICIES}/bench-first", f"{_POLICIES}/bench-second"
    times: dict[str, list[float]] = {}
    with ThreadPoolExecutor(len(pods), initializer=partial(hosts.join_network, client)) as probers:

        def timed(title: str, is_open: bool, *request: str, body: Json | None = None) -> None:
            began = time.monotonic()
            kube_api.call(request[0], request[1], body)
            ends = probers.map(partial(_await_change, is_open), addresses)
            times.setdefault(title, []).append(max(ends) - began)
            time.sleep(2)  # For the cleanup that follows.

        try:
            for _ in range(_ROUNDS):
                timed("first policy", False, "POST", _POLICIES, body=_policy("first", 1))
                timed("one more policy", True, "POST", _POLICIES, body=_policy("second", 8080))
                timed("edited policy", False, "PATCH", second, body=_policy("second", 2))
                (group,) = neutron.find("security_group", name=_SECOND_GROUP)
                kube_api.call("DELETE", second)
                wait_for("its group to go", lambda: not any("second" in name for name in _groups()))
                times.setdefault("a like group alone", []).append(_add_copy(group, pods))
                timed("last policy deleted", True, "DELETE", first)
                wait_for("the groups to go", lambda: not any(_groups()))
                (extra,) = neutron.find("security_group", name=VM_GROUP)
                seconds = _update_ports(pods, extra["id"])
                times.setdefault("the ports' updates alone", []).append(seconds)
        finally:
            for policy_path in (first, second):
                kube_api.call("DELETE", policy_path)
    return times


def _add_copy(group: Json, pods: Sequence[str]) -> float:
    """What Neutron needs to create a group with these rules, and to add it to the ports."""
    began, project = time.monotonic(), {"project_id": group["project_id"]}
    copy = neutron.create("security_group", name="bench-copy", **project)
    try:
        for rule in copy["security_group_rules"]:
            neutron.call("DELETE", f"security-group-rules/{rule['id']}")
        rules = [
            {field: rule[field] for field in _RULE} | project | {"security_group_id": copy["id"]}
            for rule in group["security_group_rules"]
        ]
        neutron.call("POST", "security-group-rules", {"security_group_rules": rules})
        return time.monotonic() - began + _update_ports(pods, copy["id"])
    finally:
        neutron.call("DELETE", f"security-groups/{copy['id']}")


def _update_ports(pods: Sequence[str], group_id: str) -> float:
    """What Neutron needs to add the group to these ports, two at a time."""
    ports = [neutron.find("port", name=f"default/{name}")[0] for name in pods]

    def update(more: list[str], port: Json) -> None:
        groups = [*port["security_groups"], *more]
        neutron.call("PUT", f"ports/{port['id']}", {"port": {"security_groups": groups}})

    with ThreadPoolExecutor(2) as workers:
        began = time.monotonic()
        list(workers.map(partial(update, [group_id]), ports))
        seconds = time.monotonic() - began
        list(workers.map(partial(update, []), ports))
    return seconds


def _policy(name: str, port: int) -> Json:
    rule = {"from": [{"podSelector": {}}], "ports": [{"port": port}]}
    spec = {"podSelector": {"matchLabels": {"guarded": "yes"}}, "ingress": [rule]}
    return {"metadata": {"name": f"bench-{name}"}, "spec": spec}


def _groups() -> Iterator[str]:
    groups = neutron.find("security_group")
    return (group["name"] for group in groups if "purpose=policy" in group["description"])


def _await_change(is_open: bool, address: str) -> float:
    """When the first try was made that has turned out so. A silence counts only if it lasts."""
    deadline = time.monotonic() + _PATIENCE
    while (began := time.monotonic()) < deadline:
        if _connects(address, _PAUSE if is_open else 0.9) == is_open:
            return began
        time.sleep(0 if is_open else _PAUSE)
    raise LabError(f"{address} does not change. See: tools/lab logs controller")


def _connects(address: str, seconds: float) -> bool:
    with contextlib.suppress(OSError), socket.create_connection((address, 8080), seconds):
        return True
    return False
