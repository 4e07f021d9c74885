"""What Kuryr leaves when it is stopped: a namespace with two pods, a Service and a policy."""

from k8s_neutron.cli.adopt_kuryr import records
from k8s_neutron.kube.pod import pod_path
from k8s_neutron.kube.service import service_path
from tests.fakes.neutron import PROJECT
from tests.unit.harness import Harness
from tests.unit.harness.pods import add_labelled_pod
from tests.unit.harness.policies import admitting, put_policy
from tests.unit.harness.security_groups import add_group
from tests.unit.harness.services import add_service

DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
FINALIZER = "kuryr.openstack.org/pod-finalizer"


class KuryrLeftovers:
    """Has a harness whose controller does no work before start_controller()."""

    def __init__(self):
        self.harness = Harness(services=True, policies=True, start=False)
        self._leave_behind()
        self.harness.restart()

    def start_controller(self):
        self.harness.restart()
        self.harness.wait(2)

    def _leave_behind(self):
        add = self.harness.cloud.add
        for kind in records.KINDS:
            name = f"{kind}.openstack.org"
            self.harness.kube.put(f"{DEFINITIONS}/{name}", {"metadata": {"name": name}})
        uid = self.harness.kube.objects["/api/v1/namespaces/default"]["metadata"]["uid"]
        self.home = add("network", name=f"{uid}/default", mtu=1442)["id"]
        subnet = add("subnet", network_id=self.home, subnetpool_id=self.harness.subnet_pool["id"])[
            "id"
        ]
        self.harness.cloud.add_router_interface(self.harness.router, subnet_id=subnet)
        self.record(
            records.NETWORKS,
            "default",
            netId=self.home,
            subnetId=subnet,
            routerId=self.harness.router,
        )
        self.group = add_group(self.harness, "sg/default-web")
        put_policy(self.harness, "web", **admitting("web", "client"))
        self.record(records.POLICIES, "web", securityGroupId=self.group)
        self.pooled = self.add_port()
        self.taken = {"web": self.run_pod("web", self.group), "client": self.run_pod("client")}
        self.serve("web", self.taken["web"]["fixed_ips"][0]["ip_address"])

    def record(self, kind, name, spec=None, **status):
        metadata = {"namespace": "default", "name": name, "finalizers": ["kuryr.openstack.org/x"]}
        body = {"metadata": metadata, "spec": spec or {}, "status": status}
        self.harness.kube.put(f"{records.API}/namespaces/default/{kind}/{name}", body)

    def add_port(self, **fields):
        usual = {"network_id": self.home, "device_owner": "compute:kuryr", "binding:host_id": "n1"}
        return self.harness.cloud.add("port", **usual | fields)

    def run_pod(self, name, group=None, port=None):
        groups = [group or self.harness.operator_groups["pods"]]
        port = port or self.add_port(status="ACTIVE", security_groups=groups)
        add_labelled_pod(self.harness, name)
        status = {"podIPs": [{"ip": port["fixed_ips"][0]["ip_address"]}]}
        change = {"metadata": {"finalizers": [FINALIZER, "other.io/x"]}, "status": status}
        uid = self.harness.kube.patch(pod_path("default", name), change)["metadata"]["uid"]
        vif = {"default": True, "vif": {"versioned_object.data": {"id": port["id"]}}}
        self.record(records.PORTS, name, {"podUid": uid}, vifs={"eth0": vif})
        return port

    def add_load_balancer(self, name, vip, backend):
        pool = {"name": name, "protocol": "TCP", "lb_algorithm": "SOURCE_IP_PORT"}
        pool["members"] = [{"address": backend, "protocol_port": 8080, "subnet_id": "the pods'"}]
        fields = {"name": name, "description": "", "project_id": PROJECT, "provider": "ovn"}
        fields |= {
            "vip_subnet_id": self.harness.service_subnets[0]["id"],
            "vip_address": vip,
            "tags": [],
        }
        fields["listeners"] = [{"protocol": "TCP", "protocol_port": 80, "default_pool": pool}]
        made = self.harness.octavia.octavia("POST", "loadbalancers", {"loadbalancer": fields})
        self.harness.clock.now += 2
        return made["loadbalancer"]

    def serve(self, name, backend):
        add_service(self.harness, name, [backend], type="LoadBalancer")
        self.load_balancer = self.add_load_balancer(f"default/{name}", "10.96.0.5", backend)
        self.record(records.LOAD_BALANCERS, name, loadbalancer={"id": self.load_balancer["id"]})
        self.floating = self.harness.cloud.add(
            "floatingip",
            description="kuryr_lb",
            port_id=self.load_balancer["vip_port_id"],
            floating_network_id=self.harness.public_network,
        )
        shown = {"loadBalancer": {"ingress": [{"ip": self.floating["floating_ip_address"]}]}}
        self.harness.kube.patch(service_path("default", name), {"status": shown})
