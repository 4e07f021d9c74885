import unittest

from k8s_neutron.cloud.session import CloudError
from tests.unit.handlers.network_policy.world import INGRESS, admitting
from tests.unit.handlers.pod.annotations.world import (
    FLOATING,
    GROUPS,
    INWARDS,
    IP,
    KEEP,
    LENT,
    OUTWARDS,
    WishWorld,
)


class WishTest(unittest.TestCase):
    def setUp(self):
        self.world = WishWorld()

    def test_a_pod_waits_with_the_cause_until_its_annotation_is_mended(self):
        world = self.world
        (taken,) = world.start("holder")
        cases = (
            (IP, "10.0.0.5/16", "AnnotationInvalid", "without a prefix"),
            (IP, "10.0.0.5, 10.0.0.6", "AnnotationInvalid", "one of each family"),
            (IP, "10.0.0.1", "NotOffered", "10.0.0.2-10.0.255.254"),
            (IP, "10.2.0.9", "AddressUnavailable", "outside the subnet 10.0.0.0/16"),
            (IP, taken, "AddressUnavailable", world.port("holder")["id"]),
            (KEEP, "yes", "AnnotationInvalid", '"true" or "false"'),
            (KEEP, "true", "AnnotationInvalid", "StatefulSet"),
            (FLOATING, "yes", "AnnotationInvalid", "auto"),
            (FLOATING, "203.0.113.9", "AddressUnavailable", "offered_floating_ips"),
            (GROUPS, "private", "NotOffered", "Choose from: label, open;"),
            (GROUPS, "label, missing", "NotOffered", "'missing'"),
            (GROUPS, "nodes", "NotOffered", "[pod_annotations] security_groups"),
            (GROUPS, "a," * 2000, "AnnotationInvalid", "Shorten"),
            (INWARDS, "10 Mbit", "AnnotationInvalid", "as in: 10M"),
        )
        for number, (key, text, reason, words) in enumerate(cases):
            with self.subTest(key=key, text=text[:20]):
                world.ask(name := f"p{number}", {key: text})
                self.assertIn(words, world.told(name, reason))
                self.assertIsNone(world.announced(name))
                world.edit(name, {key: None})
                self.assertTrue(world.announced(name))

    def test_an_address_passes_to_the_next_pod_that_asks_for_it(self):
        world = self.world
        world.ask("old", {IP: "10.0.9.9"})
        world.ask("new", {IP: "10.0.9.9"})
        self.assertEqual((["10.0.9.9"], None), (world.addresses("old"), world.port("new")))
        world.kube.delete_pod("old")
        world.wait(minutes=2)
        self.assertEqual(["10.0.9.9/16"], world.interface("new")["addresses"])
        world.report_address("new")
        world.edit("new", {IP: "10.0.9.8"})
        self.assertIn("Replace the pod", world.told("new", "FieldNotHonoured"))
        self.assertEqual(["10.0.9.9"], world.addresses("new"))

    def test_a_floating_ip_comes_with_its_groups_and_goes_with_the_annotation(self):
        world = self.world
        world.ask("a", {FLOATING: "auto"})
        world.report_address("a")
        self.assertTrue(world.floating("a"))
        self.assertEqual({"pods", "public"}, world.group_names("a"))
        world.cloud.all("floatingip")[0]["port_id"] = None
        world.wait(minutes=2)
        self.assertTrue(world.floating("a"))
        world.edit("a", {FLOATING: None})
        self.assertEqual((None, {"pods"}), (world.floating("a"), world.group_names("a")))
        self.assertEqual([], world.cloud.all("floatingip"))

    def test_a_lent_address_serves_one_at_a_time_and_is_given_back(self):
        world = self.world
        fields = {"floating_network_id": world.public, "floating_ip_address": LENT}
        lent = world.cloud.add("floatingip", **fields)
        world.ask("a", {FLOATING: LENT})
        world.ask("b", {FLOATING: LENT})
        world.add_service(type="LoadBalancer", loadBalancerIP=LENT)
        world.run(30)
        self.assertIn("in use", world.told("b", "AddressUnavailable"))
        self.assertEqual(
            (LENT, None, []), (world.floating("a"), world.announced("b"), world.ingress())
        )
        world.delete_service()
        world.kube.delete_pod("a")
        world.wait(minutes=2)
        self.assertEqual(LENT, world.floating("b"))
        world.kube.delete_pod("b")
        world.run(10)
        self.assertEqual(
            ([lent], None, ""), (world.leavings(), lent["port_id"], lent["description"])
        )

    def test_another_namespace_gets_no_floating_ip(self):
        self.world.ask("a", {FLOATING: "auto"}, namespace="kube-system")
        self.assertIn("floating_ip_namespaces", self.world.told("a", "NotOffered"))
        self.assertEqual([], self.world.cloud.all("floatingip"))

    def test_a_group_is_no_way_round_a_policy_at_any_moment(self):
        world = self.world
        world.put_policy("p", **admitting("a", "nobody"))
        world.run(5)

        opened = []
        world.cloud.after_request = lambda *_: opened.append(
            bool(world.port("a")) and world.passes("a", INGRESS, "192.0.2.1")
        )
        world.ask("a", {GROUPS: "label, open", FLOATING: "auto"})
        world.report_address("a")
        world.wait(minutes=1)
        self.assertEqual({False}, set(opened))
        self.assertEqual({"label"}, world.group_names("a") & world.offered.keys())
        self.assertIn("not in: open.", world.told("a", "GroupsDropped"))

        world.add_rule(world.offered["label"], direction="ingress", ethertype="IPv4")
        world.wait(minutes=1)
        self.assertEqual(set(), world.group_names("a") & world.offered.keys())
        world.delete_policy("p")
        world.run(10)
        self.assertEqual({"pods", "label", "open", "public"}, world.group_names("a"))

    def test_a_running_pod_follows_edits_and_keeps_its_groups_beside_a_wrong_name(self):
        world = self.world
        world.start("a")
        world.report_address("a")
        world.edit("a", {GROUPS: f"open, {world.offered['label'].upper()}"})
        self.assertEqual({"pods", "label", "open"}, world.group_names("a"))
        world.edit("a", {GROUPS: "label, private"})
        self.assertEqual({"pods", "label"}, world.group_names("a"))
        self.assertIn("'private'", world.told("a", "NotOffered"))

    def test_pods_with_the_same_limits_share_a_policy_that_goes_with_the_last(self):
        world, limits = self.world, {INWARDS: "10M", OUTWARDS: "1Mi"}
        for name in "ab":
            world.ask(name, limits)
            world.report_address(name)
        self.assertEqual(
            {"ingress": 10_000, "egress": 1048}, world.cloud.limits_of(world.port("b"))
        )
        self.assertEqual(1, len(world.cloud.all("policy")))
        world.edit("a", {OUTWARDS: None})
        self.assertEqual({"ingress": 10_000}, world.cloud.limits_of(world.port("a")))
        world.edit("a", {INWARDS: None})
        self.assertEqual({}, world.cloud.limits_of(world.port("a")))
        self.assertEqual([world.port("b")["qos_policy_id"]], list(world.cloud.store["policy"]))

    def test_a_pod_starts_unlimited_where_the_cloud_refuses_qos(self):
        def break_rules(cloud):
            def refuse(method, path):
                if path.endswith("_limit_rules"):
                    raise CloudError(500, "PolicyCheckError", "Failed to check policy.")

            cloud.before_request = refuse

        for spoil in (
            lambda cloud: setattr(cloud, "has_qos", False),
            lambda cloud: setattr(cloud, "may_write_qos", False),
            break_rules,
        ):
            world = WishWorld()
            spoil(world.cloud)
            world.ask("a", {INWARDS: "10M"})
            self.assertIn("k8s-neutron-qos.yaml", world.told("a", "BandwidthNotLimited"))
            self.assertEqual((True, []), (bool(world.announced("a")), world.cloud.all("policy")))

    def test_the_operators_qos_policy_is_not_replaced(self):
        world = self.world
        world.start("a")
        world.port("a")["qos_policy_id"] = theirs = world.cloud.add("policy", rules=[])["id"]
        world.resync()
        world.edit("a", {INWARDS: "1P"})
        self.assertIn("operator's QoS policy", world.told("a", "BandwidthNotLimited"))
        world.edit("a", {INWARDS: None})
        self.assertEqual(theirs, world.port("a")["qos_policy_id"])
