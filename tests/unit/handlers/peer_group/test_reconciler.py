import unittest

from k8s_neutron.cli.uninstall import cloud as cloud_removal
from k8s_neutron.cli.uninstall import cluster as cluster_removal
from k8s_neutron.runtime.outcome import Outage
from tests.unit.cli.views import carry_out, sleeper, snapshot_of
from tests.unit.harness import Harness
from tests.unit.harness.events import pod_event, policy_event
from tests.unit.harness.grants import put_grant
from tests.unit.harness.namespaces import choose_subnet
from tests.unit.harness.pods import annotated_port, port_of, report_address, vif_of
from tests.unit.harness.policies import put_policy
from tests.unit.harness.port_pools import warm_harness, warm_ports
from tests.unit.harness.projects import BLUE, RED, add_namespace, mark
from tests.unit.harness.security_groups import add_group, add_rule

PEER_GROUP = "k8s-neutron.io/peer-group"
DENY_ALL = {"podSelector": {}, "policyTypes": ["Ingress", "Egress"]}
OPEN_EGRESS = {"direction": "egress", "ethertype": "IPv4"}


def start(harness, name, groups="db", namespace="default", seconds=6):
    harness.kube.add_pod(name, annotations={PEER_GROUP: groups}, namespace=namespace)
    harness.run(seconds)


def peer_groups(harness):
    """Return the peer groups by NAMESPACE/NAME."""
    groups = (g for g in harness.cloud.all("security_group") if "=peer-group " in g["description"])
    return {group["name"].removeprefix("k8s-neutron-peer-group-"): group for group in groups}


def joined(harness, pod, namespace="default"):
    group_ids = port_of(harness, pod, namespace)["security_groups"]
    return {name for name, group in peer_groups(harness).items() if group["id"] in group_ids}


def shown(harness, namespace="default"):
    metadata = harness.kube.objects[f"/api/v1/namespaces/{namespace}"]["metadata"]
    return metadata.get("annotations", {}).get("k8s-neutron.io/peer-group-ids")


class MembershipTest(unittest.TestCase):
    def setUp(self):
        self.harness = Harness(policies=True)
        self.harness.cloud.first_rules = [OPEN_EGRESS]
        self.harness.cloud.is_stateful = False

    def test_a_pod_starts_in_a_stateful_group_without_rules_whose_id_is_shown(self):
        harness, opened = self.harness, []

        def check(method, path):
            for group in peer_groups(harness).values():
                if any(group["id"] in port["security_groups"] for port in harness.cloud.ports):
                    opened.extend(group["security_group_rules"])

        harness.cloud.after_request = check
        start(harness, "a")
        group = peer_groups(harness)["default/db"]
        self.assertEqual(([], [], True), (opened, group["security_group_rules"], group["stateful"]))
        expected = {group["id"], *harness.context.topology.latest.group_ids}
        self.assertEqual(expected, set(annotated_port(harness, "a")["security_groups"]))
        self.assertEqual(f"db={group['id']}", shown(harness))

    def test_a_running_pod_joins_and_leaves_also_while_it_is_isolated(self):
        harness = self.harness
        start(harness, "a")
        report_address(harness, "a")
        put_policy(harness, "deny", **DENY_ALL)
        harness.run(5)
        self.assertEqual({"default/db"}, joined(harness, "a"))
        for text, expected in (("cache, db", {"cache", "db"}), ("cache", {"cache"}), (None, ())):
            harness.kube.change_pod("a", {"metadata": {"annotations": {PEER_GROUP: text}}})
            harness.run(5)
            self.assertEqual({f"default/{name}" for name in expected}, joined(harness, "a"))

    def test_the_id_outlasts_the_pods_and_a_restart_writes_nothing(self):
        harness = self.harness
        put_policy(harness, "deny", **DENY_ALL)
        start(harness, "a", "db, idle")
        start(harness, "b")
        harness.kube.delete_pod("a")
        harness.wait(2)
        before, writes = shown(harness), harness.kube.writes
        harness.cloud.requests.clear()
        harness.restart()
        harness.wait(1)
        self.assertEqual({"GET"}, {method for method, _ in harness.cloud.requests})
        self.assertEqual((before, writes), (shown(harness), harness.kube.writes))
        self.assertEqual({"default/db", "default/idle"}, set(peer_groups(harness)))

    def test_a_pod_cannot_get_the_group_of_another_namespace(self):
        harness = self.harness
        harness.kube.add("namespaces", "rival")
        start(harness, "a")
        group_id = peer_groups(harness)["default/db"]["id"]
        start(harness, "same-name", namespace="rival")
        start(harness, "path", "default/db", "rival")
        by_id = {"k8s-neutron.io/security-groups": group_id}
        harness.kube.add_pod("by-id", annotations=by_id, namespace="rival")
        port_of(harness, "same-name", "rival")["security_groups"].append(group_id)
        harness.wait(1)
        self.assertEqual({"rival/db"}, joined(harness, "same-name", "rival"))
        self.assertIn("not valid", pod_event(harness, "path", "AnnotationInvalid"))
        self.assertIn("not on offer", pod_event(harness, "by-id", "NotOffered"))
        self.assertIsNone(port_of(harness, "path", "rival"))

    def test_a_rule_that_someone_adds_is_deleted_and_the_pod_stays(self):
        harness = self.harness
        put_policy(harness, "deny", **DENY_ALL)
        start(harness, "a")
        group, memberships = peer_groups(harness)["default/db"], set()
        add_rule(harness, group["id"], **OPEN_EGRESS)
        harness.cloud.after_request = lambda *_: memberships.add(len(joined(harness, "a")))
        harness.wait(1)
        self.assertEqual(([], {1}), (group["security_group_rules"], memberships))

    def test_a_lost_reply_leaves_one_group(self):
        lost = []

        def lose(method, path):
            if (method, path) == ("POST", "security-groups") and not lost:
                lost.append(path)
                raise Outage("NeutronUnavailable", "The reply is lost.")

        self.harness.cloud.after_request = lose
        start(self.harness, "a", seconds=20)
        self.assertEqual(
            1,
            len(self.harness.cloud.all("security_group", name="k8s-neutron-peer-group-default/db")),
        )
        self.assertEqual({"default/db"}, joined(self.harness, "a"))

    def test_peer_groups_and_policies_have_one_share(self):
        harness, admits_all = self.harness, {"podSelector": {}, "ingress": [{}]}
        put_grant(harness, shares={"securityGroups": 2})
        start(harness, "a")
        put_policy(harness, "first", **admits_all)
        harness.run(5)
        start(harness, "b", "cache")
        self.assertIn("share of security groups", pod_event(harness, "b", "ShareExceeded"))
        put_policy(harness, "second", **admits_all)
        harness.run(5)
        self.assertIn("security groups", policy_event(harness, "second", "PolicyTooLarge"))
        self.assertIsNone(vif_of(harness, "b"))
        put_grant(harness, shares={"securityGroups": 4}, seconds=40)
        self.assertEqual({"default/cache"}, joined(harness, "b"))

    def test_a_running_pods_port_is_restored_although_its_new_group_does_not_fit(self):
        harness = self.harness
        put_grant(harness, shares={"securityGroups": 1})
        start(harness, "a")
        report_address(harness, "a")
        harness.kube.change_pod("a", {"metadata": {"annotations": {PEER_GROUP: "db, more"}}})
        harness.run(20)
        harness.cloud.delete("port", port_of(harness, "a"))
        harness.wait(1)
        self.assertEqual({"default/db"}, joined(harness, "a"))

    def test_peer_groups_leave_half_of_the_quota_to_groups_that_matter_more(self):
        self.harness.cloud.quotas["security_group"] = 9
        self.harness.run(3)
        start(self.harness, "a", "a, b, c, d, e")
        self.assertEqual(4, len(peer_groups(self.harness)))
        self.assertIn("half", pod_event(self.harness, "a", "SecurityGroupQuotaExceeded"))

    def test_a_full_quota_is_reported_on_the_pod(self):
        self.harness.cloud.quotas["security_group"] = len(self.harness.cloud.all("security_group"))
        start(self.harness, "a")
        self.assertIn("quota set", pod_event(self.harness, "a", "SecurityGroupQuotaExceeded"))


class LeftoversTest(unittest.TestCase):
    def setUp(self):
        self.harness = harness = warm_harness()
        harness.kube.add("namespaces", "shop")
        choose_subnet(harness, "shop", "pods")
        start(harness, "a", namespace="shop", seconds=10)
        report_address(harness, "a", "shop")
        harness.run(20)
        self.group_id = peer_groups(harness)["shop/db"]["id"]

    def delete_namespace(self):
        self.harness.kube.delete_pod("a", "shop")
        self.harness.kube.delete("/api/v1/namespaces/shop")
        self.harness.wait(2)

    def name_in_a_rule(self):
        vm_group = add_group(self.harness, "db")
        return add_rule(self.harness, vm_group, remote_group_id=self.group_id, **OPEN_EGRESS)

    def test_the_next_pod_gets_a_warm_port_while_neutron_is_down(self):
        harness, warm = self.harness, warm_ports(self.harness)

        def fail(method, path):
            raise Outage("NeutronUnavailable", "It is down.")

        harness.cloud.before_request = fail
        start(harness, "b", namespace="shop", seconds=2)
        port = warm[vif_of(harness, "b", "shop")["interfaces"][0]["port"]]
        self.assertIn(self.group_id, port["security_groups"])

    def test_a_pod_without_the_annotation_gets_none_of_those_warm_ports(self):
        self.harness.kube.add_pod("plain", namespace="shop")
        self.harness.run(10)
        self.assertEqual(set(), joined(self.harness, "plain", "shop"))

    def test_the_group_and_its_warm_ports_go_with_the_namespace(self):
        self.delete_namespace()
        self.assertEqual({}, peer_groups(self.harness))

    def test_a_named_group_stays_for_the_namespaces_successor_until_the_rule_goes(self):
        harness, rule = self.harness, self.name_in_a_rule()
        self.delete_namespace()
        self.assertEqual([], harness.app.unneeded_resources()[0])
        harness.kube.add("namespaces", "shop")
        choose_subnet(harness, "shop", "pods")
        start(harness, "a", namespace="shop")
        self.assertIn(self.group_id, port_of(harness, "a", "shop")["security_groups"])
        self.delete_namespace()
        harness.cloud.delete("security_group_rule", rule)
        self.assertEqual([self.group_id], [each.id for each in harness.app.unneeded_resources()[0]])
        harness.wait(1)
        self.assertEqual({}, peer_groups(harness))

    def test_a_shared_group_stays_since_other_projects_rules_are_hidden(self):
        self.harness.cloud.add("rbac_policy", object_id=self.group_id)
        self.delete_namespace()
        self.assertIn("shop/db", peer_groups(self.harness))

    def test_uninstall_clears_the_annotation_and_leaves_only_a_shared_group(self):
        harness = self.harness
        start(harness, "b", "unshared", "shop")
        harness.cloud.add("rbac_policy", object_id=self.group_id)
        snapshot = snapshot_of(harness)
        steps = list(cluster_removal.plan(snapshot))
        carry_out(steps + cloud_removal.plan(snapshot.cloud, harness.settings, sleeper(harness)))
        self.assertEqual(({"shop/db"}, None), (set(peer_groups(harness)), shown(harness, "shop")))


class TenantProjectTest(unittest.TestCase):
    def test_the_group_is_in_the_namespaces_project_and_a_forged_one_does_not_count(self):
        harness = Harness(routed=True, tenants=True)
        add_namespace(harness, "rival", "blue")
        harness.run(10)
        forged = add_group(harness, "x", project_id=BLUE, description=mark("peer-group", "shop/db"))
        harness.resync()
        add_namespace(harness, "shop", "red")
        start(harness, "a", namespace="shop", seconds=20)
        self.assertEqual(RED, peer_groups(harness)["shop/db"]["project_id"])
        self.assertEqual({"shop/db"}, joined(harness, "a", "shop"))
        self.assertEqual({"shop/db"}, set(peer_groups(harness)))
        self.assertNotIn(forged, harness.cloud.store["security_group"])
