"""A pod's groups through its life."""

import unittest

from k8s_neutron.kube.network_policy import POLICIES_BY_UID
from k8s_neutron.kube.pod import pod_path
from tests.unit.handlers.network_policy.world import EGRESS, INGRESS, PolicyWorld, to
from tests.unit.policy.scene import OPERATORS

FROM_B = {**to(app="a"), "ingress": [{"from": [to(app="b")]}]}
NO_EGRESS = {**to(app="a"), "policyTypes": ["Egress"]}
VM, OUTSIDE = "10.0.0.200", "203.0.113.9"


class PodsTest(unittest.TestCase):
    def test_a_pod_waits_for_a_policy_that_the_watch_has_yet_to_show(self):
        world = PolicyWorld()
        world.start("b")
        world.put_policy("p", **FROM_B)
        world.add_pod("a")
        late = world.controller.context.informer(POLICIES_BY_UID)
        world.controller.context.informers.remove(late)
        world.run(5)
        self.assertIsNone(world.interface("a"))
        world.controller.context.informers.append(late)

        def is_closed(method, path, query):
            self.assertFalse(method == "PATCH" and world.passes("a", INGRESS, VM))

        world.kube.before_request = is_closed
        world.run(5)
        self.assertTrue(world.interface("a"))

    def test_an_arrival_costs_one_call_for_each_set_which_equal_selectors_share(self):
        world = PolicyWorld()
        written_out = {"matchExpressions": [{"key": "app", "operator": "In", "values": ["b"]}]}
        world.put_policy("p", **FROM_B)
        world.put_policy("q", **to(app="c"), egress=[{"to": [{"podSelector": written_out}]}])
        world.start("a", "c")
        before = len(world.cloud_writes())
        (address,) = world.start("b")
        paths = [path for _, path in world.cloud_writes()[before:] if not path.startswith("ports")]
        (only,) = world.ours("address_group")
        self.assertEqual([f"address-groups/{only['id']}/add_addresses"], paths)
        self.assertTrue(world.passes("a", INGRESS, address) and world.passes("c", EGRESS, address))

    def test_an_address_has_left_every_rule_and_set_when_its_port_is_deleted(self):
        named = [{"name": "web", "containerPort": 80}]
        for address_groups in (True, False):
            for finishes in (True, False):
                world = PolicyWorld(address_groups=address_groups)
                # Its own group is no longer wanted once it has gone, and still names it.
                world.put_policy("p", ingress=[{"from": [to(app="a")], "ports": [{"port": "web"}]}])
                world.add_pod("a", ports=named)
                world.run(5)
                cidr, seen = f"{world.addresses('a')[0]}/32", []

                def look(method, path, world=world, cidr=cidr, seen=seen):
                    if method == "DELETE" and path.startswith("ports"):
                        seen.append(cidr in str(world.ours() + world.ours("address_group")))

                look("DELETE", "ports")
                world.cloud.before_request = look
                if finishes:
                    world.kube.change_pod("a", {"status": {"phase": "Succeeded"}})
                else:
                    world.kube.delete_pod("a")
                world.run(5)
                self.assertEqual([True, False], seen)

    def test_it_keeps_the_groups_without_a_rule_in_an_isolated_direction(self):
        world = PolicyWorld(OPERATORS[2] | {"identity": []})
        world.start("a")
        by_hand = world.add_group("by-hand")
        world.add_rule(by_hand, direction=INGRESS, ethertype="IPv4")
        world.port("a")["security_groups"] += [
            by_hand,
            world.add_group("stateless", stateful=False),
        ]
        world.put_policy("p", **to(app="a"))
        world.run()
        self.assertEqual({"out", "identity", "from-node-n1"}, world.group_names("a"))
        world.add_rule(world.operator["identity"], direction=INGRESS, ethertype="IPv4")
        world.resync()
        self.assertEqual({"out", "from-node-n1"}, world.group_names("a"))

    def test_it_gets_the_operators_groups_back_even_if_the_controller_was_away(self):
        world = PolicyWorld(OPERATORS[2])
        world.put_policy("p", **NO_EGRESS)
        world.start("a")
        self.assertEqual({"in", "isolated"}, world.group_names("a"))
        world.delete_policy("p")
        world.restart()
        world.run()
        self.assertEqual(({"in", "out"}, []), (world.group_names("a"), world.ours()))

    def test_the_open_direction_follows_the_operators_rules(self):
        world = PolicyWorld(OPERATORS[1])
        world.put_policy("p", **NO_EGRESS)
        world.start("a")
        self.assertEqual((True, False), tuple(world.passes("a", INGRESS, e) for e in (VM, OUTSIDE)))
        world.add_rule(world.operator["pods"], direction=INGRESS, ethertype="IPv4", protocol="6")
        world.resync()
        self.assertTrue(world.passes("a", INGRESS, OUTSIDE))
        writes = world.cloud_writes()
        world.resync()
        self.assertEqual(writes, world.cloud_writes())

    def test_a_pod_that_no_policy_has_selected_keeps_what_it_was_given_by_hand(self):
        world = PolicyWorld()
        world.start("a", "b")
        world.port("b")["security_groups"] = []
        world.put_policy("p", **FROM_B)
        world.resync()
        world.delete_policy("p")
        world.resync()
        self.assertEqual([{"pods"}, set()], [world.group_names(each) for each in "ab"])

    def test_a_port_without_port_security_gets_it(self):
        world = PolicyWorld()
        world.start("a")
        world.port("a").update(port_security_enabled=False, security_groups=[])
        world.put_policy("p", **FROM_B)
        world.run()
        self.assertTrue(world.port("a")["port_security_enabled"])

    def test_one_that_no_policy_selects_stays_without(self):
        world = PolicyWorld(OPERATORS[3])
        world.start("a", "b")
        world.port("b").update(port_security_enabled=False, security_groups=[])
        world.put_policy("p", **FROM_B)
        world.resync()
        self.assertIn("isolated", world.group_names("a"))
        self.assertEqual(
            (False, set()), (world.port("b")["port_security_enabled"], world.group_names("b"))
        )

    def test_its_own_node_gets_in_but_not_with_what_it_forwards(self):
        world = PolicyWorld()
        world.put_policy("p", **to(app="a"))
        world.start("a")
        own, forwarded = world.node_addresses("n1")
        addresses = *own, *forwarded, *world.node_addresses("n2")[0]
        self.assertEqual(own, [each for each in addresses if world.passes("a", INGRESS, each)])

    def test_host_network_and_unscheduled_pods_are_no_peers(self):
        world = PolicyWorld()
        world.put_policy("p", ingress=[{"from": [{"namespaceSelector": {}}]}])
        world.kube.add_pod("host", hostNetwork=True)
        world.kube.change_pod("host", {"status": {"podIPs": [{"ip": VM}]}})
        world.kube.add_pod("waiting", None)
        world.label(pod_path("default", "waiting"), {"app": "b"})
        world.start("a")
        (only,) = world.ours("address_group")
        self.assertCountEqual(world.addresses("a"), [e.split("/")[0] for e in only["addresses"]])
