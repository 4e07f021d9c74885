"""A distributed router of ML2/OVS gives a SNAT port to only one subnet of each interface."""

import itertools
import unittest

from k8s_neutron.runtime.outcome import Outage
from tests.fakes.routers import DISTRIBUTED, SNAT
from tests.unit.harness import Harness
from tests.unit.harness.namespaces import delete_namespace, networks_of
from tests.unit.harness.pods import interface_of


class DistributedRouterTest(unittest.TestCase):
    def setUp(self):
        self.harness = Harness(routed=True)
        self.cloud = self.harness.cloud
        self.harness.run()
        self.cloud.store["router"][self.harness.router]["distributed"] = True

    def start(self, name):
        uid = self.harness.kube.add("namespaces", name)
        self.harness.kube.add_pod("pod", namespace=name)
        self.harness.run(30)
        (network,) = networks_of(self.harness, uid)
        return network["id"]

    def assert_each_subnet_has_its_own_ports(self, network_id):
        subnets = [[subnet["id"]] for subnet in self.cloud.all("subnet", network_id=network_id)]
        self.assertEqual(2, len(subnets))
        for owner in (DISTRIBUTED, SNAT):
            ports = self.cloud.all("port", network_id=network_id, device_owner=owner)
            on_ports = [[fixed["subnet_id"] for fixed in port["fixed_ips"]] for port in ports]
            self.assertCountEqual(subnets, on_ports, owner)

    def test_each_family_gets_an_interface_and_nothing_stays_after_the_namespace(self):
        for name in "ab":
            network_id = self.start(name)
            self.assert_each_subnet_has_its_own_ports(network_id)
            self.assertEqual(2, len(interface_of(self.harness, "pod", name)["addresses"]))
        delete_namespace(self.harness, "b")
        self.harness.wait(2)
        self.assertEqual([], self.cloud.all("network", id=network_id))

    def test_only_the_first_interface_is_made_twice(self):
        self.start("a")
        removals = []
        self.cloud.after_request = lambda _, path: "remove_router" in path and removals.append(path)
        self.start("b")
        self.assertEqual([], removals)

    def test_an_interface_with_both_families_is_split_wherever_that_is_interrupted(self):
        for failing in range(12):
            with self.subTest(failing):
                self.setUp()
                network_id = self.start("a")
                self.join_interfaces(network_id)
                writes = itertools.count()

                def fail_once(method, _, writes=writes, failing=failing):
                    if method != "GET" and next(writes) == failing:
                        raise Outage("Away", "away")

                self.cloud.after_request = fail_once
                self.harness.wait(3)
                self.assert_each_subnet_has_its_own_ports(network_id)

    def test_a_snat_port_goes_only_with_a_whole_interface_so_that_the_agent_unplugs_it(self):
        network_id = self.start("a")
        self.join_interfaces(network_id)
        counts = set()

        def count(*_):
            kinds = (DISTRIBUTED, SNAT)
            counts.add(
                tuple(
                    len(self.cloud.all("port", network_id=network_id, device_owner=k))
                    for k in kinds
                )
            )

        self.cloud.after_request = count
        self.harness.wait(2)
        self.assertEqual({(1, 1), (0, 0), (2, 2)}, counts)

    def join_interfaces(self, network_id):
        """Leave the network as an earlier release has made it."""
        router = self.harness.router
        first, second = self.cloud.all("port", network_id=network_id, device_owner=DISTRIBUTED)
        for port in (first, second):
            self.cloud.remove_router_interface(router, port["id"])
        both = self.cloud.add(
            "port",
            network_id=network_id,
            fixed_ips=first["fixed_ips"] + second["fixed_ips"],
            **{key: first[key] for key in ("name", "description")},
        )
        self.cloud.add_router_interface(router, both["id"])
