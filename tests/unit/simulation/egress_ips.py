"""People whose namespaces ask for outgoing addresses, and what that must lead to."""

import json

from tests.unit.harness.egress_ips import (
    EGRESS_IP,
    SHARED,
    SHOWN_ADDRESS,
    annotate_namespace,
    leaves_from,
)
from tests.unit.harness.events import all_events
from tests.unit.simulation.kubelets import has_ended
from tests.unit.simulation.ownership import owned_resources
from tests.unit.simulation.users import Users, Vandals, changeable

OFFERED = "192.0.2.7"
_VALUES = ("auto", "auto", OFFERED, None)


class EgressUsers(Users):
    def change(self):
        self._chance.choice([self._ask, self._ask, *[super().change] * 3])()

    def replace_lost_pods(self):
        """As an Event asks, they also make room for a router on a full subnet."""
        super().replace_lost_pods()
        simulation = self._simulation
        for event in all_events(simulation.harness):
            about = event["involvedObject"]
            is_full = about["kind"] == "Namespace" and "Delete one pod" in event["message"]
            if is_full and simulation.clock() % 100 == 0:
                for pod in changeable(simulation, "pods"):
                    if pod["metadata"]["namespace"] == about["name"]:
                        simulation.remove("pods", pod)

    def _ask(self):
        """A typo is soon corrected, since it holds new pods back."""
        simulation, chance = self._simulation, self._chance
        if not simulation.find("namespaces", name := f"ns{chance.randrange(2)}"):
            simulation.kube.add("namespaces", name)
        if chance.random() < 0.2:
            annotate_namespace(simulation.harness, name, "atuo")
            simulation.run(chance.choice((1, 4)))
        annotate_namespace(simulation.harness, name, chance.choice(_VALUES))


class EgressVandals(Vandals):
    def change(self):
        self._chance.choice([self._egress_port, self._egress_router, super().change])()

    def _egress_port(self):
        cloud = self._simulation.cloud
        for port in self._some(cloud.all("port", name="k8s-neutron-egress")):
            if self._chance.random() < 0.5:
                port["admin_state_up"] = False
            else:
                cloud.remove_router_interface(port["device_id"], port["id"])

    def _egress_router(self):
        for router in self._some(owned_resources(self._simulation, "router")):
            router.update(
                self._chance.choice(({"admin_state_up": False}, {"external_gateway_info": None}))
            )


def starts_from_shared_address(simulation, pod):
    """Return True for a pod that gets the usual way out, which its namespace has never had."""
    signed = json.loads(pod["annotations"]["k8s-neutron.io/vif"])
    history = [(path, body) for path, _, body in simulation.kube.history]
    born = next(
        n for n, (_, body) in enumerate(history) if body["metadata"].get("uid") == pod["uid"]
    )
    asked = [
        (number, body["metadata"].get("annotations", {}).get(EGRESS_IP))
        for number, (path, body) in enumerate(history)
        if path == f"/api/v1/namespaces/{pod['namespace']}"
    ]
    values = [value for n, value in asked if n < born][-1:] + [v for n, v in asked if n > born]
    return bool(values) and all(values) and "egress" not in signed


def violations(simulation):
    """Each pod leaves from the address that its namespace shows, and nothing else is left."""
    routers = {
        router["description"].partition(" owner=")[2]: router
        for router in owned_resources(simulation, "router")
    }
    wanted_routers = wanted_ports = 0
    for namespace in (found["metadata"] for found in simulation.objects("namespaces")):
        name, annotations = namespace["name"], namespace.get("annotations", {})
        owed = annotations.get(EGRESS_IP)
        if owed == "auto":
            wanted_routers += 1
            gateway = routers.get(namespace["uid"], {}).get("external_gateway_info")
            owed = gateway["external_fixed_ips"][0]["ip_address"] if gateway else "a router"
        if annotations.get(SHOWN_ADDRESS) != owed:
            yield f"{name} shows {annotations.get(SHOWN_ADDRESS)}, and not {owed}"
        if owed:
            subnets = simulation.cloud.all("subnet", ip_version=4)
            wanted_ports += sum(each["description"].endswith(namespace["uid"]) for each in subnets)
        for pod in simulation.objects("pods"):
            if pod["metadata"]["namespace"] == name and not has_ended(pod):
                yield from _wrong_source(simulation, pod["metadata"]["name"], name, owed or SHARED)
    ports = [
        port for port in owned_resources(simulation, "port") if "egress" in port["description"]
    ]
    has = len(owned_resources(simulation, "router")), len(ports)
    if has != (wanted_routers, wanted_ports):
        yield f"there are {has} routers and ports, and not {wanted_routers, wanted_ports}"


def _wrong_source(simulation, name, namespace, owed):
    try:
        source = leaves_from(simulation.harness, name, namespace)
    except (ValueError, TypeError, AttributeError, LookupError):  # Someone has scribbled on it.
        source = "an unreadable annotation"
    if source != owed:
        yield f"{name} leaves from {source}, and not from {owed}"
