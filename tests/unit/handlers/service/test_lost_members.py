"""OVN's provider can call a member ACTIVE that gets no packet."""

import unittest

from tests.unit.handlers.service.world import LONG, ServiceWorld, down

BOTH = {"10.0.0.7", "10.0.0.8"}


class LostMemberTest(unittest.TestCase):
    def serve(self, **settings):
        self.world = world = ServiceWorld(**settings)
        world.add_service(endpoints=sorted(BOTH))
        world.run(10)
        return world

    def sweep_after(self, seconds):
        """Return the number of writes to Octavia that the sweep causes."""
        before = len(self.world.octavia_writes())
        self.world.clock.now += seconds
        self.world.resync()
        self.world.run(6)
        return len(self.world.octavia_writes()) - before

    def test_one_that_is_lost_in_a_create_or_a_change_comes_back_at_the_next_sweep(self):
        world = self.serve()
        world.octavia.lose_member("10.0.0.7")
        self.assertEqual({"10.0.0.8"}, world.members())
        self.assertEqual((1, BOTH), (self.sweep_after(0), world.members()))

        world.set_endpoints("web", ["10.0.0.9"])
        world.run(10)
        world.octavia.lose_member("10.0.0.9")
        self.assertEqual((1, {"10.0.0.9"}), (self.sweep_after(0), world.members()))
        self.assertEqual(
            (0, [], []), (self.sweep_after(0), world.reasons(), world.octavia.overlaps)
        )

    def test_the_removal_of_a_last_member_that_is_lost_does_not_leave_it_pending(self):
        world = self.serve()
        world.set_endpoints("web", ["10.0.0.9"])
        world.run(10)
        world.octavia.lose_member("10.0.0.9")
        for endpoints in ([], ["10.0.0.7"]):
            world.set_endpoints("web", endpoints)
            world.run(10)
        self.assertEqual({"10.0.0.7"}, world.members())

    def test_an_outage_only_delays_that(self):
        world = self.serve()
        world.octavia.lose_member("10.0.0.7")
        world.octavia.before_request = lambda method, path: method == "PUT" and down()
        self.sweep_after(0)
        world.octavia.before_request = lambda *_: None
        world.run(LONG)
        self.assertEqual(BOTH, world.members())

    def test_one_that_is_lost_at_rest_comes_back_at_its_turn_and_a_restart_writes_nothing(self):
        world = self.serve()
        world.restart()
        world.run(5)
        world.octavia.lose_member("10.0.0.7")
        self.assertEqual([0, 0], [self.sweep_after(0), self.sweep_after(500)])
        self.assertEqual((1, BOTH), (self.sweep_after(100), world.members()))
        self.assertEqual(0, self.sweep_after(500))

    def test_a_sweep_gives_a_turn_to_one_load_balancer_and_none_is_left_out(self):
        world = self.serve()
        for number in (6, 7):
            world.add_service(f"s{number}", addresses=[f"10.96.0.{number}"])
        world.run(10)
        self.sweep_after(0)
        world.octavia.lose_member("10.0.0.7")
        self.assertEqual([1, 1, 1, 0], [self.sweep_after(each) for each in (600, 0, 0, 0)])
        for number in (5, 6, 7):
            self.assertIn("10.0.0.7", world.members(f"10.96.0.{number}"))

    def test_neither_a_removal_nor_amphora_needs_a_second_batch(self):
        world = self.serve()
        self.sweep_after(0)
        world.set_endpoints("web", ["10.0.0.7"])
        world.run(10)
        self.assertEqual(0, self.sweep_after(0))
        self.serve(provider="amphora")
        self.assertEqual([0, 0], [self.sweep_after(0), self.sweep_after(3600)])
