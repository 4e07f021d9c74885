"""Shares, policies and warm ports use one reading of a project's quotas."""

import unittest

from k8s_neutron.cloud.session import CloudError
from k8s_neutron.config.shares import GROUPS, PORTS
from tests.unit.harness import Harness
from tests.unit.harness.pods import run_pods


def refuse_quotas(method, path):
    if path.startswith("quotas/"):
        raise CloudError(403, "PolicyNotAuthorized", "forbidden")


class QuotaReaderTest(unittest.TestCase):
    def setUp(self):
        self.harness = harness = Harness(policies=True, port_pools=True, start=False)
        harness.cloud.quotas |= {"port": 100, "security_group": 50}
        harness.restart()
        run_pods(harness, "web", seconds=8)

    def test_a_resync_reads_the_quotas_once(self):
        self.harness.clock.now += 60
        self.harness.cloud.requests.clear()
        self.harness.resync()
        self.assertEqual(1, sum("quotas/" in path for _, path in self.harness.cloud.requests))

    def test_a_refusal_leaves_the_last_reading_and_is_logged_once(self):
        self.harness.cloud.before_request = refuse_quotas
        with self.assertLogs("k8s_neutron.controller.quota_reader") as logs:
            self.harness.wait(minutes=2)
        reader = self.harness.context.shares.quotas
        limits = [reader.of_neutron(resource, "", 0).limit for resource in (PORTS, GROUPS)]
        self.assertEqual(([100, 50], 1), (limits, len(logs.output)))
