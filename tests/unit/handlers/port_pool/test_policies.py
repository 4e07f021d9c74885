import unittest

from tests.unit.harness import Harness
from tests.unit.harness.namespaces import choose_subnet
from tests.unit.harness.pods import add_labelled_pod, annotated_port, start_labelled_pods
from tests.unit.harness.policies import admitting, delete_policy, policy_groups, put_policy
from tests.unit.harness.requests import neutron_outage
from tests.unit.harness.security_groups import admits


class WarmPortsAndPoliciesTest(unittest.TestCase):
    def setUp(self):
        self.harness = Harness(services=True, policies=True, port_pools=True)
        choose_subnet(self.harness, "default", "pods")
        self.friend, self.stranger = start_labelled_pods(self.harness, "friend", "stranger")
        self.harness.run(10)

    def assert_isolated(self, name):
        verdicts = [admits(self.harness, name, sender) for sender in (self.friend, self.stranger)]
        self.assertEqual([True, False], verdicts)

    def test_a_selected_pod_gets_a_warm_port_with_its_groups_which_go_with_the_policy(self):
        harness = self.harness
        put_policy(harness, "p", **admitting("db", "friend"))
        add_labelled_pod(harness, "first", {"app": "db"})
        harness.run(15)
        harness.cloud.requests.clear()
        add_labelled_pod(harness, "second", {"app": "db"})
        harness.run(1)
        self.assertEqual([], harness.cloud.requests)
        self.assert_isolated("second")
        delete_policy(harness, "p")
        with self.assertNoLogs(level="WARNING"):
            harness.run(20)
        self.assertEqual([], policy_groups(harness) + policy_groups(harness, "address_group"))

    def test_a_policy_that_the_watch_has_yet_to_show_keeps_a_pod_off_a_plain_port(self):
        harness, plain = self.harness, set(self.harness.cloud.store["port"])
        put_policy(harness, "p", **admitting("db", "friend"))
        add_labelled_pod(harness, "db")
        harness.context.pods.catch_up()
        harness.work()
        harness.run(5)
        self.assertNotIn(annotated_port(harness, "db")["id"], plain)
        self.assert_isolated("db")

    def test_a_pod_that_waits_for_its_policy_on_a_deleted_port_gets_another(self):
        def refuse(method, path, query):
            if method == "PATCH" and "/pods/" in path:
                neutron_outage()

        harness = self.harness
        harness.kube.before_request = refuse
        add_labelled_pod(harness, "db")
        harness.run(1)
        for port in [port for port in harness.cloud.ports if "purpose=warm" in port["description"]]:
            harness.cloud.delete("port", port)
        put_policy(harness, "p", **admitting("db", "friend"))
        harness.run(1)
        harness.kube.before_request = lambda *_: None
        harness.run(30)
        self.assert_isolated("db")

    def test_a_policy_reaches_a_port_that_has_yet_to_get_its_pods_mark(self):
        harness = self.harness
        add_labelled_pod(harness, "db")
        harness.run(1)
        put_policy(harness, "p", **admitting("db", "friend"))
        harness.run(2)
        self.assertIn("purpose=warm", annotated_port(harness, "db")["description"])
        self.assert_isolated("db")
