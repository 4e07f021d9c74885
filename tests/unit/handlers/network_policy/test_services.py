"""Policies and the load balancers of Services."""

import unittest
from dataclasses import replace

from k8s_neutron.kube.pod import pod_path
from tests.unit.harness import Harness
from tests.unit.harness.events import event_reasons, policy_event
from tests.unit.harness.pods import add_labelled_pod, pod_addresses, set_labels, start_labelled_pods
from tests.unit.harness.policies import delete_policy, policy_groups, put_policy, to
from tests.unit.harness.requests import neutron_writes
from tests.unit.harness.security_groups import EGRESS, INGRESS, group_names, passes
from tests.unit.harness.services import (
    add_service,
    change_service,
    members_of,
    set_endpoints,
    status_ingress,
)

VIP, OUTSIDE = "10.96.0.5", "203.0.113.9"


def sending_to(*peers):
    return {**to(app="a"), "policyTypes": ["Egress"], "egress": [{"to": list(peers)}]}


class ServicesTest(unittest.TestCase):
    def begin(self, provider="ovn", **policies):
        self.harness = harness = Harness(services={"provider": provider}, policies=policies)
        self.a, self.b, self.c = start_labelled_pods(harness, "a", "b", "c")
        add_service(harness, endpoints=[self.b])
        put_policy(harness, "p", **sending_to(to(app="b")))
        harness.run(10)
        self.seen = set()
        harness.cloud.after_request = harness.octavia.after_request = self.look
        return harness

    def look(self, *_):
        """Whether the cluster IP is open, and to whom it leads."""
        self.seen.add(
            (passes(self.harness, "a", EGRESS, VIP), frozenset(members_of(self.harness) or ()))
        )

    def test_the_cluster_ip_is_closed_while_a_forbidden_backend_is_a_member(self):
        harness = self.begin()
        set_endpoints(harness, "web", [self.b, self.c])
        harness.run(20)
        self.assertEqual({self.b, self.c}, members_of(harness))
        self.assertIn("default/web:80", policy_event(harness, "p", "ServiceClosed"))
        set_endpoints(harness, "web", [self.b])
        harness.run(10)
        self.assertTrue(passes(harness, "a", EGRESS, VIP))
        self.assertFalse(any(is_open and self.c in members for is_open, members in self.seen))

    def test_a_switch_to_forbidden_backends_leaves_the_other_clients_a_member(self):
        harness = self.begin()
        set_endpoints(harness, "web", [self.c])
        harness.run(20)
        self.assertEqual(
            ({self.c}, False), (members_of(harness), passes(harness, "a", EGRESS, VIP))
        )
        self.assertTrue(all(members for _, members in self.seen))

    def test_a_backend_that_goes_or_is_labelled_away_closes_it_for_nobody(self):
        harness = self.begin()
        for name in ("d", "e"):
            add_labelled_pod(harness, name, {"app": "b"})
        harness.run(5)
        self.d, self.e = (pod_addresses(harness, name)[0] for name in "de")
        for change, endpoints in (
            (lambda: None, [self.b, self.d, self.e]),
            (lambda: harness.kube.delete_pod("d"), [self.b, self.e]),
            (lambda: set_labels(harness, pod_path("default", "e"), {}), [self.b]),
        ):
            change()
            harness.run(1)
            set_endpoints(harness, "web", endpoints)
            harness.run(10)
        self.assertEqual(
            ({True}, []), ({is_open for is_open, _ in self.seen}, event_reasons(harness))
        )

    def test_a_restart_without_octavia_closes_nothing(self):
        harness = self.begin()
        writes = neutron_writes(harness)
        harness.restart()
        del harness.controllers["service"]
        harness.run(10)
        self.assertEqual(writes, neutron_writes(harness))

    def test_a_block_has_a_hole_only_while_a_packet_could_leak_through_it(self):
        harness = self.begin(address_groups=False)
        for excepted, is_open in (("192.168.0.0/16", True), (f"{self.b}/32", False)):
            put_policy(
                harness, "p", **sending_to({"ipBlock": {"cidr": "0.0.0.0/0", "except": [excepted]}})
            )
            harness.run(10)
            self.assertEqual(
                [is_open] * 2,
                [passes(harness, "a", EGRESS, address) for address in (VIP, "10.96.9.9")],
            )

    def test_an_exposed_services_security_group_is_off_while_ingress_is_isolated(self):
        harness = self.begin()
        change_service(harness, type="LoadBalancer")
        put_policy(harness, "q", **to(app="b"), policyTypes=["Egress"])
        harness.run(10)
        self.assertIn("service-default/web", group_names(harness, "b"))
        put_policy(harness, "q", **to(app="b"))
        harness.resync()
        harness.resync()
        self.assertFalse(passes(harness, "b", INGRESS, OUTSIDE, 8080))
        delete_policy(harness, "q")
        harness.run()
        self.assertEqual({"pods", "service-default/web"}, group_names(harness, "b"))

    def test_amphorae_get_no_way_in_for_free_and_the_policy_says_so(self):
        harness = self.begin(provider="amphora")
        put_policy(harness, "q", **to(app="b"), ingress=[{"from": [to(app="a")]}])
        harness.run()
        self.assertFalse(
            any(passes(harness, "b", INGRESS, address) for address in (VIP, "10.97.0.7"))
        )
        self.assertIn("amphora", policy_event(harness, "q", "FieldNotHonoured"))
        self.assertTrue(passes(harness, "a", EGRESS, VIP))

    def test_after_a_restart_it_opens_only_once_the_forbidden_member_has_left(self):
        harness = self.begin()
        set_endpoints(harness, "web", [self.b, self.c])
        harness.run(20)
        set_endpoints(harness, "web", [self.b])
        harness.restart()
        harness.run(10)
        self.assertTrue(passes(harness, "a", EGRESS, VIP))
        self.assertFalse(any(is_open and self.c in members for is_open, members in self.seen))

    def test_after_a_restart_a_rule_and_a_held_back_member_do_not_wait_for_each_other(self):
        harness = self.begin(address_groups=False)
        put_policy(harness, "p", **sending_to(to(app="b"), {"ipBlock": {"cidr": "10.96.0.0/16"}}))
        harness.run(10)
        set_endpoints(harness, "web", [self.c])
        put_policy(harness, "p", **sending_to(to(app="c")))
        harness.restart()
        harness.run(15)
        self.assertEqual({self.c}, members_of(harness))
        self.assertEqual(
            [True, False], [passes(harness, "a", EGRESS, address) for address in (VIP, "10.96.9.9")]
        )

    def test_a_switch_to_cidr_rules_keeps_it_open(self):
        harness = self.begin()
        harness.pod_settings = replace(harness.pod_settings, address_groups=False)
        harness.restart()
        harness.run(10)
        self.assertEqual(
            ([], {True}),
            (policy_groups(harness, "address_group"), {is_open for is_open, _ in self.seen}),
        )

    def test_services_that_are_open_at_every_port_share_one_rule(self):
        harness = self.begin()
        rules = len(harness.cloud.all("security_group_rule"))
        add_service(harness, "many", (), addresses=["10.96.0.6"], ports=[1, 2, 3])
        set_endpoints(harness, "many", [self.b], ports=[(f"TCP{n}", "TCP", n) for n in (1, 2, 3)])
        harness.run(10)
        self.assertTrue(passes(harness, "a", EGRESS, "10.96.0.6", 3))
        self.assertEqual(rules, len(harness.cloud.all("security_group_rule")))

    def test_a_policy_that_is_slow_to_change_holds_back_no_backend_that_it_allowed(self):
        harness = self.begin()
        put_policy(harness, "p", **sending_to())
        harness.run()
        del harness.controllers["policy"]
        put_policy(harness, "p", **sending_to(to(app="b")))
        set_endpoints(harness, "web", [self.c])
        harness.run(10)
        self.assertEqual({self.c}, members_of(harness))

    def test_a_floating_ip_is_judged_by_its_backends_from_the_moment_it_is_attached(self):
        harness = self.begin()
        put_policy(
            harness, "q", **sending_to({"ipBlock": {"cidr": "203.0.113.0/24"}}) | to(app="c")
        )
        harness.run()
        seen = set()

        def look(*_):
            for floating_ip in harness.cloud.all("floatingip"):
                if floating_ip["port_id"]:
                    seen.add(passes(harness, "c", EGRESS, floating_ip["floating_ip_address"]))

        harness.cloud.after_request = look
        change_service(harness, type="LoadBalancer")
        harness.run(10)
        writes = neutron_writes(harness)
        harness.restart()
        harness.run(10)
        self.assertEqual(({False}, writes), (seen, neutron_writes(harness)))
        self.assertTrue(passes(harness, "a", EGRESS, status_ingress(harness)[0]["ip"]))
