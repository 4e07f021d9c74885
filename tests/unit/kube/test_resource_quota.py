import unittest

from k8s_neutron.kube.resource_quota import read_load_balancer_quota, read_pod_limit
from tests.fakes.kube import FakeKube


class ResourceQuotaTest(unittest.TestCase):
    def setUp(self):
        self.kube = FakeKube()

    def add_quota(self, name, hard, **spec):
        quota = {"metadata": {"name": name}, "spec": {"hard": hard, **spec}}
        self.kube.put(f"/api/v1/namespaces/default/resourcequotas/{name}", quota)

    def limits(self):
        return read_pod_limit(self.kube, "default"), read_load_balancer_quota(self.kube, "default")

    def test_the_lowest_limit_counts(self):
        self.add_quota("cpu", {"cpu": "1"})
        self.assertEqual((None, None), self.limits())
        self.add_quota("large", {"pods": "1k", "services.loadbalancers": "5"})
        self.add_quota("small", {"services": "9", "count/services": "3"})
        self.assertEqual((1000, (3, "small")), self.limits())

    def test_zero_is_a_limit(self):
        self.add_quota("none", {"count/pods": "0", "services.loadbalancers": "0"})
        self.assertEqual((0, (0, "none")), self.limits())

    def test_a_quota_with_a_scope_is_no_limit(self):
        hard = {"pods": "1", "count/services": "1"}
        priority = {"scopeName": "PriorityClass", "operator": "Exists"}
        self.add_quota("scopes", hard, scopes=["BestEffort"])
        self.add_quota("selector", hard, scopeSelector={"matchExpressions": [priority]})
        self.assertEqual((None, None), self.limits())
        self.add_quota("empty-selector", hard, scopeSelector={"matchExpressions": []})
        self.assertEqual((1, (1, "empty-selector")), self.limits())
