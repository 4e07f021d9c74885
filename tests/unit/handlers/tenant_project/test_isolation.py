"""Nothing that happens in a tenant project harms a namespace of another project."""

import unittest

from k8s_neutron.cloud.neutron.port_binder import DEVICE_OWNER
from k8s_neutron.kube.namespace import SUBNET_ANNOTATION
from tests.fakes.neutron import PROJECT
from tests.unit.harness import Harness
from tests.unit.harness.events import event_message, event_reasons, pod_event
from tests.unit.harness.namespaces import choose_subnet, networks_of, routed_addresses
from tests.unit.harness.offline import OfflineController
from tests.unit.harness.pods import (
    add_labelled_pod,
    interface_of,
    pod_addresses,
    port_of,
    report_address,
    run_pods,
)
from tests.unit.harness.policies import put_policy
from tests.unit.harness.port_pools import ask_for_warm_ports, warm_ports
from tests.unit.harness.projects import BLUE, RED, add_namespace, mark
from tests.unit.harness.security_groups import INGRESS, passing_packets

FROM_FRIENDS = {
    "podSelector": {},
    "ingress": [
        {"from": [{"namespaceSelector": {}, "podSelector": {"matchLabels": {"app": "friend"}}}]}
    ],
}


class TenantIsolationTest(unittest.TestCase):
    def setUp(self):
        self.harness = harness = Harness(
            services=True, policies={"address_groups": False}, port_pools=True, tenants=True
        )
        self.cloud = harness.cloud
        self.shop = add_namespace(harness, "shop", "red")
        add_namespace(harness, "bank", "blue")
        for namespace in ("shop", "bank", "default"):
            add_labelled_pod(harness, "friend", namespace=namespace)
            harness.run(10)
            report_address(harness, "friend", namespace)
        (self.network,) = networks_of(harness, self.shop)

    def admits(self, namespace, address):
        port = port_of(self.harness, "friend", namespace)
        return bool(passing_packets(self.harness, port, INGRESS, ((address, "TCP", 80),)))

    def forge(self, kind, purpose, owner, **fields):
        return self.cloud.add(kind, project_id=RED, description=mark(purpose, owner), **fields)

    def forge_port(self, purpose, owner, address=None, **fields):
        fields |= {"fixed_ips": [{"ip_address": address}]} if address else {}
        bound = {"device_owner": DEVICE_OWNER, "binding:host_id": "n1"}
        return self.forge("port", purpose, owner, network_id=self.network["id"], **bound, **fields)

    def test_a_full_quota_of_groups_takes_none_from_other_projects(self):
        harness = self.harness
        self.cloud.tenant_quotas[RED]["security_group"] = self.cloud.used("security_group", RED)
        for namespace in ("shop", "bank", "default"):
            put_policy(harness, "guard", namespace, **FROM_FRIENDS)
        harness.wait(minutes=1)
        friend = pod_addresses(harness, "friend", "shop")[0]
        self.assertEqual([True, True], [self.admits(name, friend) for name in ("bank", "default")])
        self.assertFalse(any(self.admits(name, "10.9.9.9") for name in ("shop", "bank", "default")))
        self.assertIn("Project red", pod_event(harness, "friend", "SecurityGroupQuotaExceeded"))

    def test_a_disabled_projects_pods_stay_peers_and_its_rules_hold_up_no_port(self):
        harness = self.harness
        for namespace in ("shop", "default"):
            put_policy(harness, "guard", namespace, **FROM_FRIENDS)
        harness.wait(minutes=1)
        groups = port_of(harness, "friend", "shop")["security_groups"]
        self.cloud.disabled.add(RED)
        harness.kube.delete_pod("friend", "bank")
        harness.run(30)
        self.assertIsNone(port_of(harness, "friend", "bank"))
        harness.restart()
        run_pods(harness, "new", namespace="shop", seconds=40)
        run_pods(harness, "new", namespace="bank")
        self.assertTrue(self.admits("default", pod_addresses(harness, "friend", "shop")[0]))
        self.assertEqual(groups, port_of(harness, "friend", "shop")["security_groups"])
        self.assertEqual(BLUE, port_of(harness, "new", "bank")["project_id"])
        self.assertIn("refuses", pod_event(harness, "new", "ProjectUnavailable"))
        self.cloud.disabled.clear()
        harness.wait(minutes=2)
        self.assertEqual(RED, port_of(harness, "new", "shop")["project_id"])

    def test_a_forged_port_becomes_no_port_of_another_namespaces_pod(self):
        harness = self.harness
        victim = port_of(harness, "friend", "default")
        address = victim["fixed_ips"][0]["ip_address"]
        starting = harness.kube.add_pod("starting", node=None)
        forged = [self.forge_port("pod", starting), self.forge_port("warm", "node/digest")]
        forged[1]["fixed_ips"][0]["ip_address"] = address
        harness.resync()
        harness.kube.change_pod("starting", {"spec": {"nodeName": "n1"}})
        harness.run(5)
        harness.restart()
        harness.wait(minutes=1)
        self.assertEqual([victim], self.cloud.all("port", name="default/friend"))
        self.assertNotEqual(RED, port_of(harness, "starting")["project_id"])
        self.assertEqual([], [port for port in forged if port in self.cloud.ports])

    def test_a_forged_subnet_is_not_routed_and_a_forged_spare_is_not_given_out(self):
        harness = self.harness
        self.forge(
            "subnet", "namespace", self.shop, network_id=self.network["id"], cidr="8.8.8.0/24"
        )
        spare = self.forge("network", "namespace", "spare-0")
        harness.wait(minutes=1)
        uids = [harness.kube.add("namespaces", name) for name in ("first", "second")]
        harness.run(10)
        self.assertNotIn("8.8.8.1", routed_addresses(harness))
        self.assertNotIn("8.8.8.", str(harness.kube.objects))
        self.assertNotIn(spare, [network for uid in uids for network in networks_of(harness, uid)])

    def test_a_member_cannot_drain_the_subnet_pool(self):
        harness, cloud = self.harness, self.cloud
        older = self.forge("network", "namespace", self.shop, created_at="0")
        cloud.add("subnet", network_id=older["id"], project_id=RED, cidr="192.168.0.0/24")
        self.network["description"] = "mine"
        for subnet in cloud.all("subnet", network_id=self.network["id"], ip_version=4):
            subnet["allocation_pools"][0]["end"] = subnet["allocation_pools"][0]["start"]
        harness.resync()
        run_pods(harness, *"abcd", namespace="shop", seconds=30)
        from_pool = cloud.all("subnet", project_id=RED, subnetpool_id=harness.subnet_pool["id"])
        self.assertEqual(
            (1, mark("namespace", self.shop)), (len(from_pool), self.network["description"])
        )
        self.assertIn("narrowed", event_message(harness, "Namespace", "shop", "SubnetFull"))

    def test_forged_orphans_halt_no_collection_elsewhere(self):
        harness = self.harness
        for number in range(30):
            self.forge("port", "pod", f"gone{number}", status="ACTIVE")
        orphan = self.cloud.add("port", description=mark("pod", "gone"), status="ACTIVE")
        harness.wait(minutes=1)
        self.assertIn("CollectionHalted", event_reasons(harness))
        self.assertNotIn(orphan, self.cloud.ports)

    def test_addresses_that_a_member_adds_to_a_port_get_into_no_rule(self):
        harness = self.harness
        port = port_of(harness, "friend", "shop")
        port["fixed_ips"].insert(0, port["fixed_ips"][0] | {"ip_address": "8.8.8.8"})
        harness.restart()
        put_policy(harness, "guard", "default", **FROM_FRIENDS)
        harness.wait(minutes=1)
        addresses = pod_addresses(harness, "friend", "shop")[:2]
        self.assertEqual([False, True], [self.admits("default", address) for address in addresses])

    def test_an_own_subnet_is_on_offer_unless_it_overlaps_the_clusters_ranges(self):
        harness, cloud = self.harness, self.cloud
        for name, cidr in (("apart", "192.168.0.0/24"), ("overlapping", "10.2.0.0/25")):
            network = cloud.add("network", project_id=RED)["id"]
            cloud.add("subnet", project_id=RED, network_id=network, name=name, cidr=cidr)
            add_namespace(harness, name, "red", **{SUBNET_ANNOTATION: name})
        add_namespace(harness, "other", "blue", **{SUBNET_ANNOTATION: "apart"})
        harness.wait(minutes=1)
        for namespace in ("apart", "overlapping", "other"):
            run_pods(harness, namespace, namespace=namespace)
        self.assertEqual(["192.168.0.2"], pod_addresses(harness, "apart", "apart")[:1])
        for name in ("overlapping", "other"):
            self.assertIn("not on offer", pod_event(harness, name, "SubnetNotOffered"))


class TenantWarmPortsTest(unittest.TestCase):
    def test_during_an_outage_no_pod_of_another_project_gets_one(self):
        harness = Harness(routed=True, policies=True, port_pools=True, tenants=True)
        choose_subnet(harness, "default", "pods")
        add_namespace(harness, "shop", "red", **{SUBNET_ANNOTATION: "pods"})
        harness.run(15)
        for namespace in ("shop", "default"):
            ask_for_warm_ports(harness, "2", namespace)
        self.assertIn(RED, {port["project_id"] for port in warm_ports(harness).values()})
        offline = OfflineController(harness)
        for name in "abcdef":
            harness.kube.add_pod(name)
        harness.kube.add_pod("tenants", namespace="shop")
        offline.run(5)
        given = filter(None, (interface_of(harness, name) for name in "abcdef"))
        ports = harness.cloud.store["port"]
        self.assertEqual({PROJECT}, {ports[each["port"]]["project_id"] for each in given})
        self.assertIsNone(interface_of(harness, "tenants", "shop"))
