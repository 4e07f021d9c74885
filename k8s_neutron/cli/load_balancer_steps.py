"""Changes to a load balancer that wait until Octavia has made them."""

import time
from collections.abc import Callable

from k8s_neutron.cli.cloud_view import CloudView
from k8s_neutron.cloud.octavia.model import ERROR, LoadBalancer
from k8s_neutron.cloud.octavia.vip_ports import VipPorts
from k8s_neutron.cloud.session import Json
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.reasons import Reason

Sleep = Callable[[float], object]
_LOOKS, _SECONDS_BETWEEN_LOOKS = 300, 1


def vip_ports(cloud: CloudView) -> VipPorts:
    return VipPorts(cloud.owned, cloud.octavia, 0, time.monotonic)


def delete(cloud: CloudView, balancer_id: str, sleep: Sleep) -> None:
    if _at_rest(cloud, balancer_id, sleep):
        cloud.octavia.send("DELETE", f"loadbalancers/{balancer_id}", cascade="true")
        if _at_rest(cloud, balancer_id, sleep):
            raise _failed(balancer_id, "delete")
    vip_ports(cloud).delete_left_by(balancer_id)


def update(cloud: CloudView, balancer_id: str, fields: Json, sleep: Sleep) -> None:
    if _at_rest(cloud, balancer_id, sleep):
        cloud.octavia.send("PUT", f"loadbalancers/{balancer_id}", {"loadbalancer": fields})
        if (now := _at_rest(cloud, balancer_id, sleep)) and now.status == ERROR:
            raise _failed(balancer_id, "change")


def _at_rest(cloud: CloudView, balancer_id: str, sleep: Sleep) -> LoadBalancer | None:
    """None once it has gone."""
    for _ in range(_LOOKS):
        raws = cloud.octavia.search("loadbalancers", id=balancer_id)
        found = [LoadBalancer.parse(each) for each in raws if each["id"] == balancer_id]
        if not found or not found[0].is_pending:
            return next(iter(found), None)
        sleep(_SECONDS_BETWEEN_LOOKS)
    flaw = f"The load balancer {balancer_id} stays in {found[0].status}."
    fix = "The cloud's administrator can set it to ERROR in Octavia's database."
    raise Problem(Reason.LOAD_BALANCER_STUCK, f"{flaw} {fix}")


def _failed(balancer_id: str, verb: str) -> Problem:
    return Problem(
        Reason.LOAD_BALANCER_FAILED, f"Octavia has failed to {verb} {balancer_id}. See its log."
    )
