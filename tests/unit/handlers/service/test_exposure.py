import unittest
from dataclasses import replace
from ipaddress import ip_network

from hypothesis import given
from hypothesis import strategies as st

from k8s_neutron.cloud.octavia.providers import AMPHORA, OVN
from k8s_neutron.handlers.service.spec import annotations
from k8s_neutron.handlers.service.spec.annotations import INTERNAL, PREFIX, SOURCE_RANGES
from k8s_neutron.runtime.outcome import Outage
from tests.unit.handlers.service.world import LONG, ServiceWorld, down

NAMES = """
    timeout-client-data connection-limit keep-floatingip floating-network-id hostname lb-method
    proxy-protocol x-forwarded-for enable-health-monitor class flavor-id
""".split()
KEYS = st.sampled_from([INTERNAL, SOURCE_RANGES, *(PREFIX + each for each in NAMES)])


def exposed(world, **more):
    world.add_service(type="LoadBalancer", **more)
    world.run(LONG)
    return world


def attached(world):
    return [
        each["floating_ip_address"] for each in world.cloud.all("floatingip") if each["port_id"]
    ]


class ExposureTest(unittest.TestCase):
    def test_what_cannot_be_honoured_exposes_nothing_and_leaves_the_cluster_ip(self):
        for fields, words in (
            ({"loadBalancerSourceRanges": ["192.0.2.0/24"]}, "loadBalancerSourceRanges"),
            ({"annotations": {SOURCE_RANGES: "192.0.2.0/24, 10.0.0.0/8"}}, "cannot enforce"),
            ({"annotations": {SOURCE_RANGES: ","}}, "is no range"),
            ({"annotations": {INTERNAL: "yes"}}, "true or false"),
            ({"annotations": {f"{PREFIX}default-tls-container-ref": "x"}}, "tls-container"),
            ({"annotations": {f"{PREFIX}floating-network-id": "other"}}, "no network on offer"),
            ({"loadBalancerIP": "nonsense"}, "loadBalancerIP"),
        ):
            world = exposed(ServiceWorld(), **fields)
            self.assertIn(words, world.told("NotExposed"))
            self.assertEqual(
                ([], [], {"10.0.0.7"}), (attached(world), world.ingress(), world.members())
            )

    def test_without_an_external_network_the_status_is_left_to_others(self):
        world = exposed(ServiceWorld(external_network=None))
        status = {"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.9"}]}}}
        world.kube.patch("/api/v1/namespaces/default/services/web", status)
        world.run(LONG)
        self.assertIn("external_svc_net is not set", world.told("NotExposed"))
        self.assertEqual([{"ip": "192.0.2.9"}], world.ingress())

    def test_a_mistyped_external_network_takes_no_service_off_its_address(self):
        world = exposed(ServiceWorld())
        before = world.ingress(), attached(world), world.service_groups()
        world.for_services = replace(world.for_services, external_network="pubic")
        world.restart()
        world.run(LONG)
        self.assertIn("external_svc_net", world.told("BadSetting"))
        self.assertEqual(before, (world.ingress(), attached(world), world.service_groups()))

    def test_only_pods_of_its_namespace_are_opened_and_before_they_are_members(self):
        world = ServiceWorld()
        ours, theirs = world.start_pod("ours"), world.start_pod("theirs", "kube-system")

        def opened():
            groups = {each["id"] for each in world.service_groups()}
            return [p["name"] for p in world.cloud.ports if groups & set(p["security_groups"])]

        def check(method, path):
            self.assertTrue(method == "GET" or opened())

        world.cloud.first_rules = [{"direction": "egress", "ethertype": "IPv4"}]
        world.octavia.before_request = check
        exposed(world, endpoints=[ours, theirs])
        self.assertEqual((["default/ours"], {ours, theirs}), (opened(), world.members()))
        (rule,) = world.service_groups()[0]["security_group_rules"]
        self.assertEqual(("ingress", 8080), (rule["direction"], rule["port_range_max"]))

        world.octavia.before_request = lambda *_: None
        world.delete_service()
        world.restart()
        world.run(LONG)
        self.assertEqual(([], []), (world.service_groups(), attached(world)))

    def test_quotas_are_named_and_leave_the_cluster_ip(self):
        world = ServiceWorld()
        world.cloud.quotas = {"security_group": 1, "floatingip": 0}
        exposed(world)
        self.assertIn("quota set --floating-ips N", world.told("FloatingIPQuotaExceeded"))
        del world.cloud.quotas["floatingip"]
        world.run(LONG)
        self.assertIn("quota set --secgroups N", world.told("SecurityGroupQuotaExceeded"))
        self.assertEqual(([], {"10.0.0.7"}), (world.ingress(), world.members()))

    def test_a_lent_address_is_detached_after_a_restart_and_never_deleted(self):
        world = ServiceWorld(offered=[ip_network("203.0.113.0/24")])
        lent = world.cloud.add("floatingip", floating_network_id=world.public)
        exposed(world, loadBalancerIP=lent["floating_ip_address"])
        self.assertEqual([lent["floating_ip_address"]], attached(world))
        world.change_service(type="ClusterIP")
        world.restart()
        world.run(LONG)
        self.assertEqual(([], [lent]), (attached(world), world.cloud.all("floatingip")))

    def test_an_address_whose_offer_ends_is_given_back(self):
        world = ServiceWorld(offered=[ip_network("203.0.113.0/24")])
        lent = world.cloud.add("floatingip", floating_network_id=world.public)
        exposed(world, loadBalancerIP=lent["floating_ip_address"])
        world.for_services = replace(world.for_services, offered=())
        world.restart()
        world.run(LONG)
        self.assertIn("not on offer", world.told("AddressUnavailable"))
        self.assertEqual(([], [], []), (attached(world), world.ingress(), world.service_groups()))

    def test_one_that_someone_else_has_put_on_the_vip_stays(self):
        world = ServiceWorld()
        world.add_service()
        world.run(LONG)
        port = world.octavia.named("default/web")["vip_port_id"]
        world.cloud.add("floatingip", floating_network_id=world.public, port_id=port)
        world.resync()
        self.assertEqual(1, len(attached(world)))

    def test_an_address_is_kept_even_if_that_is_asked_as_it_goes_and_is_not_lent_meanwhile(self):
        world = exposed(ServiceWorld(offered=[ip_network("203.0.113.0/24")]))
        (address,) = attached(world)
        world.change_service(annotations={f"{PREFIX}keep-floatingip": "true"}, type="ClusterIP")
        exposed(world, name="rival", addresses=["10.96.0.6"], loadBalancerIP=address)
        self.assertIn("in use", world.told("AddressUnavailable", "rival"))
        world.delete_service()
        world.run(LONG)
        self.assertEqual(([address], address), (attached(world), world.ingress("rival")[0]["ip"]))

    def test_the_status_follows_a_change_of_provider_and_of_proxy(self):
        world = exposed(ServiceWorld())
        world.for_services = replace(world.for_services, provider="amphora")
        world.restart()
        world.run(LONG)
        self.assertEqual([{"ip": attached(world)[0], "ipMode": "Proxy"}], world.ingress())
        labels = {"labels": {"service.kubernetes.io/service-proxy-name": "other"}}
        world.kube.patch("/api/v1/namespaces/default/services/web", {"metadata": labels})
        world.run(LONG)
        self.assertEqual(([], []), (world.ingress(), world.cloud.all("floatingip")))

    def test_a_floating_ip_follows_a_rebuilt_load_balancer(self):
        world = exposed(ServiceWorld())
        before = attached(world)
        world.octavia.touch(world.octavia.named("default/web"), "ERROR")
        world.resync()
        world.run(LONG)
        self.assertEqual(
            ([{"ip": before[0], "ipMode": "VIP"}], before), (world.ingress(), attached(world))
        )


class AmphoraTest(unittest.TestCase):
    def setUp(self):
        self.world = ServiceWorld(provider="amphora", client_timeout=1000)

    def listener(self):
        (only,) = self.world.octavia.store["listeners"].values()
        return only

    def test_the_address_is_never_open_to_more_than_both_the_old_and_the_new_ranges_allow(self):
        world = self.world

        def check(*_):
            self.assertFalse(attached(world) and not self.listener().get("allowed_cidrs"))

        world.add_service()
        world.run(LONG)
        world.cloud.after_request = world.octavia.after_request = check
        world.change_service(
            type="LoadBalancer", loadBalancerSourceRanges=[" 192.0.2.1/24", "fd::/8"]
        )
        world.run(LONG)
        self.assertEqual((1, []), (len(attached(world)), world.service_groups()))
        self.assertLess({"192.0.2.0/24", "10.1.0.0/24"}, set(self.listener()["allowed_cidrs"]))

        def refuse_deletes(method, path):
            if method == "DELETE":
                raise Outage("NeutronUnavailable", "It is down.")

        world.cloud.before_request = refuse_deletes
        world.change_service(type="ClusterIP", loadBalancerSourceRanges=None)
        world.set_endpoints("web", ["10.0.0.8"])
        world.run(LONG)
        check()
        self.assertEqual({"10.0.0.8"}, world.members())
        world.cloud.before_request = lambda *_: None
        world.run(LONG)
        self.assertEqual(([], []), (attached(world), self.listener()["allowed_cidrs"]))

    def test_ranges_that_cannot_be_put_in_force_close_it(self):
        world = exposed(self.world)
        before = attached(world)
        balancer = world.octavia.named("default/web")
        world.octavia.touch(balancer, "PENDING_UPDATE")
        world.change_service(loadBalancerSourceRanges=["192.0.2.0/24"])
        world.run(2 * LONG)
        self.assertEqual(([], []), (attached(world), world.ingress()))
        world.octavia.touch(balancer)
        world.run(LONG)
        self.assertEqual(before, attached(world))

    def test_a_lent_address_keeps_its_ranges_through_a_start_without_octavia(self):
        world = self.world = ServiceWorld(
            provider="amphora", offered=[ip_network("203.0.113.0/24")]
        )
        lent = world.cloud.add("floatingip", floating_network_id=world.public)[
            "floating_ip_address"
        ]
        exposed(world, loadBalancerIP=lent, loadBalancerSourceRanges=["192.0.2.0/24"])

        world.octavia.before_request = down
        world.restart()
        world.run(20)
        world.octavia.before_request = lambda *_: None
        world.change_service(type="ClusterIP", loadBalancerSourceRanges=None, loadBalancerIP=None)
        for _ in range(LONG):
            world.run(1)
            self.assertFalse(attached(world) and not self.listener().get("allowed_cidrs"))
        self.assertEqual([], attached(world))

    def test_an_outage_of_octavia_closes_nothing_whose_ranges_are_as_they_were(self):
        world = exposed(self.world, loadBalancerSourceRanges=["192.0.2.0/24"])

        world.octavia.before_request = down
        world.restart()
        world.run(2 * LONG)
        self.assertEqual(1, len(attached(world)))

    def test_an_annotation_beats_the_configuration_and_takes_its_value_along(self):
        given = {
            "openstack.org/kuryr-timeout-client-data": "2000",
            "openstack.org/kuryr-timeout-member-data": "3000",
            f"{PREFIX}timeout-member-data": "4000",
        }
        exposed(self.world, annotations=given)
        fields = ("timeout_client_data", "timeout_member_data")
        self.assertEqual([2000, 4000], [self.listener()[each] for each in fields])
        self.world.change_service(annotations=dict.fromkeys(given))
        self.world.run(LONG)
        self.assertEqual([1000, None], [self.listener()[each] for each in fields])


class AnnotationsTest(unittest.TestCase):
    @given(KEYS, st.text(min_size=1) | st.integers().map(str), st.sampled_from([OVN, AMPHORA]))
    def test_any_value_is_taken_or_named(self, key, text, provider):
        found = annotations.read({key: text}, provider)
        is_default = text.lower() == "false" or (key.endswith("limit") and text == "-1")
        self.assertEqual(is_default, found == annotations.Annotations())
        for sentence in filter(None, [*found.ignored, found.obstacle]):
            self.assertIn(key, sentence)

    def test_a_host_name_is_one_that_kubernetes_takes(self):
        for text, is_good in (
            ("Shop.example.org", True),
            ("192.0.2.1", False),
            ("a..b", False),
            ("a.-b", False),
            ("a" * 100_000 + "!", False),
        ):
            found = annotations.read({f"{PREFIX}hostname": text}, OVN)
            self.assertEqual(text.lower() if is_good else None, found.host_name)
