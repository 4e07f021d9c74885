import itertools
import unittest

from k8s_neutron.cli import plan
from k8s_neutron.cli.uninstall import cloud, cluster
from k8s_neutron.cloud.neutron import networks, routers
from k8s_neutron.runtime.outcome import Problem
from tests.unit.cli.views import carry_out, plug_all, sleeper, snapshot_of
from tests.unit.harness import Harness
from tests.unit.harness.namespaces import routed_addresses
from tests.unit.harness.pod_annotations import (
    FLOATING,
    OFFERED_FLOATING_IP,
    OUTWARDS,
    run_annotated_pod,
)
from tests.unit.harness.pods import add_labelled_pod, pod_addresses, port_of, vif_of
from tests.unit.harness.policies import admitting, put_policy
from tests.unit.harness.requests import neutron_writes
from tests.unit.harness.services import add_service, status_ingress, vip_ports
from tests.unit.simulation.ownership import foreign_resources, owned_resources

KINDS = "port network subnet security_group address_group floatingip policy loadbalancer".split()


class UninstallTest(unittest.TestCase):
    def setUp(self):
        self.harness = harness = Harness(services=True, policies=True, annotations=True)
        harness.cloud.add(
            "floatingip",
            floating_ip_address=OFFERED_FLOATING_IP,
            floating_network_id=harness.public_network,
        )
        harness.cloud.add("port", description="k8s-neutron/1 cluster=other purpose=pod owner=x")
        harness.kube.add("namespaces", "shop")
        add_labelled_pod(harness, "far", namespace="shop")
        run_annotated_pod(harness, "web", {FLOATING: "auto", OUTWARDS: "1M"})
        add_service(harness, "web", pod_addresses(harness, "web")[:1], type="LoadBalancer")
        put_policy(harness, "web", **admitting("web", "web"))
        harness.run(30)

    def plan(self):
        snapshot = snapshot_of(self.harness)
        return [
            *cluster.plan(snapshot),
            *cloud.plan(snapshot.cloud, snapshot.settings, sleeper(self.harness)),
        ]

    def left(self):
        return {kind for kind in KINDS if owned_resources(self.harness, kind)}

    def test_all_that_is_ours_goes_wherever_an_earlier_run_has_ended(self):
        self.assertEqual(set(KINDS), self.left())
        for done in itertools.count():
            self.setUp()
            others, writes, steps = (
                foreign_resources(self.harness),
                neutron_writes(self.harness),
                self.plan(),
            )
            self.assertEqual(writes, neutron_writes(self.harness))
            carry_out(steps[:done])
            carry_out(self.plan())
            self.assertEqual((set(), [], []), (self.left(), self.plan(), vip_ports(self.harness)))
            self.assertEqual(others, foreign_resources(self.harness))
            self.assertEqual(
                (None, []), (vif_of(self.harness, "web"), status_ingress(self.harness))
            )
            if done == len(steps):
                break

    def test_what_others_use_stays_with_all_that_it_needs(self):
        harness = self.harness
        (group,) = harness.cloud.all("security_group", name="k8s-neutron-policy-default/web")
        network = port_of(harness, "far", "shop")["network_id"]
        harness.cloud.add("port", name="vm", network_id=network, security_groups=[group["id"]])
        others, interfaces = (
            foreign_resources(harness),
            harness.cloud.all("port", device_id=harness.router),
        )
        gateways = [port for port in interfaces if port["network_id"] == network]
        carry_out(self.plan())
        notes = {step.id: (step.action, step.note) for step in self.plan()}
        for resource_id in (network, group["id"]):
            self.assertEqual(("leave", "In use by port vm"), notes[resource_id])
        self.assertEqual(others, foreign_resources(harness))
        self.assertEqual(
            gateways, harness.cloud.all("port", device_id=harness.router, network_id=network)
        )

    def test_our_interface_stays_while_it_is_the_gateway_of_a_vm(self):
        harness, owned = self.harness, snapshot_of(self.harness).cloud.owned
        network = harness.cloud.add("network", name="vms")["id"]
        harness.cloud.add("subnet", network_id=network, cidr="10.50.0.0/24")
        routers.connect(
            owned, harness.router, network, networks.select(owned.neutron, ["vms"]).subnets
        )
        vm = harness.cloud.add("port", name="db", network_id=network, device_owner="compute:nova")
        carry_out(self.plan())
        self.assertIn("10.50.0.1", routed_addresses(harness))
        harness.cloud.delete("port", vm)
        carry_out(self.plan())
        self.assertNotIn("10.50.0.1", routed_addresses(harness))

    def test_a_cluster_with_live_ports_is_not_taken_for_dead(self):
        cloud.require_dead(snapshot_of(self.harness).cloud)
        plug_all(self.harness)
        self.assertRaisesRegex(
            Problem, "seems to live", cloud.require_dead, snapshot_of(self.harness).cloud
        )

    def test_a_failure_holds_up_other_kinds_only_if_order_matters(self):
        def fail():
            raise Problem("No", "No.")

        for is_best_effort in (False, True):
            done = []
            later = plan.PlanStep("delete", "b", "", "", run=lambda done=done: done.append(True))
            steps = [plan.PlanStep("delete", "a", "", "", run=fail), later]
            self.assertRaisesRegex(Problem, "1 of 2", plan.carry_out, steps, is_best_effort)
            self.assertEqual([True] * is_best_effort, done)
