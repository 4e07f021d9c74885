"""Each refusal is an Event that names its fix, and the pod starts once that is applied."""

from ipaddress import collapse_addresses, ip_network

from tests.e2e import lab
from tests.e2e.case import LabTest, thorough
from tests.e2e.pod import PROBED, SERVE
from tools.labctl import hosts, kube_api, layout, seed
from tools.labctl.kubernetes import kubectl
from tools.labctl.rest import keystone, neutron


class RefusalsTest(LabTest):
    def test_port_quota(self):
        self.configure("controller", lab.NO_WARM_PORTS)
        lab.await_rest()
        project = seed.project_id(seed.PROJECT)
        used = len(neutron.find("port", project_id=project))
        self.change("quota", project, port=used)
        pod = self.pod("pod")
        self.assertEqual(
            f"Project k8s has used {used} of {used} ports. "
            "Raise it: openstack quota set --ports N k8s",
            pod.warning("PortQuotaExceeded"),
        )
        neutron.call("PUT", f"quotas/{project}", {"quota": {"port": used + 1}})
        pod.ready()

    @thorough
    def test_network_quota_then_subnet_quota_then_an_exhausted_pool(self):
        project = seed.project_id(seed.PROJECT)
        (pool,) = neutron.find("subnetpool", ip_version="4")
        hog = {"network_id": self.create("network")["id"], "subnetpool_id": pool["id"]}
        taken = [subnet["cidr"] for subnet in neutron.find("subnet", subnetpool_id=pool["id"])]
        free = set(ip_network(layout.POOLS[0]).subnets(new_prefix=24)) - set(map(ip_network, taken))
        for cidr in collapse_addresses(free):
            self.create("subnet", ip_version=4, cidr=str(cidr), enable_dhcp=False, **hog)
        used = {kind: len(neutron.find(kind, project_id=project)) for kind in ("network", "subnet")}
        self.change("quota", project, **used)

        namespace = self.namespace("late")
        pod = self.pod("pod", namespace=namespace.name, script=SERVE, container=PROBED)
        for kind, count in used.items():
            expected = f"Project k8s has used {count} of {count} {kind}s. "
            expected += f"Raise it: openstack quota set --{kind}s N k8s"
            for waiting in (namespace, pod):
                self.assertEqual(expected, waiting.warning(f"{kind.title()}QuotaExceeded"))
            neutron.call("PUT", f"quotas/{project}", {"quota": {kind: 100}})
        for waiting in (namespace, pod):
            message = waiting.warning("SubnetPoolExhausted")
            self.assertRegex(message, r"10\.244\.0\.0/16.* /24.*k8s-neutron bootstrap --pool")

        def shrink(more="10.246.0.0/24"):
            neutron.call("PUT", f"subnetpools/{pool['id']}/remove_prefixes", {"prefixes": [more]})
            for rule in neutron.find("security_group_rule", remote_ip_prefix=more):
                neutron.call("DELETE", f"security-group-rules/{rule['id']}")
            lab.restart("controller")  # So that the nodes lose the route now.

        self.at_the_end(shrink)
        hosts.on("ctl", "k8s-neutron", "bootstrap", "--pool", "10.246.0.0/24")
        peer = self.pod("peer", "n2")
        self.assertTrue(pod.ready().ip.startswith("10.246.0."))
        self.assert_reaches(pod, peer.ready().ip)

    @thorough
    def test_a_port_goes_under_a_policy_that_protects_compute_ports(self):
        """Neutron 29 has this rule for a user without the role service."""
        rule = "rule:context_is_admin or not field:port:device_owner=~^compute:"
        file = layout.ETC / "neutron-policy.d/e2e.yaml"
        self.addCleanup(lab.restart, "neutron")
        self.addCleanup(file.unlink)
        file.write_text(f'delete_port: "{rule}"\n')
        lab.restart("neutron")
        pod = self.pod("pod").ready()
        (port,) = neutron.find("port", fixed_ips=f"ip_address={pod.ip}")
        kube_api.call("DELETE", f"namespaces/{lab.NAMESPACE}/pods/{pod.name}")
        lab.eventually("the port to go", lambda: not neutron.find("port", id=port["id"]))
        self.assertRegex(self.log("neutron"), f"DELETE /v2.0/ports/{port['id']} .*403")

    @thorough
    def test_full_subnet(self):
        network = self.create("network", name=self.unique("small"))
        fields = {"ip_version": 4, "cidr": "10.78.0.0/30", "enable_dhcp": False}
        self.create("subnet", network_id=network["id"], **fields)
        self.configure("controller", f"{lab.SHARED_MODE}pod_subnet = {network['name']}\n")
        first = self.pod("first").ready()
        second = self.pod("second", "n2")
        self.assertIn("allocation pool", second.warning("SubnetFull"))
        first.delete()
        self.assertEqual("10.78.0.2", second.ready().ip)

    @thorough
    def test_a_service_subnet_whose_gateway_is_a_cluster_ip(self):
        network = self.create("network")
        fields = {"ip_version": 4, "cidr": "10.96.0.0/29", "enable_dhcp": False}
        subnet = self.create("subnet", network_id=network["id"], **fields)
        self.configure("controller", f"[neutron_defaults]\nservice_subnet = {subnet['id']}\n")
        self.assertRegex(self.log("controller"), r"10\.96\.0\.1, the gateway .* 10\.96\.0\.0/16")
        uid = lab.get("namespaces/default/services/kubernetes")["metadata"]["uid"]
        self.assertIn("10.96.0.1 is the gateway", lab.warning(uid, "ServiceSubnetConflict"))

    @thorough
    def test_a_node_that_neutron_knows_by_another_name(self):
        uid = lab.create("nodes", {"metadata": {"name": self.unique("node")}})["metadata"]["uid"]
        self.addCleanup(kubectl, "delete", "node", self.unique("node"))
        pod = self.pod("pod", self.unique("node"))
        self.addCleanup(pod.delete, "--force", "--grace-period=0")
        self.assertIn("host_map", pod.warning("PortBindingFailed"))
        self.assertIn("host_map", lab.warning(uid, "PortBindingFailed"))
        self.assertIsNone(pod.annotation())
        self.pod("unaffected").ready()

        unbound = pod.port()["id"]
        self.configure("controller", f"[neutron_defaults]\nhost_map = {pod.node}:n2\n")
        self.assertEqual(unbound, pod.interface()["port"])
        binding = pod.port()["binding:host_id"], pod.port()["binding:vif_type"]
        self.assertEqual(("n2", "ovs"), binding)

    @thorough
    def test_a_user_without_the_service_role(self):
        user = keystone.create(
            "user", name=self.unique("member"), password="pw", domain_id="default"
        )
        self.at_the_end(lambda: keystone.call("DELETE", f"users/{user['id']}"))
        role = keystone.find("role", name="member")[0]["id"]
        project = seed.project_id(seed.PROJECT)
        keystone.call("PUT", f"projects/{project}/users/{user['id']}/roles/{role}")
        self.configure("controller", f"[neutron]\nusername = {user['name']}\npassword = pw\n")
        pod = self.pod("pod")
        self.assertIn("the role service", pod.warning("PortForbidden"))
        self.assertEqual([], pod.ports())
        self.assertEqual(200, lab.http("ctl", 8082, "/ready")[0])
