import itertools
import unittest

from k8s_neutron.runtime import backoff
from k8s_neutron.runtime.controller import Controller
from k8s_neutron.runtime.outcome import Problem, Requeue
from k8s_neutron.runtime.queue import WorkQueue
from tests.fakes.clock import Clock


def reconcile_times(handle, keys, seconds):
    clock, times = Clock(), {key: [] for key in keys}
    queue, end = WorkQueue(clock), clock.now + seconds
    controller = Controller("test", queue, lambda key: times[key].append(clock.now) or handle(key))
    for key in keys:
        queue.add(key)
    while clock.now < end:
        while key := queue.poll():
            controller.process(key)
        clock.now += 0.05
    return times


def gaps(times):
    return [after - before for before, after in itertools.pairwise(times)]


class ControllerTest(unittest.TestCase):
    def test_a_failing_key_backs_off_to_a_cap_and_holds_up_no_other(self):
        for error in (Problem("Bad", "explained"), KeyError("a bug")):

            def handle(key, error=error):
                if key == "bad":
                    raise error

            times = reconcile_times(handle, ["bad", "good"], 120)
            self.assertEqual(times["bad"][:1], times["good"])
            self.assertLess(gaps(times["bad"])[0], 0.35)
            self.assertTrue(all(11 < gap < 15.1 for gap in gaps(times["bad"])[6:]))

    def test_a_waiting_key_is_looked_at_within_the_time_that_it_asks_for(self):
        waits = gaps(reconcile_times(lambda key: Requeue("pending", within=2), ["key"], 60)["key"])
        self.assertLess(waits[0], 0.3)
        self.assertAlmostEqual(2, max(waits), delta=0.1)

    def test_years_of_failure_do_not_overflow(self):
        self.assertLessEqual(backoff.after_failure(10**7), 15)
        self.assertEqual(5, backoff.between_polls(10**7, 5))
