"""Services and the operator's commands on a cloud whose catalog has no Octavia."""

from tests.e2e import lab
from tests.e2e.backends import BOTH, A, B, ServiceTest
from tests.e2e.case import only_if
from tests.e2e.service import DUAL
from tools.labctl import layout
from tools.labctl.rest import neutron


@only_if(not layout.PROFILE.has_octavia)
class WithoutOctaviaTest(ServiceTest):
    def test_cluster_ips_work_and_only_a_service_that_asks_for_more_gets_an_event(self):
        plain = self.service("plain", selector=BOTH, **DUAL)
        exposed = self.service("exposed", selector=BOTH, type="LoadBalancer", **DUAL)
        for address in (*plain.ips, *exposed.ips):
            for source in (self.client, lab.netns("n1")):
                self.assert_served_by([A, B], address, source=source)
        exposed.warning("NotExposed", "On a cloud with Octavia")
        self.assertEqual(([], {}), (exposed.ingress(), plain.warnings()))
        self.assertEqual([], neutron.find("floatingip"))

    def test_status_doctor_and_gc_find_nothing_wrong(self):
        self.assert_served_by([A, B], self.service("web", selector=BOTH).ip)
        lab.await_calm()
        found = {}
        for host in ("ctl", "n1"):
            status, report = lab.ask("doctor", host=host)
            self.assertEqual(0, status, report)
            found |= {check["check"]: check["message"] for check in report["checks"]}
        self.assertIn("The cloud has no Octavia", found["provider"])
        self.assertIn(f"the driver {layout.PROFILE.agent_firewall}", found["firewall"])
        self.assertEqual([], lab.ask("gc")[1]["leftovers"])

    def test_gc_deletes_the_port_of_a_pod_that_went_without_the_controller(self):
        pod = self.pod("pod").ready()
        port_id = pod.port()["id"]
        self.stop("controller")
        pod.delete()
        self.assertEqual([port_id], [found["id"] for found in lab.ask("gc")[1]["leftovers"]])
        done = lab.operate("gc", "--delete")
        self.assertEqual(0, done.returncode, done.stderr)
        self.assertEqual([], neutron.find("port", id=port_id))
