"""Namespaces that choose an existing subnet."""

from ipaddress import ip_address, ip_network

from tests.e2e import lab
from tests.e2e.case import LabTest, thorough
from tests.e2e.pod import PROBED, SERVE
from tools.labctl import hosts, seed
from tools.labctl.rest import neutron


class OffersTest(LabTest):
    def test_a_pod_waits_until_its_namespace_names_what_is_on_offer(self):
        namespace = self.namespace("choosy", subnet="public")
        pod = self.pod("pod", namespace=namespace.name, script=SERVE, container=PROBED)
        self.assertIn("Choose from: pod-subnet, pod-subnet-v6", pod.warning("SubnetNotOffered"))
        self.assertIn("'public'", namespace.warning("SubnetNotOffered"))
        self.assertEqual(([], []), (pod.ports(), namespace.networks()))

        # kubelet probes only a pod's first address, so this is where it uses IPv6.
        namespace.annotate("pod-subnet-v6")
        (address,) = pod.ready().ips
        self.assertIn(ip_address(address), ip_network("fd00:10::/64"))
        self.assertEqual([], namespace.networks())

    @thorough
    def test_another_projects_subnet_keeps_its_own_router_in_the_shared_mode(self):
        network = self.create("network", "demo", name=self.unique("theirs"))
        fields = {"ip_version": 4, "cidr": "10.81.0.0/24", "enable_dhcp": False}
        subnet = self.create("subnet", "demo", network_id=network["id"], name="theirs", **fields)
        shared = {
            "object_type": "network",
            "action": "access_as_shared",
            "object_id": network["id"],
        }
        target = {"target_tenant": seed.project_id(seed.PROJECT)}
        neutron.call("POST", "rbac-policies", {"rbac_policy": shared | target})
        theirs = self.create("router", "demo")["id"]
        neutron.call("PUT", f"routers/{theirs}/add_router_interface", {"subnet_id": subnet["id"]})

        def disconnect():
            for port in neutron.find("port", network_id=network["id"]):
                path = f"routers/{port['device_id']}/remove_router_interface"
                neutron.call("PUT", path, {"port_id": port["id"]})
            for rule in neutron.find("security_group_rule", remote_ip_prefix=subnet["cidr"]):
                neutron.call("DELETE", f"security-group-rules/{rule['id']}")

        self.at_the_end(disconnect)
        flags = ("--offer", subnet["id"], "--network", seed.POD_NETWORK)
        self.configure("controller", hosts.on("ctl", "k8s-neutron", "bootstrap", *flags))
        namespace = self.namespace("guest", subnet="theirs")
        pod = self.pod("pod", namespace=namespace.name, script=SERVE, container=PROBED)
        peer = self.pod("peer", "n2").ready()
        self.assertIn(ip_address(peer.ip), ip_network("10.10.0.0/22"))
        self.assertIn(ip_address(pod.ready().ip), ip_network(subnet["cidr"]))
        self.assertIn("default via 10.81.0.1 ", pod.run("ip", "route"))
        self.assert_reaches(pod, "10.81.0.1")
        self.assert_tcp(peer.netns, pod.netns, pod.ip, peer.ip)
        self.assertEqual(({}, []), (lab.warnings(namespace.uid), namespace.networks()))
