"""What becomes of the resources of objects that nobody has seen deleted."""

import unittest
import uuid

from k8s_neutron.controller import garbage_collector
from k8s_neutron.controller.cloud_resource import still_there
from k8s_neutron.handlers.app import ControllerApp
from k8s_neutron.kube import gc_map
from k8s_neutron.kube.client import KubeError
from k8s_neutron.runtime.outcome import Fatal
from tests.fakes.kube import FakeKube
from tests.unit.handlers.network_policy.world import PolicyWorld, admitting
from tests.unit.handlers.port_pool.world import USUAL
from tests.unit.handlers.service.world import LONG, down

NAMES = [f"p{number}" for number in range(12)]


class Crowd(PolicyWorld):
    """12 pods that run, and an exposed Service of the first."""

    def __init__(self):
        super().__init__()
        self.annotate("default", "pods")
        first, *_ = self.start(*NAMES)
        self.add_service(endpoints=[first], type="LoadBalancer")
        self.run(LONG)
        for name in NAMES:
            self.port(name)["status"] = "ACTIVE"
        self.resync()

    def lose(self, names=NAMES):
        """As a restored etcd does."""
        for name in names:
            self.kube.delete_pod(name)
        self.delete_service()
        self.kube.forget_history()

    def left(self):
        pods = sum(bool(self.port(name)) for name in NAMES)
        # A lost Service's floating IP is detached, and then kept for a day.
        attached = sum(bool(floating["port_id"]) for floating in self.cloud.all("floatingip"))
        return pods, len(self.octavia.balancers), attached

    def unneeded_resources(self):
        apis = self.kube, self.cloud.client, self.octavia.client
        return ControllerApp(
            *apis, self.configuration, self.clock, is_observer=True
        ).unneeded_resources()[0]

    def halt(self):
        return self.said("Namespace", "k8s-neutron", "CollectionHalted")


class CollectionTest(unittest.TestCase):
    def test_what_the_watch_shows_deleted_goes_at_once_however_much_it_is(self):
        world = Crowd()
        for name in NAMES:
            world.kube.delete_pod(name)
        world.delete_service()
        world.run(8)
        self.assertEqual(((0, 0, 0), None), (world.left(), world.halt()))
        self.assertEqual([], world.cloud.all("floatingip"))

    def test_a_few_orphans_go_after_their_grace(self):
        world = Crowd()
        world.lose(NAMES[:9])
        world.restart()
        world.run(garbage_collector.SECONDS_OF_GRACE - 1)
        self.assertEqual((12, 1, 1), world.left())
        world.run(10)
        self.assertEqual(((3, 0, 0), None), (world.left(), world.halt()))

    def test_pods_that_their_nodes_have_unplugged_halt_nothing_however_many_they_are(self):
        world = Crowd()
        world.lose()
        for name in NAMES:
            world.port(name)["status"] = "DOWN"
        world.restart()
        world.wait(1)
        self.assertEqual(((0, 0, 0), None), (world.left(), world.halt()))

    def test_too_many_halt_every_kind_with_or_without_a_restart_and_new_pods_come_and_go(self):
        for restarts in (False, True):
            world = Crowd()
            world.lose()
            if restarts:
                world.restart()
            world.wait(1)
            world.start(*(f"new{number}" for number in range(20)))
            world.kube.delete_pod("new0")
            world.wait(11)
            self.assertEqual((12, 1, 1), world.left())
            self.assertRegex(world.halt(), "12 of 12 Pods .* k8s-neutron gc")
            self.assertEqual((None, True), (world.port("new0"), bool(world.port("new1"))))

    def test_a_halt_outlasts_its_controller_although_new_pods_have_made_the_share_small(self):
        world = Crowd()
        world.lose()
        world.wait(1)
        world.start(*(f"new{number}" for number in range(20)))
        world.restart()
        world.wait(2)
        self.assertEqual((12, 1, 1), world.left())
        self.assertIn("An earlier controller", world.halt())

    def test_nothing_goes_while_a_list_that_would_halt_it_is_yet_to_come(self):
        world = Crowd()
        world.lose()
        pods = world.controller.context.informers.pop(0)
        pods.last_error = "It does not answer."
        world.wait(1)
        world.controller.context.informers.append(pods)
        world.wait(1)
        self.assertEqual((12, 1, 1), world.left())

    def test_nothing_is_collected_while_an_earlier_leaders_halt_cannot_be_read(self):
        def refuse(method, path, query):
            if path.endswith("k8s-neutron-gc"):
                raise KubeError(403, "forbidden")

        world = Crowd()
        world.kube.before_request = refuse
        world.lose(NAMES[:2])
        world.run(60)
        self.assertEqual(12, world.left()[0])
        world.kube.before_request = lambda *_: None
        world.wait(1)
        self.assertEqual(10, world.left()[0])

    def test_gc_shows_the_ports_while_octavia_is_down(self):
        world = Crowd()
        world.lose()
        world.octavia.before_request = down
        self.assertEqual(12, sum(each.kind == "port" for each in world.unneeded_resources()))

    def test_a_held_port_that_its_node_has_unplugged_goes_ten_minutes_later(self):
        world = Crowd()
        world.lose()
        world.wait(11)
        world.port("p5")["status"] = "DOWN"
        world.wait(9)
        self.assertEqual((12, 1, 1), world.left())
        world.wait(2)
        self.assertEqual((11, 1, 1), world.left())

    def test_objects_that_come_back_have_all_that_they_had(self):
        world = Crowd()
        objects, writes = dict(world.kube.objects), world.octavia_writes()
        ports = [world.port(name)["id"] for name in NAMES]
        world.lose()
        world.wait(1)
        for path in objects.keys() - world.kube.objects.keys():
            world.kube.put(path, objects[path])
        world.wait(2)
        self.assertEqual(ports, [world.port(name)["id"] for name in NAMES])
        self.assertEqual(writes, world.octavia_writes())
        self.assertEqual(0, world.controller.context.gc.held_count)
        self.assertEqual(set(), gc_map.read(world.kube).held)

    def test_the_option_turns_the_halt_off(self):
        world = Crowd()
        world.lose()
        world.gc_max_percent = 100
        world.restart()
        world.wait(1)
        self.assertEqual((0, 0, 0), world.left())

    def test_nothing_goes_once_the_api_server_is_another_clusters(self):
        world = Crowd()
        world.lose(NAMES[:2])
        world.kube.add("namespaces", "kube-system")
        world.run(60)
        self.assertEqual((12, 1, 1), world.left())
        self.assertRaisesRegex(Fatal, "now that of the cluster", world.controller.resync)

    def test_gc_shows_every_kind_writes_nothing_and_its_consent_lifts_the_halt_for_just_those(self):
        world = Crowd()
        world.ahead = USUAL
        world.restart()
        for kind, name in (("namespaces", "own"), ("nodes", "n3")):
            world.kube.add(kind, name)
        world.add_pod("roamer", node="n3")
        world.put_policy("guard", **admitting("p1", "p2"))
        world.run(LONG)
        vip = {"network_id": world.network, "name": f"ovn-lb-vip-{uuid.uuid4()}"}
        world.cloud.add("port", **vip)
        self.assertEqual(
            ["its load balancer is gone"], [e.cause for e in world.unneeded_resources()]
        )

        world.delete_policy("guard")
        world.delete_namespace("own")
        world.kube.delete("/api/v1/nodes/n3")
        world.lose([*NAMES, "roamer"])
        writes = world.kube.writes, world.cloud_writes(), world.octavia_writes()
        shown = world.unneeded_resources()
        self.assertEqual(writes, (world.kube.writes, world.cloud_writes(), world.octavia_writes()))
        kinds = "port network loadbalancer floatingip security_group address_group".split()
        self.assertEqual(set(kinds), {each.kind for each in shown})

        world.restart()
        spared = world.port("p3")
        owners = {each.owner for each in shown if each.id != spared["id"]}
        gc_map.write(world.kube, gc_map.CONSENTED, owners)
        world.wait(4)
        left = still_there(shown, world.cloud.client, world.octavia.client, world.barbican)
        self.assertEqual([spared["id"]], [each.id for each in left if each.kind == "port"])
        gc_map.write(world.kube, gc_map.CONSENTED, {each.owner for each in shown})
        world.wait(1)
        self.assertEqual(
            [], still_there(shown, world.cloud.client, world.octavia.client, world.barbican)
        )

    def test_two_clusters_with_equal_names_in_one_project_leave_each_other_alone(self):
        def everything():
            kinds = "port network subnet floatingip security_group address_group".split()
            found = (
                *(e for kind in kinds for e in first.cloud.all(kind)),
                *first.octavia.balancers,
            )
            return {each["id"]: str(each) for each in found}

        first, second = Crowd(), PolicyWorld()
        first.put_policy("guard", **admitting("p1", "p2"))
        first.wait(1)
        before = everything()
        second.kube = FakeKube()
        second.kube.add("namespaces", "kube-system")
        second.cloud, second.octavia, second.clock = first.cloud, first.octavia, first.clock
        second.restart()
        second.kube.add("namespaces", "own")
        second.start("p1", "p2")
        second.put_policy("guard", **admitting("p1", "p2"))
        second.add_service(addresses=["10.96.0.6"], type="LoadBalancer")
        for world in (second, first, second):
            world.wait(1)
            self.assertEqual([], Crowd.unneeded_resources(world))
        self.assertEqual(2, len(first.octavia.balancers))
        for path in [each for each in second.kube.objects if not each.endswith("/kube-system")]:
            second.kube.delete(path)
        second.restart()
        for world in (second, first):
            world.wait(2)
        now = everything()
        self.assertEqual(before, {key: now.get(key) for key in before})
        self.assertEqual(1, len(first.octavia.balancers))
