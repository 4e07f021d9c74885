"""What a resync and a deletion ask of the APIs, and what they do when a list fails."""

import unittest
from unittest import mock

from k8s_neutron.controller import queues
from k8s_neutron.kube.pod import pod_path
from k8s_neutron.runtime.outcome import Outage
from tests.unit.harness import Harness
from tests.unit.harness.pods import interface_of, start_pod
from tests.unit.harness.requests import octavia_outage
from tests.unit.harness.services import LONG, add_service, set_endpoints


class RequestCountTest(unittest.TestCase):
    def setUp(self):
        self.harness = Harness(services=True)

    def test_only_the_periodic_resync_reads_and_resends_members(self):
        harness = self.harness
        add_service(harness)
        harness.run(LONG)
        harness.octavia.requests.clear()
        harness.app.manager.request_resync(only=queues.SERVICE)
        harness.run(LONG)
        self.assertEqual(1, len(harness.octavia.requests), "just the list of load balancers")
        harness.resync()
        self.assertGreater(len(harness.octavia.requests), 2)

    def test_a_deleted_pod_is_looked_up_only_once_no_load_balancer_sends_to_it(self):
        harness, path, lookups = self.harness, pod_path("default", "web"), []
        add_service(harness, endpoints=[start_pod(harness, "web")])
        harness.run(LONG)
        port_id = interface_of(harness, "web")["port"]
        harness.kube.delete(path)
        harness.kube.before_request = lambda method, asked, query: lookups.append(asked)
        harness.run(5)
        self.assertEqual(0, lookups.count(path))
        set_endpoints(harness, "web", [])
        harness.run(LONG)
        self.assertGreater(lookups.count(path), 0)
        self.assertNotIn(port_id, [port["id"] for port in harness.cloud.ports])

    def test_security_groups_are_listed_even_if_the_ports_cannot_be(self):
        harness = self.harness
        with mock.patch.object(harness.context.project, "resync", octavia_outage):
            self.assertRaises(Outage, harness.app.resync)
        harness.cloud.requests.clear()
        harness.run()
        self.assertIn("security", str(harness.cloud.requests))
