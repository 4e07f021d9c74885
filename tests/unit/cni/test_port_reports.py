"""A deleted port, from the daemon's report to the controller's repair, with no resync."""

import unittest
from dataclasses import replace

from k8s_neutron.cni.port_reporter import PortReporter
from k8s_neutron.handlers.port_report.reconciler import READS_PER_SECOND
from k8s_neutron.kube import port_report
from k8s_neutron.kube.client import KubeError
from k8s_neutron.kube.port_report import ReportedPort
from k8s_neutron.runtime.outcome import Outage
from tests.unit import samples
from tests.unit.cni.node import Node
from tests.unit.harness import Harness
from tests.unit.harness.events import event_reasons
from tests.unit.harness.pods import interface_of, pod_addresses, port_of, report_address
from tests.unit.harness.policies import admitting, put_policy
from tests.unit.harness.security_groups import INGRESS, passes


def reporter_of(node):
    node.pods.load()
    return PortReporter(node.pods, node.records, node.drivers, lambda: None)


class ReporterTest(unittest.TestCase):
    def setUp(self):
        self.node = Node(samples.folder(self))
        self.node.call("ADD")
        self.reporter = reporter_of(self.node)

    def reports_after(self, is_bound):
        self.node.drivers.installs = is_bound
        self.reporter.run_once()
        return event_reasons(self.node.harness).count("PortUnbound")

    def test_a_port_is_reported_once_each_time_that_it_loses_its_binding(self):
        counts = [self.reports_after(is_bound) for is_bound in (True, False, False, True, False)]
        self.assertEqual([0, 1, 1, 1, 2], counts)

    def test_a_refused_report_is_sent_again(self):
        def refuse(*_):
            raise KubeError(403, "Forbidden.")

        self.node.harness.kube.before_request = refuse
        with self.assertLogs(level="WARNING"):
            self.assertEqual(0, self.reports_after(False))
        self.node.harness.kube.before_request = lambda *_: None
        self.assertEqual(1, self.reports_after(False))

    def test_with_neutrons_agent_the_dead_vlan_is_the_sign(self):
        (record,) = self.node.records.all()
        interface = replace(record.interface, liveness="active")
        self.node.records.put(replace(record, interface=interface))
        self.assertEqual(0, self.reports_after(False))
        self.node.drivers.isolates = True
        self.assertEqual(1, self.reports_after(False))


class RepairTest(unittest.TestCase):
    def setUp(self):
        self.harness = harness = Harness(services=True, policies=True)
        self.node = Node(samples.folder(self), harness=harness)
        for name in "ab":
            harness.kube.change_pod(name, {"metadata": {"labels": {"app": name}}})
        put_policy(harness, "p", **admitting("a", "b"))
        harness.run(5)
        self.node.call("ADD", pod="b")
        report_address(harness, "b")
        harness.run(5)
        self.port, self.address = port_of(harness, "b"), pod_addresses(harness, "b")[0]
        self.assertTrue(passes(harness, "a", INGRESS, self.address))

    def report(self):
        self.node.drivers.installs = False
        reporter_of(self.node).run_once()
        self.harness.run()

    def test_a_deleted_port_is_made_again(self):
        self.harness.cloud.delete("port", self.port)
        self.report()
        self.assertEqual(self.address, pod_addresses(self.harness, "b")[0])
        self.assertTrue(passes(self.harness, "a", INGRESS, self.address))

    def test_an_address_that_another_port_has_taken_leaves_the_rules(self):
        self.harness.cloud.delete("port", self.port)
        taken = {key: self.port[key] for key in ("network_id", "fixed_ips")}
        self.harness.cloud.add("port", name="stranger", **taken)
        self.report()
        self.assertFalse(passes(self.harness, "a", INGRESS, self.address))
        self.assertIn("PortLost", event_reasons(self.harness))

    def test_a_false_report_costs_one_read_and_changes_nothing(self):
        self.harness.cloud.requests.clear()
        self.report()
        self.assertEqual(["GET"], [request[0] for request in self.harness.cloud.requests])

    def test_a_nodes_own_port_is_made_again(self):
        (port,) = self.harness.cloud.all("port", name="k8s-neutron-node-n1")
        self.harness.cloud.delete("port", port)
        uid = self.harness.kube.objects["/api/v1/nodes/n1"]["metadata"]["uid"]
        port_report.send(self.harness.kube, "n1", [ReportedPort(uid, port["id"])])
        self.harness.run()
        self.assertEqual(1, len(self.harness.cloud.all("port", name="k8s-neutron-node-n1")))


class UntrustedReportsTest(unittest.TestCase):
    def setUp(self):
        self.harness = Harness()

    def start(self, name, node):
        uid = self.harness.kube.add_pod(name, node)
        self.harness.run()
        report_address(self.harness, name)
        return ReportedPort(uid, interface_of(self.harness, name)["port"])

    def delete_and_report(self, reported):
        self.harness.cloud.delete("port", self.harness.cloud.store["port"][reported.port_id])
        port_report.send(self.harness.kube, "n2", [reported])

    def test_ports_that_are_not_the_named_owners_are_never_read(self):
        ours = self.start("a", "n1")
        self.harness.run()
        self.harness.cloud.requests.clear()
        nonsense = [ours._replace(owner="x"), ours._replace(port_id="../routers"), ("", "")]
        port_report.send(self.harness.kube, "n1", nonsense)
        self.harness.run()
        self.assertEqual([], self.harness.cloud.requests)

    def test_a_flood_is_read_at_a_bounded_rate_and_does_not_delay_another_node(self):
        flood = [self.start(f"p{number}", "n1") for number in range(2 * READS_PER_SECOND)]
        lost = self.start("lost", "n2")
        self.harness.run()
        self.harness.cloud.requests.clear()
        for _ in range(20):
            port_report.send(self.harness.kube, "n1", flood)
        self.delete_and_report(lost)
        self.harness.run(1)
        read = [
            report
            for report in flood
            if any(report.port_id in str(r) for r in self.harness.cloud.requests)
        ]
        self.assertEqual(READS_PER_SECOND - 1, len(read))
        self.assertNotEqual(lost.port_id, interface_of(self.harness, "lost")["port"])

    def test_a_report_outlasts_an_outage_of_neutron(self):
        def fail(*_):
            raise Outage("NeutronUnavailable", "It is down.")

        lost = self.start("lost", "n2")
        self.harness.run()
        self.delete_and_report(lost)
        usual, self.harness.cloud.before_request = self.harness.cloud.before_request, fail
        with self.assertLogs(level="WARNING"):
            self.harness.run()
        self.harness.cloud.before_request = usual
        self.harness.run(5)
        self.assertNotEqual(lost.port_id, interface_of(self.harness, "lost")["port"])
