"""A pod's groups through its life."""

import unittest

from k8s_neutron.kube.network_policy import POLICIES_BY_UID
from k8s_neutron.kube.pod import pod_path
from tests.unit.harness import Harness
from tests.unit.harness.nodes import node_addresses
from tests.unit.harness.pods import (
    add_labelled_pod,
    interface_of,
    pod_addresses,
    port_of,
    set_labels,
    start_labelled_pods,
)
from tests.unit.harness.policies import delete_policy, policy_groups, put_policy, to
from tests.unit.harness.requests import neutron_writes
from tests.unit.harness.security_groups import (
    EGRESS,
    INGRESS,
    add_group,
    add_rule,
    group_names,
    passes,
)
from tests.unit.policy.random_cluster import OPERATORS

FROM_B = {**to(app="a"), "ingress": [{"from": [to(app="b")]}]}
NO_EGRESS = {**to(app="a"), "policyTypes": ["Egress"]}
VM, OUTSIDE = "10.0.0.200", "203.0.113.9"


class PodsTest(unittest.TestCase):
    def test_a_pod_waits_for_a_policy_that_the_watch_has_yet_to_show(self):
        harness = Harness(services=True, policies=True)
        start_labelled_pods(harness, "b")
        put_policy(harness, "p", **FROM_B)
        add_labelled_pod(harness, "a")
        late = harness.context.informer(POLICIES_BY_UID)
        harness.context.informers.remove(late)
        harness.run(5)
        self.assertIsNone(interface_of(harness, "a"))
        harness.context.informers.append(late)

        def is_closed(method, path, query):
            self.assertFalse(method == "PATCH" and passes(harness, "a", INGRESS, VM))

        harness.kube.before_request = is_closed
        harness.run(5)
        self.assertTrue(interface_of(harness, "a"))

    def test_an_arrival_costs_one_call_for_each_address_group_which_equal_selectors_share(self):
        harness = Harness(services=True, policies=True)
        written_out = {"matchExpressions": [{"key": "app", "operator": "In", "values": ["b"]}]}
        put_policy(harness, "p", **FROM_B)
        put_policy(harness, "q", **to(app="c"), egress=[{"to": [{"podSelector": written_out}]}])
        start_labelled_pods(harness, "a", "c")
        before = len(neutron_writes(harness))
        (address,) = start_labelled_pods(harness, "b")
        paths = [
            path for _, path in neutron_writes(harness)[before:] if not path.startswith("ports")
        ]
        (only,) = policy_groups(harness, "address_group")
        self.assertEqual([f"address-groups/{only['id']}/add_addresses"], paths)
        self.assertTrue(
            passes(harness, "a", INGRESS, address) and passes(harness, "c", EGRESS, address)
        )

    def test_an_address_has_left_every_rule_and_address_group_when_its_port_is_deleted(self):
        named = [{"name": "web", "containerPort": 80}]
        for address_groups in (True, False):
            for finishes in (True, False):
                harness = Harness(services=True, policies={"address_groups": address_groups})
                # Its own group is no longer wanted once it has gone, and still names it.
                put_policy(
                    harness, "p", ingress=[{"from": [to(app="a")], "ports": [{"port": "web"}]}]
                )
                add_labelled_pod(harness, "a", ports=named)
                harness.run(5)
                cidr, seen = f"{pod_addresses(harness, 'a')[0]}/32", []

                def look(method, path, harness=harness, cidr=cidr, seen=seen):
                    if method == "DELETE" and path.startswith("ports"):
                        seen.append(
                            cidr
                            in str(policy_groups(harness) + policy_groups(harness, "address_group"))
                        )

                look("DELETE", "ports")
                harness.cloud.before_request = look
                if finishes:
                    harness.kube.change_pod("a", {"status": {"phase": "Succeeded"}})
                else:
                    harness.kube.delete_pod("a")
                harness.run(5)
                self.assertEqual([True, False], seen)

    def test_it_keeps_the_groups_without_a_rule_in_an_isolated_direction(self):
        harness = Harness(services=True, policies={"operator": OPERATORS[2] | {"identity": []}})
        start_labelled_pods(harness, "a")
        by_hand = add_group(harness, "by-hand")
        add_rule(harness, by_hand, direction=INGRESS, ethertype="IPv4")
        port_of(harness, "a")["security_groups"] += [
            by_hand,
            add_group(harness, "stateless", stateful=False),
        ]
        put_policy(harness, "p", **to(app="a"))
        harness.run()
        self.assertEqual({"out", "identity", "from-node-n1"}, group_names(harness, "a"))
        add_rule(harness, harness.operator_groups["identity"], direction=INGRESS, ethertype="IPv4")
        harness.resync()
        self.assertEqual({"out", "from-node-n1"}, group_names(harness, "a"))

    def test_it_gets_the_operators_groups_back_even_if_the_controller_was_away(self):
        harness = Harness(services=True, policies={"operator": OPERATORS[2]})
        put_policy(harness, "p", **NO_EGRESS)
        start_labelled_pods(harness, "a")
        self.assertEqual({"in", "isolated"}, group_names(harness, "a"))
        delete_policy(harness, "p")
        harness.restart()
        harness.run()
        self.assertEqual(({"in", "out"}, []), (group_names(harness, "a"), policy_groups(harness)))

    def test_the_open_direction_follows_the_operators_rules(self):
        harness = Harness(services=True, policies={"operator": OPERATORS[1]})
        put_policy(harness, "p", **NO_EGRESS)
        start_labelled_pods(harness, "a")
        self.assertEqual(
            (True, False), tuple(passes(harness, "a", INGRESS, sender) for sender in (VM, OUTSIDE))
        )
        add_rule(
            harness,
            harness.operator_groups["pods"],
            direction=INGRESS,
            ethertype="IPv4",
            protocol="6",
        )
        harness.resync()
        self.assertTrue(passes(harness, "a", INGRESS, OUTSIDE))
        writes = neutron_writes(harness)
        harness.resync()
        self.assertEqual(writes, neutron_writes(harness))

    def test_a_pod_that_no_policy_has_selected_keeps_what_it_was_given_by_hand(self):
        harness = Harness(services=True, policies=True)
        start_labelled_pods(harness, "a", "b")
        port_of(harness, "b")["security_groups"] = []
        put_policy(harness, "p", **FROM_B)
        harness.resync()
        delete_policy(harness, "p")
        harness.resync()
        self.assertEqual([{"pods"}, set()], [group_names(harness, name) for name in "ab"])

    def test_a_port_without_port_security_gets_it(self):
        harness = Harness(services=True, policies=True)
        start_labelled_pods(harness, "a")
        port_of(harness, "a").update(port_security_enabled=False, security_groups=[])
        put_policy(harness, "p", **FROM_B)
        harness.run()
        self.assertTrue(port_of(harness, "a")["port_security_enabled"])

    def test_one_that_no_policy_selects_stays_without(self):
        harness = Harness(services=True, policies={"operator": OPERATORS[3]})
        start_labelled_pods(harness, "a", "b")
        port_of(harness, "b").update(port_security_enabled=False, security_groups=[])
        put_policy(harness, "p", **FROM_B)
        harness.resync()
        self.assertIn("isolated", group_names(harness, "a"))
        self.assertEqual(
            (False, set()),
            (port_of(harness, "b")["port_security_enabled"], group_names(harness, "b")),
        )

    def test_its_own_node_gets_in_but_not_with_what_it_forwards(self):
        harness = Harness(services=True, policies=True)
        put_policy(harness, "p", **to(app="a"))
        start_labelled_pods(harness, "a")
        own, forwarded = node_addresses(harness, "n1")
        addresses = *own, *forwarded, *node_addresses(harness, "n2")[0]
        self.assertEqual(
            own, [address for address in addresses if passes(harness, "a", INGRESS, address)]
        )

    def test_host_network_and_unscheduled_pods_are_no_peers(self):
        harness = Harness(services=True, policies=True)
        put_policy(harness, "p", ingress=[{"from": [{"namespaceSelector": {}}]}])
        harness.kube.add_pod("host", hostNetwork=True)
        harness.kube.change_pod("host", {"status": {"podIPs": [{"ip": VM}]}})
        harness.kube.add_pod("waiting", None)
        set_labels(harness, pod_path("default", "waiting"), {"app": "b"})
        start_labelled_pods(harness, "a")
        (only,) = policy_groups(harness, "address_group")
        self.assertCountEqual(
            pod_addresses(harness, "a"), [cidr.split("/")[0] for cidr in only["addresses"]]
        )
