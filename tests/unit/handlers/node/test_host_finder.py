import unittest
from dataclasses import replace

from k8s_neutron.cli.doctor import hosts
from k8s_neutron.config.pods import HostMap
from k8s_neutron.kube.cluster import CONFIG_MAPS
from tests.unit.cli.views import plug_all, snapshot_of
from tests.unit.harness import Harness
from tests.unit.harness.events import event_message
from tests.unit.harness.pods import interface_of, port_of, run_pods
from tests.unit.harness.requests import neutron_writes


class HostFinderTest(unittest.TestCase):
    def prepare(self, node, live, with_vms=("other.a.test",), routed=True, host_map=None):
        """Neutron binds ports on the live hosts, and shows only the hosts of ports."""
        self.harness = harness = Harness(routed=routed, start=False)
        self.kube, self.cloud = harness.kube, harness.cloud
        self.cloud.page = 500
        self.cloud.live_hosts = {"n1", "n2", *live}
        for host in with_vms:
            self.cloud.add("port", project_id="theirs", **{"binding:host_id": host})
        self.kube.add("nodes", node)
        harness.pod_settings = replace(harness.pod_settings, host_map=HostMap(host_map or {}))
        harness.restart()
        harness.run(5)

    def host_of(self, node):
        """Return the host to which the node's port is bound, or None."""
        (port,) = self.cloud.all("port", name=f"k8s-neutron-node-{node}")
        return port["binding:host_id"] if port["binding:vif_type"] == "ovs" else None

    def ambiguity(self, node):
        return event_message(self.harness, "Node", node, "AmbiguousHost")

    def test_a_name_gains_or_loses_a_domain_and_pods_follow(self):
        for node, host, with_vms in (
            ("cmp", "cmp.a.test", ["other.b.test", "other.a.test"]),
            ("cmp.a.test", "cmp", []),
            ("cmp", "CMP.a.test", ["CMP.a.test"]),
        ):
            self.prepare(node, [host], with_vms)
            run_pods(self.harness, "a", node=node)
            self.assertEqual(host, self.host_of(node))
            self.assertEqual(host, port_of(self.harness, "a")["binding:host_id"])
            self.assertEqual([], self.cloud.all("port", name="k8s-neutron-host-trial"))

    def test_without_a_nodes_port_the_first_pod_sets_off_the_search(self):
        self.prepare("cmp", ["cmp.a.test"], routed=False)
        run_pods(self.harness, "a", node="cmp")
        self.assertIsNone(interface_of(self.harness, "a"))
        self.harness.wait(1)
        self.assertIsNotNone(interface_of(self.harness, "a"))
        self.assertEqual("cmp.a.test", port_of(self.harness, "a")["binding:host_id"])

    def test_the_host_outlives_its_agent_its_config_map_and_the_controller(self):
        self.prepare("cmp", ["cmp.a.test"])
        self.cloud.live_hosts = {"n1", "n2", "cmp"}
        self.kube.delete(f"{CONFIG_MAPS}/k8s-neutron-node-cmp")
        self.harness.wait(1)
        self.cloud.requests.clear()
        self.harness.restart()
        self.harness.wait(1)
        self.assertEqual(("cmp.a.test", []), (self.host_of("cmp"), neutron_writes(self.harness)))

    def test_doctor_doubts_a_found_host_until_a_port_is_active_there(self):
        def warnings():
            findings = hosts.check(snapshot_of(self.harness))
            return [finding.message for finding in findings if finding.result == "warn"]

        self.prepare("cmp", ["cmp.a.test"])
        (warning,) = warnings()
        self.assertRegex(warning, "chosen the host cmp.a.test .* host_map = cmp:HOST")
        plug_all(self.harness)
        self.assertEqual([], warnings())

    def test_host_map_wins_before_and_after_a_search(self):
        self.prepare("cmp", ["cmp.a.test"], host_map={"*": "{node}"})
        self.assertIsNone(self.host_of("cmp"))
        self.prepare("cmp", ["cmp.a.test", "chosen"])
        settings = replace(self.harness.pod_settings, host_map=HostMap({"cmp": "chosen"}))
        self.harness.pod_settings = settings
        self.harness.restart()
        self.harness.run()
        self.assertEqual("chosen", self.host_of("cmp"))

    def test_two_hosts_that_fit_are_named_even_if_one_is_down(self):
        for live, with_vms in (
            (["cmp.a.test", "cmp.b.test"], ["other.a.test", "other.b.test"]),
            (["cmp.b.test"], ["cmp.a.test", "other.b.test"]),
        ):
            self.prepare("cmp", live, with_vms)
            self.assertIsNone(self.host_of("cmp"))
            self.assertIn("cmp.a.test, cmp.b.test", self.ambiguity("cmp"))

    def test_a_node_never_gets_another_nodes_host(self):
        self.prepare("n1.a.test", [])
        self.assertIsNone(self.host_of("n1.a.test"))
        self.assertIn("fits both n1.a.test and the Node n1", self.ambiguity("n1.a.test"))
        self.prepare("cmp", ["cmp.a.test"], host_map={"n2": "cmp.a.test"})
        self.assertIsNone(self.host_of("cmp"))
        self.assertIn("the Node n2", self.ambiguity("cmp"))

    def test_a_node_gets_no_other_nodes_ports_by_claiming_to_be_a_vm(self):
        self.prepare("cmp", ["cmp"])
        self.kube.make_nested("cmp", "192.0.2.1")
        self.kube.add("nodes", "cmp.a.test")
        self.harness.wait(1)
        self.assertIsNone(self.host_of("cmp.a.test"))

    def test_a_node_whose_own_host_is_down_gets_no_other(self):
        self.prepare("cmp", ["cmp.a.test"], with_vms=["cmp", "cmp.a.test"])
        self.assertIsNone(self.host_of("cmp"))

    def test_another_domain_or_another_short_name_never_fits(self):
        hosts = ["cmp.b.test", "cmp2.a.test", "cmp2"]
        self.prepare("cmp.a.test", hosts, hosts)
        self.assertEqual((None, None), (self.host_of("cmp.a.test"), self.ambiguity("cmp.a.test")))

    def test_too_many_domains_are_not_tried(self):
        self.prepare("cmp", ["cmp.0.test"], [f"other.{number}.test" for number in range(17)])
        self.assertIsNone(self.host_of("cmp"))
        self.assertIn("over 16 domains", self.ambiguity("cmp"))

    def test_a_trial_port_that_is_left_over_is_deleted(self):
        self.prepare("cmp", ["cmp.a.test"])
        (port,) = self.cloud.all("port", name="k8s-neutron-node-cmp")
        fields = {"description": port["description"], "network_id": port["network_id"]}
        self.cloud.add("port", name="trial", **fields)["fixed_ips"] = []
        self.harness.resync()
        self.assertEqual([port], self.cloud.all("port", description=port["description"]))
