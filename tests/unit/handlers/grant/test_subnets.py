import unittest
from dataclasses import replace

from k8s_neutron.cloud.mark import Mark
from tests.fakes.kube import CLUSTER
from tests.unit.harness import Harness
from tests.unit.harness.events import pod_event
from tests.unit.harness.faults import each_write_fails
from tests.unit.harness.grants import (
    add_subnet,
    delete_grant,
    label_namespace,
    put_grant,
    verdict_of,
    withdrawal_event,
)
from tests.unit.harness.namespaces import choose_subnet, routed_addresses
from tests.unit.harness.offline import OfflineController
from tests.unit.harness.pods import interface_of, report_address, run_pods, start_pod
from tests.unit.harness.requests import neutron_outage, neutron_writes

DB = {"subnets": ["db"], "freeGateway": "Take"}
GATEWAY, CIDR = "10.40.0.1", "10.40.0.0/24"


def cluster(**features):
    """Return a routed harness with bootstrap's group for pods, whose default asks for db."""
    harness = Harness(routed=True, start=False, **features)
    mark = str(Mark(CLUSTER, "pods"))
    harness.cloud.add("security_group", name="ours", description=mark)
    harness.pod_settings = replace(harness.pod_settings, security_groups=["ours"])
    harness.db = add_subnet(harness)
    choose_subnet(harness, "default", "db")
    harness.restart()
    harness.run(5)
    return harness


def setup_of(harness):
    """Return whether db is on the router, in the pods' group, and among a node's routes."""
    rules = harness.cloud.all("security_group_rule")
    node_map = harness.kube.objects["/api/v1/namespaces/k8s-neutron/configmaps/k8s-neutron-node-n1"]
    return (
        GATEWAY in routed_addresses(harness),
        any(rule.get("remote_ip_prefix") == CIDR for rule in rules),
        CIDR in node_map["data"]["v1.json"],
    )


ALL, NONE = (True, True, True), (False, False, False)


class GrantedSubnetTest(unittest.TestCase):
    def setUp(self):
        self.harness = cluster()

    def test_a_waiting_pod_starts_on_it_and_another_namespace_gets_nothing(self):
        harness = self.harness
        harness.kube.add("namespaces", "other")
        choose_subnet(harness, "other", "db")
        run_pods(harness, "a", seconds=60)
        self.assertIn("not on offer", pod_event(harness, "a", "SubnetNotOffered"))
        put_grant(harness, **DB)
        self.assertRegex(interface_of(harness, "a")["addresses"][0], r"^10\.40\.0\.")
        self.assertEqual(ALL, setup_of(harness))
        self.assertEqual("InForce: The grant is in force.", verdict_of(harness))
        run_pods(harness, "b", namespace="other")
        self.assertIsNone(interface_of(harness, "b", "other"))

    def test_a_selector_follows_the_labels(self):
        harness = self.harness
        put_grant(harness, namespaceSelector={"matchLabels": {"team": "a"}}, **DB)
        run_pods(harness, "a", seconds=60)
        self.assertIsNone(interface_of(harness, "a"))
        label_namespace(harness, "default", team="a")
        self.assertTrue(interface_of(harness, "a"))
        label_namespace(harness, "default", team="b")
        run_pods(harness, "b")
        self.assertIsNone(interface_of(harness, "b"))
        self.assertIn("the subnet db (pod a)", withdrawal_event(harness))

    def test_a_withdrawn_one_is_kept_up_until_its_last_pod_has_gone(self):
        harness = self.harness
        put_grant(harness, **DB)
        start_pod(harness, "a")
        report_address(harness, "a")
        delete_grant(harness)
        harness.restart()
        harness.wait(minutes=2)
        self.assertEqual(ALL, setup_of(harness))
        self.assertIn("the subnet db (pod a)", withdrawal_event(harness))
        harness.kube.delete_pod("a")
        harness.wait(minutes=3)
        self.assertEqual(NONE, setup_of(harness))

    def test_a_gateway_that_a_vm_uses_stays(self):
        harness = self.harness
        put_grant(harness, **DB)
        vm = harness.cloud.add("port", network_id=harness.db["network_id"])
        delete_grant(harness)
        harness.wait(minutes=2)
        self.assertEqual((True, False, False), setup_of(harness))
        del harness.cloud.store["port"][vm["id"]]
        harness.wait(minutes=1)
        self.assertEqual(NONE, setup_of(harness))

    def test_an_interface_that_the_operator_has_made_stays(self):
        harness = self.harness
        harness.cloud.add_router_interface(harness.router, subnet_id=harness.db["id"])
        put_grant(harness, subnets=["db"])
        self.assertEqual(ALL, setup_of(harness))
        delete_grant(harness)
        harness.wait(minutes=2)
        self.assertEqual((True, False, False), setup_of(harness))

    def test_a_refusal_names_its_cause_and_writes_nothing(self):
        harness = self.harness
        add_subnet(harness, "in-pool", "10.1.0.128/25")
        add_subnet(harness, "twin", "10.40.0.0/25")
        before = neutron_writes(harness)
        for spec, words in (
            ({"subnets": ["db"]}, "spec.freeGateway: no Neutron port has 10.40.0.1"),
            (DB | {"subnets": ["db", "typo"]}, "spec.subnets: .* sees no subnet 'typo'"),
            (DB | {"securityGroups": ["typo"]}, "spec.securityGroups: .* 'typo'"),
            (DB | {"subnets": ["in-pool"]}, "overlaps 10.1.0.0/24 .the pods' pool"),
            (DB | {"subnets": ["db", "twin"]}, "overlaps 10.40.0.0/25"),
            (DB | {"subnets": ["nodes"]}, "the nodes' subnet"),
        ):
            put_grant(harness, **spec)
            self.assertRegex(verdict_of(harness), f"^Refused: Nothing is in force.*{words}")
        self.assertEqual(before, neutron_writes(harness))

    def test_one_that_comes_after_its_grant_is_picked_up(self):
        put_grant(self.harness, **DB | {"subnets": ["later"]})
        add_subnet(self.harness, "later", "10.41.0.0/24")
        self.harness.run(12)
        self.assertRegex(verdict_of(self.harness), "^InForce")

    def test_a_withdrawal_needs_no_neutron_and_an_addition_waits_for_it(self):
        harness = self.harness
        put_grant(harness, **DB, projects=["retail"])
        harness.cloud.before_request = neutron_outage
        put_grant(harness, **DB)
        self.assertEqual((), harness.context.offers.named("default").projects)
        put_grant(harness, **DB, securityGroups=["nodes"])
        self.assertRegex(verdict_of(harness), "^Pending: The last good version")
        harness.cloud.before_request = lambda *_: None
        harness.run(12)
        self.assertRegex(verdict_of(harness), "^InForce")

    def test_a_steady_state_and_a_restart_write_nothing(self):
        harness = self.harness
        put_grant(harness, **DB)
        harness.wait(minutes=1)
        before = neutron_writes(harness), harness.kube.writes
        harness.restart()
        harness.wait(minutes=1)
        self.assertEqual(before, (neutron_writes(harness), harness.kube.writes))


class FaultTest(unittest.TestCase):
    def test_any_write_may_fail(self):
        def grant(harness):
            put_grant(harness, seconds=0, **DB)
            return lambda: self.assertEqual(ALL, setup_of(harness))

        def withdraw(harness):
            delete_grant(harness, seconds=0)
            return lambda: self.assertEqual(NONE, setup_of(harness))

        each_write_fails(self, cluster, [grant, withdraw])


class OfflineTest(unittest.TestCase):
    def test_its_warm_ports_go_only_to_namespaces_that_still_have_the_grant(self):
        harness = cluster(port_pools=True)
        put_grant(harness, **DB)
        harness.kube.add("namespaces", "other")
        choose_subnet(harness, "other", "db")
        run_pods(harness, "first", seconds=30)
        offline = OfflineController(harness)
        harness.kube.add_pod("a")
        harness.kube.add_pod("b", namespace="other")
        offline.run()
        self.assertTrue(interface_of(harness, "a"))
        self.assertIsNone(interface_of(harness, "b", "other"))
        delete_grant(harness, seconds=0)
        harness.kube.add_pod("c")
        offline.run()
        self.assertIsNone(interface_of(harness, "c"))
