"""How soon a standby takes over, and how soon the controller repairs what someone has damaged."""

import time
from collections.abc import Callable
from functools import partial

from .. import kube_api, lifecycle, process, product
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
    """Each damage comes just after a resync, which is the worst moment."""
    try:
        with Probes(stage.build()) as probes:
            timed = partial(_time_repair, probes)
            timed("a pod's port deleted", lambda: _delete_port(_SERVER))
            timed("a warm port deleted", lambda: _delete_port("k8s-neutron-warm-n1"))
            timed("a group's rules deleted", lambda: damage.delete_rules(_POLICY))
            timed("a group taken off a port", _strip_port)
            for network in (f"ns-{stage.NAMESPACE}", "services"):
                timed(f"the router taken off {network}", partial(_disconnect, network))
            timed("a member deleted", lambda: damage.delete_member(_load_balancer()))
            timed("every part disabled", lambda: damage.disable_parts(_load_balancer()))
            timed(
                "a load balancer disabled", lambda: damage.disable_load_balancer(_load_balancer())
            )
            exposed = {"spec": {"type": "LoadBalancer"}}
            kube_api.call("PATCH", f"namespaces/{stage.NAMESPACE}/services/server", exposed)
            timed("a floating IP deleted", lambda: damage.delete_floating_ip(_load_balancer()))
            timed("a VIP port deleted", lambda: damage.delete_vip_port(_load_balancer()))
            timed("a load balancer deleted", lambda: damage.delete_load_balancer(_load_balancer()))
    finally:
        stage.clear()


def _time_repair(probes: Probes, title: str, act: Callable[[], object]) -> None:
    """Until the API shows all that it did before, and a connection through the Service works."""
    step(title)
    wait_for("rest", lambda: not audit.problems(controllers=["controller"]), 120, 1)
    shape = partial(_shape, with_warm_ports="warm" in title)  # Pools shrink by themselves too.
    before, resyncs = shape(), _resyncs()
    wait_for("a resync", lambda: _resyncs() > resyncs, 120, 0.2)
    time.sleep(1)  # For that of the Services, which follows.
    began = time.monotonic()
    act()
    wait_for("the damage to show", lambda: shape() != before, 30)
    wait_for("the repair", lambda: shape() == before, 180, 1)
    shown = time.monotonic()
    wait_for("packets", lambda: probes.is_answered_since(shown), 180, 0.1)
    print(f"{title}: repaired after {time.monotonic() - began:.0f} s", flush=True)


def _shape(with_warm_ports: bool) -> list[str]:
    """What is ours, without the ids that a repair changes."""
    ports, found = neutron.find("port"), list[object]()
    ports = [port for port in ports if with_warm_ports or "-warm-" not in port["name"]]
    found += [
        (port["name"], len(port["security_groups"])) for port in ports if "-lb-" not in port["name"]
    ]
    found += [sum("-lb-" in port["name"] for port in ports)]
    found += [
        (group["name"], len(group["security_group_rules"]))
        for group in neutron.find("security_group")
    ]
    found += [bool(floating_ip["port_id"]) for floating_ip in neutron.find("floatingip")]
    for load_balancer in octavia.find("loadbalancer", name=f"{stage.NAMESPACE}/server"):
        parts = [load_balancer]
        for kind in ("listener", "pool"):
            parts += octavia.find(kind, loadbalancer_id=load_balancer["id"])
        for pool in (
            load_balancer["pools"] if load_balancer["provisioning_status"] == "ACTIVE" else ()
        ):
            parts += octavia.call("GET", f"pools/{pool['id']}/members")["members"]
        found += [(part["provisioning_status"], part["admin_state_up"]) for part in parts]
    return sorted(map(str, found))


def _is_at_work(name: str) -> bool:
    url = f"http://127.0.0.1:{product.HEALTH_PORTS[name]}/ready"
    return "k8s_neutron_queue_depth{" in audit.metrics_of(name) and answers(url)()


def _resyncs() -> float:
    """Return a count that grows with each resync, since each reconciles every Node."""
    lines = audit.metrics_of("controller").splitlines()
    reconciles = (
        line for line in lines if line.startswith('k8s_neutron_reconciles_total{handler="node"')
    )
    return sum(float(line.split()[-1]) for line in reconciles)


def _load_balancer() -> Json:
    return octavia.find("loadbalancer", name=f"{stage.NAMESPACE}/server")[0]


def _delete_port(name: str) -> None:
    neutron.call("DELETE", f"ports/{neutron.find('port', name=name)[-1]['id']}")


def _strip_port() -> None:
    (port,), (group,) = (
        neutron.find("port", name=_SERVER),
        neutron.find("security_group", name=_POLICY),
    )
    others = [group_id for group_id in port["security_groups"] if group_id != group["id"]]
    neutron.call("PUT", f"ports/{port['id']}", {"port": {"security_groups": others}})


def _disconnect(name: str) -> None:
    damage.remove_router_interface(neutron.find("network", name=f"k8s-neutron-{name}")[0]["id"])
