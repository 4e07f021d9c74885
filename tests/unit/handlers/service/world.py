"""A routed cluster whose controller serves Services."""

import uuid

from k8s_neutron.config.services import ServiceSettings
from k8s_neutron.kube.service import service_path
from k8s_neutron.runtime.outcome import Outage
from tests.unit.handlers.world import RoutedWorld

LONG = 30  # Seconds in which any change is through.
PORTS = [("TCP", 80), ("UDP", 80), ("UDP", 53)]
TARGETS = [(f"{protocol}{number}", protocol, number + 1) for protocol, number in PORTS]


def down(*_):
    raise Outage("OctaviaUnavailable", "It is down.")


def service(name, addresses=("10.96.0.5",), ports=(80,), annotations=None, **spec):
    """A port is a number, or a protocol and a number."""
    pairs = (("TCP", each) if isinstance(each, int) else each for each in ports)
    spec["ports"] = [{"name": f"{p}{n}", "protocol": p, "port": n} for p, n in pairs]
    metadata = {"namespace": "default", "name": name, "uid": str(uuid.uuid4())}
    metadata["annotations"] = annotations or {}
    return {"metadata": metadata, "spec": {"clusterIPs": list(addresses), **spec}}


def endpoint_slice(name, endpoints, ports=(("TCP80", "TCP", 8080),), uid=None):
    """An endpoint is an address, or an address and its conditions."""
    pairs = [(each, {}) if isinstance(each, str) else each for each in endpoints]
    labels = {"kubernetes.io/service-name": name}
    return {
        "metadata": {"namespace": "default", "name": name, "uid": uid or name, "labels": labels},
        "addressType": "IPv6" if pairs and ":" in pairs[0][0] else "IPv4",
        "ports": [{"name": n, "protocol": p, "port": number} for n, p, number in ports],
        "endpoints": [{"addresses": [a], "conditions": state} for a, state in pairs],
    }


class ServiceWorld(RoutedWorld):
    def __init__(self, **settings):
        usual = {"subnets": ["services"], "provider": "ovn", "external_network": "public"}
        self.for_services = ServiceSettings(**usual | settings)
        super().__init__()
        self.run()

    def furnish(self):
        layout, add = super().furnish(), self.cloud.add
        self.public = add("network", name="public", **{"router:external": True})["id"]
        self.network = add("network", name="services")["id"]
        self.subnets = []
        for cidr, gateway, first, last in (
            ("10.96.0.0/15", "10.97.255.254", "10.97.0.1", "10.97.0.99"),
            ("fd96::/111", "fd96::1:fffe", "fd96::1:1", "fd96::1:99"),
        ):
            own = {"gateway_ip": gateway, "allocation_pools": [{"start": first, "end": last}]}
            self.subnets.append(add("subnet", network_id=self.network, cidr=cidr, **own))
            self.cloud.add_router_interface(self.router, subnet_id=self.subnets[-1]["id"])
        return layout

    def add_service(self, name="web", endpoints=("10.0.0.7",), **more):
        wanted = service(name, **more)
        self.kube.put(service_path("default", name), wanted)
        self.set_endpoints(name, endpoints)
        return wanted["metadata"]["uid"]

    def change_service(self, name="web", annotations=None, **spec):
        change = {"metadata": {"annotations": annotations or {}}, "spec": spec}
        self.kube.patch(service_path("default", name), change)

    def delete_service(self, name="web"):
        self.kube.delete(service_path("default", name))

    def set_endpoints(self, name, endpoints, **more):
        path = f"/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/{name}"
        self.kube.put(path, endpoint_slice(name, endpoints, **more))

    def start_pod(self, name, namespace="default"):
        """Returns its IPv4 address."""
        self.kube.add_pod(name, namespace=namespace)
        self.run(5)
        return self.interface(name, namespace)["addresses"][0].partition("/")[0]

    def members(self, address="10.96.0.5", protocol="TCP", number=80):
        found = self.octavia.traffic().get((address, protocol, number))
        return found if found is None else {each for each, _ in found}

    def ingress(self, name="web"):
        status = self.kube.objects[service_path("default", name)].get("status", {})
        return status.get("loadBalancer", {}).get("ingress", [])

    def told(self, reason, name="web"):
        return self.said("Service", name, reason) or ""

    def vip_ports(self):
        return [each for each in self.cloud.ports if "-lb-" in each["name"]]

    def service_groups(self):
        return [each for each in self.cloud.all("security_group") if "service" in each["name"]]

    def octavia_writes(self):
        return [request for request in self.octavia.requests if request[0] != "GET"]
