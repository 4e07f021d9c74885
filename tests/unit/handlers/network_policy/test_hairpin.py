"""An isolated pod admits its own calls through a Service, and no address of an amphora."""

import unittest
from dataclasses import replace

from tests.unit.harness import Harness
from tests.unit.harness.pods import start_labelled_pods
from tests.unit.harness.policies import put_policy, to
from tests.unit.harness.requests import neutron_writes
from tests.unit.harness.security_groups import INGRESS, passes
from tests.unit.harness.services import add_service, delete_service


class HairpinTest(unittest.TestCase):
    def isolate(self, *service_ranges):
        """The subnet is 10.96.0.0/15, with the pool 10.97.0.1 to 10.97.0.99."""
        self.harness = harness = Harness(services=True, policies=True)
        harness.topology_settings = replace(
            harness.topology_settings, service_ranges=service_ranges
        )
        harness.restart()
        (self.address,) = start_labelled_pods(harness, "a")
        put_policy(harness, "p", **to(app="a"), ingress=[])
        harness.run(5)
        return harness

    def admitted(self, *sources):
        return [source for source in sources if passes(self.harness, "a", INGRESS, source)]

    def test_pools_and_gateways_are_refused_whatever_is_known_of_the_range(self):
        for ranges in ((), ("10.96.0.0/15", "fd96::/111"), ("10.96.0.0/16", "fd96::/112")):
            self.isolate(*ranges)
            others = "10.97.0.1", "10.97.0.99", "10.97.255.254", "fd96::1:5", "fd96::1:fffe"
            cluster_ips = ["10.96.0.5", "10.96.255.255", "fd96::5"]
            self.assertEqual(cluster_ips, self.admitted(*others, *cluster_ips), ranges)

    def test_the_rules_around_a_pool_are_not_repeated_for_each_node(self):
        harness = self.isolate("10.96.0.0/15")
        (group,) = harness.cloud.all("security_group", name="k8s-neutron-from-node-n1")
        self.assertEqual(2, len(group["security_group_rules"]))

    def test_a_cluster_ip_in_the_pool_is_admitted_just_while_its_load_balancer_has_it(self):
        harness = self.isolate("10.96.0.0/15")
        taken = [{"subnet_id": harness.service_subnets[0]["id"], "ip_address": "10.97.0.8"}]
        harness.cloud.add(
            "port", name="amphora", network_id=harness.service_network, fixed_ips=taken
        )
        add_service(harness, "web", [self.address], addresses=["10.97.0.7"])
        add_service(harness, "thief", [self.address], addresses=["10.97.0.8"])
        harness.run(30)
        self.assertEqual(["10.97.0.7"], self.admitted("10.97.0.7", "10.97.0.8", "10.97.0.9"))

        writes = len(neutron_writes(harness))
        harness.restart()
        harness.run(10)
        self.assertEqual([], neutron_writes(harness)[writes:])
        delete_service(harness, "web")
        harness.run(30)
        self.assertEqual([], self.admitted("10.97.0.7", "10.97.0.8"))
