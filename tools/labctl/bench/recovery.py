"""How soon a standby takes over, and how soon the controller repairs what someone has damaged."""

import time
from collections.abc import Callable
from functools import partial

from .. import kube_api, lifecycle, ovn, process, product
from ..chaos import audit, damage, stage
from ..chaos.probes import Probes
from ..rest import Json, neutron, octavia
from ..service import answers
from ..shell import step, wait_for
from . import pods

_ROUNDS = 3
_POLICY = f"k8s-neutron-policy-{stage.NAMESPACE}/server"
_SERVER = f"{stage.NAMESPACE}/chaos-server"


def measure_takeover() -> None:
    """Until the standby has the Lease, has listed everything, and is at work."""
    times: pods.Times = {}
    try:
        for how in ("kill", "stop") * _ROUNDS:
            for name in product.HEALTH_PORTS:
                lifecycle.named(name)[0].start()
            (leader,) = audit.leaders()
            (standby,) = product.HEALTH_PORTS.keys() - {leader}
            began = time.monotonic()
            (process.kill if how == "kill" else process.stop)(leader)
            wait_for("the takeover", partial(_is_at_work, standby), 60, 0.1)
            times.setdefault(f"takeover after a {how}", []).append(time.monotonic() - began)
    finally:
        process.stop(product.STANDBY.name)
        lifecycle.named("controller")[0].start()
    pods.report(times)


def measure_drift() -> None:
    """Each damage comes just after a sweep, which is the worst moment."""
    try:
        with ovn.without_flow_cache(), Probes(stage.build()) as probes:
            timed = partial(_time_repair, probes)
            timed("a pod's port deleted", lambda: _delete_port(_SERVER))
            timed("a warm port deleted", lambda: _delete_port("k8s-neutron-warm-n1"))
            timed("a group's rules deleted", lambda: damage.delete_rules(_POLICY))
            timed("a group taken off a port", _strip_port)
            timed("a set's addresses deleted", _empty_sets)
            for network in (f"ns-{stage.NAMESPACE}", "services"):
                timed(f"the router taken off {network}", partial(_disconnect, network))
            timed("a member deleted", lambda: damage.delete_member(_balancer()))
            timed("every part disabled", lambda: damage.disable_parts(_balancer()))
            timed("a load balancer disabled", lambda: damage.disable_balancer(_balancer()))
            exposed = {"spec": {"type": "LoadBalancer"}}
            kube_api.call("PATCH", f"namespaces/{stage.NAMESPACE}/services/server", exposed)
            timed("a floating IP deleted", lambda: damage.delete_floating_ip(_balancer()))
            timed("a VIP port deleted", lambda: damage.delete_vip_port(_balancer()))
            timed("a load balancer deleted", lambda: damage.delete_balancer(_balancer()))
    finally:
        stage.clear()


def _time_repair(probes: Probes, title: str, act: Callable[[], object]) -> None:
    """Until the API shows all that it did before, and a connection through the Service works."""
    step(title)
    wait_for("rest", lambda: not audit.flaws(controllers=["controller"]), 120, 1)
    shape = partial(_shape, with_warm_ports="warm" in title)  # Pools shrink by themselves too.
    before, sweeps = shape(), _sweeps()
    wait_for("a sweep", lambda: _sweeps() > sweeps, 120, 0.2)
    time.sleep(1)  # For that of the Services, which follows.
    began = time.monotonic()
    act()
    wait_for("the damage to show", lambda: shape() != before, 30)
    wait_for("the repair", lambda: shape() == before, 180, 1)
    shown = time.monotonic()
    wait_for("packets", lambda: probes.last_answered > shown, 180, 0.1)
    print(f"{title}: repaired after {time.monotonic() - began:.0f} s", flush=True)


def _shape(with_warm_ports: bool) -> list[str]:
    """What is ours, without the ids that a repair changes."""
    ports, found = neutron.find("port"), list[object]()
    ports = [each for each in ports if with_warm_ports or "-warm-" not in each["name"]]
    found += [(e["name"], len(e["security_groups"])) for e in ports if "-lb-" not in e["name"]]
    found += [sum("-lb-" in each["name"] for each in ports)]
    found += [(e["name"], len(e["security_group_rules"])) for e in neutron.find("security_group")]
    found += [sorted(each["addresses"]) for each in neutron.find("address_group")]
    found += [bool(each["port_id"]) for each in neutron.find("floatingip")]
    for balancer in octavia.find("loadbalancer", name=f"{stage.NAMESPACE}/server"):
        parts = [balancer]
        for kind in ("listener", "pool"):
            parts += octavia.find(kind, loadbalancer_id=balancer["id"])
        for pool in balancer["pools"] if balancer["provisioning_status"] == "ACTIVE" else ():
            parts += octavia.call("GET", f"pools/{pool['id']}/members")["members"]
        found += [(each["provisioning_status"], each["admin_state_up"]) for each in parts]
    return sorted(map(str, found))


def _is_at_work(name: str) -> bool:
    url = f"http://127.0.0.1:{product.HEALTH_PORTS[name]}/ready"
    return "k8s_neutron_queue_depth{" in audit.metrics_of(name) and answers(url)()


def _sweeps() -> float:
    """Each has every Node checked."""
    lines = audit.metrics_of("controller").splitlines()
    passes = (
        each for each in lines if each.startswith('k8s_neutron_reconciles_total{handler="node"')
    )
    return sum(float(each.split()[-1]) for each in passes)


def _balancer() -> Json:
    return octavia.find("loadbalancer", name=f"{stage.NAMESPACE}/server")[0]


def _delete_port(name: str) -> None:
    neutron.call("DELETE", f"ports/{neutron.find('port', name=name)[-1]['id']}")


def _strip_port() -> None:
    (port,), (group,) = (
        neutron.find("port", name=_SERVER),
        neutron.find("security_group", name=_POLICY),
    )
    others = [each for each in port["security_groups"] if each != group["id"]]
    neutron.call("PUT", f"ports/{port['id']}", {"port": {"security_groups": others}})


def _empty_sets() -> None:
    for each in neutron.find("address_group"):
        path = f"address-groups/{each['id']}/remove_addresses"
        neutron.call("PUT", path, {"addresses": each["addresses"]})


def _disconnect(name: str) -> None:
    damage.remove_router_interface(neutron.find("network", name=f"k8s-neutron-{name}")[0]["id"])
