"""A FakeKube with kubelets, a namespace controller and a network, on virtual time."""

from datetime import UTC, datetime
from urllib.parse import urlsplit

from k8s_neutron.cli.doctor.connectivity import ConnectivityRun
from k8s_neutron.cli.doctor.connectivity.outside import GatewayLookup
from k8s_neutron.cli.doctor.connectivity.request import ConnectivityRequest
from k8s_neutron.cli.doctor.connectivity.timer import RunTimer
from k8s_neutron.kube import lease
from k8s_neutron.kube.client import KubeError
from k8s_neutron.kube.pod import VIF_ANNOTATION
from tests.fakes.clock import Clock
from tests.fakes.kube import FakeKube
from tests.fakes.neutron import FakeNeutron

GATEWAY, API, CLUSTER_IPS = "203.0.113.1", "10.96.0.1", ["10.96.0.7", "fd00:96::7"]
LEASE = f"{lease.LEASES}/{lease.NAME}"
DNS_SLICE = "/apis/discovery.k8s.io/v1/namespaces/kube-system/endpointslices/dns"


class Cluster(FakeKube):
    """A test breaks it by replacing network, enforces or obstacle."""

    def __init__(self):
        super().__init__()
        self.clock, self.cloud = Clock(), FakeNeutron()
        self.families = (4, 6)
        self.forbidden = set()  # Each is a verb and a resource.
        self.created = []
        self.is_deleting = True
        # The outcome of a client's probe. "to" is a node if the address is a pod's.
        self.network = lambda node, method, to: "refused" if to == GATEWAY else "answered"
        # Whether a peer passes, given the seconds since the policy came, or None without one.
        self.enforces = lambda peer, address, age: age is None or peer == "allowed"
        self.obstacle = lambda name, node: None  # The status of a pod that does not run.
        self.is_probed = lambda node: True
        self.on_tick = lambda: None
        self._node_at, self._policy_since = {}, {}
        for node in ("n1", "n2"):
            self.add_node(node)
        ports = [{"port": 443}]
        api = {"metadata": {}, "spec": {"clusterIP": API, "ports": ports}}
        self.put("/api/v1/namespaces/default/services/kubernetes", api)
        renewed = {"renewTime": datetime.now(UTC).isoformat(), "leaseDurationSeconds": 10**6}
        self.put(LEASE, {"spec": {"holderIdentity": "ctl", **renewed}})
        labels = {"kubernetes.io/service-name": "coredns"}
        metadata = {"name": "dns", "namespace": "kube-system", "uid": "dns", "labels": labels}
        backends = {"endpoints": [{"addresses": ["10.244.0.9"]}], "ports": [{"port": 53}]}
        self.put(DNS_SLICE, {"metadata": metadata, "addressType": "IPv4", **backends})
        subnet = self.cloud.add(
            "subnet", cidr="203.0.113.0/24", network_id=self.cloud.network["id"]
        )
        external = {"external_fixed_ips": [{"subnet_id": subnet["id"]}]}
        self.router = self.cloud.add("router", name="edge", external_gateway_info=external)

    def add_node(self, name, is_ready=True, labels=None, address="172.30.0.11", **spec):
        status = {
            "conditions": [{"type": "Ready", "status": str(is_ready)}],
            "addresses": [{"type": "InternalIP", "address": address}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}},
        }
        metadata = {"name": name, "uid": name, "labels": labels}
        self.put(f"/api/v1/nodes/{name}", {"metadata": metadata, "spec": spec, "status": status})

    def doctor(self, router="edge", **asked):
        request = ConnectivityRequest(**asked)
        timer = RunTimer(request.seconds, self.clock, self._sleep)
        gateways = GatewayLookup(lambda: self.cloud.client, router)
        return ConnectivityRun(self, request, timer, gateways).report()

    def left(self):
        """The namespaces of runs that exist, and are not being deleted."""
        return [
            body["metadata"]["name"]
            for path, body in self.objects.items()
            if path.split("/")[-2] == "namespaces" and "doctor" in path
            if "deletionTimestamp" not in body["metadata"]
        ]

    def warn(self, name, reason, message, component="k8s-neutron"):
        event = {"involvedObject": {"name": name}, "type": "Warning", "reason": reason}
        event |= {"message": message, "reportingComponent": component}
        for namespace in self.left():
            path = f"/api/v1/namespaces/{namespace}/events/{name}.{reason}"
            self.put(path, {"metadata": {"name": reason}, **event})

    def get(self, path, query=None):
        if path == "/api/v1/namespaces":  # FakeKube would look for a namespace in this path.
            path = "namespaces"
        return super().get(path, query)

    def create(self, path, body):
        if path.endswith("selfsubjectaccessreviews"):
            asked = body["spec"]["resourceAttributes"]
            return {"status": {"allowed": (asked["verb"], asked["resource"]) not in self.forbidden}}
        kind, home = path.split("/")[-1], path.split("/")[-2]
        if (
            kind == "pods"
            and f"/api/v1/namespaces/{home}/serviceaccounts/default" not in self.objects
        ):
            raise KubeError(403, 'serviceaccount "default" not found')
        now = datetime.fromtimestamp(self.clock(), UTC).isoformat()
        body = {**body, "metadata": {**body["metadata"], "creationTimestamp": now}}
        if kind != "namespaces":
            body["metadata"]["namespace"] = home
        if kind == "services":
            body["spec"]["clusterIPs"] = CLUSTER_IPS
        self.created.append((kind, body))
        return super().create(path, body)

    def delete(self, path):
        self.before_request("DELETE", path, {})
        if path not in self.objects:
            raise KubeError(404, "not found")
        if path.split("/")[-2] == "namespaces":
            self.objects[path]["metadata"]["deletionTimestamp"] = "now"
        else:
            super().delete(path)

    def _sleep(self, seconds):
        self.clock.now += seconds
        self.on_tick()
        for path, body in list(self.objects.items()):
            kind = path.split("/")[-2]
            if kind == "pods" and path in self.objects:
                self._run_pod(body)
            elif kind == "namespaces" and "deletionTimestamp" not in body["metadata"]:
                self.objects[f"{path}/serviceaccounts/default"] = {"metadata": {}}
            elif kind == "namespaces" and self.is_deleting:
                for inner in [at for at in self.objects if path.removeprefix("/api/v1") in at]:
                    del self.objects[inner]

    def _run_pod(self, pod):
        name, node = pod["metadata"]["name"], pod["spec"]["nodeName"]
        if (status := self.obstacle(name, node)) is not None:
            pod["status"] = status
            return
        pod["metadata"]["annotations"] = {VIF_ANNOTATION: "{}"}
        if not pod.get("status", {}).get("podIPs"):
            number = len(self._node_at) + 1
            addresses = {4: f"10.244.1.{number}", 6: f"fd00:244::{number}"}
            pod["status"] = {"podIPs": [{"ip": addresses[family]} for family in self.families]}
            self._node_at |= dict.fromkeys(addresses.values(), node)
        statuses = [self._run_container(pod, each) for each in pod["spec"]["containers"]]
        has_ended = "terminated" in statuses[0]["state"]
        pod["status"] |= {"containerStatuses": statuses}
        pod["status"]["phase"] = "Succeeded" if has_ended else "Running"

    def _run_container(self, pod, container):
        node, state, is_ready = pod["spec"]["nodeName"], {"running": {}}, False
        if container["name"] == "client":
            words = container["args"][3:]
            lines = [
                f"{number} {self.network(node, method, self._node_at.get(address, address))}"
                for number, (method, address) in enumerate(
                    zip(words[::3], words[1::3], strict=True)
                )
            ]
            state = {"terminated": {"message": "\n".join(["mtu 1442", *reversed(lines)])}}
        elif container["name"] == "server":
            is_ready = self.is_probed(node)
        else:
            address = urlsplit(container["readinessProbe"]["exec"]["command"][-1]).hostname
            is_open = self.network(node, "small", self._node_at[address]) == "answered"
            age = self._policy_age(pod["metadata"]["namespace"])
            is_ready = is_open and self.enforces(pod["metadata"]["name"], address, age)
        return {"name": container["name"], "ready": is_ready, "state": state}

    def _policy_age(self, namespace):
        if not any(f"{namespace}/networkpolicies/" in path for path in self.objects):
            return None
        return self.clock() - self._policy_since.setdefault(namespace, self.clock())


def troubles(report):
    """The messages that are not ok, by check and result."""
    found = {}
    for row in report.sections["checks"]:
        if row["result"] != "ok":
            key = f"{row['check']} {row['result']}"
            found[key] = found.get(key, "") + row["message"]
    return found
