import unittest

from k8s_neutron.runtime.starting_pods import StartingPods
from tests.fakes.clock import Clock


class StartingPodsTest(unittest.TestCase):
    def setUp(self):
        self.clock = Clock()
        self.starting_pods = StartingPods(self.clock)

    def seconds_deferred(self, each_second):
        for second in range(200):
            each_second()
            if not self.starting_pods.defer():
                return second
            self.clock.now += 1
        return None

    def test_a_stuck_pod_holds_chores_back_briefly(self):
        self.starting_pods.note("a")
        self.assertEqual(5, self.seconds_deferred(lambda: None))

    def test_a_burst_gets_longer(self):
        for number in range(30):
            self.starting_pods.note(str(number))
        self.assertEqual(12, self.seconds_deferred(lambda: None))

    def test_gaps_that_no_chore_sees_do_not_prolong_the_wait_and_a_later_rush_counts_anew(self):
        def another_pod():
            self.starting_pods.end("a")
            self.starting_pods.note("a")

        for _ in range(2):
            self.assertEqual(30, self.seconds_deferred(another_pod))
            self.clock.now += 60

    def test_a_network_that_pods_wait_for_holds_chores_back_longer(self):
        with self.starting_pods.awaiting_network():
            self.assertEqual(120, self.seconds_deferred(lambda: None))
        self.assertEqual(0, self.seconds_deferred(lambda: None))
