"""The time that a load balancer of many ports takes to follow a new selector.

For comparison, a bare client makes the same change twice: as fast as Octavia accepts its
requests, and as fast as the provider finishes them.
"""

import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

from .. import hosts, kube_api
from ..chaos import netns
from ..rest import octavia
from ..shell import LabError, step, wait_for
from .load_balancers import await_answers, await_rest, choose, load_balancer_ids
from .pods import LABEL, stopped

_PORTS = range(80, 96)
_PATIENCE = 120
_SERVICE = "namespaces/default/services/bench-ports"


def measure(client: Path, pods: Sequence[str]) -> dict[str, list[float]]:
    """The two pods are in the namespace default, and serve their name on port 8080."""
    netns.allow_bypass(client)
    for pod in pods:
        choose([pod], pod)
    address = _create(pods[0])
    wait_for("OVN to have the members", partial(_is_only_member, pods[0]), _PATIENCE, 0.25)
    await_rest()

    def timed(change: Callable[[str], None], pod: str) -> float:
        began = time.monotonic()
        change(pod)
        wait_for("OVN to have the new members", partial(_is_only_member, pod), _PATIENCE, 0.25)
        for port in _PORTS:
            await_answers(client, address, [pod], 1, port)
        seconds = time.monotonic() - began
        await_rest(members=len(_PORTS))
        return seconds

    step(f"Changing the selector of a Service with {len(_PORTS)} ports")
    times = {"by the controller": [timed(_select, pods[1])]}
    with stopped("controller"):
        times["by a bare client that waits"] = [timed(partial(_send_batches, waits=True), pods[0])]
        times["by a bare client that overlaps"] = [timed(_send_batches, pods[1])]
        kube_api.call("DELETE", _SERVICE)
    wait_for("the load balancer to go", lambda: not load_balancer_ids(), _PATIENCE, 0.5)
    return times


def _create(pod: str) -> str:
    ports = [{"name": f"p{number}", "port": number, "targetPort": 8080} for number in _PORTS]
    collection, _, name = _SERVICE.rpartition("/")
    metadata = {"name": name, "labels": {LABEL: ""}}
    wanted = {"metadata": metadata, "spec": {"selector": {"backend": pod}, "ports": ports}}
    return str((kube_api.call("POST", collection, wanted) or {})["spec"]["clusterIP"])


@cache
def _address_of(pod: str) -> str:
    return str((kube_api.call("GET", f"namespaces/default/pods/{pod}") or {})["status"]["podIP"])


def _is_only_member(pod: str) -> bool:
    """OVN is asked, since polling Octavia would slow it down."""
    vips = hosts.on("ctl", "ovn-nbctl", "--bare", "--columns=vips", "list", "Load_Balancer")
    backends = [entry.partition("=")[2] for entry in vips.split()]
    return backends.count(f"{_address_of(pod)}:8080") == len(_PORTS)


def _select(pod: str) -> None:
    kube_api.call("PATCH", _SERVICE, {"spec": {"selector": {"backend": pod}}})


def _send_batches(pod: str, waits: bool = False) -> None:
    (load_balancer,) = octavia.find("loadbalancer", name="default/bench-ports")
    subnet_id = load_balancer["vip_subnet_id"]
    member = {"address": _address_of(pod), "protocol_port": 8080, "subnet_id": subnet_id}
    for pool in load_balancer["pools"]:
        leaving = _member_ids(pool["id"]) if waits else set()
        wait_for("Octavia to accept", partial(_try_batch, pool["id"], member), _PATIENCE, 0.2)
        if waits:
            wait_for(
                "the old member to go", partial(_have_left, pool["id"], leaving), _PATIENCE, 0.1
            )


def _member_ids(pool_id: str) -> set[str]:
    (pool,) = octavia.find("pool", id=pool_id)
    return {member["id"] for member in pool["members"]}


def _have_left(pool_id: str, member_ids: set[str]) -> bool:
    return not member_ids & _member_ids(pool_id)


def _try_batch(pool_id: str, member: dict[str, object]) -> bool:
    try:
        octavia.call("PUT", f"pools/{pool_id}/members", {"members": [member]})
    except LabError as error:
        if ": 409 " not in str(error):
            raise
        return False
    return True
