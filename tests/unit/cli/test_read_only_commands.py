import json
import unittest
from xml.etree import ElementTree

from k8s_neutron.cli import show, status
from k8s_neutron.cli.topology import sketch, svg
from k8s_neutron.kube import gc_map
from k8s_neutron.runtime.outcome import NotFound, UsageError
from tests.unit.cli.views import plug_all, snapshot_of
from tests.unit.harness import Harness
from tests.unit.harness.pods import add_labelled_pod, port_of, start_labelled_pods
from tests.unit.harness.policies import admitting, put_policy
from tests.unit.harness.requests import octavia_outage
from tests.unit.harness.services import add_service


class ReadOnlyCommandsTest(unittest.TestCase):
    def setUp(self):
        self.harness = harness = Harness(services=True, policies=True)
        self.address, _ = start_labelled_pods(harness, "web", "db")
        add_service(harness, "web", [self.address], type="LoadBalancer")
        put_policy(harness, "db", **admitting("db", "web"))
        harness.run(30)
        plug_all(harness)

    def status(self):
        return status.report(snapshot_of(self.harness), "ctl")

    def objects(self, text):
        found = show.of_text(snapshot_of(self.harness), text).sections["objects"]
        return ["{kind}/{name}".format(**owner) for owner in found]

    def test_status_names_what_waits_and_why(self):
        self.assertTrue(self.status().is_good)
        self.harness.cloud.quotas["port"] = len(self.harness.cloud.ports)
        add_labelled_pod(self.harness, "late")
        self.harness.run(5)
        (only,) = self.status().sections["waiting"]
        self.assertEqual(("pod/default/late", "a port"), (only["object"], only["for"]))
        self.assertIn("PortQuotaExceeded", only["why"])

    def test_an_update_in_octavia_counts_only_once_it_is_stuck(self):
        (load_balancer,) = self.harness.octavia.load_balancers
        for state, is_good in (
            ("ERROR", False),
            ("PENDING_CREATE", False),
            ("PENDING_UPDATE", True),
        ):
            self.harness.octavia.touch(load_balancer, state)
            self.assertEqual(is_good, self.status().is_good, state)
        self.harness.wait(15)
        (only,) = self.status().sections["waiting"]
        self.assertIn("LoadBalancerStuck", only["why"])

    def test_a_halt_counts_only_for_owners_that_still_have_something(self):
        uid = self.harness.kube.pod("web")["metadata"]["uid"]
        gc_map.write(self.harness.kube, gc_map.HELD, {uid, "cleared-by-hand"})
        self.assertEqual((False, 1), (self.status().is_good, self.status().facts["held_orphans"]))

    def test_status_shows_what_it_can_without_the_cloud(self):
        add_labelled_pod(self.harness, "late")
        self.harness.cloud.before_request = octavia_outage
        report = self.status()
        counts = [len(report.sections[section]) for section in ("waiting", "unreadable")]
        self.assertEqual((False, [1, 1]), (report.is_good, counts))

    def test_each_name_of_a_resource_leads_back_to_its_object(self):
        port, (load_balancer,) = port_of(self.harness, "web"), self.harness.octavia.load_balancers
        (floating,) = self.harness.cloud.all("floatingip")
        (group,) = self.harness.cloud.all("security_group", name="k8s-neutron-policy-default/db")
        of_pod = self.address, port["id"].upper(), f"tap{port['id'][:11]}", port["mac_address"]
        of_service = "10.96.0.5", load_balancer["id"], floating["floating_ip_address"]
        for texts, expected in (
            (of_pod, "pod/default/web"),
            ((*of_service, load_balancer["vip_port_id"]), "service/default/web"),
            ((group["id"], group["security_group_rules"][0]["id"]), "policy/default/db"),
            ((port["network_id"], port["fixed_ips"][0]["subnet_id"]), "namespace/default"),
        ):
            for text in texts:
                self.assertEqual([expected], self.objects(text), text)
        self.assertRaises(NotFound, self.objects, "192.0.2.77")
        self.assertRaises(UsageError, self.objects, "web")

    def test_tenants_names_stay_text_in_a_terminal_and_in_the_drawing(self):
        name, network = "<script>&\x1b[2J\x00", port_of(self.harness, "web")["network_id"]
        vm = self.harness.cloud.add(
            "port", name=name, network_id=network, device_owner="compute:az"
        )
        report = show.of_text(snapshot_of(self.harness), vm["id"])
        self.assertIn("<script>&?[2J?", report.as_tables())
        self.assertEqual(name, json.loads(report.as_json())["resources"][0]["name"])
        picture = ElementTree.fromstring(svg.draw(sketch.of(snapshot_of(self.harness))))
        self.assertIn(
            "<script>&?[2J?", [element.text for element in picture.iterfind(".//{*}text")]
        )

    def test_a_crowded_network_is_cut_short_and_says_so(self):
        many = [sketch.DrawnResource("pod", f"p{n}", str(n), ["10.0.0.1"]) for n in range(5000)]
        picture = svg.draw(sketch.Sketch([], [sketch.DrawnNetwork("net", "id", [], None, 0, many)]))
        self.assertIn(f"{5000 - svg.MOST_ON_A_NETWORK} more not drawn", picture)
