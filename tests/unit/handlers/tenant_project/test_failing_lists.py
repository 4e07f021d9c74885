"""A tenant project whose lists fail keeps what it has, and holds up no other's resync."""

import unittest
import uuid

from k8s_neutron.cloud.session import CloudError
from k8s_neutron.runtime.outcome import Problem
from tests.unit.harness import Harness
from tests.unit.harness.pods import add_labelled_pod, port_of, report_address
from tests.unit.harness.policies import put_policy
from tests.unit.harness.port_pools import ask_for_warm_ports
from tests.unit.harness.projects import BLUE, RED, add_namespace, marked_in

COLLECTIONS = "ports", "networks", "subnets", "security-groups", "floatingips", "loadbalancers"


class FailingApis:
    """Stands in for the fake Neutron and Octavia, and fails one collection for the project red."""

    def __init__(self, harness):
        self._harness = harness
        self.collection = None
        self.failures = 0

    def neutron(self, method, path, body=None, **query):
        self._fail(path, query)
        return self._harness.cloud.neutron(method, path, body, **query)

    def octavia(self, method, path, body=None, **query):
        self._fail(path, query)
        return self._harness.octavia.octavia(method, path, body, **query)

    def _fail(self, path, query):
        if query["login"] == RED and path.partition("/")[0] == self.collection:
            self.failures += 1
            raise CloudError(500, "InternalServerError", f"no {path} today")


class FailingListsTest(unittest.TestCase):
    def setUp(self):
        self.harness = harness = Harness(
            services=True, policies=True, port_pools=True, tenants=True
        )
        self.apis = harness.logins.neutron = harness.logins.octavia = FailingApis(harness)
        add_namespace(harness, "shop", "red")
        add_namespace(harness, "bank", "blue")
        for namespace in ("shop", "bank"):
            add_labelled_pod(harness, "web", namespace=namespace)
            harness.run(10)
            report_address(harness, "web", namespace)
            put_policy(harness, "closed", namespace, podSelector={}, policyTypes=["Ingress"])
        ask_for_warm_ports(harness, "1", "shop")
        harness.wait(minutes=1)

    def cached_of_red(self):
        project = self.harness.context.project
        caches = project.pod_ports, project.warm_ports, project.networks
        return [{each.id for each in cache.all() if each.project == RED} for cache in caches]

    def test_another_projects_drift_is_repaired_and_the_failing_one_loses_nothing(self):
        harness, tenants = self.harness, self.harness.context.project.owned.tenants
        marked, cached = marked_in(harness, RED), self.cached_of_red()
        self.assertTrue(all(cached))
        for collection in COLLECTIONS:
            with self.subTest(collection):
                self.apis.collection, self.apis.failures = collection, 0
                port = port_of(harness, "web", "bank")
                groups, port["security_groups"] = port["security_groups"], []
                harness.resync()
                self.assertGreater(self.apis.failures, 0)
                self.assertCountEqual(groups, port["security_groups"])
                self.assertEqual((marked, cached), (marked_in(harness, RED), self.cached_of_red()))
                self.assertIn(f"no {collection} today", tenants[RED].failure)
                self.assertIsNone(tenants[BLUE].failure)
                self.apis.collection = None
                harness.resync()
                self.assertIsNone(tenants[RED].failure)

    def test_a_vip_port_of_a_project_whose_octavia_fails_keeps_no_leaked_port_in_place(self):
        harness = self.harness
        network = harness.service_network
        unknown, leaked = (
            harness.cloud.add("port", name=f"ovn-lb-vip-{uuid.uuid4()}", network_id=network, **more)
            for more in ({"project_id": RED}, {})
        )
        self.apis.collection = "loadbalancers"
        harness.wait(minutes=4)
        self.assertIn(unknown, harness.cloud.ports)
        self.assertNotIn(leaked, harness.cloud.ports)

    def test_at_the_start_a_failed_list_does_not_count_as_an_empty_one(self):
        for collection in ("ports", "networks"):
            self.apis.collection = collection
            with self.subTest(collection), self.assertRaisesRegex(Problem, collection):
                self.harness.restart()
