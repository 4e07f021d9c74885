"""What Kuryr leaves when it is stopped: a namespace with two pods, a Service and a policy."""

from k8s_neutron.cli.adopt_kuryr import records
from k8s_neutron.kube.pod import pod_path
from k8s_neutron.kube.service import service_path
from tests.fakes.neutron import PROJECT
from tests.unit.handlers.network_policy.world import PolicyWorld, admitting

DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
FINALIZER = "kuryr.openstack.org/pod-finalizer"


class KuryrWorld(PolicyWorld):
    def __init__(self):
        self.is_ours = False
        super().__init__()

    def run(self, seconds=2):
        if self.is_ours:
            super().run(seconds)

    def start_ours(self):
        self.is_ours = True
        self.restart()
        self.wait(2)

    def furnish(self):
        layout, add = super().furnish(), self.cloud.add
        for kind in records.KINDS:
            name = f"{kind}.openstack.org"
            self.kube.put(f"{DEFINITIONS}/{name}", {"metadata": {"name": name}})
        uid = self.kube.objects["/api/v1/namespaces/default"]["metadata"]["uid"]
        self.home = add("network", name=f"{uid}/default", mtu=1442)["id"]
        subnet = add("subnet", network_id=self.home, subnetpool_id=self.pool["id"])["id"]
        self.cloud.add_router_interface(self.router, subnet_id=subnet)
        self.record(
            records.NETWORKS, "default", netId=self.home, subnetId=subnet, routerId=self.router
        )
        self.group = self.add_group("sg/default-web")
        self.put_policy("web", **admitting("web", "client"))
        self.record(records.POLICIES, "web", securityGroupId=self.group)
        self.pooled = self.add_port()
        self.taken = {"web": self.run_pod("web", self.group), "client": self.run_pod("client")}
        self.serve("web", self.taken["web"]["fixed_ips"][0]["ip_address"])
        return layout

    def record(self, kind, name, spec=None, **status):
        metadata = {"namespace": "default", "name": name, "finalizers": ["kuryr.openstack.org/x"]}
        body = {"metadata": metadata, "spec": spec or {}, "status": status}
        self.kube.put(f"{records.API}/namespaces/default/{kind}/{name}", body)

    def add_port(self, **fields):
        usual = {"network_id": self.home, "device_owner": "compute:kuryr", "binding:host_id": "n1"}
        return self.cloud.add("port", **usual | fields)

    def run_pod(self, name, group=None, port=None):
        groups = [group or self.operator["pods"]]
        port = port or self.add_port(status="ACTIVE", security_groups=groups)
        self.add_pod(name)
        status = {"podIPs": [{"ip": port["fixed_ips"][0]["ip_address"]}]}
        change = {"metadata": {"finalizers": [FINALIZER, "other.io/x"]}, "status": status}
        uid = self.kube.patch(pod_path("default", name), change)["metadata"]["uid"]
        vif = {"default": True, "vif": {"versioned_object.data": {"id": port["id"]}}}
        self.record(records.PORTS, name, {"podUid": uid}, vifs={"eth0": vif})
        return port

    def add_balancer(self, name, vip, backend):
        pool = {"name": name, "protocol": "TCP", "lb_algorithm": "SOURCE_IP_PORT"}
        pool["members"] = [{"address": backend, "protocol_port": 8080, "subnet_id": "the pods'"}]
        fields = {"name": name, "description": "", "project_id": PROJECT, "provider": "ovn"}
        fields |= {"vip_subnet_id": self.subnets[0]["id"], "vip_address": vip, "tags": []}
        fields["listeners"] = [{"protocol": "TCP", "protocol_port": 80, "default_pool": pool}]
        made = self.octavia.octavia("POST", "loadbalancers", {"loadbalancer": fields})
        self.clock.now += 2
        return made["loadbalancer"]

    def serve(self, name, backend):
        self.add_service(name, [backend], type="LoadBalancer")
        self.balancer = self.add_balancer(f"default/{name}", "10.96.0.5", backend)
        self.record(records.BALANCERS, name, loadbalancer={"id": self.balancer["id"]})
        self.floating = self.cloud.add(
            "floatingip",
            description="kuryr_lb",
            port_id=self.balancer["vip_port_id"],
            floating_network_id=self.public,
        )
        shown = {"loadBalancer": {"ingress": [{"ip": self.floating["floating_ip_address"]}]}}
        self.kube.patch(service_path("default", name), {"status": shown})
