import unittest

from tests.unit.handlers.network_policy.world import INGRESS, PolicyWorld, admitting
from tests.unit.handlers.port_pool.world import USUAL, down


class WarmPolicyWorld(PolicyWorld):
    ahead = USUAL

    def given(self, name):
        return self.cloud.store["port"][self.interface(name)["port"]]

    def admits(self, name, sender):
        return bool(self.passing(self.given(name), INGRESS, ((sender, "TCP", 80),)))


class WarmPortsAndPoliciesTest(unittest.TestCase):
    def setUp(self):
        self.world = WarmPolicyWorld()
        self.world.annotate("default", "pods")
        self.friend, self.stranger = self.world.start("friend", "stranger")
        self.world.run(10)

    def assert_isolated(self, name):
        verdicts = [self.world.admits(name, each) for each in (self.friend, self.stranger)]
        self.assertEqual([True, False], verdicts)

    def test_a_selected_pod_gets_a_warm_port_with_its_groups_which_go_with_the_policy(self):
        world = self.world
        world.put_policy("p", **admitting("db", "friend"))
        world.add_pod("first", {"app": "db"})
        world.run(15)
        world.cloud.requests.clear()
        world.add_pod("second", {"app": "db"})
        world.run(1)
        self.assertEqual([], world.cloud.requests)
        self.assert_isolated("second")
        world.delete_policy("p")
        with self.assertNoLogs(level="WARNING"):
            world.run(20)
        self.assertEqual([], world.ours() + world.ours("address_group"))

    def test_a_policy_that_the_watch_has_yet_to_show_keeps_a_pod_off_a_plain_port(self):
        world, plain = self.world, set(self.world.cloud.store["port"])
        world.put_policy("p", **admitting("db", "friend"))
        world.add_pod("db")
        world.controller.context.informers[0].catch_up()
        world.work()
        world.run(5)
        self.assertNotIn(world.given("db")["id"], plain)
        self.assert_isolated("db")

    def test_a_pod_that_waits_for_its_policy_on_a_deleted_port_gets_another(self):
        def refuse(method, path, query):
            if method == "PATCH" and "/pods/" in path:
                down()

        world = self.world
        world.kube.before_request = refuse
        world.add_pod("db")
        world.run(1)
        for port in [each for each in world.cloud.ports if "purpose=warm" in each["description"]]:
            world.cloud.delete("port", port)
        world.put_policy("p", **admitting("db", "friend"))
        world.run(1)
        world.kube.before_request = lambda *_: None
        world.run(30)
        self.assert_isolated("db")

    def test_a_policy_reaches_a_port_that_has_yet_to_get_its_pods_mark(self):
        world = self.world
        world.add_pod("db")
        world.run(1)
        world.put_policy("p", **admitting("db", "friend"))
        world.run(2)
        self.assertIn("purpose=warm", world.given("db")["description"])
        self.assert_isolated("db")
