"""The groups of LoadBalancer Services count against their namespace's share of the quotas."""

import unittest

from k8s_neutron.kube.service import service_path
from tests.unit.harness import Harness
from tests.unit.harness.events import event_reasons, policy_event, service_event
from tests.unit.harness.pods import add_labelled_pod, start_labelled_pods
from tests.unit.harness.policies import admitting, delete_policy, policy_groups, put_policy, to
from tests.unit.harness.requests import neutron_writes
from tests.unit.harness.security_groups import INGRESS, passes
from tests.unit.harness.services import (
    add_service,
    delete_service,
    members_of,
    service_groups,
    set_endpoints,
    status_ingress,
)

GROUPS, RULES = "security_group", "security_group_rule"
OUTSIDE = "198.51.100.1"


def ports(count):
    return [{"port": number} for number in range(1, count + 1)]


class ServiceShareTest(unittest.TestCase):
    def start(self, address_groups=True, **quotas):
        self.harness = Harness(services=True, policies={"address_groups": address_groups})
        self.harness.kube.add("namespaces", "other")
        self.harness.cloud.quotas |= quotas
        self.harness.restart()
        self.web, self.db = start_labelled_pods(self.harness, "web", "db")
        self.service_count = 0
        return self.harness

    def expose(self, name, port_count=1):
        """Add a Service for the pod web. It is newer than those before it."""
        harness, numbers = self.harness, range(1, port_count + 1)
        self.service_count += 1
        address = f"10.96.0.{self.service_count}"
        add_service(harness, name, [], addresses=[address], ports=numbers, type="LoadBalancer")
        created = {"creationTimestamp": f"2025-01-01T00:00:{self.service_count:02}Z"}
        harness.kube.patch(service_path("default", name), {"metadata": created})
        set_endpoints(harness, name, [self.web], ports=[(f"TCP{n}", "TCP", n) for n in numbers])
        harness.run(10)

    def rules_by_service(self):
        groups = service_groups(self.harness)
        return {group["name"].split("/")[1]: len(group["security_group_rules"]) for group in groups}

    def rules_of_a_policy_elsewhere(self, port_count):
        harness = self.harness
        put_policy(harness, "q", "other", **to(app="c"), ingress=[{"ports": ports(port_count)}])
        add_labelled_pod(harness, "c", namespace="other")
        harness.run(10)
        groups = (group for group in policy_groups(harness) if group["name"].endswith("/q"))
        return sum(len(group["security_group_rules"]) for group in groups)

    def test_services_leave_the_other_rules_to_other_namespaces(self):
        harness = self.start(security_group_rule=120)
        self.expose("old", 50)
        self.expose("new", 50)
        self.assertEqual(40, self.rules_of_a_policy_elsewhere(20))
        self.assertEqual({"old": 50}, self.rules_by_service())
        message = service_event(harness, "NotExposed", "new")
        self.assertRegex(message, "over 60 security group rules.* --secgroup-rules")
        self.assertEqual([], status_ingress(harness, "new"))
        self.assertEqual({self.web}, members_of(harness, "10.96.0.2", number=1))

        harness.cloud.quotas[RULES] = 240
        harness.run(20)
        self.assertEqual({"old": 50, "new": 50}, self.rules_by_service())
        self.assertTrue(status_ingress(harness, "new"))

    def test_services_leave_the_other_groups_to_other_namespaces(self):
        harness = self.start(security_group=20)
        for number in range(18):
            self.expose(f"s{number}")
        self.assertEqual(2, self.rules_of_a_policy_elsewhere(1))
        self.assertCountEqual([f"s{number}" for number in range(10)], self.rules_by_service())
        self.assertIn("over 10 security groups", service_event(harness, "NotExposed", "s10"))
        delete_service(harness, "s0")
        harness.run(10)
        self.assertCountEqual([f"s{number}" for number in range(1, 11)], self.rules_by_service())

    def test_policies_and_services_have_one_share_and_the_newest_service_gives_way(self):
        harness = self.start(security_group_rule=120)
        self.expose("old", 20)
        self.expose("new", 20)
        put_policy(harness, "p", **admitting("db", "web", ports=ports(15)))
        harness.run(5)
        self.assertEqual({"old": 20}, self.rules_by_service())
        self.assertTrue(passes(harness, "db", INGRESS, self.web, 15))
        self.assertIn("over 60", service_event(harness, "NotExposed", "new"))
        delete_policy(harness, "p")
        harness.run(5)
        self.assertEqual({"old": 20, "new": 20}, self.rules_by_service())

    def test_a_restart_past_the_share_writes_nothing(self):
        harness = self.start(address_groups=False, security_group_rule=120)
        self.expose("z-old", 35)
        self.expose("a-new", 35)
        for number in range(3):
            add_labelled_pod(harness, f"many{number}", {"app": "many"})
        put_policy(harness, "p", **admitting("db", "many", ports=ports(5)))
        harness.run(20)
        self.assertIn("allows less", policy_event(harness, "p", "PolicyTooLarge"))
        harness.cloud.requests.clear()
        harness.restart()
        harness.run(20)
        harness.resync()
        self.assertEqual(([], {"z-old": 35}), (neutron_writes(harness), self.rules_by_service()))

    def test_a_small_application_fits_in_neutrons_default_quotas(self):
        harness = self.start(address_groups=False, security_group=10, security_group_rule=100)
        put_policy(harness, "p", **admitting("db", "web", ports=ports(2)))
        self.expose("http", 2)
        self.expose("admin")
        self.assertEqual([], event_reasons(harness))
        self.assertTrue(status_ingress(harness, "http") and status_ingress(harness, "admin"))
        self.assertTrue(passes(harness, "web", INGRESS, OUTSIDE, 2))
        self.assertTrue(passes(harness, "db", INGRESS, self.web, 2))
