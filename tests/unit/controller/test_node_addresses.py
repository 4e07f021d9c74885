"""A Node that lists its trunk's subports as InternalIPs, as cloud-provider-openstack has it."""

import unittest

from k8s_neutron.cli import bootstrap
from k8s_neutron.cli.doctor import layout
from k8s_neutron.config.pods import PodSettings
from k8s_neutron.controller.node_addresses import own_addresses
from tests.unit.cli.views import snapshot_of
from tests.unit.harness import Harness
from tests.unit.harness.nodes import access_of, node_addresses, report_node
from tests.unit.harness.pods import add_labelled_pod, pod_addresses, port_of, report_address
from tests.unit.harness.policies import put_policy
from tests.unit.harness.security_groups import INGRESS, passing_packets

OWN = "192.0.2.1", "198.51.100.1"


class SubportAddressesTest(unittest.TestCase):
    def setUp(self):
        self.harness = harness = Harness(routed=True, policies=True)
        add_labelled_pod(harness, "web", node="n1", ports=[{"containerPort": 80, "hostPort": 80}])
        harness.run(5)
        report_address(harness, "web")
        self.of_pod = pod_addresses(harness, "web")
        self.of_port, _ = node_addresses(harness, "n1")
        report_node(harness, "n1", [OWN[0], *self.of_pod, *self.of_port, OWN[1]])
        harness.run(5)

    def test_no_host_port_or_node_port_is_at_a_pods_address(self):
        access = access_of(self.harness, "n1")
        self.assertEqual(OWN, access.internal_addresses)
        self.assertEqual(set(OWN), {mapping.address for mapping in access.host_ports})

    def test_an_ip_block_of_a_pods_address_does_not_admit_its_node(self):
        rule = {"from": [{"ipBlock": {"cidr": f"{self.of_pod[0]}/32"}}]}
        put_policy(self.harness, "p", podSelector={}, policyTypes=["Ingress"], ingress=[rule])
        add_labelled_pod(self.harness, "db", node="n2")
        self.harness.run(10)
        packets = (self.of_pod[0], "TCP", 80), (self.of_port[0], "TCP", 80)
        passing = passing_packets(self.harness, port_of(self.harness, "db"), INGRESS, packets)
        self.assertEqual({packets[0]}, set(passing))

    def test_doctor_warns_and_bootstrap_sees_no_overlap(self):
        snapshot = snapshot_of(self.harness)
        (finding,) = layout.check_node_addresses(snapshot)
        self.assertRegex(": ".join(finding), "^warn: The InternalIPs of n1 .*--node-ip")
        self.assertEqual(OWN, bootstrap.node_addresses(snapshot)["n1"])
        report_node(self.harness, "n1", OWN)
        self.assertEqual([], list(layout.check_node_addresses(snapshot_of(self.harness))))

    def test_a_first_bootstrap_sees_every_address(self):
        harness = Harness(start=False)
        harness.pod_settings = PodSettings()
        report_node(harness, "n1", OWN)
        self.assertEqual(OWN, bootstrap.node_addresses(snapshot_of(harness))["n1"])

    def test_a_machine_on_the_pods_network_keeps_its_first_address_of_each_family(self):
        addresses = "10.1.0.5", "fd01::5", "10.1.0.6", "fd01::6", OWN[0]
        kept = own_addresses(addresses, snapshot_of(self.harness).topology)
        self.assertEqual(("10.1.0.5", "fd01::5", OWN[0]), kept)
