import unittest

from k8s_neutron.controller.namespace_offers import NamespaceOffers
from tests.unit.harness import Harness
from tests.unit.harness.egress_ips import (
    NOWHERE,
    SHARED,
    SHOWN_ADDRESS,
    SHOWN_SUBNETS,
    add_external_router,
    annotate_namespace,
    egress_resources,
    leaves_from,
    offer_egress_ips,
    shown,
)
from tests.unit.harness.events import event_message, pod_event
from tests.unit.harness.faults import each_write_fails
from tests.unit.harness.namespaces import choose_subnet, delete_namespace
from tests.unit.harness.pods import report_address, start_pod, vif_of
from tests.unit.harness.requests import neutron_outage, neutron_writes

OFFERED = "192.0.2.7"


def shop(**features):
    """The namespaces shop and blog, each with the running pod a."""
    harness = Harness(routed=True, start=False, **features)
    offer_egress_ips(harness, ("*", "auto"), ("shop", OFFERED), ("blog", OFFERED))
    harness.offered_router = add_external_router(harness, OFFERED)
    choose_subnet(harness, "default", "pods")
    harness.restart()
    for name in ("shop", "blog"):
        harness.kube.add("namespaces", name)
        run_pod(harness, "a", name)
    return harness


def run_pod(harness, name, namespace="shop"):
    start_pod(harness, name, namespace)
    report_address(harness, name, namespace)


class EgressIpTest(unittest.TestCase):
    def setUp(self):
        self.harness = shop()

    def ask(self, value, namespace="shop"):
        annotate_namespace(self.harness, namespace, value)
        self.harness.run(4)
        return self.source(namespace=namespace)

    def source(self, name="a", namespace="shop"):
        return leaves_from(self.harness, name, namespace)

    def event(self, reason, namespace="shop"):
        return event_message(self.harness, "Namespace", namespace, reason) or ""

    def counts(self):
        return [len(egress_resources(self.harness, kind)) for kind in ("router", "port")]

    def test_running_pods_follow_as_the_address_is_set_changed_and_removed(self):
        own = self.ask("auto")
        self.assertEqual((own, SHARED), (shown(self.harness, "shop"), self.source("a", "blog")))
        self.assertNotIn(self.ask("auto", "blog"), (own, SHARED, NOWHERE))
        self.ask(None, "blog")
        self.assertEqual((OFFERED, OFFERED), (self.ask(OFFERED), shown(self.harness, "shop")))
        self.assertEqual([0, 1], self.counts())
        self.assertEqual((SHARED, None), (self.ask(None), shown(self.harness, "shop")))
        self.assertEqual([0, 0], self.counts())

    def test_a_restart_keeps_the_address_and_writes_nothing(self):
        own = self.ask("auto")
        self.harness.wait(1)
        before = neutron_writes(self.harness), vif_of(self.harness, "a", "shop")
        kube_writes = self.harness.kube.writes
        self.harness.restart()
        self.harness.wait(1)
        self.assertEqual(before, (neutron_writes(self.harness), vif_of(self.harness, "a", "shop")))
        self.assertEqual(kube_writes, self.harness.kube.writes)
        run_pod(self.harness, "b")
        self.assertEqual(own, self.source("b"))

    def test_the_cluster_and_other_subnets_of_its_router_stay_inside(self):
        cloud = self.harness.cloud
        self.ask("auto")
        inside = ["10.0.0.0/16", "10.1.0.0/24", "10.2.0.0/24", "10.96.0.0/16"]
        self.assertEqual(inside, vif_of(self.harness, "a", "shop")["egress"]["inside"])
        vms = cloud.add("subnet", network_id=cloud.add("network")["id"], cidr="172.16.0.0/24")
        cloud.add_router_interface(self.harness.router, subnet_id=vms["id"])
        cloud.store["router"][self.harness.router]["routes"] = [
            {"destination": cidr, "nexthop": "172.16.0.9"}
            for cidr in ("0.0.0.0/0", "172.20.0.0/16")
        ]
        self.harness.resync()
        inside += ["172.16.0.0/24", "172.20.0.0/16"]
        self.assertEqual(inside, vif_of(self.harness, "a", "shop")["egress"]["inside"])

    def test_namespaces_share_an_offered_address_and_its_router_outlives_them(self):
        self.assertEqual([OFFERED] * 2, [self.ask(OFFERED, name) for name in ("shop", "blog")])
        delete_namespace(self.harness, "shop")
        self.harness.run(30)
        self.assertEqual((OFFERED, [0, 1]), (self.source("a", "blog"), self.counts()))
        delete_namespace(self.harness, "blog")
        self.harness.run(30)
        self.assertEqual([0, 0], self.counts())
        self.assertIn(self.harness.offered_router, self.harness.cloud.all("router"))

    def test_a_refusal_cuts_running_pods_off_and_holds_new_ones_back(self):
        for value, reason, words in (
            ("atuo", "AnnotationInvalid", "Write auto"),
            ("2001:db8::1", "AnnotationInvalid", "IPv4"),
            ("9" * 5000, "AnnotationInvalid", "not valid"),
            ("192.0.2.8", "NotOffered", f"Choose from: auto, {OFFERED}"),
        ):
            with self.subTest(value[:20]):
                self.setUp()
                self.harness.kube.add_pod("new", namespace="shop")
                self.assertEqual((NOWHERE, [0, 0]), (self.ask(value), self.counts()))
                self.assertIn(words, self.event(reason))
                self.assertIn(words, pod_event(self.harness, "new", reason))
                self.assertIsNone(vif_of(self.harness, "new", "shop"))
                self.assertEqual(self.ask("auto"), self.source("new"))

    def test_a_typo_or_the_shown_address_as_the_value_keeps_the_address(self):
        own = self.ask("auto")
        self.assertEqual([own] * 3, [self.ask(value) for value in ("atuo", own, "auto")])

    def test_another_namespaces_address_is_refused_even_if_it_is_offered(self):
        theirs = self.ask("auto", "blog")
        offer_egress_ips(self.harness, ("shop", theirs), ("shop", "192.0.2.1"))
        self.harness.restart()
        self.assertEqual(NOWHERE, self.ask(theirs))
        self.assertIn(f"ip-address={theirs}", self.event("EgressIPUnavailable"))
        self.assertEqual(NOWHERE, self.ask("192.0.2.1"))
        self.assertIn("a whole cluster shares", self.event("EgressIPUnavailable"))

    def test_an_offered_router_must_be_in_the_project_enabled_and_with_snat(self):
        router = self.harness.offered_router
        without_snat = router["external_gateway_info"] | {"enable_snat": False}
        for change, words in (
            ({"project_id": "theirs"}, "no router"),
            ({"admin_state_up": False}, "is disabled"),
            ({"external_gateway_info": without_snat}, "SNAT off"),
        ):
            self.setUp()
            self.harness.offered_router.update(change)
            self.assertEqual((NOWHERE, [0, 0]), (self.ask(OFFERED), self.counts()))
            self.assertIn(words, self.event("EgressIPUnavailable"))

    def test_a_namespace_on_an_offered_subnet_is_refused(self):
        run_pod(self.harness, "a", "default")
        self.assertEqual((NOWHERE, [0, 0]), (self.ask("auto", "default"), self.counts()))
        self.assertIn("network of its own", self.event("EgressIPUnavailable", "default"))

    def test_distributed_routers_are_refused(self):
        self.harness.cloud.store["router"][self.harness.router]["distributed"] = True
        self.harness.kube.add("namespaces", "dvr")
        run_pod(self.harness, "a", "dvr")
        self.assertEqual((NOWHERE, [0, 0]), (self.ask("auto", "dvr"), self.counts()))
        self.assertIn("distributed", self.event("EgressIPUnavailable", "dvr"))

    def test_pods_stop_using_the_shared_address_while_neutron_is_down(self):
        self.harness.cloud.before_request = neutron_outage
        self.assertEqual(NOWHERE, self.ask("auto"))
        self.harness.cloud.before_request = lambda *_: None
        self.harness.run(60)
        self.assertEqual(shown(self.harness, "shop"), self.source())

    def test_a_new_pod_waits_although_the_watch_has_yet_to_show_the_annotation(self):
        annotate_namespace(self.harness, "shop", "auto")
        self.harness.kube.add_pod("new", namespace="shop")
        self.harness.context.pods.catch_up()
        self.harness.work()
        self.assertIsNone(vif_of(self.harness, "new", "shop"))
        self.harness.run(3)
        self.assertEqual(shown(self.harness, "shop"), self.source("new"))

    def test_a_full_quota_is_named_and_holds_up_no_other_namespace(self):
        self.harness.cloud.quotas["router"] = 2
        self.assertEqual((NOWHERE, OFFERED), (self.ask("auto"), self.ask(OFFERED, "blog")))
        self.assertIn("--routers", self.event("RouterQuotaExceeded"))

    def test_a_withdrawn_offer_cuts_nothing_and_stops_new_use(self):
        own, _ = self.ask("auto"), self.ask(OFFERED, "blog")
        offer_egress_ips(self.harness)
        self.harness.restart()
        run_pod(self.harness, "b")
        self.assertEqual([own, OFFERED], [self.source("b"), self.source("a", "blog")])
        self.assertIn("keeps its address", self.event("NotOffered"))
        self.assertEqual([SHARED, NOWHERE], [self.ask(None), self.ask("auto")])
        self.harness.context.offers.set_of_projects({"shop": NamespaceOffers(egress_ips=("auto",))})
        self.harness.run()
        self.assertEqual(shown(self.harness, "shop"), self.source())

    def test_each_further_subnet_gets_the_address_before_its_first_pod(self):
        own = self.ask("auto")
        names = [f"p{number}" for number in range(9)]
        for name in names:
            self.harness.kube.add_pod(name, namespace="shop")
        self.harness.run(20)
        self.assertEqual({own}, set(map(self.source, names)))
        self.assertEqual([1, 3], self.counts())

    def test_a_full_subnet_is_named_and_served_once_a_pod_has_gone(self):
        for name in "bcde":
            run_pod(self.harness, name)
        self.assertEqual(NOWHERE, self.ask("auto"))
        self.assertIn("Delete one pod", self.event("SubnetFull"))
        self.harness.kube.delete("/api/v1/namespaces/shop/pods/e")
        self.harness.run(60)
        self.assertEqual(shown(self.harness, "shop"), self.source())

    def test_drift_is_repaired_and_only_a_lost_gateway_changes_the_address(self):
        cloud, own = self.harness.cloud, self.ask("auto")
        (router,), (port,) = (egress_resources(self.harness, kind) for kind in ("router", "port"))
        for damage in (
            lambda: router.update(admin_state_up=False, routes=[{"nexthop": "10.1.0.1"}]),
            lambda: port.update(admin_state_up=False),
            lambda: cloud.remove_router_interface(router["id"], port["id"]),
        ):
            damage()
            self.assertEqual(NOWHERE, self.source())
            self.harness.resync()
            self.assertEqual((own, []), (self.source(), router["routes"]))
        self.assertEqual("", self.event("EgressIPChanged"))
        router["external_gateway_info"] = None
        self.harness.resync()
        self.assertNotIn(self.source(), (own, NOWHERE, SHARED))
        self.assertIn(self.source(), self.event("EgressIPChanged"))

    def test_a_listing_that_misses_the_router_does_not_lose_the_address(self):
        own, store = self.ask("auto"), self.harness.cloud.store["router"]
        (router,) = egress_resources(self.harness, "router")
        del store[router["id"]]
        self.harness.resync()
        store[router["id"]] = router
        self.harness.wait(1)
        self.assertEqual((own, [1, 1]), (self.source(), self.counts()))

    def test_the_shown_addresses_are_restored_and_never_believed(self):
        subnets = self.harness.cloud.all("subnet")
        own = [
            subnet["cidr"] for subnet in subnets if subnet["name"].startswith("k8s-neutron-ns-b")
        ]
        for key in (SHOWN_ADDRESS, SHOWN_SUBNETS):
            annotate_namespace(self.harness, "blog", OFFERED, key)
        self.harness.run()
        self.assertEqual((None, SHARED), (shown(self.harness, "blog"), self.source("a", "blog")))
        self.assertEqual(own, shown(self.harness, "blog", SHOWN_SUBNETS).split(","))
        self.assertIsNone(shown(self.harness, "default", SHOWN_SUBNETS))
        self.assertEqual("", self.event("AnnotationUnknown", "blog"))

    def test_gc_names_the_router_of_a_namespace_that_has_gone_or_no_longer_asks(self):
        self.ask("auto"), self.ask("auto", "blog")
        delete_namespace(self.harness, "shop")
        annotate_namespace(self.harness, "blog", None)
        self.harness.restart()
        found, _ = self.harness.app.unneeded_resources()
        names = [resource.name for resource in found if resource.kind == "router"]
        self.assertEqual(["k8s-neutron-egress-shop", "k8s-neutron-egress-blog"], names)
        self.harness.run(40)
        self.assertEqual([0, 0], self.counts())


class EveryWriteTest(unittest.TestCase):
    def test_a_crash_or_a_lost_reply_at_any_write_leaves_nothing_behind(self):
        def asking(value, routers, ports):
            def chapter(harness):
                hook, harness.kube.after_write = harness.kube.after_write, lambda *_: None
                annotate_namespace(harness, "shop", value)
                harness.kube.after_write = hook

                def check():
                    expected = shown(harness, "shop") if value else SHARED
                    self.assertEqual(expected, leaves_from(harness, "a", "shop"))
                    self.assertEqual(routers, len(egress_resources(harness, "router")))
                    self.assertEqual(ports, len(egress_resources(harness, "port")))

                return check

            return chapter

        each_write_fails(
            self, shop, [asking("auto", 1, 1), asking(OFFERED, 0, 1), asking("", 0, 0)]
        )
