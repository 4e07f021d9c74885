"""What the real API server refuses, accepts and ranks."""

import json
import ssl
import sys
import urllib.request
from functools import partial

from tests.e2e import lab, policy
from tests.e2e.case import LabTest, thorough
from tests.e2e.pod import LABEL, Pod, manifest
from tools.labctl import kube_api, layout, lifecycle, pki, process
from tools.labctl.kubernetes import kubectl

ROLES = "/apis/rbac.authorization.k8s.io/v1"
CLUSTER_ROLE = f"{ROLES}/clusterroles/k8s-neutron-controller"
ROLE = f"{ROLES}/namespaces/k8s-neutron/roles/k8s-neutron-controller"


def apply_rbac():
    kubectl("apply", "-f", layout.CHECKOUT / "etc/kubernetes/rbac.yaml")


def withdraw(role, resource):
    rules = [rule for rule in lab.get(role)["rules"] if resource not in rule["resources"]]
    kube_api.call("PATCH", role, {"rules": rules})


class ApiServerTest(LabTest):
    @thorough
    def test_a_refused_right_ends_the_start_and_no_pod_starts_open(self):
        peer = self.pod("peer").ready()
        self.stop("controller")
        self.addCleanup(apply_rbac)
        policy.put(lab.NAMESPACE, "deny", policy.spec(policy.pods(app="shut"), ingress=[]))
        pod = self.pod("shut", labels={LABEL: "", "app": "shut"})
        (controller,) = lifecycle.named("controller")
        for role, resource in (
            (CLUSTER_ROLE, "networkpolicies"),
            (CLUSTER_ROLE, "endpointslices"),
            (ROLE, "leases"),
        ):
            withdraw(role, resource)
            controller.launch()
            lab.eventually("the controller to end", lambda: not process.pid("controller"))
            last_line = self.log("controller").splitlines()[-1]
            self.assertRegex(last_line, f"{resource}.*print-file rbac.yaml")
            self.assertNotIn("k8s-neutron.io/vif", pod.read()["metadata"].get("annotations", {}))
            apply_rbac()
        lab.start("controller")
        self.assert_reaches(pod.ready(), peer.ip)
        self.assertIn("100% packet loss", peer.run("sh", "-c", f"ping -c1 -W2 {pod.ip} || true"))

    @thorough
    def test_a_deeply_nested_pod_is_served_and_stops_no_watch_restart_or_command(self):
        self.at_the_end(partial(sys.setrecursionlimit, sys.getrecursionlimit()))
        sys.setrecursionlimit(5000)  # For this test's own JSON.
        fields = json.loads('{"f:a":' * 1100 + "{}" + "}" * 1100)
        entry = {"manager": "deep", "operation": "Update", "apiVersion": "v1"}
        wanted = manifest(self.unique("deep"), "n1")
        wanted["metadata"]["managedFields"] = [
            entry | {"fieldsType": "FieldsV1", "fieldsV1": fields}
        ]
        deep = Pod.create(wanted).ready()
        self.assertGreaterEqual(json.dumps(deep.read()).count('"f:a"'), 1100)
        for name in ("controller", "daemon-n1"):
            self.restart(name)
        self.assert_reaches(self.pod("later").ready(), deep.ip)
        self.assertEqual(0, lab.operate("show", f"pod/{deep.namespace}/{deep.name}").returncode)

    @thorough
    def test_requests_for_the_lease_have_the_priority_of_leader_election(self):
        token = layout.on_disk("ctl", "/etc/k8s-neutron/token").read_text()
        lease = "/apis/coordination.k8s.io/v1/namespaces/k8s-neutron/leases/k8s-neutron-controller"
        level = "/apis/flowcontrol.apiserver.k8s.io/v1/prioritylevelconfigurations/leader-election"
        headers = {"Authorization": f"Bearer {token}"}
        headers["Content-Type"] = "application/merge-patch+json"
        tls = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=pki.CA))
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), tls)
        for method, query, body in (("GET", "", None), ("PATCH", "?dryRun=All", b"{}")):
            url = layout.API_SERVER + lease + query
            with opener.open(urllib.request.Request(url, body, headers, method=method)) as reply:
                ranked = reply.headers["X-Kubernetes-PF-PriorityLevel-UID"]
            self.assertEqual(lab.get(level)["metadata"]["uid"], ranked)
