import unittest

from tests.unit.harness import Harness
from tests.unit.harness.events import pod_event
from tests.unit.harness.pod_annotations import FLOATING, GROUPS, KEEP, run_annotated_pod
from tests.unit.harness.pods import port_of
from tests.unit.harness.projects import RED, add_namespace


class TenantPodAnnotationsTest(unittest.TestCase):
    def setUp(self):
        self.harness = Harness(services=True, policies=True, annotations=True, tenants=True)
        self.group = self.harness.cloud.add("security_group", name="open", project_id=RED)
        add_namespace(self.harness, "shop", "red")
        self.harness.wait(minutes=2)

    def run_pod(self, name, annotations):
        run_annotated_pod(self.harness, name, annotations, seconds=20, namespace="shop")
        return port_of(self.harness, name, "shop")

    def test_a_floating_ip_needs_a_group_of_the_project(self):
        self.run_pod("bare", {FLOATING: "true"})
        self.assertIn("Name a group of", pod_event(self.harness, "bare", "NotOffered"))
        port = self.run_pod("web", {FLOATING: "true", GROUPS: "open"})
        self.assertIn(self.group["id"], port["security_groups"])
        floating_ips = self.harness.cloud.all("floatingip", port_id=port["id"])
        self.assertEqual([RED], [each["project_id"] for each in floating_ips])

    def test_an_address_is_kept_though_the_clusters_login_sees_no_tags(self):
        first = self.run_pod("db", {KEEP: "true"})["id"]
        self.harness.wait(minutes=1)
        self.harness.kube.delete_pod("db", "shop")
        self.harness.restart()
        self.harness.wait(minutes=1)
        self.assertEqual(first, self.run_pod("db", {KEEP: "true"})["id"])
