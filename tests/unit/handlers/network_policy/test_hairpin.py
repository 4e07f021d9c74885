"""An isolated pod admits its own calls through a Service, and no address of an amphora."""

import unittest
from dataclasses import replace

from tests.unit.handlers.network_policy.world import INGRESS, PolicyWorld, to


class HairpinTest(unittest.TestCase):
    def isolate(self, *service_ranges):
        """The subnet is 10.96.0.0/15, with the pool 10.97.0.1 to 10.97.0.99."""
        self.world = world = PolicyWorld()
        world.layout = replace(world.layout, service_ranges=service_ranges)
        world.restart()
        (self.address,) = world.start("a")
        world.put_policy("p", **to(app="a"), ingress=[])
        world.run(5)
        return world

    def admitted(self, *sources):
        return [source for source in sources if self.world.passes("a", INGRESS, source)]

    def test_pools_and_gateways_are_refused_whatever_is_known_of_the_range(self):
        for ranges in ((), ("10.96.0.0/15", "fd96::/111"), ("10.96.0.0/16", "fd96::/112")):
            self.isolate(*ranges)
            others = "10.97.0.1", "10.97.0.99", "10.97.255.254", "fd96::1:5", "fd96::1:fffe"
            cluster_ips = ["10.96.0.5", "10.96.255.255", "fd96::5"]
            self.assertEqual(cluster_ips, self.admitted(*others, *cluster_ips), ranges)

    def test_the_rules_around_a_pool_are_not_repeated_for_each_node(self):
        world = self.isolate("10.96.0.0/15")
        (group,) = world.cloud.all("security_group", name="k8s-neutron-from-node-n1")
        self.assertEqual(2, len(group["security_group_rules"]))

    def test_a_cluster_ip_in_the_pool_is_admitted_just_while_its_load_balancer_has_it(self):
        world = self.isolate("10.96.0.0/15")
        taken = [{"subnet_id": world.subnets[0]["id"], "ip_address": "10.97.0.8"}]
        world.cloud.add("port", name="amphora", network_id=world.network, fixed_ips=taken)
        world.add_service("web", [self.address], addresses=["10.97.0.7"])
        world.add_service("thief", [self.address], addresses=["10.97.0.8"])
        world.run(30)
        self.assertEqual(["10.97.0.7"], self.admitted("10.97.0.7", "10.97.0.8", "10.97.0.9"))

        writes = len(world.cloud_writes())
        world.restart()
        world.run(10)
        self.assertEqual([], world.cloud_writes()[writes:])
        world.delete_service("web")
        world.run(30)
        self.assertEqual([], self.admitted("10.97.0.7", "10.97.0.8"))
