import unittest

from tests.fakes.neutron import PROJECT
from tests.unit.harness import Harness
from tests.unit.harness.egress_ips import (
    annotate_namespace,
    egress_resources,
    leaves_from,
    offer_egress_ips,
    shown,
)
from tests.unit.harness.events import pod_event
from tests.unit.harness.grants import put_grant
from tests.unit.harness.pods import interface_of, port_of, run_pods
from tests.unit.harness.projects import BLUE, RED, add_namespace, name_project


class TenantSharesTest(unittest.TestCase):
    def setUp(self):
        self.harness = harness = Harness(routed=True, policies=True, tenants=True)
        harness.cloud.tenant_quotas[RED]["port"] = 10
        for namespace, project in (("shop", "red"), ("bank", "blue")):
            add_namespace(harness, namespace, project)
            run_pods(harness, "a", namespace=namespace, seconds=15)
        put_grant(harness, namespaces=["*"], shares={"ports": "30%"})
        harness.wait(minutes=1)

    def count_started(self, namespace):
        run_pods(self.harness, *"bcde", namespace=namespace, seconds=5)
        return sum(bool(interface_of(self.harness, name, namespace)) for name in "abcde")

    def test_a_percentage_is_of_the_quota_of_the_namespaces_own_project(self):
        self.assertEqual([5, 3], [self.count_started("bank"), self.count_started("shop")])
        said = " ".join(pod_event(self.harness, name, "ShareExceeded") for name in "bcde")
        self.assertIn("of its quota of 10", said)

    def test_a_refusal_reads_no_other_projects_quota(self):
        self.harness.run(6)
        self.harness.cloud.requests.clear()
        self.count_started("shop")
        read = {path for _, path in self.harness.cloud.requests if path.startswith("quotas/")}
        self.assertEqual({f"quotas/{RED}/details"}, read)


class TenantEgressIpTest(unittest.TestCase):
    def test_the_address_is_in_the_clusters_project_and_outlasts_a_move(self):
        harness = Harness(routed=True, policies=True, tenants=True)
        offer_egress_ips(harness, ("*", "auto"))
        harness.restart()
        add_namespace(harness, "shop", "red")
        annotate_namespace(harness, "shop", "auto")
        run_pods(harness, "a", namespace="shop", seconds=15)
        address = shown(harness, "shop")
        self.assertEqual(address, leaves_from(harness, "a", "shop"))
        made = egress_resources(harness, "router") + egress_resources(harness, "port")
        self.assertEqual([PROJECT] * 2, [resource["project_id"] for resource in made])

        name_project(harness, "shop", "blue")
        harness.kube.delete_pod("a", "shop")
        harness.wait(minutes=1)
        run_pods(harness, "b", namespace="shop", seconds=15)
        self.assertEqual(BLUE, port_of(harness, "b", "shop")["project_id"])
        self.assertEqual(address, leaves_from(harness, "b", "shop"))
