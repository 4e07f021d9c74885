import contextlib
import itertools
import unittest
from dataclasses import replace
from ipaddress import ip_network

from hypothesis import given
from hypothesis import strategies as st

from k8s_neutron.cli.bootstrap import build, ranges
from k8s_neutron.cli.bootstrap.checks import ClusterFacts
from k8s_neutron.cli.bootstrap.plan import BootstrapFlags
from k8s_neutron.cloud.mark import OwnedResources
from k8s_neutron.config.pods import PodSettings
from k8s_neutron.config.services import ServiceSettings
from k8s_neutron.config.topology import TopologySettings
from k8s_neutron.runtime.outcome import BadSetting, Outage
from tests.fakes.neutron import FakeNeutron

DUAL_STACK = BootstrapFlags(ranges=[ip_network("10.1.0.0/16"), ip_network("fd01::/64")])
POOLS = BootstrapFlags(pools=[ip_network("10.1.0.0/16"), ip_network("fd01::/48")])
FACTS = ClusterFacts(["10.96.0.0/16"], {"n1": ["192.0.2.1"]})
SMALL_RANGES = st.builds(
    lambda start, length: ip_network((start, length), strict=False),
    st.integers(0, 63),
    st.integers(26, 32),
)


def run(
    cloud,
    flags=DUAL_STACK,
    cluster="one",
    layout=None,
    services=None,
    providers=lambda: ["amphora", "ovn"],
    facts=FACTS,
    **configured,
):
    settings = PodSettings(**configured), layout or TopologySettings()
    for_services = services or ServiceSettings(), providers
    return build.ensure(
        OwnedResources(cloud.client, cluster), flags, *settings, facts, *for_services
    )


def cloud_with_a_way_out():
    cloud = FakeNeutron()
    public = cloud.add("network", name="public", **{"router:external": True})
    cloud.add("subnet", name="public-v4", network_id=public["id"], cidr="203.0.113.0/24")
    return cloud


def router_addresses(cloud):
    ports = cloud.all("port", device_id=cloud.all("router", name="k8s-neutron")[0]["id"])
    return [fixed["ip_address"] for port in ports for fixed in port["fixed_ips"]]


def census(cloud):
    return {
        kind: sorted((resource["name"], resource["tags"]) for resource in resources.values())
        for kind, resources in cloud.store.items()
        if resources
    }


class BootstrapTest(unittest.TestCase):
    def test_a_rerun_finishes_the_job_whichever_reply_was_lost(self):
        for flags in (DUAL_STACK, replace(POOLS, offers=["pods"], free_gateway="take")):
            self.lose_each_reply(flags)

    def lose_each_reply(self, flags):
        undisturbed = cloud_with_a_way_out()
        run(undisturbed, flags)
        for lost in (n for n, (method, _) in enumerate(undisturbed.requests) if method != "GET"):
            cloud, count = cloud_with_a_way_out(), itertools.count()

            def lose(method, path, count=count, lost=lost):
                if next(count) == lost:
                    raise Outage("Lost", "lost")

            cloud.after_request = lose
            with contextlib.suppress(Outage):  # Among the Services, it gives only a warning.
                self.assertNotIn("service_subnet", run(cloud, flags))
            printed = run(cloud, flags)
            self.assertEqual(census(undisturbed), census(cloud))
            cloud.requests.clear()
            self.assertEqual(printed, run(cloud, flags))
            self.assertEqual({"GET"}, {method for method, _ in cloud.requests})

    def test_two_clusters_in_one_project_share_nothing(self):
        cloud = FakeNeutron()
        first, other = (set(run(cloud, cluster=name).splitlines()[3:]) for name in ("one", "other"))
        self.assertEqual(set(), first & other)

    def test_the_operators_own_subnet_and_group_are_left_as_they_are(self):
        cloud = FakeNeutron()
        group = cloud.add("security_group", name="theirs")
        printed = run(cloud, BootstrapFlags(), subnets=["pods"], security_groups=["theirs"])
        self.assertIn(
            f"pod_subnet = {cloud.subnet['id']}\npod_security_groups = {group['id']}", printed
        )
        self.assertEqual({"GET"}, {method for method, _ in cloud.requests})

    def test_the_first_releases_flags_still_create_no_router(self):
        for flags in (
            BootstrapFlags(),
            DUAL_STACK,
            BootstrapFlags(network="net"),
            BootstrapFlags(subnets=["pods"]),
        ):
            cloud = cloud_with_a_way_out()
            self.assertEqual(5, len(run(cloud, flags).splitlines()))
            self.assertEqual(([], []), (cloud.all("router"), cloud.ports))

    def test_a_pool_brings_a_router_and_a_node_network_that_admits_nothing(self):
        cloud = cloud_with_a_way_out()
        printed = run(cloud, POOLS)
        (router,), (public,) = cloud.all("router"), cloud.all("network", name="public")
        self.assertEqual(public["id"], router["external_gateway_info"]["network_id"])
        self.assertEqual([24, 64], [pool["default_prefixlen"] for pool in cloud.all("subnetpool")])
        self.assertRegex(
            " ".join(router_addresses(cloud)), r"^10\.243\.0\.1 fd[0-9a-f:]+::1 10\.97\.255\.254$"
        )
        pods, nodes = (group["security_group_rules"] for group in cloud.all("security_group"))
        admitted = [rule["remote_ip_prefix"] for rule in pods]
        self.assertEqual((["10.1.0.0/16", "fd01::/48", "10.243.0.0/20"], []), (admitted[:3], nodes))
        self.assertEqual(printed, run(cloud, BootstrapFlags()))

    def test_another_range_grows_the_pool_once(self):
        cloud = cloud_with_a_way_out()
        printed = run(cloud, POOLS)
        more = BootstrapFlags(pools=[ip_network("10.5.0.0/16")], prefix_length=26)
        self.assertEqual(printed, run(cloud, more))
        pool = cloud.all("subnetpool")[0]
        self.assertEqual(
            (["10.1.0.0/16", "10.5.0.0/16"], 26), (pool["prefixes"], pool["default_prefixlen"])
        )
        self.assertEqual(1, len(cloud.all("security_group_rule", remote_ip_prefix="10.5.0.0/16")))
        cloud.requests.clear()
        run(cloud, more)
        self.assertEqual({"GET"}, {method for method, _ in cloud.requests})

    def test_the_gateway_of_the_operators_subnet_is_taken_only_when_told(self):
        for is_held, free_gateway, expected in (
            (False, "take", "10.0.0.1"),
            (False, "leave", "10.0.0.2"),
            (True, "take", "10.0.0.2"),
            (True, None, "10.0.0.2"),
        ):
            cloud = cloud_with_a_way_out()
            if is_held:
                cloud.add_router_interface("theirs", subnet_id=cloud.subnet["id"])
            run(cloud, replace(POOLS, offers=["net"], free_gateway=free_gateway))
            self.assertIn(expected, router_addresses(cloud))

    def test_the_node_group_loses_the_clouds_own_ingress_rules_but_not_the_operators(self):
        cloud, ssh = cloud_with_a_way_out(), {"direction": "ingress", "protocol": "tcp"}
        cloud.first_rules = [ssh, {"direction": "egress"}]
        run(cloud, POOLS)
        (group,) = cloud.all("security_group", name="k8s-neutron-nodes")
        self.assertEqual(["egress"], [rule["direction"] for rule in group["security_group_rules"]])
        cloud.add("security_group_rule", security_group_id=group["id"], **ssh)
        run(cloud, POOLS)
        self.assertEqual(2, len(group["security_group_rules"]))

    def test_a_change_of_mode_keeps_clear_of_the_running_pods_and_connects_them(self):
        cloud, flat = cloud_with_a_way_out(), {"subnets": ["k8s-neutron-pods-v4"]}
        run(cloud, BootstrapFlags(ranges=[ip_network("10.1.0.0/16")]))
        for configured in ({}, flat):
            self.assertRaisesRegex(
                BadSetting, "k8s-neutron-pods-v4", run, cloud, POOLS, **configured
            )
        run(cloud, BootstrapFlags(pools=[ip_network("10.2.0.0/16")]), **flat)
        self.assertIn("10.1.0.1", router_addresses(cloud))

        cloud = cloud_with_a_way_out()
        run(cloud, POOLS)
        self.assertRaisesRegex(
            BadSetting, "pool", run, cloud, BootstrapFlags(ranges=[ip_network("10.1.8.0/24")])
        )

    def test_our_subnet_keeps_the_router_that_the_operator_has_given_it(self):
        cloud = cloud_with_a_way_out()
        run(cloud)
        (subnet,) = cloud.all("subnet", name="k8s-neutron-pods-v4")
        cloud.add_router_interface("theirs", subnet_id=subnet["id"])
        run(cloud, replace(DUAL_STACK, external_network="public"))
        self.assertLessEqual({"10.1.0.2", "fd01::1"}, set(router_addresses(cloud)))

    def test_another_router_takes_over_the_gateways_that_ours_had(self):
        cloud = cloud_with_a_way_out()
        run(cloud, replace(POOLS, offers=["pods"], free_gateway="take"))
        before = router_addresses(cloud)
        cloud.all("router")[0]["name"] = "old"
        cloud.add("router", name="k8s-neutron")
        run(
            cloud, BootstrapFlags(), layout=TopologySettings(router="k8s-neutron", offered=["pods"])
        )
        self.assertEqual(before, router_addresses(cloud))

    def test_a_network_with_several_subnets_of_each_family_is_joined(self):
        cloud = cloud_with_a_way_out()
        for cidr in ("10.9.0.0/24", "fd08::/64", "fd09::/64"):
            cloud.add("subnet", network_id=cloud.network["id"], cidr=cidr)
        run(cloud, replace(POOLS, offers=["net"], free_gateway="leave"))
        joined = {"10.0.0.2", "10.9.0.2", "fd08::2", "fd09::2"}
        self.assertLessEqual(joined, set(router_addresses(cloud)))

    def test_a_configured_router_counts_only_once_routing_is_asked_for(self):
        cloud, layout = cloud_with_a_way_out(), TopologySettings(router="edge")
        self.assertNotIn("pod_router", run(cloud, BootstrapFlags(subnets=["pods"]), layout=layout))
        edge = cloud.add("router", name="edge")
        self.assertIn(f"pod_router = {edge['id']}", run(cloud, POOLS, layout=layout))

    def test_each_refusal_comes_before_the_first_change(self):
        def pool(text, **more):
            return BootstrapFlags(pools=[ip_network(text)], **more)

        for flags, words in (
            (pool("10.96.0.0/12"), "--pool: .*the Service range"),
            (pool("10.240.0.0/12"), "--pool: .*the nodes' subnet"),
            (pool("192.0.0.0/16"), "the node n1"),
            (pool("203.0.0.0/16"), "the subnet public-v4"),
            (pool("10.0.0.0/12", offers=["pods"]), "the subnet pods"),
            (pool("10.1.0.0/25"), "cannot hold a namespace's /24"),
            (pool("10.1.0.0/16", prefix_length=12), "--prefix-length: .*cannot hold"),
            (pool("fd01::/80"), "cannot hold a namespace's /64"),
            (pool("10.1.0.0/16", offers=["pods"]), "--free-gateway: .*10.0.0.1"),
            (pool("10.1.0.0/16", external_network="net"), "not an external network"),
            (pool("10.1.0.0/16", router="nowhere"), "--router: .*sees no router"),
            (BootstrapFlags(subnets=["pods"], prefix_length=26), "Add --pool"),
        ):
            cloud = cloud_with_a_way_out()
            self.assertRaisesRegex(BadSetting, words, run, cloud, flags)
            self.assertEqual({"GET"}, {method for method, _ in cloud.requests})

    @given(st.lists(SMALL_RANGES, max_size=5))
    def test_ranges_overlap_exactly_when_they_share_an_address(self, chosen):
        claims = [ranges.NamedRange(cidr, str(n), "option") for n, cidr in enumerate(chosen)]
        pairs = itertools.combinations(claims, 2)
        sharing = {(first, other) for first, other in pairs if set(first.range) & set(other.range)}
        self.assertEqual(sharing, set(ranges.overlaps(claims)))
