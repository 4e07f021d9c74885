import unittest
from dataclasses import replace

from k8s_neutron.cli import show, status
from k8s_neutron.cli.doctor import egress
from k8s_neutron.cli.prepare_cloud.sizing import ClusterSize, neutron_needs
from k8s_neutron.cli.topology import sketch, svg
from k8s_neutron.cli.trace import question
from k8s_neutron.cli.uninstall import cloud, cluster
from tests.unit.cli.views import carry_out, plug_all, sleeper, snapshot_of
from tests.unit.handlers.egress_ip.test_reconciler import OFFERED, shop
from tests.unit.harness.egress_ips import (
    SHOWN_SUBNETS,
    annotate_namespace,
    egress_resources,
    offer_egress_ips,
    shown,
)


class EgressIpCommandsTest(unittest.TestCase):
    def setUp(self):
        self.harness = harness = shop(policies=True)
        annotate_namespace(harness, "shop", "auto")
        annotate_namespace(harness, "blog", OFFERED)
        harness.run(5)
        plug_all(harness)
        self.address = shown(harness, "shop")

    def trace(self, namespace):
        asked = question.Question(f"pod/{namespace}/a", "198.51.100.1:443")
        hops = question.report(snapshot_of(self.harness), asked).sections["hops"]
        return next(f"{hop['verdict']}: {hop['why']}" for hop in hops if hop["step"] == "route")

    def waiting(self):
        rows = status.report(snapshot_of(self.harness), "ctl").sections["waiting"]
        return [(row["object"], row["for"]) for row in rows]

    def findings(self):
        return " ".join(map(str, egress.check(snapshot_of(self.harness))))

    def test_show_finds_the_namespace_by_its_address(self):
        for address, name in ((self.address, "shop"), (OFFERED, "blog")):
            sections = show.of_text(snapshot_of(self.harness), address).sections
            self.assertEqual([name], [row["name"] for row in sections["objects"]])
            routers = [row for row in sections["resources"] if row["kind"] == "router"]
            self.assertIn([address], [row["details"] for row in routers])

    def test_topology_names_the_address_and_keeps_the_network_on_the_clusters_router(self):
        found = sketch.of(snapshot_of(self.harness))
        addresses = {net.name: net.egress_ip for net in found.networks if net.egress_ip}
        expected = {"k8s-neutron-ns-shop": self.address, "k8s-neutron-ns-blog": OFFERED}
        self.assertEqual(expected, addresses)
        self.assertEqual([self.harness.router], [router.id for router in found.routers])
        self.assertIn(f"leaves from {OFFERED}", svg.draw(found))

    def test_trace_status_and_doctor_tell_a_working_address_from_a_broken_one(self):
        self.assertRegex(self.trace("shop"), f"passes: .* namespace's address {self.address}")
        self.assertEqual([], self.waiting())
        self.assertNotIn("does not work", self.findings())
        egress_resources(self.harness, "router")[0]["admin_state_up"] = False
        self.assertRegex(self.trace("shop"), "blocked: .* does not work")
        self.assertEqual([("namespace/shop", "its outgoing address")], self.waiting())
        self.assertIn("address of shop does not work", self.findings())

    def test_doctor_names_an_offer_that_no_router_has(self):
        offer_egress_ips(self.harness, ("shop", "192.0.2.9"))
        self.assertRegex(self.findings(), "egress_ips: no router .*ip-address=192.0.2.9")

    def test_prepare_cloud_counts_each_namespaces_router_and_ports(self):
        size = ClusterSize(2, 2, 2, 0, 0, 0, 0)
        without, needs = (neutron_needs(replace(size, egress_ips=n), None) for n in (0, 2))
        self.assertGreaterEqual(needs["router"], len(self.harness.cloud.all("router")))
        ports = egress_resources(self.harness, "port")
        self.assertGreaterEqual(needs["port"] - without["port"], len(ports))

    def test_uninstall_leaves_only_the_operators_router(self):
        harness, snapshot = self.harness, snapshot_of(self.harness)
        steps = cloud.plan(snapshot.cloud, snapshot.settings, sleeper(harness))
        carry_out([*cluster.plan(snapshot), *steps])
        self.assertEqual(["router", "neighbour"], [r["name"] for r in harness.cloud.all("router")])
        self.assertEqual([], egress_resources(harness, "port"))
        self.assertEqual(
            [None] * 2, [shown(harness, "shop"), shown(harness, "shop", SHOWN_SUBNETS)]
        )
