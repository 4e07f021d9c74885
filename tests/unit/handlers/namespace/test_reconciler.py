import contextlib
import itertools
import unittest
from dataclasses import replace
from ipaddress import ip_interface
from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st

from k8s_neutron.runtime.outcome import Outage
from tests.fakes.routers import INTERFACE
from tests.unit.harness import Harness
from tests.unit.harness.events import event_message, event_reasons
from tests.unit.harness.namespaces import (
    choose_subnet,
    delete_namespace,
    networks_of,
    routed_addresses,
)
from tests.unit.harness.pods import interface_of
from tests.unit.harness.requests import neutron_writes

ACTIONS = "namespace namespace pods pods pods unpod annotate restart resync run run work".split()
STEPS = st.tuples(st.sampled_from(ACTIONS), st.sampled_from("ab"))


class NamespaceReconcilerTest(unittest.TestCase):
    def setUp(self):
        self.harness = Harness(routed=True)
        self.kube, self.cloud = self.harness.kube, self.harness.cloud
        self.harness.run()

    def census(self):
        return {kind: set(self.cloud.store[kind]) for kind in ("network", "subnet", "port")}

    def start(self, namespace="a", pods=1):
        uid = self.kube.add("namespaces", namespace)
        for number in range(pods):
            self.kube.add_pod(f"p{number}", namespace=namespace)
        self.harness.run()
        return uid

    def assert_routed(self, interface):
        gateways = {route["gateway"] for route in interface["routes"]}
        self.assertEqual(len(interface["addresses"]), len(gateways))
        self.assertLessEqual(gateways, routed_addresses(self.harness))

    @settings(max_examples=30)
    @given(st.lists(STEPS, min_size=10, max_size=25), st.integers())
    def test_any_history_with_faults_routes_every_pod_and_leaves_nothing(self, steps, seed):
        self.setUp()
        harness, before, pods, serial = self.harness, self.census(), {}, itertools.count()
        random = Random(seed)
        chance = random.choice([0, 0.03, 0.1])

        def fault(*_):
            if random.random() < chance:
                raise Outage("Away", "away")

        self.cloud.before_request = self.cloud.after_request = self.kube.before_request = fault
        for action, name in steps:
            if action == "namespace" and pods.pop(name, None) is not None:
                delete_namespace(harness, name)
            if action == "namespace" or name not in pods:
                self.kube.add("namespaces", name)
                pods[name] = []
            if action == "pods":
                for pod in (f"p{next(serial)}" for _ in range(3)):
                    self.kube.add_pod(pod, namespace=name)
                    pods[name].append(pod)
            elif action == "unpod" and pods[name]:
                self.kube.delete_pod(pods[name].pop(), name)
            with contextlib.suppress(Outage):
                if action == "annotate":
                    choose_subnet(harness, name, random.choice(["pods", "nowhere", None]))
                elif action in ("restart", "resync", "run", "work"):
                    getattr(harness, action)()
            for namespace, names in pods.items():
                for interface in filter(None, (interface_of(harness, p, namespace) for p in names)):
                    self.assert_routed(interface)

        chance = 0
        for name in pods:
            choose_subnet(harness, name, None)
        harness.run(40)
        for namespace, names in pods.items():
            for pod in names:
                self.assert_routed(interface_of(harness, pod, namespace))
            delete_namespace(harness, namespace)
        harness.run(20)
        self.assertEqual(before, self.census())

    def test_a_restart_writes_nothing_and_needs_nothing_but_its_lists(self):
        self.start(pods=7)
        self.harness.run(6)  # Tags wait for the pods to start.
        writes = self.kube.writes
        self.cloud.requests.clear()
        self.harness.restart()
        self.assertEqual([], neutron_writes(self.harness))
        self.cloud.requests.clear()
        self.harness.run()
        later_lists = [("GET", "qos/policies"), ("GET", "floatingips"), ("GET", "security-groups")]
        self.assertEqual((later_lists, writes), (self.cloud.requests, self.kube.writes))

    def test_a_router_port_whose_create_arrives_late_is_deleted(self):
        self.start()
        before = self.census()
        attached = self.cloud.all("port", name="k8s-neutron-router")[-1]
        same = {field: attached[field] for field in ("network_id", "description")}
        self.cloud.add("port", name="k8s-neutron-router-pending", **same)
        self.harness.resync()
        self.assertEqual(before, self.census())

    def test_a_namespace_gets_as_many_subnets_as_its_pods_need_and_no_more(self):
        uid = self.start(pods=11)
        self.harness.run(20)
        (network,) = networks_of(self.harness, uid)
        subnets = self.cloud.all("subnet", network_id=network["id"])
        self.assertEqual([4, 4, 4, 6], sorted(subnet["ip_version"] for subnet in subnets))
        for number in range(11):
            self.assert_routed(interface_of(self.harness, f"p{number}", "a"))
            self.assertTrue(interface_of(self.harness, f"p{number}", "a")["await_gateway"])
        self.assertEqual([], event_reasons(self.harness))

    def test_a_pod_that_finds_the_pool_exhausted_takes_the_address_of_one_that_leaves(self):
        self.pool_of_three()
        self.start(pods=5)
        self.kube.add_pod("p5", namespace="a")
        self.harness.run(20)
        for kind, name in (("Namespace", "a"), ("Pod", "p5")):
            self.assertIn(
                "10.1.0.16/29", event_message(self.harness, kind, name, "SubnetPoolExhausted")
            )
        self.kube.delete_pod("p0", "a")
        self.harness.run(20)
        self.assert_routed(interface_of(self.harness, "p5", "a"))

    def test_an_exhausted_pool_is_not_asked_again_once_nobody_waits(self):
        self.pool_of_three()
        self.start(pods=5)
        self.kube.add_pod("p5", namespace="a")
        self.harness.run()
        self.kube.delete_pod("p5", "a")
        self.harness.run(20)
        self.cloud.requests.clear()
        self.harness.run(60)
        self.assertEqual([], self.cloud.requests)

    def pool_of_three(self):
        """The two namespaces that every cluster has take two of them."""
        self.harness.subnet_pool["prefixes"] = ["10.1.0.0/28", "10.1.0.16/29"]
        self.harness.resync()

    def test_each_quota_is_named_on_the_namespace_and_its_pod_until_it_is_raised(self):
        self.cloud.quotas = {
            kind: len(self.cloud.store[kind]) for kind in ("network", "subnet", "port")
        }
        self.start()
        for kind in list(self.cloud.quotas):
            self.harness.run(20)
            for subject in (("Namespace", "a"), ("Pod", "p0")):
                message = event_message(self.harness, *subject, f"{kind.title()}QuotaExceeded")
                self.assertIn(f"quota set --{kind}s", message)
            del self.cloud.quotas[kind]
        self.harness.run(20)
        self.assert_routed(interface_of(self.harness, "p0", "a"))

    def test_what_a_stranger_has_on_our_network_holds_it_and_its_router(self):
        for kind, fields in (
            ("port", {"project_id": "another"}),
            ("port", {"device_owner": INTERFACE, "device_id": "their-router"}),
            ("subnet", {"cidr": "10.9.0.0/24"}),
        ):
            self.setUp()
            before = self.census()
            (network,) = networks_of(self.harness, self.start(pods=0))
            theirs = self.cloud.add(kind, network_id=network["id"], **fields)
            held = self.census()
            delete_namespace(self.harness, "a")
            self.harness.run(20)
            self.assertEqual(held, self.census())
            self.assertIn(
                f"{kind} {theirs['id']}",
                event_message(self.harness, "Namespace", "a", "NetworkInUse"),
            )
            del self.cloud.store[kind][theirs["id"]]
            self.harness.run(20)
            self.assertEqual(before, self.census())

    def test_a_pod_on_a_strangers_subnet_of_our_network_waits_for_its_router(self):
        (network,) = networks_of(self.harness, self.start(pods=5))
        theirs = self.cloud.add("subnet", network_id=network["id"], cidr="10.9.0.0/24")
        self.kube.add_pod("late", namespace="a")
        self.harness.run()
        self.assertIn("10.9.0.0/24", event_message(self.harness, "Pod", "late", "SubnetNotRouted"))
        self.cloud.add_router_interface(self.harness.router, subnet_id=theirs["id"])
        self.harness.resync()
        self.assert_routed(interface_of(self.harness, "late", "a"))

    def test_a_pod_is_called_when_the_count_finds_a_free_address_after_all(self):
        def free_an_address(method, path):
            if method == "GET" and self.cloud.requests.count(("POST", "ports")) == 1:
                self.cloud.store["port"].pop(interface_of(self.harness, "p0", "a")["port"], None)

        self.start(pods=5)
        self.cloud.requests.clear()
        self.cloud.before_request = free_an_address
        self.kube.add_pod("late", namespace="a")
        self.harness.run(3)
        self.assertIsNotNone(interface_of(self.harness, "late", "a"))

    def test_a_subnet_whose_reply_was_lost_is_routed_although_its_pod_has_gone(self):
        def lose_once(method, path):
            if (method, path) == ("POST", "subnets"):
                self.cloud.after_request = lambda *_: None
                self.kube.delete_pod("late", "a")
                raise Outage("Away", "away")

        self.start(pods=5)
        self.cloud.after_request = lose_once
        self.kube.add_pod("late", namespace="a")
        self.harness.run(1)
        self.harness.context.pods.catch_up()
        self.harness.work()
        self.harness.run()
        self.assertIn(self.cloud.all("subnet")[-1]["gateway_ip"], routed_addresses(self.harness))

    def test_a_copied_mark_does_not_make_a_network_ours(self):
        (network,) = networks_of(self.harness, self.start())
        copy = self.cloud.add("network", description=network["description"], project_id="another")
        delete_namespace(self.harness, "a")
        self.harness.resync()
        self.assertEqual([copy], self.cloud.all("network", description=network["description"]))

    def test_a_pod_never_lands_on_the_network_of_its_namespaces_namesake(self):
        (old,) = networks_of(self.harness, self.start())
        delete_namespace(self.harness, "a")
        uid = self.kube.add("namespaces", "a")
        self.kube.add_pod("p0", namespace="a")
        self.harness.context.pods.catch_up()
        self.harness.work()
        self.harness.run()
        port = self.cloud.store["port"][interface_of(self.harness, "p0", "a")["port"]]
        self.assertEqual(
            [port["network_id"]], [network["id"] for network in networks_of(self.harness, uid)]
        )
        self.assertNotIn(old["id"], self.cloud.store["network"])

    def test_a_network_that_another_controller_has_just_made_is_not_collected(self):
        first = self.harness.app
        self.harness.restart()
        lagging, self.harness.app = self.harness.app, first
        uid = self.start(pods=0)
        self.harness.app = lagging
        lagging.resync()
        self.harness.clock.now += 1
        self.harness.work()
        self.assertEqual(1, len(networks_of(self.harness, uid)))

    def test_an_attachment_that_neutron_left_halfway_is_made_again(self):
        def die_halfway(method, path):
            if path.endswith("add_router_interface"):
                self.cloud.after_request = lambda *_: None
                self.cloud.attached.remove(self.cloud.ports[-1]["id"])
                raise Outage("Away", "away")

        self.cloud.after_request = die_halfway
        self.start()
        self.assert_routed(interface_of(self.harness, "p0", "a"))

    def test_a_half_removed_network_is_not_taken_for_whole_when_it_is_wanted_again(self):
        def lose_once(method, path):
            if path.endswith("remove_router_interface"):
                self.cloud.after_request = lambda *_: None
                choose_subnet(self.harness, "a", None)
                raise Outage("Away", "away")

        self.start(pods=0)
        self.cloud.after_request = lose_once
        choose_subnet(self.harness, "a", "pods")
        self.harness.run(1)
        self.kube.add_pod("pod", namespace="a")
        self.harness.run()
        self.assert_routed(interface_of(self.harness, "pod", "a"))

    def test_a_router_interface_that_someone_removes_comes_back(self):
        (network,) = networks_of(self.harness, self.start())
        (port,) = self.cloud.all("port", network_id=network["id"], device_owner=INTERFACE)
        self.cloud.remove_router_interface(self.harness.router, port["id"])
        self.harness.resync()
        self.assert_routed(interface_of(self.harness, "p0", "a"))

    def test_the_annotation_moves_new_pods_and_the_network_goes_after_its_last(self):
        uid = self.start()
        choose_subnet(self.harness, "a", "pods")
        self.kube.add_pod("later", namespace="a")
        self.harness.run()
        later = interface_of(self.harness, "later", "a")
        self.assertEqual("10.0.0.0/16", str(ip_interface(later["addresses"][0]).network))
        self.assertFalse(later["await_gateway"])
        self.assert_routed(interface_of(self.harness, "p0", "a"))
        self.kube.delete_pod("p0", "a")
        self.harness.run()
        self.harness.resync()
        self.assertEqual([], networks_of(self.harness, uid))

    def test_an_offer_that_is_gone_or_off_the_router_affects_only_its_namespaces(self):
        far = self.cloud.add("network")["id"]
        self.cloud.add("subnet", name="far", network_id=far, cidr="10.8.0.0/24")
        self.harness.topology_settings = replace(
            self.harness.topology_settings, offered=["gone", "far"]
        )
        self.harness.restart()
        for name in ("gone", "far"):
            self.kube.add("namespaces", name)
            choose_subnet(self.harness, name, name)
            self.kube.add_pod("pod", namespace=name)
        self.start()
        self.assertIn(
            "Choose from: far", event_message(self.harness, "Pod", "pod", "SubnetNotOffered")
        )
        self.assertIn(
            "10.8.0.0/24", event_message(self.harness, "Namespace", "far", "SubnetNotRouted")
        )
        self.assertIsNone(interface_of(self.harness, "pod", "gone"))
        self.assertIsNotNone(interface_of(self.harness, "pod", "far"))
        self.assertIsNotNone(interface_of(self.harness, "p0", "a"))

    def test_a_second_family_reaches_existing_namespaces(self):
        self.harness.topology_settings = replace(self.harness.topology_settings, pools=["v4"])
        self.harness.restart()
        self.start()
        self.harness.topology_settings = replace(self.harness.topology_settings, pools=["v4", "v6"])
        self.harness.restart()
        self.kube.add_pod("later", namespace="a")
        self.harness.run()
        counts = [len(interface_of(self.harness, pod, "a")["addresses"]) for pod in ("p0", "later")]
        self.assertEqual([1, 2], counts)
        self.assert_routed(interface_of(self.harness, "later", "a"))

    def test_the_shared_mode_leaves_a_network_until_its_namespace_goes(self):
        uid = self.start()
        self.harness.topology_settings = type(self.harness.topology_settings)()
        self.harness.restart()
        self.harness.run()
        self.assertEqual(1, len(networks_of(self.harness, uid)))
        delete_namespace(self.harness, "a")
        self.harness.run()
        self.assertEqual([], networks_of(self.harness, uid))

    def test_a_namespace_with_a_waiting_pod_comes_before_those_without(self):
        for number in range(8):
            self.kube.add("namespaces", f"idle-{number}")
        self.harness.context.namespaces.catch_up()
        self.start("busy")
        made = [network["name"] for network in self.cloud.all("network")][-9:]
        self.assertIn("k8s-neutron-ns-busy", made[:2])

    def test_a_pod_that_waits_long_for_the_network_is_told(self):
        del self.harness.controllers["namespace"]
        self.start()
        self.assertEqual([], event_reasons(self.harness))
        self.cloud.requests.clear()
        self.harness.run(25)
        self.assertEqual(["NetworkPending"], event_reasons(self.harness))
        self.assertLess(len(self.cloud.requests), 10, "a waiting pod must not poll Neutron")
