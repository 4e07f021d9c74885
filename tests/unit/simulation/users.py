"""What people do to the cluster, and what some do to the cloud."""

import contextlib

from k8s_neutron.cloud.neutron.port_binder import DEVICE_OWNER
from k8s_neutron.cloud.session import CloudError
from k8s_neutron.kube.cluster import SECRETS, SIGNING_KEY
from tests.fakes.trunks import SUBPORT
from tests.unit.harness import Harness
from tests.unit.harness.events import all_events
from tests.unit.simulation.kubelets import has_ended

_LASTING = ("server", "friend", "stranger", "default", "kube-system", "n1", "n2")
ROLES = ("server", "friend", "friend", "stranger", "stranger", "other")
_JUNK = (
    "",
    " ",
    "0",
    "-1",
    "1e9",
    "9" * 5000,
    "{",
    "[]",
    "null",
    "\x00",
    "é",
    "../..",
    "a,b,,",
    "pods",
)


def changeable(simulation, kind):
    return [body for body in simulation.objects(kind) if body["metadata"]["name"] not in _LASTING]


def clear(simulation):
    namespaced = ("pods", "services", "networkpolicies", "ingresses", "statefulsets")
    for kind in (*namespaced, "namespaces", "nodes"):
        for body in changeable(simulation, kind):
            simulation.remove(kind, body)


class Users:
    """Names are few, so that namesakes are many."""

    def __init__(self, simulation):
        self._simulation, self._chance = simulation, simulation.chance

    def change(self):
        changes = [self._pod] * 5 + [self._service, self._policy] * 2
        self._chance.choice([*changes, self._namespace, self._node, self._finish, self._scribble])()

    def replace_lost_pods(self):
        """As their Events ask, where another has got the address of a port that was deleted."""
        simulation = self._simulation
        events = (
            event
            for event in all_events(simulation.harness)
            if event["reason"] in ("PortLost", "ForeignAddress")
        )
        lost = {event["involvedObject"]["uid"] for event in events}
        for pod in (
            found for found in changeable(simulation, "pods") if found["metadata"]["uid"] in lost
        ):
            sandbox = simulation.kubelets.sandboxes.get(pod["metadata"]["uid"])
            extras = (extra.bare_addresses[0] for extra in (sandbox.extras if sandbox else ()))
            if sandbox and simulation.referee.spoiled & {sandbox.addresses[0], *extras}:
                simulation.remove("pods", pod)

    def _is_free(self, kind, name):
        """Or else it deletes that one, and sometimes makes way for a namesake at once."""
        if found := self._simulation.find(kind, name):
            self._simulation.remove(kind, found)
        return not found or self._chance.random() < 0.3

    def _a_namespace(self):
        names = (
            namespace["metadata"]["name"]
            for namespace in changeable(self._simulation, "namespaces")
        )
        return self._chance.choice(["default", *names])

    def _pod(self):
        chance = self._chance
        if self._is_free("pods", name := f"p{chance.randrange(6)}"):
            node, role = chance.choice(("n1", "n2")), chance.choice(ROLES)
            self._simulation.create_pod(self._a_namespace(), name, node, role, self._annotations())

    def _annotations(self):
        return {}

    def _service(self):
        chance, number = self._chance, self._chance.choice((5, 6))
        if self._is_free("services", name := f"s{number}"):
            role, kind = chance.choice(ROLES[1:]), chance.choice(("ClusterIP", "LoadBalancer"))
            self._simulation.create_service(self._a_namespace(), name, role, kind, number)

    def _policy(self):
        chance = self._chance
        if self._is_free("networkpolicies", name := f"guard{chance.randrange(2)}"):
            roles = chance.choice(ROLES[1:]), chance.choice(ROLES)
            self._simulation.guard(name, *roles, namespace=self._a_namespace())

    def _namespace(self):
        if self._is_free("namespaces", name := f"ns{self._chance.randrange(2)}"):
            self._simulation.kube.add("namespaces", name)

    def _node(self):
        if self._is_free("nodes", "n3"):
            self._simulation.kube.add("nodes", "n3")

    def _finish(self):
        for pod in self._some(
            [found for found in changeable(self._simulation, "pods") if found["status"]]
        ):
            self._simulation.put("pods", pod | {"status": pod["status"] | {"phase": "Succeeded"}})
            self._simulation.kubelets.step()

    def _scribble(self):
        """On what can be wrong without stopping its own object."""
        simulation, chance = self._simulation, self._chance
        kind, key = chance.choice(
            (
                ("pods", "k8s-neutron.io/vif"),
                ("namespaces", "k8s-neutron.io/warm-ports"),
                ("services", "loadbalancer.openstack.org/connection-limit"),
            )
        )
        found = [body for body in changeable(simulation, kind) if kind != "pods" or body["status"]]
        for chosen in self._some(found):
            annotations = chosen["metadata"].get("annotations", {}) if kind == "pods" else {}
            metadata = chosen["metadata"] | {
                "annotations": annotations | {key: chance.choice(_JUNK)}
            }
            if kind != "pods" or not (has_ended(chosen) or simulation.referee.spoiled):
                simulation.put(kind, chosen | {"metadata": metadata})

    def _some(self, choices):
        return self._chance.sample(choices, min(1, len(choices)))


class Vandals(Users):
    """They spare what the lasting pods need."""

    def change(self):
        acts = (
            self._port,
            self._load_balancer,
            self._floating_ip,
            self._router,
            self._key,
            self._history,
        )
        with contextlib.suppress(CloudError):
            self._chance.choice([*acts, self._port, self._load_balancer])()

    def _port(self):
        simulation = self._simulation
        spared = {
            sandbox.port
            for uid, sandbox in simulation.kubelets.sandboxes.items()
            if self._lasts(uid)
        }
        ports = (
            port
            for port in simulation.cloud.ports
            if port["device_owner"] in (DEVICE_OWNER, SUBPORT)
        )
        ports = [port for port in ports if port["name"] != "neighbour" and port["id"] not in spared]
        for port in self._some(ports):
            if "purpose=node" in port["description"]:
                port["admin_state_up"] = False
            else:
                simulation.referee.spoiled.update(
                    fixed["ip_address"] for fixed in port["fixed_ips"]
                )
                simulation.cloud.destroy_port(port)

    def _lasts(self, uid):
        return any(
            self._simulation.kube.pod(name)["metadata"]["uid"] == uid for name in _LASTING[:3]
        )

    def _load_balancer(self):
        cloud, octavia = self._simulation.cloud, self._simulation.octavia
        at_rest = [found for found in octavia.load_balancers if found["id"] not in octavia._work]
        for load_balancer in self._some(
            [found for found in at_rest if found["name"] != "default/server"]
        ):
            pools, how = octavia.parts("pools", load_balancer), self._chance.randrange(5)
            parts = [load_balancer, *pools, *octavia.parts("listeners", load_balancer)]
            parts += [member for pool in pools for member in pool["members"]]
            if how == 0:
                octavia.remove(load_balancer)
            elif how == 1:
                octavia.touch(load_balancer, "ERROR")
            elif how == 2:
                for port in cloud.all("port", id=load_balancer["vip_port_id"]):
                    cloud.delete("port", port)
            elif how == 3:
                self._chance.choice(parts)["admin_state_up"] = False
            else:
                for pool in pools:
                    pool["members"] = []

    def _floating_ip(self):
        cloud = self._simulation.cloud
        for floating_ip in self._some(
            [found for found in cloud.all("floatingip") if found["name"] != "neighbour"]
        ):
            if self._chance.random() < 0.5:
                floating_ip["port_id"] = None
            else:
                cloud.delete("floatingip", floating_ip)

    def _router(self):
        cloud = self._simulation.cloud
        for port in self._some(cloud.all("port", name="k8s-neutron-router")):
            if self._chance.random() < 0.5:
                port["admin_state_up"] = False
            else:
                cloud.remove_router_interface(self._simulation.harness.router, port["id"])

    def _key(self):
        kube, path = self._simulation.kube, f"{SECRETS}/{SIGNING_KEY}"
        if path in kube.objects and self._chance.random() < 0.5:
            kube.delete(path)
        else:
            kube.put(path, Harness().kube.objects[path])

    def _history(self):
        self._simulation.kube.forget_history()
