import unittest
from dataclasses import replace

from tests.unit.harness.events import event_reasons
from tests.unit.harness.namespaces import networks_of
from tests.unit.harness.pods import interface_of, run_pods
from tests.unit.harness.port_pools import (
    ask_for_warm_ports,
    spare_networks,
    stay_idle,
    warm_harness,
    warm_ports,
)
from tests.unit.harness.requests import neutron_outage, neutron_writes


class SpareNetworksTest(unittest.TestCase):
    def setUp(self):
        self.harness = warm_harness(total=0)
        self.cloud = self.harness.cloud
        (self.spare,) = spare_networks(self.harness)

    def test_a_first_pod_waits_for_no_router_and_another_spare_follows(self):
        self.cloud.requests.clear()
        uid = self.harness.kube.add("namespaces", "new")
        run_pods(self.harness, "a", namespace="new", seconds=1)
        self.assertTrue(interface_of(self.harness, "a", "new")["await_gateway"])
        expected = [("PUT", f"networks/{self.spare['id']}"), ("POST", "ports")]
        self.assertEqual(expected, neutron_writes(self.harness))
        self.harness.run(10)
        self.assertEqual([self.spare], networks_of(self.harness, uid))
        for subnet in self.cloud.all("subnet", network_id=self.spare["id"]):
            self.assertEqual(f"k8s-neutron-ns-new-v{subnet['ip_version']}", subnet["name"])
            self.assertEqual(self.spare["description"], subnet["description"])
        self.assertEqual(1, len(spare_networks(self.harness)))

    def test_a_lost_reply_gives_no_network_to_two_and_no_namespace_two(self):
        def lose_one(method, path):
            if method == "PUT":
                self.cloud.after_request = lambda method, path: None
                neutron_outage()

        self.cloud.after_request = lose_one
        uids = [self.harness.kube.add("namespaces", name) for name in "ab"]
        with self.assertLogs(level="WARNING"):
            self.harness.run(20)
        found = [networks_of(self.harness, uid) for uid in uids]
        self.assertEqual(
            [1, 1, 1], [len(networks) for networks in (*found, spare_networks(self.harness))]
        )
        self.assertIn([self.spare], found)

    def test_a_hand_over_that_may_yet_arrive_reserves_the_network(self):
        def lose_one(method, path):
            if method == "PUT":
                self.cloud.before_request = lambda method, path: None
                neutron_outage()

        self.cloud.before_request = lose_one
        first = self.harness.kube.add("namespaces", "first")
        with self.assertLogs(level="WARNING"):
            self.harness.run(1)
        self.harness.kube.add("namespaces", "second")
        self.harness.clock.now -= 1  # Before the first one's retry.
        self.harness.run(20)
        self.assertEqual([self.spare], networks_of(self.harness, first))

    def test_no_chore_runs_beside_the_build_of_a_network_that_a_pod_waits_for(self):
        deferred = []

        def work_meanwhile(method, path):
            if path.endswith("add_router_interface"):
                self.harness.clock.now += 20
                deferred.append(bool(self.harness.context.starting_pods.defer()))

        self.harness.kube.add("namespaces", "first")  # It takes the spare network.
        self.harness.run(1)
        self.cloud.before_request = work_meanwhile
        controller = self.harness.controllers.pop("namespace")
        self.harness.kube.add("namespaces", "second")
        run_pods(self.harness, "a", namespace="second", seconds=1)
        self.harness.controllers["namespace"] = controller
        self.harness.run(20)
        self.assertEqual([True, False], deferred)  # Nobody waits for the next spare network.

    def test_those_that_fit_stay_when_one_more_does_not(self):
        self.cloud.quotas["network"] = len(self.cloud.all("network")) + 1
        self.harness.pool_settings = replace(self.harness.pool_settings, spare_networks=3)
        self.harness.restart()
        with self.assertLogs(level="WARNING"):
            self.harness.run(20)
            kept = spare_networks(self.harness)
            stay_idle(self.harness, 700)
        self.assertEqual((2, kept), (len(kept), spare_networks(self.harness)))

    def test_one_that_someone_has_taken_over_is_left_alone(self):
        self.spare["description"] = "mine"
        uid = self.harness.kube.add("namespaces", "new")
        self.harness.run(10)
        self.assertEqual(
            ("mine", 1), (self.spare["description"], len(networks_of(self.harness, uid)))
        )

    def test_the_last_network_of_the_quota_goes_to_a_namespace(self):
        self.cloud.quotas["network"] = len(self.cloud.all("network"))
        uid = self.harness.kube.add("namespaces", "new")
        with self.assertLogs(level="WARNING"):
            self.harness.run(30)
        self.assertEqual(
            ([self.spare], []), (networks_of(self.harness, uid), event_reasons(self.harness))
        )
        self.cloud.requests.clear()
        stay_idle(self.harness, 60)
        self.assertEqual([], neutron_writes(self.harness))

    def test_they_follow_the_options(self):
        more = self.cloud.add("subnetpool", prefixes=["10.8.0.0/24"], default_prefixlen=28)
        self.harness.topology_settings = replace(self.harness.topology_settings, pools=[more["id"]])
        for count in (2, 0):
            self.harness.pool_settings = replace(self.harness.pool_settings, spare_networks=count)
            self.harness.restart()
            self.harness.run(20)
            ids = [network["id"] for network in spare_networks(self.harness)]
            pools = [
                subnet["subnetpool_id"]
                for subnet in self.cloud.all("subnet")
                if subnet["network_id"] in ids
            ]
            self.assertEqual([more["id"]] * count, pools)


class WarmPortsOnSpareNetworkTest(unittest.TestCase):
    def setUp(self):
        self.harness = warm_harness()
        (pool,) = self.harness.cloud.all("subnetpool", name="v4")
        pool.update(prefixes=["10.1.128.0/17"], default_prefixlen=24)
        self.harness.resync()
        self.begin_namespace("tiny", 1)  # It gets the spare network with the small subnet.

    def begin_namespace(self, name, pods):
        """Return the ports that its pods get within a second."""
        self.harness.kube.add("namespaces", name)
        names = [f"p{number}" for number in range(pods)]
        for pod, node in zip(names, ["n1", "n2"] * pods, strict=False):
            self.harness.kube.add_pod(pod, node=node, namespace=name)
        self.harness.run(2)
        ports = {interface_of(self.harness, pod, name)["port"] for pod in names}
        self.harness.run(20)
        return ports

    def on_spare(self):
        (spare,) = spare_networks(self.harness)
        ports = warm_ports(self.harness).values()
        return {port["id"] for port in ports if port["network_id"] == spare["id"]}

    def test_a_namespace_that_begins_like_the_last_one_finds_warm_ports(self):
        self.assertEqual(set(), self.on_spare())
        self.begin_namespace("first", 8)
        waiting = self.on_spare()
        self.assertEqual(8, len(waiting))
        self.assertEqual(waiting, self.begin_namespace("second", 8))

    def test_they_outlast_a_restart_but_not_an_idle_time(self):
        self.begin_namespace("first", 8)
        waiting = self.on_spare()
        self.harness.restart()
        self.harness.run(20)
        self.assertEqual(waiting, self.on_spare())
        stay_idle(self.harness, 700)
        self.assertEqual(set(), self.on_spare())

    def expect_bursts(self, ports):
        self.harness.pool_settings = replace(self.harness.pool_settings, spare_network_ports=ports)
        self.harness.restart()
        self.harness.wait(3)

    def test_the_first_namespace_in_a_while_finds_warm_ports_for_a_burst(self):
        self.expect_bursts(9)
        waiting = self.on_spare()
        self.assertEqual(8, len(waiting))
        self.harness.cloud.requests.clear()
        self.harness.restart()
        self.harness.wait(15)
        self.assertEqual([], neutron_writes(self.harness))
        self.assertEqual(waiting, self.begin_namespace("burst", 8))

    def test_with_more_nodes_than_ports_each_node_gets_one_after_a_longer_pause(self):
        self.expect_bursts(1)
        waiting = self.on_spare()
        self.assertEqual(2, len(waiting))
        self.assertLess(self.begin_namespace("small", 1), waiting)
        self.harness.wait(3)
        self.assertEqual(set(), self.on_spare())
        self.harness.wait(3)
        self.assertEqual(2, len(self.on_spare()))

    def test_frequent_namespaces_with_one_pod_waste_no_ports(self):
        self.expect_bursts(8)
        for number in range(3):
            self.begin_namespace(f"small-{number}", 1)
            self.harness.wait(1)
            self.assertEqual(set(), self.on_spare())

    def test_the_ports_that_a_namespace_leaves_unused_go_after_an_idle_time(self):
        self.expect_bursts(8)
        waiting = self.on_spare()
        self.harness.kube.add("namespaces", "empty")
        self.harness.wait(2)
        self.assertLessEqual(waiting, warm_ports(self.harness).keys())
        stay_idle(self.harness, 600)
        self.assertEqual(set(), waiting & warm_ports(self.harness).keys())

    def test_ports_that_pods_ask_for_come_before_those_for_a_burst(self):
        self.harness.pool_settings = replace(self.harness.pool_settings, total=14)
        self.expect_bursts(8)
        ask_for_warm_ports(self.harness, "7")
        self.harness.run(20)
        self.assertEqual(set(), self.on_spare())

    def test_later_pods_of_a_namespace_do_not_count(self):
        self.begin_namespace("slow", 1)
        self.harness.run(10)
        run_pods(self.harness, *"abcdef", namespace="slow", seconds=20)
        self.assertEqual(set(), self.on_spare())

    def test_they_do_not_keep_a_spare_network_that_is_no_longer_wanted(self):
        self.begin_namespace("first", 8)
        self.harness.pool_settings = replace(self.harness.pool_settings, spare_networks=0)
        self.harness.restart()
        self.harness.run(20)
        self.assertEqual([], spare_networks(self.harness))
