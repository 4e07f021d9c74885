import unittest

from k8s_neutron.kube import group_peers, policy_report
from k8s_neutron.kube.group_peers import GroupPeer
from tests.unit.harness import Harness
from tests.unit.harness.events import policy_event
from tests.unit.harness.grants import delete_grant, put_grant
from tests.unit.harness.pods import add_labelled_pod, port_of, start_labelled_pods, vif_of
from tests.unit.harness.policies import policy_groups, put_policy
from tests.unit.harness.projects import BLUE, RED, add_namespace
from tests.unit.harness.security_groups import EGRESS, INGRESS, add_group, passes, passing_packets
from tests.unit.harness.vms import add_vm

FROM, TO = "k8s-neutron.io/ingress-from-groups", "k8s-neutron.io/egress-to-groups"
DENY_ALL = {"podSelector": {}, "policyTypes": ["Ingress", "Egress"]}


class EntriesTest(unittest.TestCase):
    def test_each_form_of_an_entry(self):
        peers, fault = group_peers.parse({TO: "my db, b:53/UDP\nc:80-90,d:1-65535/sctp,"}, {EGRESS})
        expected = [("my db",), ("b", "udp", 53, 53), ("c", "tcp", 80, 90), ("d", "sctp")]
        self.assertEqual(tuple(GroupPeer(EGRESS, *each) for each in expected), peers)
        self.assertIsNone(fault)

    def test_a_wrong_entry_allows_nothing_and_costs_no_other(self):
        for entry in ("a:", "a:0", "a:65536", "a:9-8", "a:http", "a:80/icmp", ":80", "a:80:81"):
            with self.subTest(entry):
                peers, fault = group_peers.parse({TO: f"{entry}, b"}, {EGRESS})
                self.assertEqual((GroupPeer(EGRESS, "b"),), peers)
                self.assertIn(repr(entry), fault)

    def test_a_value_past_a_limit_is_refused_whole(self):
        for value in ("a," * 51, "a" * 5000):
            peers, fault = group_peers.parse({TO: value}, {EGRESS})
            self.assertEqual((), peers)
            self.assertIn("Split the policy", fault)


class GroupPeersTest(unittest.TestCase):
    def setUp(self):
        self.harness = harness = Harness(policies=True)
        self.db = add_group(harness, "db")
        self.member, self.stranger = add_vm(harness, self.db), add_vm(harness)
        start_labelled_pods(harness, "web")

    def put(self, annotations, **spec):
        put_policy(self.harness, "vms", annotations=annotations, **DENY_ALL | spec)
        self.harness.run(5)

    def reaches(self, address, port=5432):
        return passes(self.harness, "web", EGRESS, address, port)

    def test_only_members_pass_and_only_at_the_named_ports(self):
        put_grant(self.harness, securityGroups=["db"])
        self.put({TO: "db:5432", FROM: f"{self.db}:9100"})
        self.assertTrue(self.reaches(self.member))
        self.assertTrue(self.reaches(add_vm(self.harness, self.db)))
        self.assertFalse(self.reaches(self.member, 9100))
        self.assertFalse(self.reaches(self.stranger))
        self.assertTrue(passes(self.harness, "web", INGRESS, self.member, 9100))
        self.assertFalse(passes(self.harness, "web", INGRESS, self.member, 5432))
        self.assertEqual({}, policy_report.read(self.harness.kube))

    def test_the_rules_come_and_go_with_the_offer(self):
        self.put({TO: "db"})
        self.assertFalse(self.reaches(self.member))
        self.assertIn("not on offer", policy_event(self.harness, "vms", "NotOffered"))
        self.assertIn("NotOffered", str(policy_report.read(self.harness.kube)))
        put_grant(self.harness, securityGroups=["db"], seconds=6)
        self.assertTrue(self.reaches(self.member))
        self.assertEqual({}, policy_report.read(self.harness.kube))
        delete_grant(self.harness)
        self.assertFalse(self.reaches(self.member))

    def test_a_new_pod_starts_and_a_restart_writes_nothing(self):
        put_grant(self.harness, securityGroups=["db"])
        self.put({TO: "db, missing"})
        start_labelled_pods(self.harness, "late")
        self.assertTrue(vif_of(self.harness, "late"))
        self.harness.wait(1)
        self.harness.cloud.requests.clear()
        self.harness.restart()
        self.harness.run(5)
        self.assertEqual({"GET"}, {method for method, _ in self.harness.cloud.requests})
        self.assertTrue(passes(self.harness, "late", EGRESS, self.member))

    def test_a_group_that_is_made_anew_is_followed(self):
        put_grant(self.harness, securityGroups=["other"])
        old = add_group(self.harness, "other")
        self.put({TO: "other"})
        self.harness.resync()
        self.harness.cloud.delete("security_group", self.harness.cloud.store["security_group"][old])
        member = add_vm(self.harness, add_group(self.harness, "other"))
        self.harness.wait(1)
        self.assertTrue(self.reaches(member))

    def test_the_annotation_isolates_no_direction_by_itself(self):
        put_grant(self.harness, securityGroups=["db"])
        self.put({TO: "db"}, policyTypes=["Ingress"])
        self.assertIn("Add Egress", policy_event(self.harness, "vms", "AnnotationInvalid"))
        rules = (r for group in policy_groups(self.harness) for r in group["security_group_rules"])
        self.assertNotIn(self.db, [rule.get("remote_group_id") for rule in rules])

    def test_a_misspelt_key_gets_an_event(self):
        self.put({"k8s-neutron.io/egress-to-group": "db"})
        self.assertIn(f"mean {TO}?", policy_event(self.harness, "vms", "AnnotationUnknown"))


class TenantProjectTest(unittest.TestCase):
    def test_a_namespace_names_its_own_projects_groups_and_no_other_projects(self):
        harness = Harness(routed=True, tenants=True)
        own, foreign = (add_group(harness, name, project_id=name) for name in (RED, BLUE))
        ours, theirs = (
            add_vm(harness, own, project_id=RED),
            add_vm(harness, foreign, project_id=BLUE),
        )
        add_namespace(harness, "shop", "red")
        add_namespace(harness, "rival", "blue")
        add_labelled_pod(harness, "web", namespace="shop")
        put_policy(harness, "vms", "shop", {TO: f"{own}, {foreign}"}, **DENY_ALL)
        harness.wait(1)
        harness.resync()
        packets = (ours, "TCP", 80), (theirs, "TCP", 80)
        passing = passing_packets(harness, port_of(harness, "web", "shop"), EGRESS, packets)
        self.assertEqual({packets[0]}, passing)
