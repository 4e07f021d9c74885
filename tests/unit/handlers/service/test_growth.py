"""The work for a Service follows the change, and its size has a bound."""

import unittest
from unittest import mock

from k8s_neutron.cloud.neutron.pod_ports import PodPorts
from k8s_neutron.cloud.octavia import model, requests
from k8s_neutron.cloud.session import CloudError
from k8s_neutron.kube import endpoint_choice
from k8s_neutron.kube.endpoints import EndpointSlice
from k8s_neutron.kube.service import ServicePort
from tests.unit.harness import Harness
from tests.unit.harness.events import event_reasons, service_event
from tests.unit.harness.pods import start_pod
from tests.unit.harness.requests import octavia_writes
from tests.unit.harness.services import (
    LONG,
    add_service,
    change_service,
    endpoint_slice,
    members_of,
    service_groups,
    set_endpoints,
)


def addresses(count, first=0):
    return [f"10.7.{n // 250}.{n % 250 + 1}" for n in range(first, first + count)]


def targets(count):
    return [(f"TCP{n}", "TCP", 8000 + n) for n in range(1, count + 1)]


def spy(owner, name):
    return mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))


class GrowthTest(unittest.TestCase):
    def serve(self, ports, endpoints, **more):
        harness = Harness(services=True)
        add_service(harness, ports=range(1, ports + 1), **more)
        set_endpoints(harness, "web", endpoints, ports=targets(ports))
        harness.run(10)
        return harness

    def test_a_new_endpoint_reads_and_sends_each_pool_a_fixed_number_of_times(self):
        ports = 20
        harness = self.serve(ports, addresses(10))
        harness.octavia.requests.clear()
        with spy(model, "parse_members") as parsed, spy(requests, "member_fields") as built:
            set_endpoints(harness, "web", addresses(10, first=1), ports=targets(ports))
            harness.run(3 * ports)
        self.assertEqual(set(addresses(10, first=1)), members_of(harness, number=ports))
        self.assertEqual((ports, ports), (len(octavia_writes(harness)), built.call_count))
        self.assertIn(parsed.call_count, range(ports, 2 * ports + 1))
        self.assertLessEqual(len(harness.octavia.requests), 8 * ports)

    def test_past_the_limit_on_all_members_each_port_has_a_share_and_follows_its_endpoints(self):
        self.enterContext(mock.patch.object(endpoint_choice, "MOST_MEMBERS_IN_ALL", 12))
        harness = self.serve(4, addresses(3))
        self.assertEqual([], event_reasons(harness))
        set_endpoints(harness, "web", addresses(5, first=1), ports=targets(4))
        harness.run(LONG)
        members = [members_of(harness, number=number) for number in range(1, 5)]
        self.assertEqual([set(addresses(3, first=1))] * 4, members)
        self.assertIn(
            "all ports together use no more than 10000", service_event(harness, "FieldNotHonoured")
        )

    def test_the_largest_service_has_ten_thousand_members_and_no_more_are_made(self):
        slices = [EndpointSlice.parse(endpoint_slice("web", addresses(1000), targets(256)))]
        ports = [ServicePort(name, protocol, 1) for name, protocol, _ in targets(256)]
        with mock.patch.object(
            endpoint_choice, "EndpointTarget", wraps=endpoint_choice.EndpointTarget
        ) as made:
            chosen = endpoint_choice.choose_members(ports, slices, [4, 6])
        sizes = list(map(len, chosen.pools))
        self.assertEqual((10_000, {39, 40}, True), (sum(sizes), set(sizes), chosen.omits_members))
        self.assertLessEqual(made.call_count, 10_000 + 256)

    def test_the_rules_of_an_exposed_service_are_bounded(self):
        for module in ("backend_ports", "spec.limitations"):
            limit = f"k8s_neutron.handlers.service.{module}.MOST_OPENED_TARGETS"
            self.enterContext(mock.patch(limit, 3))
        harness = self.serve(4, [], type="LoadBalancer")
        set_endpoints(harness, "web", [start_pod(harness, "pod")], ports=targets(4))
        harness.run(10)
        (group,) = service_groups(harness)
        rules = harness.cloud.all("security_group_rule", security_group_id=group["id"])
        self.assertEqual([8001, 8002, 8003], sorted(rule["port_range_min"] for rule in rules))
        self.assertIn("only 3 numbers are opened", service_event(harness, "FieldNotHonoured"))

    def test_an_exposed_service_looks_at_no_pod_but_its_own(self):
        harness = self.serve(1, [], type="LoadBalancer")
        for number in range(20):
            harness.kube.add_pod(f"other-{number}")
        address = start_pod(harness, "pod")
        harness.run(10)
        with spy(PodPorts, "cached") as looked:
            set_endpoints(harness, "web", [address], ports=targets(1))
            harness.run(10)
        (group,), (port,) = service_groups(harness), harness.cloud.all("port", name="default/pod")
        self.assertIn(group["id"], port["security_groups"])
        self.assertLessEqual(len({call.args[1] for call in looked.call_args_list}), 1)

    def test_after_a_slow_start_the_listings_answer_for_each_service(self):
        harness = self.serve(1, addresses(2))

        def take_long(method, path):
            harness.clock.now += 5

        def requests_of_a_restart():
            harness.cloud.before_request = take_long
            harness.restart()
            harness.cloud.before_request = lambda method, path: None
            harness.cloud.requests.clear()
            harness.run(10)
            return [path for _, path in harness.cloud.requests if path != "ports"]

        with_one = requests_of_a_restart()
        for number in range(2):
            add_service(harness, f"more-{number}", addresses=[f"10.96.0.{number + 20}"])
        harness.run(20)
        self.assertEqual(3, len(harness.octavia.store["loadbalancers"]))
        self.assertEqual(with_one, requests_of_a_restart())


class PastALimitTest(unittest.TestCase):
    """A Service that cannot have all that it asks for holds no port of a pod that has gone."""

    def setUp(self):
        self.harness = harness = Harness(services=True)
        add_service(harness, endpoints=[start_pod(harness, "pod"), "10.7.0.1"])
        harness.run(10)

    def replace_pod(self):
        self.harness.kube.delete_pod("pod")
        set_endpoints(self.harness, "web", addresses(3))
        self.harness.run(LONG)
        self.assertEqual([], self.harness.cloud.all("port", name="default/pod"))

    def test_past_the_quota_of_members_those_that_are_to_leave_still_do(self):
        answer = self.harness.octavia.octavia

        def with_quota(method, path, body=None, **query):
            if len((body or {}).get("members", ())) > 2:
                raise CloudError(403, "", "Quota has been met for resources: Member", "Octavia")
            return answer(method, path, body, **query)

        self.harness.octavia.octavia = with_quota
        self.replace_pod()
        self.assertEqual({"10.7.0.1"}, members_of(self.harness))
        self.assertIn("quota set", service_event(self.harness, "LoadBalancerQuotaExceeded"))

    def test_a_second_cluster_ip_that_is_a_gateway_does_not_stop_the_first(self):
        change_service(self.harness, clusterIPs=["10.96.0.5", "fd96::1:fffe"])
        self.replace_pod()
        self.assertEqual(set(addresses(3)), members_of(self.harness))
        self.assertIn(
            "fd96::1:fffe is the gateway", service_event(self.harness, "ServiceSubnetConflict")
        )
