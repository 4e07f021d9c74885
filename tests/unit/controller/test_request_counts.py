"""What a resync and a deletion ask of the APIs, and what they do when a list fails."""

import unittest
from unittest import mock

from k8s_neutron.controller import queues
from k8s_neutron.kube.pod import pod_path
from k8s_neutron.runtime.outcome import Outage
from tests.unit.handlers.service.world import LONG, ServiceWorld, down


class RequestCountTest(unittest.TestCase):
    def setUp(self):
        self.world = ServiceWorld()

    def test_only_the_periodic_resync_reads_and_resends_members(self):
        world = self.world
        world.add_service()
        world.run(LONG)
        world.octavia.requests.clear()
        world.controller.manager.request_resync(only=queues.SERVICE)
        world.run(LONG)
        self.assertEqual(1, len(world.octavia.requests), "just the list of load balancers")
        world.resync()
        self.assertGreater(len(world.octavia.requests), 2)

    def test_a_deleted_pod_is_looked_up_only_once_no_load_balancer_sends_to_it(self):
        world, path, lookups = self.world, pod_path("default", "web"), []
        world.add_service(endpoints=[world.start_pod("web")])
        world.run(LONG)
        port_id = world.interface("web")["port"]
        world.kube.delete(path)
        world.kube.before_request = lambda method, asked, query: lookups.append(asked)
        world.run(5)
        self.assertEqual(0, lookups.count(path))
        world.set_endpoints("web", [])
        world.run(LONG)
        self.assertGreater(lookups.count(path), 0)
        self.assertNotIn(port_id, [port["id"] for port in world.cloud.ports])

    def test_security_groups_are_listed_even_if_the_ports_cannot_be(self):
        world = self.world
        with mock.patch.object(world.controller.context.project, "resync", down):
            self.assertRaises(Outage, world.controller.resync)
        world.cloud.requests.clear()
        world.run()
        self.assertIn("security", str(world.cloud.requests))
