import unittest

from prometheus_client import REGISTRY

from k8s_neutron.runtime.outcome import Outage
from tests.unit.harness import Harness
from tests.unit.harness.services import LONG, add_service


def reported(api, resource):
    labels = {"api": api, "resource": resource}
    names = "k8s_neutron_quota_used", "k8s_neutron_quota_limit"
    return tuple(REGISTRY.get_sample_value(name, labels) for name in names)


class QuotaMetricsTest(unittest.TestCase):
    def setUp(self):
        self.harness = Harness(services=True)
        self.cloud, self.octavia = self.harness.cloud, self.harness.octavia
        self.read = self.harness.app.quota_metrics.read

    def test_each_quota_has_a_series_while_it_has_a_limit(self):
        add_service(self.harness, endpoints=["10.0.0.7", "10.0.0.8", "10.0.0.9"])
        self.harness.run(LONG)
        self.cloud.quotas["port"] = 50
        self.octavia.quotas |= {"load_balancer": 4, "member": 9}
        self.read()
        self.assertEqual((len(self.cloud.ports), 50), reported("neutron", "port"))
        self.assertEqual((1, 4), reported("octavia", "loadbalancer"))
        self.assertEqual((3, 9), reported("octavia", "member"))
        self.assertEqual((None, None), reported("octavia", "pool"))
        self.cloud.quotas["port"] = self.octavia.quotas["member"] = -1
        self.read()
        self.assertEqual((None,) * 4, reported("neutron", "port") + reported("octavia", "member"))

    def test_without_limits_in_octavia_it_costs_one_request_to_each_api(self):
        self.cloud.requests.clear()
        self.octavia.requests.clear()
        self.read()
        self.assertEqual((1, 1), (len(self.cloud.requests), len(self.octavia.requests)))

    def test_an_outage_keeps_the_last_values_and_spares_the_other_api(self):
        def down(method, path):
            raise Outage("NeutronUnavailable", "Neutron is down.")

        self.cloud.quotas["network"] = 70
        self.read()
        self.cloud.before_request, self.octavia.quotas["listener"] = down, 5
        self.assertRaises(Outage, self.read)
        self.assertEqual(70, reported("neutron", "network")[1])
        self.assertEqual((0, 5), reported("octavia", "listener"))
