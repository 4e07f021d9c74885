import unittest
from dataclasses import replace

from k8s_neutron.cloud.session import CloudError
from tests.unit.harness import Harness
from tests.unit.harness.events import pod_event
from tests.unit.harness.pod_annotations import (
    FLOATING,
    GROUPS,
    INWARDS,
    IP,
    KEEP,
    OFFERED_FLOATING_IP,
    OUTWARDS,
    annotate_pod,
    floating_ip_of,
    pod_resources,
    run_annotated_pod,
)
from tests.unit.harness.pods import (
    interface_of,
    pod_addresses,
    port_of,
    report_address,
    start_labelled_pods,
    vif_of,
)
from tests.unit.harness.policies import admitting, delete_policy, put_policy
from tests.unit.harness.security_groups import INGRESS, add_rule, group_names, passes
from tests.unit.harness.services import add_service, delete_service, status_ingress


class PodAnnotationsTest(unittest.TestCase):
    def setUp(self):
        self.harness = Harness(services=True, policies=True, annotations=True)

    def test_a_pod_waits_with_the_cause_until_its_annotation_is_corrected(self):
        harness = self.harness
        (taken,) = start_labelled_pods(harness, "holder")
        cases = (
            (IP, "10.0.0.5/16", "AnnotationInvalid", "without a prefix"),
            (IP, "10.0.0.5, 10.0.0.6", "AnnotationInvalid", "one of each family"),
            (IP, "10.0.0.1", "NotOffered", "10.0.0.2-10.0.255.254"),
            (IP, "10.2.0.9", "AddressUnavailable", "outside the subnet 10.0.0.0/16"),
            (IP, taken, "AddressUnavailable", port_of(harness, "holder")["id"]),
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
                run_annotated_pod(harness, name := f"p{number}", {key: text})
                self.assertIn(words, pod_event(harness, name, reason))
                self.assertIsNone(vif_of(harness, name))
                annotate_pod(harness, name, {key: None})
                self.assertTrue(vif_of(harness, name))

    def test_an_address_passes_to_the_next_pod_that_asks_for_it(self):
        harness = self.harness
        run_annotated_pod(harness, "old", {IP: "10.0.9.9"})
        run_annotated_pod(harness, "new", {IP: "10.0.9.9"})
        self.assertEqual(
            (["10.0.9.9"], None), (pod_addresses(harness, "old"), port_of(harness, "new"))
        )
        harness.kube.delete_pod("old")
        harness.wait(minutes=2)
        self.assertEqual(["10.0.9.9/16"], interface_of(harness, "new")["addresses"])
        report_address(harness, "new")
        annotate_pod(harness, "new", {IP: "10.0.9.8"})
        self.assertIn("Replace the pod", pod_event(harness, "new", "FieldNotHonoured"))
        self.assertEqual(["10.0.9.9"], pod_addresses(harness, "new"))

    def test_a_floating_ip_comes_with_its_groups_and_goes_with_the_annotation(self):
        harness = self.harness
        run_annotated_pod(harness, "a", {FLOATING: "auto"})
        report_address(harness, "a")
        self.assertTrue(floating_ip_of(harness, "a"))
        self.assertEqual({"pods", "public"}, group_names(harness, "a"))
        harness.cloud.all("floatingip")[0]["port_id"] = None
        harness.wait(minutes=2)
        self.assertTrue(floating_ip_of(harness, "a"))
        annotate_pod(harness, "a", {FLOATING: None})
        self.assertEqual(
            (None, {"pods"}), (floating_ip_of(harness, "a"), group_names(harness, "a"))
        )
        self.assertEqual([], harness.cloud.all("floatingip"))

    def test_an_offered_floating_ip_serves_one_at_a_time_and_is_given_back(self):
        harness = self.harness
        fields = {
            "floating_network_id": harness.public_network,
            "floating_ip_address": OFFERED_FLOATING_IP,
        }
        lent = harness.cloud.add("floatingip", **fields)
        run_annotated_pod(harness, "a", {FLOATING: OFFERED_FLOATING_IP})
        run_annotated_pod(harness, "b", {FLOATING: OFFERED_FLOATING_IP})
        add_service(harness, type="LoadBalancer", loadBalancerIP=OFFERED_FLOATING_IP)
        harness.run(30)
        self.assertIn("in use", pod_event(harness, "b", "AddressUnavailable"))
        self.assertEqual(
            (OFFERED_FLOATING_IP, None, []),
            (floating_ip_of(harness, "a"), vif_of(harness, "b"), status_ingress(harness)),
        )
        delete_service(harness)
        harness.kube.delete_pod("a")
        harness.wait(minutes=2)
        self.assertEqual(OFFERED_FLOATING_IP, floating_ip_of(harness, "b"))
        harness.kube.delete_pod("b")
        harness.run(10)
        self.assertEqual(
            ([lent], None, ""), (pod_resources(harness), lent["port_id"], lent["description"])
        )

    def test_one_empty_list_does_not_end_the_search_for_left_floating_ips(self):
        harness = self.harness
        run_annotated_pod(harness, "a", {FLOATING: "auto"})
        report_address(harness, "a")
        (floating,) = harness.cloud.all("floatingip")
        floating.update(port_id=None, description=floating["description"] + "0")
        offer = replace(harness.pod_settings.annotations, floating_namespaces=())
        harness.pod_settings = replace(harness.pod_settings, annotations=offer)
        harness.restart()
        project, floating["project_id"] = floating["project_id"], "hidden"
        harness.wait(minutes=1)
        floating["project_id"] = project
        harness.wait(minutes=5)
        self.assertEqual([], harness.cloud.all("floatingip"))

    def test_another_namespace_gets_no_floating_ip(self):
        run_annotated_pod(self.harness, "a", {FLOATING: "auto"}, namespace="kube-system")
        self.assertIn("floating_ip_namespaces", pod_event(self.harness, "a", "NotOffered"))
        self.assertEqual([], self.harness.cloud.all("floatingip"))

    def test_a_group_is_no_way_round_a_policy_at_any_moment(self):
        harness = self.harness
        put_policy(harness, "p", **admitting("a", "nobody"))
        harness.run(5)

        opened = []
        harness.cloud.after_request = lambda *_: opened.append(
            bool(port_of(harness, "a")) and passes(harness, "a", INGRESS, "192.0.2.1")
        )
        run_annotated_pod(harness, "a", {GROUPS: "label, open", FLOATING: "auto"})
        report_address(harness, "a")
        harness.wait(minutes=1)
        self.assertEqual({False}, set(opened))
        self.assertEqual({"label"}, group_names(harness, "a") & harness.offered_groups.keys())
        self.assertIn("not in: open.", pod_event(harness, "a", "GroupsDropped"))

        add_rule(harness, harness.offered_groups["label"], direction="ingress", ethertype="IPv4")
        harness.wait(minutes=1)
        self.assertEqual(set(), group_names(harness, "a") & harness.offered_groups.keys())
        delete_policy(harness, "p")
        harness.run(10)
        self.assertEqual({"pods", "label", "open", "public"}, group_names(harness, "a"))

    def test_a_running_pod_follows_edits_and_keeps_its_groups_beside_a_wrong_name(self):
        harness = self.harness
        start_labelled_pods(harness, "a")
        report_address(harness, "a")
        annotate_pod(harness, "a", {GROUPS: f"open, {harness.offered_groups['label'].upper()}"})
        self.assertEqual({"pods", "label", "open"}, group_names(harness, "a"))
        annotate_pod(harness, "a", {GROUPS: "label, private"})
        self.assertEqual({"pods", "label"}, group_names(harness, "a"))
        self.assertIn("'private'", pod_event(harness, "a", "NotOffered"))

    def test_pods_with_the_same_limits_share_a_policy_that_goes_with_the_last(self):
        harness, limits = self.harness, {INWARDS: "10M", OUTWARDS: "1Mi"}
        for name in "ab":
            run_annotated_pod(harness, name, limits)
            report_address(harness, name)
        self.assertEqual(
            {"ingress": 10_000, "egress": 1048}, harness.cloud.limits_of(port_of(harness, "b"))
        )
        self.assertEqual(1, len(harness.cloud.all("policy")))
        annotate_pod(harness, "a", {OUTWARDS: None})
        self.assertEqual({"ingress": 10_000}, harness.cloud.limits_of(port_of(harness, "a")))
        annotate_pod(harness, "a", {INWARDS: None})
        self.assertEqual({}, harness.cloud.limits_of(port_of(harness, "a")))
        self.assertEqual(
            [port_of(harness, "b")["qos_policy_id"]], list(harness.cloud.store["policy"])
        )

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
            harness = Harness(services=True, policies=True, annotations=True)
            spoil(harness.cloud)
            run_annotated_pod(harness, "a", {INWARDS: "10M"})
            self.assertIn("k8s-neutron-qos.yaml", pod_event(harness, "a", "BandwidthNotLimited"))
            self.assertEqual((True, []), (bool(vif_of(harness, "a")), harness.cloud.all("policy")))

    def test_the_operators_qos_policy_is_not_replaced(self):
        harness = self.harness
        start_labelled_pods(harness, "a")
        port_of(harness, "a")["qos_policy_id"] = theirs = harness.cloud.add("policy", rules=[])[
            "id"
        ]
        harness.resync()
        annotate_pod(harness, "a", {INWARDS: "1P"})
        self.assertIn("operator's QoS policy", pod_event(harness, "a", "BandwidthNotLimited"))
        annotate_pod(harness, "a", {INWARDS: None})
        self.assertEqual(theirs, port_of(harness, "a")["qos_policy_id"])
