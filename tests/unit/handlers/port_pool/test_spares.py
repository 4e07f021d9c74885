import unittest
from dataclasses import replace

from tests.unit.handlers.port_pool.world import WarmWorld, down


class SpareNetworksTest(unittest.TestCase):
    def setUp(self):
        self.world = WarmWorld(total=0)
        self.cloud = self.world.cloud
        (self.spare,) = self.world.spares()

    def test_a_first_pod_waits_for_no_router_and_another_spare_follows(self):
        self.cloud.requests.clear()
        uid = self.world.kube.add("namespaces", "new")
        self.world.start("a", namespace="new", seconds=1)
        self.assertTrue(self.world.interface("a", "new")["await_gateway"])
        expected = [("PUT", f"networks/{self.spare['id']}"), ("POST", "ports")]
        self.assertEqual(expected, self.world.cloud_writes())
        self.world.run(10)
        self.assertEqual([self.spare], self.world.networks_of(uid))
        for subnet in self.cloud.all("subnet", network_id=self.spare["id"]):
            self.assertEqual(f"k8s-neutron-ns-new-v{subnet['ip_version']}", subnet["name"])
            self.assertEqual(self.spare["description"], subnet["description"])
        self.assertEqual(1, len(self.world.spares()))

    def test_a_lost_reply_gives_no_network_to_two_and_no_namespace_two(self):
        def lose_one(method, path):
            if method == "PUT":
                self.cloud.after_request = lambda method, path: None
                down()

        self.cloud.after_request = lose_one
        uids = [self.world.kube.add("namespaces", name) for name in "ab"]
        with self.assertLogs(level="WARNING"):
            self.world.run(20)
        found = [self.world.networks_of(uid) for uid in uids]
        self.assertEqual([1, 1, 1], [len(each) for each in (*found, self.world.spares())])
        self.assertIn([self.spare], found)

    def test_a_hand_over_that_may_yet_arrive_reserves_the_network(self):
        def lose_one(method, path):
            if method == "PUT":
                self.cloud.before_request = lambda method, path: None
                down()

        self.cloud.before_request = lose_one
        first = self.world.kube.add("namespaces", "first")
        with self.assertLogs(level="WARNING"):
            self.world.run(1)
        self.world.kube.add("namespaces", "second")
        self.world.clock.now -= 1  # Before the first one's retry.
        self.world.run(20)
        self.assertEqual([self.spare], self.world.networks_of(first))

    def test_those_that_fit_stay_when_one_more_does_not(self):
        self.cloud.quotas["network"] = len(self.cloud.all("network")) + 1
        self.world.ahead = replace(self.world.ahead, spare_networks=3)
        self.world.restart()
        with self.assertLogs(level="WARNING"):
            self.world.run(20)
            kept = self.world.spares()
            self.world.idle(700)
        self.assertEqual((2, kept), (len(kept), self.world.spares()))

    def test_one_that_someone_has_taken_over_is_left_alone(self):
        self.spare["description"] = "mine"
        uid = self.world.kube.add("namespaces", "new")
        self.world.run(10)
        self.assertEqual(("mine", 1), (self.spare["description"], len(self.world.networks_of(uid))))

    def test_the_last_network_of_the_quota_goes_to_a_namespace(self):
        self.cloud.quotas["network"] = len(self.cloud.all("network"))
        uid = self.world.kube.add("namespaces", "new")
        with self.assertLogs(level="WARNING"):
            self.world.run(30)
        self.assertEqual(([self.spare], []), (self.world.networks_of(uid), self.world.reasons()))
        self.cloud.requests.clear()
        self.world.idle(60)
        self.assertEqual([], self.world.cloud_writes())

    def test_they_follow_the_options(self):
        more = self.cloud.add("subnetpool", prefixes=["10.8.0.0/24"], default_prefixlen=28)
        self.world.layout = replace(self.world.layout, pools=[more["id"]])
        for count in (2, 0):
            self.world.ahead = replace(self.world.ahead, spare_networks=count)
            self.world.restart()
            self.world.run(20)
            ids = [each["id"] for each in self.world.spares()]
            pools = [e["subnetpool_id"] for e in self.cloud.all("subnet") if e["network_id"] in ids]
            self.assertEqual([more["id"]] * count, pools)
