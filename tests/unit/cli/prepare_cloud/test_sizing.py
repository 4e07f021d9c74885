"""The formulas, against what the real controller creates."""

import unittest
from dataclasses import replace
from ipaddress import ip_network

from hypothesis import given
from hypothesis import strategies as st

from k8s_neutron.cli.prepare_cloud import sizing
from k8s_neutron.cli.prepare_cloud.sizing import ClusterSize
from k8s_neutron.policy.limits import Limits
from tests.unit.harness import Harness
from tests.unit.harness.nodes import report_node
from tests.unit.harness.pods import add_labelled_pod, pod_addresses, report_address
from tests.unit.harness.policies import policy_groups, put_policy
from tests.unit.harness.services import LONG, add_service

SIZE = ClusterSize(
    nodes=2,
    namespaces=1,
    pods=4,
    services=2,
    exposed_services=2,
    ingresses=0,
    policies=3,
    is_dual_stack=True,
)
POLICY = {
    "podSelector": {},
    "policyTypes": ["Ingress", "Egress"],
    "ingress": [{"from": [{"podSelector": {}}], "ports": [{"port": 80}, {"port": 81}]}],
    "egress": [{"ports": [{"port": 443}]}],
}
COUNTS = "nodes namespaces pods services exposed_services ingresses policies egress_ips".split()


def cluster_of(size):
    harness = Harness(
        services=True,
        port_pools=True,
        policies={"address_groups": size.has_address_groups},
        start=False,
    )
    ranges = ["10.96.0.0/16", "fd96::/112"]
    harness.topology_settings = replace(harness.topology_settings, service_ranges=ranges)
    harness.restart()
    for number in range(size.nodes):
        report_node(harness, f"n{number + 1}", [f"192.0.2.{number + 1}"])
    names = [f"pod{number}" for number in range(size.pods)]
    for number, name in enumerate(names):
        add_labelled_pod(harness, name, node=f"n{number % size.nodes + 1}")
    for number in range(size.policies):
        put_policy(harness, f"policy{number}", **POLICY)
    harness.run(LONG)
    for name in names:
        report_address(harness, name)
    for number in range(size.services):
        endpoints = [pod_addresses(harness, name)[0] for name in names[number :: size.services]]
        more = {"addresses": [f"10.96.0.{number + 5}"], "ports": [80, 81], "type": "LoadBalancer"}
        add_service(harness, f"web{number}", endpoints, **more)
    harness.wait(2)
    return harness


class SizingTest(unittest.TestCase):
    def test_a_policy_has_just_the_rules_that_are_counted(self):
        for size in (SIZE, replace(SIZE, has_address_groups=True)):
            groups = policy_groups(cluster_of(size))
            (group,) = (group for group in groups if group["name"].endswith("/policy0"))
            self.assertEqual(len(group["security_group_rules"]), sizing.rules_of_a_policy(size))

    def test_the_cluster_uses_no_more_than_it_is_said_to_need(self):
        harness = cluster_of(SIZE)
        for kind, need in sizing.neutron_needs(SIZE, "ovn").items():
            self.assertIn(len(harness.cloud.all(kind)), range(1, need + 1), kind)
        needs, store = sizing.octavia_needs(SIZE), harness.octavia.store
        # Kubernetes' own two Services are not in this cluster.
        self.assertEqual(len(store["loadbalancers"]) + 2, needs["load_balancer"])
        self.assertEqual(len(store["listeners"]) + 2 * 2, needs["listener"])
        self.assertEqual(len(store["pools"]) + 2 * 2, needs["pool"])

    def test_a_single_namespace_fits_into_its_share(self):
        quotas = sizing.with_room(sizing.neutron_needs(replace(SIZE, policies=40), "ovn"))
        share = Limits.share_of(quotas["security_group"], quotas["security_group_rule"], 50)
        self.assertGreaterEqual(share.groups, 40 + SIZE.exposed_services)
        self.assertGreaterEqual(share.rules, 40 * sizing.rules_of_a_policy(SIZE))

    def test_an_ipv4_cluster_pays_for_no_ipv6(self):
        rest = ip_network("0.0.0.0/0").address_exclude(ip_network("10.96.0.0/16"))
        size = replace(SIZE, is_dual_stack=False)
        self.assertEqual(2 * size.pods + len(list(rest)), sizing.rules_of_a_policy(size))

    @given(st.fixed_dictionaries(dict.fromkeys(COUNTS, st.integers(1, 10**6))))
    def test_each_quota_leaves_the_alert_silent_and_fits_the_api(self, counts):
        size = replace(SIZE, **counts)
        needs = sizing.neutron_needs(size, "amphora") | sizing.octavia_needs(size)
        for resource, limit in sizing.with_room(needs).items():
            self.assertLessEqual(limit, 2_000_000_000)
            self.assertTrue(needs[resource] < 0.8 * limit or limit == 2_000_000_000, resource)
