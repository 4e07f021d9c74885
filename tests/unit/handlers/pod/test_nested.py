import threading
import unittest
from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from k8s_neutron.cloud.neutron.trunks import Trunks
from k8s_neutron.config.nested import NestedSettings
from k8s_neutron.runtime.outcome import Problem
from tests.fakes.clock import Clock
from tests.fakes.kube import CLUSTER
from tests.fakes.neutron import FakeNeutron
from tests.fakes.trunks import vlans_of
from tests.unit.harness import Harness
from tests.unit.harness.events import event_message, event_reasons
from tests.unit.harness.namespaces import choose_subnet
from tests.unit.harness.nodes import add_worker_network
from tests.unit.harness.pods import interface_of, report_address
from tests.unit.harness.port_pools import offered_ports, warm_harness
from tests.unit.harness.requests import neutron_outage, neutron_writes

SERVER = "5e27e200-0000-4000-8000-000000000001"


def subports(vlans):
    return [{"port_id": f"theirs-{vlan}", "segmentation_id": vlan} for vlan in vlans]


class NestedTest(unittest.TestCase):
    def prepare(self, harness):
        """n2 is a VM with a trunk."""
        self.harness, self.kube, self.cloud = harness, harness.kube, harness.cloud
        self.workers = add_worker_network(harness)
        self.trunk = self.cloud.add_trunk("10.20.0.12", self.workers, SERVER)
        self.kube.make_nested("n2", "10.20.0.12")
        harness.restart()
        harness.run(5)

    def setUp(self):
        self.prepare(Harness(routed=True))

    def start(self, name, node="n2"):
        self.kube.add_pod(name, node)
        self.harness.run(10)
        return interface_of(self.harness, name)

    def test_one_cluster_mixes_both_kinds_of_node(self):
        nested, bare = self.start("nested"), self.start("bare", "n1")
        (node_port,) = self.cloud.all("port", name="k8s-neutron-node-n2")
        self.assertEqual({nested["port"], node_port["id"]}, vlans_of(self.trunk).keys())
        mac = self.cloud.store["port"][self.trunk["port_id"]]["mac_address"]
        expected = {"kind": "vlan", "vlan": vlans_of(self.trunk)[nested["port"]], "parent_mac": mac}
        self.assertEqual(expected, {key: nested[key] for key in expected})
        self.assertEqual(("ovs", False), (bare["kind"], "vlan" in bare))

    def test_no_change_of_a_subports_groups_overlaps_its_addition_or_removal(self):
        project, were_blocked, threads = self.harness.app.context.project, {}, []

        def change_groups(method, path):
            if path.endswith("_subports"):
                (port,) = self.cloud.all("port", name="default/a")
                change = project.pod_ports.update_security_groups
                threads.append(threading.Thread(target=change, args=(port["id"], lambda _: None)))
                threads[-1].start()
                threads[-1].join(0.2)
                were_blocked[path.rpartition("/")[2]] = threads[-1].is_alive()

        self.cloud.before_request = change_groups
        self.start("a")
        self.kube.delete_pod("a")
        self.harness.wait(3)
        self.assertEqual({"add_subports": True, "remove_subports": True}, were_blocked)

    def test_all_that_is_ours_leaves_the_trunk_and_the_rest_stays(self):
        self.trunk["sub_ports"] += subports([5])
        self.start("a")
        self.kube.delete_pod("a")
        self.kube.delete("/api/v1/nodes/n2")
        self.harness.wait(3)
        self.assertEqual(subports([5]), self.trunk["sub_ports"])
        self.assertEqual(
            [], [port for port in self.cloud.ports if port["name"].endswith(("/a", "-n2"))]
        )

    def test_a_members_rights_are_enough_and_a_warm_start_needs_no_neutron(self):
        harness = warm_harness()
        harness.kube.delete("/api/v1/nodes/n1")
        harness.cloud.is_member = True
        self.prepare(harness)
        self.assertEqual("vlan", self.start("first")["kind"])
        report_address(harness, "first")
        harness.run(10)
        ready_made = offered_ports(harness) & vlans_of(self.trunk).keys()
        self.cloud.before_request = neutron_outage
        self.assertIn(self.start("second")["port"], ready_made)
        self.assertEqual(
            [], [reason for reason in event_reasons(harness) if reason != "NeutronUnavailable"]
        )

    def test_the_provider_id_outranks_the_address(self):
        self.cloud.add_trunk("10.20.0.13", self.workers)
        self.kube.make_nested("n1", "10.20.0.13", f"openstack://region/{SERVER.upper()}")
        self.assertIn(self.start("a", "n1")["port"], vlans_of(self.trunk))

    def test_a_node_without_a_trunk_is_told_the_fix_and_stalls_no_other(self):
        fixed = {"fixed_ips": [{"ip_address": "10.20.0.11"}], "network_id": self.workers}
        parent = self.cloud.add("port", **fixed)["id"]
        self.kube.make_nested("n1", "10.20.0.11")
        self.assertIsNone(self.start("a", "n1"))
        for kind, name in (("Pod", "a"), ("Node", "n1")):
            self.assertIn(
                f"--parent-port {parent} n1", event_message(self.harness, kind, name, "NoTrunk")
            )
        self.assertTrue(self.start("b"))
        trunk = self.cloud.add("trunk", port_id=parent)
        self.harness.wait(1)
        self.assertIn(interface_of(self.harness, "a")["port"], vlans_of(trunk))

    def test_the_search_for_a_missing_trunk_costs_no_more_among_many(self):
        def requests_for_a_retry():
            self.harness.resync()
            self.cloud.requests.clear()
            with self.assertRaises(Problem):
                self.harness.context.hosts.require("n1")
            return len(self.cloud.requests)

        self.cloud.page = 500
        self.kube.make_nested("n1", "10.20.0.99")
        few = requests_for_a_retry()
        for number in range(20, 30):
            self.cloud.add_trunk(f"10.20.0.{number}", self.workers, f"server-{number}")
        self.assertEqual(few, requests_for_a_retry())

    def test_a_node_cannot_claim_a_trunk_off_the_workers_subnets(self):
        other = self.cloud.add_trunk("10.0.0.99", self.cloud.network["id"])
        self.kube.make_nested("n1", "10.0.0.99")
        self.assertIsNone(self.start("a", "n1"))
        self.assertIn(
            "Add that to [pod_vif_nested]", event_message(self.harness, "Pod", "a", "NoTrunk")
        )
        self.assertEqual([], other["sub_ports"])

    def test_the_option_makes_every_node_nested_but_those_with_the_other_label(self):
        harness, labels = self.harness, {"k8s-neutron.io/vif-driver": "neutron-vif"}
        harness.pod_settings = replace(
            harness.pod_settings, nested=NestedSettings(True, ["workers"])
        )
        self.kube.patch("/api/v1/nodes/n1", {"metadata": {"labels": labels}})
        self.kube.patch("/api/v1/nodes/n2", {"metadata": {"labels": None}})
        harness.restart()
        self.assertEqual(["ovs", "vlan"], [self.start(node, node)["kind"] for node in ("n1", "n2")])

    def mtus(self):
        return {network["name"]: network["mtu"] for network in self.cloud.all("network")}

    def test_namespaces_networks_get_the_mtu_of_the_trunks(self):
        self.cloud.store["network"][self.workers]["mtu"] = 1400
        self.harness.resync()
        self.kube.add("namespaces", "new")
        self.kube.add_pod("b", "n2", namespace="new")
        self.assertEqual(1400, self.start("a")["mtu"])
        self.assertEqual(1400, interface_of(self.harness, "b", "new")["mtu"])
        self.assertEqual(1400, self.mtus()["k8s-neutron-ns-new"])
        self.cloud.requests.clear()
        self.harness.resync()
        self.assertNotIn("PUT", [verb for verb, path in self.cloud.requests if "networks" in path])

    def test_the_nodes_network_is_lowered_only_if_it_is_the_clusters_own(self):
        self.cloud.store["network"][self.workers]["mtu"] = 1400
        (nodes,) = self.cloud.all("network", name="nodes")
        mark = f"k8s-neutron/1 cluster={CLUSTER} purpose=nodes"
        for marked, mtu in (
            (self.cloud.all("subnet", network_id=nodes["id"]), 1442),
            ([nodes], 1400),
        ):
            for resource in marked:
                resource["description"] = mark
            self.harness.resync()
            self.assertEqual(mtu, self.harness.context.topology.latest.nodes.network.mtu)
            self.assertEqual(mtu, nodes["mtu"])

    def test_handlers_know_a_lower_mtu_before_neutron_lets_a_trunk_take_the_networks_ports(self):
        self.cloud.store["network"][self.workers]["mtu"] = 1400
        (nodes,) = self.cloud.all("network", name="nodes")
        for resource in (nodes, *self.cloud.all("subnet", network_id=nodes["id"])):
            resource["description"] = f"k8s-neutron/1 cluster={CLUSTER} purpose=nodes"
        known = []

        def note_mtu(*request):
            if request == ("PUT", f"networks/{nodes['id']}"):
                known.append(self.harness.context.topology.latest.nodes.network.mtu)

        self.cloud.before_request = note_mtu
        self.harness.resync()
        self.assertEqual([1400], known)

    def test_no_network_with_ipv6_is_lowered_below_1280(self):
        self.cloud.store["network"][self.workers]["mtu"] = 1200
        before = self.mtus()
        self.harness.resync()
        self.assertEqual(before, self.mtus())

    def test_too_large_an_mtu_of_the_operators_network_is_refused_before_any_port_is_made(self):
        self.cloud.store["network"][self.workers]["mtu"] = 1400
        choose_subnet(self.harness, "default", "pods")
        self.harness.resync()
        self.assertIsNone(self.start("a"))
        self.assertIn(
            "network set --mtu 1400", event_message(self.harness, "Pod", "a", "MtuTooLarge")
        )
        self.assertEqual(([], 1442), (self.cloud.all("port", name="default/a"), self.mtus()["net"]))

    def test_a_running_pod_gets_its_vlan_back_or_is_told_that_it_cannot(self):
        before = {name: self.start(name) for name in ("removed", "deleted", "taken")}
        for name in before:
            report_address(self.harness, name)
        self.harness.run()
        for name, interface in before.items():
            self.cloud.remove_subports(self.trunk, [{"port_id": interface["port"]}])
            if name == "deleted":
                del self.cloud.store["port"][interface["port"]]
        self.trunk["sub_ports"] += subports([before["taken"]["vlan"]])
        self.harness.wait(1)
        for name in ("removed", "deleted"):
            now = interface_of(self.harness, name)
            self.assertEqual(before[name] | {"port": now["port"]}, now)
            self.assertEqual(now["vlan"], vlans_of(self.trunk)[now["port"]])
        self.assertIn("lost its VLAN", event_message(self.harness, "Pod", "taken", "PortLost"))

    def test_at_rest_it_writes_nothing(self):
        self.start("a")
        report_address(self.harness, "a")
        self.harness.run()
        before = neutron_writes(self.harness), self.kube.writes
        self.harness.restart()
        self.harness.wait(2)
        self.assertEqual(before, (neutron_writes(self.harness), self.kube.writes))


class VlanChoiceTest(unittest.TestCase):
    @settings(max_examples=15)
    @given(st.lists(st.sampled_from(["add", "add", "remove", 200, 599]), min_size=10, max_size=20))
    def test_an_id_is_given_exactly_if_it_is_free_and_has_rested(self, steps):
        cloud, clock = FakeNeutron(), Clock()
        trunk = cloud.add_trunk("10.0.0.9", cloud.network["id"])
        free_from = {1: 0, 2000: 0, 4094: 0}
        trunk["sub_ports"] = subports(set(range(1, 4095)) - free_from.keys())
        trunks, held = Trunks(cloud.client, clock), []
        trunks.resync()
        for step in steps:
            free = {vlan for vlan, time in free_from.items() if time <= clock()}
            if step == "add" and free:
                held.append(cloud.add("port")["id"])
                trunks.add(trunk["id"], held[-1])
                self.assertIn(vlans_of(trunk)[held[-1]], free)
                del free_from[vlans_of(trunk)[held[-1]]]
            elif step == "add":
                with self.assertRaisesRegex(Problem, "Each VLAN"):
                    trunks.add(trunk["id"], cloud.add("port")["id"])
            elif step == "remove" and held:
                free_from[vlans_of(trunk)[held[0]]] = clock() + 600
                trunks.remove_if_added(held.pop(0))
            elif step != "remove":
                clock.now += step
