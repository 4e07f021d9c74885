"""The real controller between a fake Kubernetes and a fake Neutron, on virtual time."""

import json
from dataclasses import replace

from k8s_neutron.config.controller import ControllerSettings
from k8s_neutron.config.extra_interfaces import ExtraInterfaceSettings
from k8s_neutron.config.nested import NestedSettings
from k8s_neutron.config.pods import PodSettings
from k8s_neutron.config.port_pool import PortPoolSettings
from k8s_neutron.config.services import ServiceSettings
from k8s_neutron.config.topology import TopologySettings
from k8s_neutron.handlers.app import ControllerApp
from k8s_neutron.kube.namespace import SUBNET_ANNOTATION
from k8s_neutron.kube.pod import VIF_ANNOTATION, pod_path
from tests.fakes.barbican import FakeBarbican
from tests.fakes.clock import Clock
from tests.fakes.kube import FakeKube
from tests.fakes.neutron import FakeNeutron
from tests.fakes.octavia import FakeOctavia


class World:
    for_services = ServiceSettings()
    ahead = PortPoolSettings()
    gc_max_percent = 50

    def __init__(self, **settings):
        self.kube, self.cloud, self.clock = FakeKube(), FakeNeutron(), Clock()
        self.octavia = FakeOctavia(self.cloud, self.clock)
        self.barbican = FakeBarbican()
        self.settings = PodSettings(subnets=["pods"], **settings)
        self.layout = self.furnish()
        self.restart()

    def furnish(self):
        return TopologySettings()

    def restart(self):
        apis = self.kube, self.cloud.client, self.octavia.client
        self.controller = ControllerApp(
            *apis, self.configuration, self.clock, barbican=self.barbican, wall_clock=self.clock
        )

    @property
    def configuration(self):
        parts = self.settings, self.layout, self.for_services, self.ahead
        return ControllerSettings(*parts, gc_max_percent=self.gc_max_percent)

    def work(self):
        """Handles what is due, without a look at Kubernetes."""
        for _ in range(1000):
            reconcilers = self.controller.manager.controllers.items()
            due = [(each, self.controller.manager.queue(name).poll()) for name, each in reconcilers]
            for reconciler, key in due:
                if key:
                    reconciler.process(key)
            if not any(key for _, key in due):
                break
        else:
            raise AssertionError("The handlers keep each other busy.")
        self.controller.context.events.close()
        self.controller.context.events.deliver()

    def run(self, seconds=2):
        for _ in range(seconds):
            self.clock.now += 1
            for cache in self.controller.context.informers:
                cache.catch_up()
            self.work()

    def resync(self):
        self.controller.resync()
        self.run()

    def wait(self, minutes):
        for _ in range(minutes):
            self.resync()
            self.run(58)

    def announced(self, name, namespace="default"):
        text = self.kube.pod(name, namespace)["metadata"]["annotations"].get(VIF_ANNOTATION)
        return text and json.loads(text)

    def interface(self, name, namespace="default"):
        announced = self.announced(name, namespace)
        return announced and announced["interfaces"][0]

    def report_address(self, name, namespace="default"):
        """As kubelet does once the pod runs."""
        addresses = self.interface(name, namespace)["addresses"]
        status = {"podIPs": [{"ip": each.partition("/")[0]} for each in addresses]}
        path = pod_path(namespace, name)
        self.kube.put(path, self.kube.objects[path] | {"status": status})

    def add_workers(self):
        """A network for nodes that are VMs. Returns its id."""
        network = self.cloud.add("network", name="workers", mtu=1500)["id"]
        self.cloud.add("subnet", name="workers", network_id=network, cidr="10.20.0.0/24")
        self.settings = replace(self.settings, nested=NestedSettings(subnets=["workers"]))
        return network

    def offer_storage(self, **more):
        """A network for extra interfaces. Returns its subnet."""
        network = self.cloud.add("network", name="storage-net", mtu=1400)["id"]
        self.settings = replace(
            self.settings, extra_interfaces=ExtraInterfaceSettings(["storage-net"], **more)
        )
        return self.cloud.add("subnet", name="storage", network_id=network, cidr="10.30.0.0/24")

    def events(self):
        return [each for path, each in self.kube.objects.items() if "/events/" in path]

    def reasons(self):
        return [each["reason"] for each in self.events()]

    def said(self, kind, name, reason):
        about = (e for e in self.events() if e["involvedObject"]["name"] == name)
        about = (e for e in about if (e["involvedObject"]["kind"], e["reason"]) == (kind, reason))
        return next((each["message"] for each in about), None)

    def cloud_writes(self):
        return [request for request in self.cloud.requests if request[0] != "GET"]


class RoutedWorld(World):
    """A network for each namespace, dual stack, with room for 5 pods in each IPv4 subnet."""

    def furnish(self):
        add = self.cloud.add
        self.router = add("router", name="router")["id"]
        self.pool = add("subnetpool", name="v4", prefixes=["10.1.0.0/24"], default_prefixlen=29)
        self.pool_v6 = add("subnetpool", name="v6", prefixes=["fd01::/56"], default_prefixlen=64)
        add("security_group", name="nodes")
        nodes = add("network", name="nodes", mtu=1442)["id"]
        for cidr in ("10.2.0.0/24", "fd02::/64"):
            subnet = add("subnet", network_id=nodes, cidr=cidr)
            self.cloud.add_router_interface(self.router, subnet_id=subnet["id"])
        self.cloud.add_router_interface(self.router, subnet_id=self.cloud.subnet["id"])
        return TopologySettings(
            per_namespace=True,
            router="router",
            pools=["v4", "v6"],
            offered=["pods"],
            node_subnets=["nodes"],
            node_groups=["nodes"],
            service_ranges=["10.96.0.0/16"],
        )

    def annotate(self, namespace, text):
        change = {"metadata": {"annotations": {SUBNET_ANNOTATION: text}}}
        self.kube.patch(f"/api/v1/namespaces/{namespace}", change)

    def delete_namespace(self, name):
        for path in [each for each in self.kube.objects if f"/namespaces/{name}/" in each]:
            self.kube.delete(path)
        self.kube.delete(f"/api/v1/namespaces/{name}")

    def networks_of(self, uid):
        return [each for each in self.cloud.all("network") if each["description"].endswith(uid)]

    def routed_addresses(self):
        ports = self.cloud.all("port", device_id=self.router)
        ports = (each for each in ports if each["id"] in self.cloud.attached)
        return {one["ip_address"] for each in ports for one in each["fixed_ips"]}
