"""When the security group of an exposed Service gets on a pod's port, and when it gets off."""

import unittest

from k8s_neutron.cloud.session import CloudError
from tests.unit.harness import Harness
from tests.unit.harness.events import service_event
from tests.unit.harness.pods import port_of, start_labelled_pods
from tests.unit.harness.policies import delete_policy, put_policy, to
from tests.unit.harness.requests import neutron_writes
from tests.unit.harness.security_groups import group_names
from tests.unit.harness.services import (
    add_service,
    change_service,
    members_of,
    service_groups,
    set_endpoints,
    status_ingress,
)

GROUP = "service-default/web"


class ServiceGroupTest(unittest.TestCase):
    def setUp(self):
        self.harness = Harness(services=True, policies=True)
        self.addresses = start_labelled_pods(self.harness, "a", "b")

    def expose(self):
        add_service(self.harness, endpoints=self.addresses, type="LoadBalancer")
        self.harness.run(15)

    def update_of(self, pod):
        return "PUT", f"ports/{port_of(self.harness, pod)['id']}"

    def test_a_port_that_cannot_be_updated_keeps_the_address_back_and_is_told_of(self):
        harness, update = self.harness, self.update_of("a")

        def refuse(*request):
            if request == update:
                raise CloudError(409, "Conflict", "The port is busy.")

        harness.cloud.before_request = refuse
        self.expose()
        self.assertIn("The port is busy", service_event(harness, "NeutronRefused"))
        self.assertEqual(([], set(self.addresses)), (status_ingress(harness), members_of(harness)))
        self.assertIn(GROUP, group_names(harness, "b"))
        harness.cloud.before_request = lambda *_: None
        harness.run(20)
        self.assertTrue(status_ingress(harness))
        self.assertIn(GROUP, group_names(harness, "a"))

    def test_a_restart_writes_nothing_whether_the_pod_is_isolated_for_egress_or_not(self):
        harness = self.harness
        put_policy(harness, "p", **to(app="a"), policyTypes=["Egress"])
        self.expose()
        harness.cloud.requests.clear()
        harness.restart()
        harness.run(10)
        harness.resync()
        self.assertEqual([], neutron_writes(harness))
        self.assertTrue(all(GROUP in group_names(harness, pod) for pod in "ab"))

    def test_a_change_of_endpoints_reads_no_port_of_an_isolated_pod(self):
        harness = self.harness
        put_policy(harness, "p", **to(app="a"))
        self.expose()
        harness.cloud.requests.clear()
        set_endpoints(harness, "web", self.addresses[:1])
        harness.run(10)
        self.assertIn(self.update_of("b"), harness.cloud.requests)
        self.assertNotIn(("GET", self.update_of("a")[1]), harness.cloud.requests)

    def test_the_end_of_isolation_gives_the_group_back_in_the_same_request(self):
        harness = self.harness
        put_policy(harness, "p", **to(app="a"))
        self.expose()
        self.assertTrue(status_ingress(harness))
        self.assertNotIn(GROUP, group_names(harness, "a"))
        harness.cloud.requests.clear()
        delete_policy(harness, "p")
        harness.run()
        self.assertEqual({"pods", GROUP}, group_names(harness, "a"))
        self.assertEqual(1, neutron_writes(harness).count(self.update_of("a")))

    def test_a_departing_pod_keeps_the_group_until_the_group_is_deleted(self):
        harness = self.harness
        self.expose()
        harness.cloud.requests.clear()
        harness.kube.change_pod("a", {"metadata": {"deletionTimestamp": "now"}})
        set_endpoints(harness, "web", self.addresses[1:])
        harness.run(10)
        harness.resync()
        self.assertEqual([], neutron_writes(harness))
        change_service(harness, type="ClusterIP")
        harness.run()
        self.assertEqual(([], {"pods"}), (service_groups(harness), group_names(harness, "a")))

    def test_a_deleted_group_that_cannot_be_made_again_holds_up_no_policy(self):
        harness = self.harness
        self.expose()
        (group,) = service_groups(harness)
        for pod in "ab":
            port_of(harness, pod)["security_groups"].remove(group["id"])
        harness.cloud.delete("security_group", group)
        harness.cloud.quotas["security_group"] = len(harness.cloud.all("security_group"))
        harness.resync()
        put_policy(harness, "p", **to(app="a"), policyTypes=["Egress"])
        harness.run(10)
        self.assertNotIn("pods", group_names(harness, "a"))
