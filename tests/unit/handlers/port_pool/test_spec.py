import random
import unittest

from k8s_neutron.cloud.neutron.client import Quota
from k8s_neutron.config.port_pool import PortPoolSettings
from k8s_neutron.handlers.port_pool.spec import (
    BURST_SECONDS,
    PoolDemand,
    PoolSizeRequest,
    project_limit,
    share_out,
)


class DemandTest(unittest.TestCase):
    def test_the_largest_burst_is_what_counting_every_window_gives(self):
        for seed in range(100):
            chance, demand, times, now = random.Random(seed), PoolDemand(), [], 0
            for number in range(40):
                now += chance.choice((0, 1, 5, 29, 30, 31, 200))
                times.append(now)
                for _ in range(chance.randint(1, 2)):  # A pod that asks again is still one pod.
                    demand.note_pod(str(number), now)
                now += chance.choice((0, 0, 100))
                ends = (end for end in times if end > now - 120)
                counts = (
                    sum(end - BURST_SECONDS < moment <= end for moment in times) for end in ends
                )
                self.assertEqual(max(counts, default=0), demand.largest_burst(now - 120), seed)


class ShareOutTest(unittest.TestCase):
    def test_shares_keep_every_limit_waste_no_quota_and_are_fair(self):
        for seed in range(300):
            chance = random.Random(seed)
            requests = [
                PoolSizeRequest(
                    pool=str(number),
                    size=chance.randint(0, 9),
                    scopes=("all", chance.choice("ab"), chance.choice("xy")),
                    held=chance.randint(0, 5),
                    is_idle=chance.random() < 0.3,
                )
                for number in range(chance.randint(1, 8))
            ]
            limits = {"all": chance.randint(0, 30), "a": chance.randint(-2, 12), "x": 10}
            with self.subTest(seed):
                self.check(requests, limits, share_out(requests, limits))

    def check(self, requests, limits, shares):
        used = {
            name: sum(shares[request.pool] for request in requests if name in request.scopes)
            for name in limits
        }
        for name, limit in limits.items():
            self.assertLessEqual(used[name], max(limit, 0))
        full = {name for name, limit in limits.items() if used[name] >= limit}
        for request in requests:
            self.assertLessEqual(shares[request.pool], request.size)
            if shares[request.pool] < request.size:
                self.assertTrue(full.intersection(request.scopes))
                for other in (other for other in requests if other.scopes == request.scopes):
                    if other.is_idle == request.is_idle:
                        self.assertLessEqual(shares[other.pool], shares[request.pool] + 1)
                    elif other.is_idle:
                        self.assertEqual(0, shares[other.pool])

    def test_the_last_port_stays_where_it_is(self):
        requests = [
            PoolSizeRequest("new", 3, ("all",), last_used=9),
            PoolSizeRequest("old", 3, ("all",), held=1),
        ]
        self.assertEqual({"old": 1, "new": 0}, share_out(requests, {"all": 1}))


class ClusterLimitTest(unittest.TestCase):
    def test_it_follows_the_nodes_and_leaves_quota_free(self):
        for expected, total, nodes, quota in (
            (100, None, 2, None),
            (2000, None, 200, None),
            (2000, None, 200, Quota(5000, 10000)),
            (500, None, 200, Quota(7000, 10000)),  # More would set off the quota's alert.
            (100, None, 200, Quota(8000, 10000)),
            (50, None, 200, Quota(8950, 10000)),
            (1000, 3000, 200, Quota(8000, 10000)),
            (0, 0, 200, None),
        ):
            self.assertEqual(expected, project_limit(PortPoolSettings(total=total), nodes, quota))
