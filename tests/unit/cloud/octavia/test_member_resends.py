"""OVN's provider can call a member ACTIVE that gets no packet."""

import unittest

from tests.unit.harness import Harness
from tests.unit.harness.events import event_reasons
from tests.unit.harness.requests import octavia_outage, octavia_writes
from tests.unit.harness.services import LONG, add_service, members_of, set_endpoints

BOTH = {"10.0.0.7", "10.0.0.8"}


class LostMemberTest(unittest.TestCase):
    def serve(self, **settings):
        self.harness = harness = Harness(services=settings)
        add_service(harness, endpoints=sorted(BOTH))
        harness.run(10)
        return harness

    def resync_after(self, seconds):
        """Return the number of writes to Octavia that the resync causes."""
        before = len(octavia_writes(self.harness))
        self.harness.clock.now += seconds
        self.harness.resync()
        self.harness.run(6)
        return len(octavia_writes(self.harness)) - before

    def test_one_that_is_lost_in_a_create_or_a_change_comes_back_at_the_next_resync(self):
        harness = self.serve()
        harness.octavia.lose_member("10.0.0.7")
        self.assertEqual({"10.0.0.8"}, members_of(harness))
        self.assertEqual((1, BOTH), (self.resync_after(0), members_of(harness)))

        set_endpoints(harness, "web", ["10.0.0.9"])
        harness.run(10)
        harness.octavia.lose_member("10.0.0.9")
        self.assertEqual((1, {"10.0.0.9"}), (self.resync_after(0), members_of(harness)))
        self.assertEqual(
            (0, [], []), (self.resync_after(0), event_reasons(harness), harness.octavia.overlaps)
        )

    def test_the_removal_of_a_last_member_that_is_lost_does_not_leave_it_pending(self):
        harness = self.serve()
        set_endpoints(harness, "web", ["10.0.0.9"])
        harness.run(10)
        harness.octavia.lose_member("10.0.0.9")
        for endpoints in ([], ["10.0.0.7"]):
            set_endpoints(harness, "web", endpoints)
            harness.run(10)
        self.assertEqual({"10.0.0.7"}, members_of(harness))

    def test_an_outage_only_delays_that(self):
        harness = self.serve()
        harness.octavia.lose_member("10.0.0.7")
        harness.octavia.before_request = lambda method, path: method == "PUT" and octavia_outage()
        self.resync_after(0)
        harness.octavia.before_request = lambda *_: None
        harness.run(LONG)
        self.assertEqual(BOTH, members_of(harness))

    def test_one_that_is_lost_at_rest_comes_back_at_its_turn_and_a_restart_writes_nothing(self):
        harness = self.serve()
        harness.restart()
        harness.run(5)
        harness.octavia.lose_member("10.0.0.7")
        self.assertEqual([0, 0], [self.resync_after(0), self.resync_after(500)])
        self.assertEqual((1, BOTH), (self.resync_after(100), members_of(harness)))
        self.assertEqual(0, self.resync_after(500))

    def test_a_resync_gives_a_turn_to_one_load_balancer_and_none_is_left_out(self):
        harness = self.serve()
        for number in (6, 7):
            add_service(harness, f"s{number}", addresses=[f"10.96.0.{number}"])
        harness.run(10)
        self.resync_after(0)
        harness.octavia.lose_member("10.0.0.7")
        self.assertEqual([1, 1, 1, 0], [self.resync_after(seconds) for seconds in (600, 0, 0, 0)])
        for number in (5, 6, 7):
            self.assertIn("10.0.0.7", members_of(harness, f"10.96.0.{number}"))

    def test_neither_a_removal_nor_amphora_needs_a_second_batch(self):
        harness = self.serve()
        self.resync_after(0)
        set_endpoints(harness, "web", ["10.0.0.7"])
        harness.run(10)
        self.assertEqual(0, self.resync_after(0))
        self.serve(provider="amphora")
        self.assertEqual([0, 0], [self.resync_after(0), self.resync_after(3600)])
