"""Policies and the load balancers of Services."""

import unittest
from dataclasses import replace

from k8s_neutron.kube.pod import pod_path
from tests.unit.handlers.network_policy.world import EGRESS, INGRESS, PolicyWorld, to

VIP, OUTSIDE = "10.96.0.5", "203.0.113.9"


def sending_to(*peers):
    return {**to(app="a"), "policyTypes": ["Egress"], "egress": [{"to": list(peers)}]}


class ServicesTest(unittest.TestCase):
    def begin(self, **more):
        self.world = world = PolicyWorld(**more)
        self.a, self.b, self.c = world.start("a", "b", "c")
        world.add_service(endpoints=[self.b])
        world.put_policy("p", **sending_to(to(app="b")))
        world.run(10)
        self.seen = set()
        world.cloud.after_request = world.octavia.after_request = self.look
        return world

    def look(self, *_):
        """Whether the cluster IP is open, and to whom it leads."""
        self.seen.add((self.world.passes("a", EGRESS, VIP), frozenset(self.world.members() or ())))

    def test_the_cluster_ip_is_closed_while_a_forbidden_backend_is_a_member(self):
        world = self.begin()
        world.set_endpoints("web", [self.b, self.c])
        world.run(20)
        self.assertEqual({self.b, self.c}, world.members())
        self.assertIn("default/web:80", world.told_policy("p", "ServiceClosed"))
        world.set_endpoints("web", [self.b])
        world.run(10)
        self.assertTrue(world.passes("a", EGRESS, VIP))
        self.assertFalse(any(is_open and self.c in members for is_open, members in self.seen))

    def test_a_switch_to_forbidden_backends_leaves_the_other_clients_a_member(self):
        world = self.begin()
        world.set_endpoints("web", [self.c])
        world.run(20)
        self.assertEqual(({self.c}, False), (world.members(), world.passes("a", EGRESS, VIP)))
        self.assertTrue(all(members for _, members in self.seen))

    def test_a_backend_that_goes_or_is_labelled_away_closes_it_for_nobody(self):
        world = self.begin()
        for name in ("d", "e"):
            world.add_pod(name, {"app": "b"})
        world.run(5)
        d, e = (world.addresses(name)[0] for name in "de")
        for change, endpoints in (
            (lambda: None, [self.b, d, e]),
            (lambda: world.kube.delete_pod("d"), [self.b, e]),
            (lambda: world.label(pod_path("default", "e"), {}), [self.b]),
        ):
            change()
            world.run(1)
            world.set_endpoints("web", endpoints)
            world.run(10)
        self.assertEqual(({True}, []), ({is_open for is_open, _ in self.seen}, world.reasons()))

    def test_a_restart_without_octavia_closes_nothing(self):
        world = self.begin()
        writes = world.cloud_writes()
        world.restart()
        del world.controller.manager.controllers["service"]
        world.run(10)
        self.assertEqual(writes, world.cloud_writes())

    def test_a_block_has_a_hole_only_while_a_packet_could_leak_through_it(self):
        world = self.begin(address_groups=False)
        for excepted, is_open in (("192.168.0.0/16", True), (f"{self.b}/32", False)):
            world.put_policy(
                "p", **sending_to({"ipBlock": {"cidr": "0.0.0.0/0", "except": [excepted]}})
            )
            world.run(10)
            self.assertEqual(
                [is_open] * 2, [world.passes("a", EGRESS, e) for e in (VIP, "10.96.9.9")]
            )

    def test_an_exposed_services_opening_is_off_while_ingress_is_isolated(self):
        world = self.begin()
        world.change_service(type="LoadBalancer")
        world.put_policy("q", **to(app="b"), policyTypes=["Egress"])
        world.run(10)
        self.assertIn("service-default/web", world.group_names("b"))
        world.put_policy("q", **to(app="b"))
        world.resync()
        world.resync()
        self.assertFalse(world.passes("b", INGRESS, OUTSIDE, 8080))
        world.delete_policy("q")
        world.run()
        self.assertEqual({"pods", "service-default/web"}, world.group_names("b"))

    def test_amphorae_get_no_way_in_for_free_and_the_policy_says_so(self):
        world = self.begin(provider="amphora")
        world.put_policy("q", **to(app="b"), ingress=[{"from": [to(app="a")]}])
        world.run()
        self.assertFalse(any(world.passes("b", INGRESS, each) for each in (VIP, "10.97.0.7")))
        self.assertIn("amphora", world.told_policy("q", "FieldNotHonoured"))
        self.assertTrue(world.passes("a", EGRESS, VIP))

    def test_after_a_restart_it_opens_only_once_the_forbidden_member_has_left(self):
        world = self.begin()
        world.set_endpoints("web", [self.b, self.c])
        world.run(20)
        world.set_endpoints("web", [self.b])
        world.restart()
        world.run(10)
        self.assertTrue(world.passes("a", EGRESS, VIP))
        self.assertFalse(any(is_open and self.c in members for is_open, members in self.seen))

    def test_after_a_restart_a_rule_and_a_held_back_member_do_not_wait_for_each_other(self):
        world = self.begin(address_groups=False)
        world.put_policy("p", **sending_to(to(app="b"), {"ipBlock": {"cidr": "10.96.0.0/16"}}))
        world.run(10)
        world.set_endpoints("web", [self.c])
        world.put_policy("p", **sending_to(to(app="c")))
        world.restart()
        world.run(15)
        self.assertEqual({self.c}, world.members())
        self.assertEqual([True, False], [world.passes("a", EGRESS, e) for e in (VIP, "10.96.9.9")])

    def test_a_switch_to_cidr_rules_keeps_it_open(self):
        world = self.begin()
        world.settings = replace(world.settings, address_groups=False)
        world.restart()
        world.run(10)
        self.assertEqual(([], {True}), (world.ours("address_group"), {e for e, _ in self.seen}))

    def test_services_that_are_open_at_every_port_share_one_rule(self):
        world = self.begin()
        rules = len(world.cloud.all("security_group_rule"))
        world.add_service("many", (), addresses=["10.96.0.6"], ports=[1, 2, 3])
        world.set_endpoints("many", [self.b], ports=[(f"TCP{n}", "TCP", n) for n in (1, 2, 3)])
        world.run(10)
        self.assertTrue(world.passes("a", EGRESS, "10.96.0.6", 3))
        self.assertEqual(rules, len(world.cloud.all("security_group_rule")))

    def test_a_policy_that_is_slow_to_change_holds_back_no_backend_that_it_allowed(self):
        world = self.begin()
        world.put_policy("p", **sending_to())
        world.run()
        del world.controller.manager.controllers["policy"]
        world.put_policy("p", **sending_to(to(app="b")))
        world.set_endpoints("web", [self.c])
        world.run(10)
        self.assertEqual({self.c}, world.members())

    def test_a_floating_ip_is_judged_by_its_backends_from_the_moment_it_is_attached(self):
        world = self.begin()
        world.put_policy("q", **sending_to({"ipBlock": {"cidr": "203.0.113.0/24"}}) | to(app="c"))
        world.run()
        seen = set()

        def look(*_):
            for each in world.cloud.all("floatingip"):
                if each["port_id"]:
                    seen.add(world.passes("c", EGRESS, each["floating_ip_address"]))

        world.cloud.after_request = look
        world.change_service(type="LoadBalancer")
        world.run(10)
        writes = world.cloud_writes()
        world.restart()
        world.run(10)
        self.assertEqual(({False}, writes), (seen, world.cloud_writes()))
        self.assertTrue(world.passes("a", EGRESS, world.ingress()[0]["ip"]))
