import unittest
from dataclasses import replace

from k8s_neutron.kube import service_ranges
from k8s_neutron.kube.client import KubeError
from tests.unit.harness import Harness


class ServiceRangesTest(unittest.TestCase):
    def setUp(self):
        self.harness = Harness(routed=True, start=False)
        self.kube = self.harness.kube
        self.kube.service_ranges = {"IPv4": "10.96.0.0/12"}
        self.missing, self.dry_runs = ["/v1/servicecidrs", "/v1beta1/servicecidrs"], 0
        self.kube.before_request = self.answer

    def answer(self, method, path, query):
        self.dry_runs += "dryRun" in path
        if path.endswith(tuple(self.missing)):
            raise KubeError(404, "no such kind")

    def test_an_older_kubernetes_names_each_family_in_a_refusal(self):
        self.assertEqual(["10.96.0.0/12"], service_ranges.read(self.kube))
        self.kube.service_ranges["IPv6"] = "fd00:96::/112"
        self.assertEqual(["10.96.0.0/12", "fd00:96::/112"], service_ranges.read(self.kube))

    def test_service_cidrs_win_also_as_a_beta(self):
        body = {"metadata": {"name": "a"}, "spec": {"cidrs": ["10.0.0.0/24"]}}
        self.kube.put("/apis/networking.k8s.io/v1beta1/servicecidrs/a", body)
        self.missing.pop()
        self.assertEqual(["10.0.0.0/24"], service_ranges.read(self.kube, ["10.96.0.0/12"]))

    def test_without_the_right_to_ask_the_range_is_unknown(self):
        self.missing.append("dryRun=All")
        self.assertEqual([], service_ranges.read(self.kube))

    def test_the_controller_asks_only_at_its_start(self):
        harness = self.harness
        harness.topology_settings = replace(harness.topology_settings, service_ranges=())
        harness.restart()
        harness.wait(2)
        self.assertEqual(("10.96.0.0/12",), harness.context.topology.latest.service_ranges)
        self.assertEqual(2, self.dry_runs)
