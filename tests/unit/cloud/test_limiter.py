import threading
import unittest
from concurrent.futures import ThreadPoolExecutor

from k8s_neutron.cloud.limiter import ConcurrencyWindow, Limiter, RequestSample
from k8s_neutron.runtime.outcome import Outage


class WindowTest(unittest.TestCase):
    def setUp(self):
        self.window, self.now = ConcurrencyWindow(16), 0

    def round(self, status=200, seconds=0.3, kind="POST", **more):
        """As many requests as may be under way together. Returns the size after them."""
        began, self.now = self.now + 0.01, self.now + 0.01 + seconds
        for _ in range(self.window.size):
            self.window.learn(RequestSample(kind, began, status, **more), self.now)
        return self.window.size

    def test_overload_halves_it_once_a_round_and_good_answers_bring_it_back(self):
        self.assertEqual(
            [8, 4, 2, 1, 1], [self.round(status) for status in (429, 503, 429, 503, 503)]
        )
        sizes = [self.round() for _ in range(25)]
        self.assertEqual((sorted(sizes), 2, 16), (sizes, sizes[0], sizes[-1]))

    def test_slowness_is_judged_by_kind_and_never_leaves_just_one(self):
        self.round()
        self.assertEqual(16, self.round(seconds=5, kind="router"))
        self.assertEqual([8, 4, 3, 3], [self.round(seconds=5) for _ in range(4)])

    def test_a_refusal_is_no_overload(self):
        self.assertEqual([16, 16], [self.round(404), self.round(409)])

    def test_a_pause_is_granted_up_to_a_limit(self):
        for asked, granted in ((2, 2), (86400, 30)):
            self.round(429, retry_after=asked)
            self.assertEqual(self.now + granted, self.window.paused_until)


class LimiterTest(unittest.TestCase):
    def test_just_as_many_as_allowed_are_under_way(self):
        limiter, together, inside, most = Limiter(3, 60), threading.Barrier(3), [], []

        def request(number):
            with limiter.turn(str(number)) as exchange:
                inside.append(number)
                together.wait(60)
                most.append(len(inside))
                together.wait(60)
                inside.remove(number)
                exchange.status = 200

        with ThreadPoolExecutor(12) as threads:
            list(threads.map(request, range(12)))
        self.assertEqual({3}, set(most))

    def test_one_that_gets_no_turn_is_an_outage_and_blocks_no_other(self):
        limiter = Limiter(1, 0)
        with limiter.turn("a"), self.assertRaisesRegex(Outage, "overloaded"), limiter.turn("b"):
            pass
        with limiter.turn("c") as exchange:
            exchange.status, exchange.retry_after = 429, 30
        with self.assertRaisesRegex(Outage, "overloaded"), limiter.turn("d"):
            pass
