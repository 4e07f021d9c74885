import unittest

from tests.unit.harness import Harness
from tests.unit.harness.events import pod_event
from tests.unit.harness.pod_annotations import (
    FLOATING,
    GROUPS,
    KEEP,
    add_replica,
    run_annotated_pod,
)
from tests.unit.harness.pods import port_of
from tests.unit.harness.projects import RED, name_project


class TenantPodAnnotationsTest(unittest.TestCase):
    def setUp(self):
        self.harness = Harness(services=True, policies=True, annotations=True, tenants=True)
        self.group = self.harness.cloud.add("security_group", name="open", project_id=RED)
        name_project(self.harness, "default", "red")
        self.harness.wait(minutes=2)

    def run_pod(self, name, annotations):
        run_annotated_pod(self.harness, name, annotations, seconds=20)
        return port_of(self.harness, name)

    def test_a_floating_ip_needs_a_group_of_the_project(self):
        self.run_pod("bare", {FLOATING: "auto"})
        self.assertIn("Name a group of", pod_event(self.harness, "bare", "NotOffered"))
        port = self.run_pod("web", {FLOATING: "auto", GROUPS: "open"})
        self.assertIn(self.group["id"], port["security_groups"])
        floating_ips = self.harness.cloud.all("floatingip", port_id=port["id"])
        self.assertEqual([RED], [each["project_id"] for each in floating_ips])

    def test_an_address_is_kept_though_the_clusters_login_sees_no_tags(self):
        harness, port_ids = self.harness, []
        for _ in range(2):
            add_replica(harness, annotations={KEEP: "true"})
            harness.wait(minutes=1)
            port_ids.append(port_of(harness, "db-0")["id"])
            harness.kube.delete_pod("db-0")
            harness.restart()
            harness.wait(minutes=1)
        self.assertEqual(RED, harness.cloud.store["port"][port_ids[0]]["project_id"])
        self.assertEqual(port_ids[0], port_ids[1])
