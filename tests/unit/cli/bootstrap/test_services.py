import unittest
from dataclasses import replace
from ipaddress import ip_address, ip_network

from hypothesis import given
from hypothesis import strategies as st

from k8s_neutron.cli.bootstrap.plan import BootstrapFlags
from k8s_neutron.cli.bootstrap.ranges import ServiceSubnet
from k8s_neutron.config.services import ServiceSettings
from k8s_neutron.runtime.outcome import Outage
from tests.unit.cli.bootstrap.test_bootstrap import FACTS, POOLS, cloud_with_a_way_out, run

RANGES = st.builds(
    lambda start, length: ip_network((0x0A600000 + start, length), strict=False),
    st.integers(0, 1023),
    st.integers(24, 29),
)


def admitted(cloud):
    (group,) = cloud.all("security_group", name="k8s-neutron-pods")
    return [rule["remote_ip_prefix"] for rule in group["security_group_rules"]]


class ServiceSubnetTest(unittest.TestCase):
    @given(st.lists(RANGES, min_size=1, max_size=3))
    def test_it_holds_every_cluster_ip_and_neutron_can_take_none(self, ranges):
        subnet = ServiceSubnet.around(ranges)
        (pool,) = subnet.fields["allocation_pools"]
        first, last, gateway = map(ip_address, (*pool.values(), subnet.fields["gateway_ip"]))
        neutrons = {gateway, *map(ip_address, range(int(first), int(last) + 1))}
        kubernetes = {address for cidr in ranges for address in cidr.hosts()}
        self.assertTrue(first <= last < gateway)
        self.assertEqual(set(), neutrons & kubernetes)
        self.assertLessEqual(neutrons | kubernetes, set(subnet.range.hosts()))


class BootstrapServicesTest(unittest.TestCase):
    def setUp(self):
        self.cloud = cloud_with_a_way_out()

    def test_it_prints_all_that_services_need_and_the_pods_admit_their_subnet(self):
        with self.assertNoLogs("k8s_neutron", "WARNING"):
            printed = run(self.cloud, POOLS)
        (public,) = self.cloud.all("network", name="public")
        for line in (
            "# 10.96.0.0/15",
            f"external_svc_net = {public['id']}",
            "endpoints_driver_octavia_provider = ovn",
        ):
            self.assertIn(line, printed.splitlines())
        self.assertIn("10.96.0.0/15", admitted(self.cloud))

    def test_it_takes_the_best_provider_that_the_cloud_has(self):
        self.assertIn(
            "provider = ovn", run(self.cloud, POOLS, providers=lambda: ["amphora", "ovn"])
        )
        with self.assertLogs("k8s_neutron", "WARNING") as logged:
            printed = run(self.cloud, POOLS, providers=lambda: ["f5", "amphorav2"])
        self.assertIn("provider = amphorav2", printed)
        self.assertIn("load_balancers_for = exposed", logged.output[0])

    def test_kubeadms_default_range_fits_beside_the_default_pool_and_nodes(self):
        facts = replace(FACTS, service_ranges=["10.96.0.0/12"])
        with self.assertNoLogs("k8s_neutron", "WARNING"):
            printed = run(self.cloud, BootstrapFlags(is_routed=True), facts=facts)
        self.assertIn("# 10.96.0.0/11", printed)
        self.assertEqual(
            {"10.244.0.0/16", "10.243.0.0/20", "10.96.0.0/11"}, {*admitted(self.cloud)}
        )

    def test_the_provider_in_force_is_never_changed(self):
        run(self.cloud, POOLS)
        in_force = ServiceSettings(subnets=["k8s-neutron-services"])
        self.assertIn("provider = amphora", run(self.cloud, POOLS, services=in_force))

    def test_what_stands_in_the_way_of_services_leaves_out_just_them(self):
        def down():
            raise Outage("OctaviaUnavailable", "Octavia is down.")

        for flags, more, words in (
            (POOLS, {"providers": lambda: ["f5"]}, "only: f5"),
            (POOLS, {"providers": down}, "Octavia is down"),
            (replace(POOLS, pools=[ip_network("10.97.0.0/16")]), {}, "overlaps 10.97.0.0/16"),
            (replace(POOLS, pools=[ip_network("fd01::/48")]), {}, "no Service range"),
            (POOLS, {"services": ServiceSettings(subnets=["gone"])}, "no subnet 'gone'"),
        ):
            cloud = cloud_with_a_way_out()
            with self.assertLogs("k8s_neutron", "WARNING") as logged:
                printed = run(cloud, flags, **more)
            self.assertIn(words, logged.output[0])
            self.assertEqual((True, False), ("pod_router" in printed, "service_" in printed))
            self.assertEqual([], cloud.all("network", name="k8s-neutron-services"))

    def test_neither_a_subnet_on_the_router_nor_a_quota_fails_the_run(self):
        def occupy(cloud):
            subnet = cloud.add("subnet", network_id=cloud.add("network")["id"], cidr="10.96.0.0/16")
            cloud.add_router_interface(cloud.add("router", name="r")["id"], subnet_id=subnet["id"])

        def limit(cloud):
            cloud.add("router", name="r")
            cloud.quotas["network"] = 3

        for obstruct, words in ((occupy, "overlaps 10.96.0.0/16"), (limit, "--networks N")):
            obstruct(cloud := cloud_with_a_way_out())
            with self.assertLogs("k8s_neutron", "WARNING") as logged:
                self.assertNotIn("service_", run(cloud, replace(POOLS, router="r")))
            self.assertIn(words, logged.output[-1])

    def test_the_operators_own_subnet_is_admitted_checked_and_left_alone(self):
        network = self.cloud.add("network", name="theirs")
        self.cloud.add("subnet", name="vips", network_id=network["id"], cidr="10.96.0.0/16")
        with self.assertLogs("k8s_neutron", "WARNING") as logged:
            run(self.cloud, POOLS, services=ServiceSettings(subnets=["vips"]))
        self.assertIn("10.96.0.1, the gateway", logged.output[0])
        self.assertIn("10.96.0.0/16", admitted(self.cloud))
        self.assertEqual([], self.cloud.all("port", network_id=network["id"]))
        self.assertEqual([], self.cloud.all("network", name="k8s-neutron-services"))
