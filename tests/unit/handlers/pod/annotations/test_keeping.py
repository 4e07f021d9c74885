import unittest

from tests.fakes.trunks import vlans_of
from tests.unit.handlers.faults import each_write_fails
from tests.unit.handlers.network_policy.world import INGRESS, admitting
from tests.unit.handlers.pod.annotations.world import (
    FLOATING,
    GROUPS,
    INWARDS,
    IP,
    KEEP,
    KEEP_SECONDS,
    WishWorld,
)

EVERYTHING = {FLOATING: "auto", GROUPS: "label", INWARDS: "1M"}


def identity(world):
    return [world.interface("db-0")[each] for each in ("port", "mac", "addresses")]


class KeepingTest(unittest.TestCase):
    def setUp(self):
        self.world = WishWorld()

    def start(self, *where, **more):
        self.world.add_replica(*where, **more)
        self.world.run(10)
        self.world.report_address("db-0")
        return identity(self.world)

    def replace(self, *where, **more):
        self.world.kube.delete_pod("db-0")
        return self.start(*where, **more)

    def test_a_port_is_closed_before_it_moves_and_opened_only_on_its_new_node(self):
        world, states = self.world, []
        before, port = self.start(), world.port("db-0")
        world.cloud.after_request = lambda *_: states.append(
            (port["binding:host_id"], port["admin_state_up"])
        )
        self.assertEqual(before, self.replace("n2"))
        expected = [("n1", False), ("n2", False), ("n2", True)]
        self.assertEqual(expected, [e for e in dict.fromkeys(states) if e != ("n1", True)])

    def test_it_waits_for_as_long_as_its_set_wants_it_and_then_for_the_set_time(self):
        world = self.world
        self.start(annotations=EVERYTHING)
        world.kube.delete_pod("db-0")
        for _ in range(3):
            world.wait(minutes=1)
            world.clock.now += KEEP_SECONDS
        self.assertEqual(([], 2), (world.port("db-0")["security_groups"], len(world.leavings())))
        self.start(annotations=EVERYTHING)
        world.scale_down()
        world.wait(minutes=KEEP_SECONDS // 60 - 1)
        self.assertEqual(2, len(world.leavings()))
        world.wait(minutes=2)
        self.assertEqual([], world.leavings())

    def test_the_next_pod_gets_its_own_groups(self):
        world = self.world
        before = self.start(annotations={GROUPS: "open"})
        world.put_policy("p", **admitting("db-0", "nobody"))
        self.assertEqual(before, self.replace("n2"))
        self.assertFalse(world.passes("db-0", INGRESS, "10.0.0.99"))

    def test_another_address_or_the_end_of_the_wish_frees_it(self):
        world = self.world
        self.start()
        self.assertEqual(["10.0.9.9/16"], self.replace(annotations={IP: "10.0.9.9"})[2])
        self.assertEqual(1, len(world.leavings()))
        world.edit("db-0", {KEEP: "false"})
        world.kube.delete_pod("db-0")
        world.run(10)
        self.assertEqual([], world.leavings())

    def test_it_goes_at_once_with_its_namespace(self):
        world = self.world
        world.annotate("default", None)
        self.start()
        network = world.port("db-0")["network_id"]
        world.kube.delete_pod("db-0")
        world.run(10)
        world.delete_namespace("default")
        world.wait(minutes=2)
        self.assertEqual(([], []), (world.leavings(), world.cloud.all("network", id=network)))

    def test_it_moves_between_a_hypervisor_and_a_vm(self):
        world = self.world
        trunk = world.cloud.add_trunk("10.20.0.12", world.add_workers())
        world.kube.make_nested("n2", "10.20.0.12")
        world.restart()
        before = self.start("n1")
        self.assertEqual((before, True), (self.replace("n2"), before[0] in vlans_of(trunk)))
        self.assertEqual((before, False), (self.replace("n1"), before[0] in vlans_of(trunk)))
        self.assertEqual("n1", world.port("db-0")["binding:host_id"])

    def test_any_write_may_lose_its_reply_or_be_the_last(self):
        def is_whole(world, node):
            port = world.port("db-0")
            state = port["binding:host_id"], port["admin_state_up"], world.cloud.limits_of(port)
            self.assertEqual((node, True, {"ingress": 1000}), state)
            self.assertEqual({"pods", "label", "public"}, world.group_names("db-0"))
            self.assertEqual(3, len(world.leavings()))
            world.report_address("db-0")
            return identity(world), world.floating("db-0")

        def create(world):
            world.add_replica("n1", EVERYTHING)
            return lambda: is_whole(world, "n1")

        def move(world):
            before = is_whole(world, "n1")
            world.kube.delete_pod("db-0")
            world.add_replica("n2", EVERYTHING)
            return lambda: self.assertEqual(before, is_whole(world, "n2"))

        def scale_down(world):
            world.scale_down()
            return lambda: self.assertFalse(world.port("db-0")["admin_state_up"])

        def expire(world):
            world.clock.now += KEEP_SECONDS
            return lambda: None

        def end(world):
            world.clock.now += KEEP_SECONDS  # A crash may have come before the time was stored.
            return lambda: self.assertEqual([], world.leavings())

        each_write_fails(self, WishWorld, [create, move, scale_down, expire, end])
