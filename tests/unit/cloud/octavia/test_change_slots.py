"""OVN's provider leaves load balancers in PENDING_UPDATE if it has to change many at once."""

import unittest

from k8s_neutron.cloud.octavia.change_slots import ChangeSlots
from tests.unit.harness import Harness
from tests.unit.harness.services import add_service, delete_service, members_of, set_endpoints

VIPS = {f"s{number}": f"10.96.0.{number + 10}" for number in range(14)}


class ChangeSlotsTest(unittest.TestCase):
    def serve(self, **settings):
        self.harness = Harness(services=settings)
        for name, address in VIPS.items():
            add_service(self.harness, name, addresses=[address])
        return self.harness

    def most_at_work(self, seconds):
        counts = []
        for _ in range(seconds):
            self.harness.run(1)
            counts.append(self.harness.octavia.count_at_work())
        return max(counts)

    def members(self):
        return [members_of(self.harness, address) for address in VIPS.values()]

    def test_ovn_creates_resends_changes_and_deletes_four_at_a_time(self):
        harness = self.serve()
        self.assertEqual((4, [{"10.0.0.7"}] * 14), (self.most_at_work(18), self.members()))
        harness.app.resync()
        self.assertEqual(4, self.most_at_work(18))
        for name in VIPS:
            set_endpoints(harness, name, ["10.0.0.8"])
        self.assertEqual((4, [{"10.0.0.8"}] * 14), (self.most_at_work(18), self.members()))
        for name in VIPS:
            delete_service(harness, name)
        self.assertEqual((4, []), (self.most_at_work(18), harness.octavia.load_balancers))

    def test_amphora_takes_all_at_once(self):
        self.serve(provider="amphora")
        self.assertEqual(14, self.most_at_work(3))

    def test_a_change_of_endpoints_goes_before_new_load_balancers(self):
        harness = self.serve()
        harness.run(18)
        for number in range(40):
            add_service(harness, f"new{number}", addresses=[f"10.96.0.{number + 100}"])
        harness.run(2)
        set_endpoints(harness, "s0", ["10.0.0.8"])
        harness.run(7)
        self.assertEqual({"10.0.0.8"}, self.members()[0])
        self.assertLess(len(harness.octavia.load_balancers), 14 + 20)

    def test_a_long_line_asks_no_more_than_ten_times_a_second(self):
        slots = ChangeSlots(4, lambda owner: None, lambda: 0)
        owners = [str(number) for number in range(5004)]
        for owner in owners:
            slots.take(owner)
        waits = [slots.await_turn(owner).within for owner in owners[4:]]
        self.assertAlmostEqual(10, sum(1 / seconds for seconds in waits))

    def test_load_balancers_that_are_stuck_hold_the_others_back_only_briefly(self):
        harness = self.serve()
        harness.run(2)
        harness.octavia.frozen = {found["name"] for found in harness.octavia.load_balancers}
        harness.run(40)
        self.assertEqual((4, 4), (len(harness.octavia.frozen), harness.octavia.count_at_work()))
        self.assertEqual(14, len(harness.octavia.load_balancers))
