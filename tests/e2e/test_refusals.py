"""Each refusal is an Event that names its fix, and the pod starts once that is applied."""

import json

from tests.e2e import lab
from tests.e2e.case import LabTest
from tools.labctl import seed
from tools.labctl.kubernetes import kubectl
from tools.labctl.rest import keystone, neutron


class RefusalsTest(LabTest):
    def test_port_quota(self):
        project = seed.project_id(seed.PROJECT)
        used = len(neutron.find("port", project_id=project))
        usual = neutron.call("GET", f"quotas/{project}")["quota"]["port"]
        self.addCleanup(neutron.call, "PUT", f"quotas/{project}", {"quota": {"port": usual}})
        neutron.call("PUT", f"quotas/{project}", {"quota": {"port": used}})
        pod = self.pod("pod")
        self.assertEqual(
            f"Project k8s has used {used} of {used} ports. "
            "Raise it: openstack quota set --ports N k8s",
            pod.warning("PortQuotaExceeded"),
        )
        neutron.call("PUT", f"quotas/{project}", {"quota": {"port": used + 1}})
        pod.ready()

    def test_full_subnet(self):
        network = self.create("network", name=self.unique("small"))
        fields = {"ip_version": 4, "cidr": "10.78.0.0/30", "enable_dhcp": False}
        self.create("subnet", network_id=network["id"], **fields)
        self.configure("controller", f"[neutron_defaults]\npod_subnet = {network['name']}\n")
        first = self.pod("first").ready()
        second = self.pod("second", "n2")
        self.assertIn("allocation pool", second.warning("SubnetFull"))
        first.delete()
        self.assertEqual("10.78.0.2", second.ready().ip)

    def test_a_node_that_neutron_knows_by_another_name(self):
        node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": self.unique("node")}}
        kubectl("create", "-f", "-", stdin=json.dumps(node))
        self.addCleanup(kubectl, "delete", "node", self.unique("node"))
        pod = self.pod("pod", self.unique("node"))
        self.addCleanup(pod.delete, "--force", "--grace-period=0")
        self.assertIn("host_map", pod.warning("PortBindingFailed"))
        self.assertIsNone(pod.annotation())
        self.pod("unaffected").ready()

        unbound = pod.port()["id"]
        self.configure("controller", f"[neutron_defaults]\nhost_map = {pod.node}:n2\n")
        self.assertEqual(unbound, pod.interface()["port"])
        binding = pod.port()["binding:host_id"], pod.port()["binding:vif_type"]
        self.assertEqual(("n2", "ovs"), binding)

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
