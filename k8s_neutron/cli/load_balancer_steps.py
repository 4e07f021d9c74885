"""Deletes or updates a load balancer, and waits until Octavia has finished."""

import time
from collections.abc import Callable

from k8s_neutron.cli.cloud_view import CloudView
from k8s_neutron.cloud.octavia.client import Octavia
from k8s_neutron.cloud.octavia.model import ERROR, LoadBalancer
from k8s_neutron.cloud.octavia.vip_ports import VipPorts
from k8s_neutron.cloud.session import Json
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.reasons import Reason

Sleep = Callable[[float], object]
_POLLS, _POLL_SECONDS = 300, 1


def vip_ports(cloud: CloudView) -> VipPorts:
    return VipPorts(cloud.owned, cloud.octavia, 0, time.monotonic)


def delete(cloud: CloudView, load_balancer_id: str, sleep: Sleep, project: str = "") -> None:
    """Delete the load balancer, and any VIP port that its provider leaves behind."""
    octavia = cloud.octavia_in(project)
    if _await_settled(octavia, load_balancer_id, sleep):
        octavia.send("DELETE", f"loadbalancers/{load_balancer_id}", cascade="true")
        if _await_settled(octavia, load_balancer_id, sleep):
            raise _failure(load_balancer_id, "delete")
    vip_ports(cloud).delete_left_by(load_balancer_id)


def update(cloud: CloudView, load_balancer_id: str, fields: Json, sleep: Sleep) -> None:
    if _await_settled(cloud.octavia, load_balancer_id, sleep):
        cloud.octavia.send("PUT", f"loadbalancers/{load_balancer_id}", {"loadbalancer": fields})
        updated = _await_settled(cloud.octavia, load_balancer_id, sleep)
        if updated and updated.status == ERROR:
            raise _failure(load_balancer_id, "change")


def _await_settled(octavia: Octavia, load_balancer_id: str, sleep: Sleep) -> LoadBalancer | None:
    """Return the load balancer once it is not pending, or None once it has gone."""
    for _ in range(_POLLS):
        raws = octavia.search("loadbalancers", id=load_balancer_id)
        found = [LoadBalancer.parse(raw) for raw in raws if raw["id"] == load_balancer_id]
        if not found:
            return None
        if not found[0].is_pending:
            return found[0]
        sleep(_POLL_SECONDS)
    message = f"The load balancer {load_balancer_id} stays in {found[0].status}."
    fix = "The cloud's administrator can set it to ERROR in Octavia's database."
    raise Problem(Reason.LOAD_BALANCER_STUCK, f"{message} {fix}")


def _failure(load_balancer_id: str, verb: str) -> Problem:
    message = f"Octavia has failed to {verb} {load_balancer_id}. See its log."
    return Problem(Reason.LOAD_BALANCER_FAILED, message)
