import itertools
import unittest

from k8s_neutron.cli import plan
from k8s_neutron.cli.uninstall import cloud, cluster
from k8s_neutron.cloud.neutron import networks, routers
from k8s_neutron.runtime.outcome import Problem
from tests.unit.cli.views import carry_out, plug_all, sleeper, snapshot_of
from tests.unit.handlers.network_policy.world import admitting
from tests.unit.handlers.pod.annotations.world import FLOATING, LENT, OUTWARDS, WishWorld
from tests.unit.simulation.ownership import not_ours, ours

KINDS = "port network subnet security_group address_group floatingip policy loadbalancer".split()


class UninstallTest(unittest.TestCase):
    def setUp(self):
        self.world = world = WishWorld()
        world.cloud.add("floatingip", floating_ip_address=LENT, floating_network_id=world.public)
        world.cloud.add("port", description="k8s-neutron/1 cluster=other purpose=pod owner=x")
        world.kube.add("namespaces", "shop")
        world.add_pod("far", namespace="shop")
        world.ask("web", {FLOATING: "auto", OUTWARDS: "1M"})
        world.add_service("web", world.addresses("web")[:1], type="LoadBalancer")
        world.put_policy("web", **admitting("web", "web"))
        world.run(30)

    def plan(self):
        scene = snapshot_of(self.world)
        return [*cluster.plan(scene), *cloud.plan(scene.cloud, scene.settings, sleeper(self.world))]

    def left(self):
        return {kind for kind in KINDS if ours(self.world, kind)}

    def test_all_that_is_ours_goes_wherever_an_earlier_run_has_ended(self):
        self.assertEqual(set(KINDS), self.left())
        for done in itertools.count():
            self.setUp()
            others, writes, steps = not_ours(self.world), self.world.cloud_writes(), self.plan()
            self.assertEqual(writes, self.world.cloud_writes())
            carry_out(steps[:done])
            carry_out(self.plan())
            self.assertEqual((set(), [], []), (self.left(), self.plan(), self.world.vip_ports()))
            self.assertEqual(others, not_ours(self.world))
            self.assertEqual((None, []), (self.world.announced("web"), self.world.ingress()))
            if done == len(steps):
                break

    def test_what_others_use_stays_with_all_that_it_needs(self):
        world = self.world
        (group,) = world.cloud.all("security_group", name="k8s-neutron-policy-default/web")
        network = world.port("far", "shop")["network_id"]
        world.cloud.add("port", name="vm", network_id=network, security_groups=[group["id"]])
        others, interfaces = not_ours(world), world.cloud.all("port", device_id=world.router)
        gateways = [each for each in interfaces if each["network_id"] == network]
        carry_out(self.plan())
        notes = {each.id: (each.action, each.note) for each in self.plan()}
        for each in (network, group["id"]):
            self.assertEqual(("leave", "In use by port vm"), notes[each])
        self.assertEqual(others, not_ours(world))
        self.assertEqual(
            gateways, world.cloud.all("port", device_id=world.router, network_id=network)
        )

    def test_our_interface_stays_while_it_is_the_gateway_of_a_vm(self):
        world, owned = self.world, snapshot_of(self.world).cloud.owned
        network = world.cloud.add("network", name="vms")["id"]
        world.cloud.add("subnet", network_id=network, cidr="10.50.0.0/24")
        routers.connect(
            owned, world.router, network, networks.select(owned.neutron, ["vms"]).subnets
        )
        vm = world.cloud.add("port", name="db", network_id=network, device_owner="compute:nova")
        carry_out(self.plan())
        self.assertIn("10.50.0.1", world.routed_addresses())
        world.cloud.delete("port", vm)
        carry_out(self.plan())
        self.assertNotIn("10.50.0.1", world.routed_addresses())

    def test_a_cluster_with_live_ports_is_not_taken_for_dead(self):
        cloud.require_dead(snapshot_of(self.world).cloud)
        plug_all(self.world)
        self.assertRaisesRegex(
            Problem, "seems to live", cloud.require_dead, snapshot_of(self.world).cloud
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
