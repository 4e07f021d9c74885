import unittest
from dataclasses import replace
from ipaddress import ip_address, ip_network

from k8s_neutron.config.address_offers import AddressOffers
from tests.unit.harness import Harness
from tests.unit.harness.events import event_message, pod_event
from tests.unit.harness.namespaces import choose_subnet
from tests.unit.harness.pod_annotations import IP, add_replica, scale_down
from tests.unit.harness.pods import interface_of, pod_addresses, report_address, vif_of


def offer(harness, *ranges):
    offers = AddressOffers([(namespace, ip_network(cidr)) for namespace, cidr in ranges])
    settings = replace(harness.pod_settings.annotations, address_offers=offers)
    harness.pod_settings = replace(harness.pod_settings, annotations=settings)
    harness.restart()


def ask(harness, name, address, namespace="default"):
    """Returns the first address that the pod gets, or None."""
    harness.kube.add_pod(name, annotations={IP: address}, namespace=namespace)
    harness.run(5)
    interface = interface_of(harness, name, namespace)
    return interface and interface["addresses"][0].partition("/")[0]


class IpAnnotationTest(unittest.TestCase):
    def test_by_default_no_address_of_a_shared_subnet_can_be_asked_for(self):
        on_offered_subnet = Harness(routed=True)
        choose_subnet(on_offered_subnet, "default", "pods")
        for harness in (Harness(), on_offered_subnet):
            self.assertIsNone(ask(harness, "a", "10.0.0.50"))
            self.assertIn(
                "[pod_annotations] addresses", event_message(harness, "Pod", "a", "NotOffered")
            )

    def test_a_waiting_pod_of_another_namespace_does_not_get_a_recreated_pods_address(self):
        harness = Harness()
        offer(harness, ("default", "10.0.0.48/28"), ("kube-system", "10.0.0.64/28"))
        self.assertEqual("10.0.0.50", ask(harness, "owner", "10.0.0.50"))
        ask(harness, "other", "10.0.0.50", "kube-system")
        harness.kube.delete_pod("owner")
        harness.wait(minutes=2)
        self.assertIsNone(vif_of(harness, "other", "kube-system"))
        self.assertIn(
            "Ask for one in 10.0.0.64/28", event_message(harness, "Pod", "other", "NotOffered")
        )
        self.assertEqual("10.0.0.50", ask(harness, "owner", "10.0.0.50"))

    def test_the_namespaces_own_network_needs_no_offer(self):
        harness = Harness(routed=True)
        harness.kube.add_pod("first")
        harness.run(10)
        first = interface_of(harness, "first")["addresses"][0].partition("/")[0]
        wanted = str(ip_address(first) + 2)
        self.assertEqual(wanted, ask(harness, "a", wanted))

    def test_only_a_range_that_lies_outside_the_pools_offers_addresses_there(self):
        harness = Harness()
        harness.cloud.subnet["allocation_pools"] = [{"start": "10.0.1.0", "end": "10.0.9.255"}]
        offer(harness, ("*", "10.0.0.0/16"), ("default", "10.0.0.0/28"))
        self.assertEqual("10.0.0.5", ask(harness, "reserved", "10.0.0.5"))
        for name, address in (("first", "10.0.0.0"), ("gateway", "10.0.0.1"), ("b", "10.0.0.99")):
            self.assertIsNone(ask(harness, name, address))
            self.assertIn("10.0.1.0-10.0.9.255", event_message(harness, "Pod", name, "NotOffered"))

    def test_a_running_pod_keeps_an_address_that_is_no_longer_offered(self):
        harness = Harness(services=True, policies=True, annotations=True)
        ask(harness, "a", "10.0.9.9")
        report_address(harness, "a")
        offer(harness)
        harness.wait(minutes=1)
        self.assertEqual(
            (["10.0.9.9"], ""), (pod_addresses(harness, "a"), pod_event(harness, "a", "NotOffered"))
        )

    def test_the_owner_of_a_kept_address_is_named_only_to_its_own_namespace(self):
        harness = Harness(services=True, policies=True, annotations=True)
        choose_subnet(harness, "kube-system", "pods")
        offer(harness, ("*", "10.0.9.9"))
        add_replica(harness, annotations={IP: "10.0.9.9"})
        harness.run(5)
        scale_down(harness)
        harness.run(5)
        ask(harness, "near", "10.0.9.9")
        ask(harness, "far", "10.0.9.9", "kube-system")
        near, far = (pod_event(harness, name, "AddressUnavailable") for name in ("near", "far"))
        self.assertRegex(near, r"kept for the pod db-0 until 1970-01-01T00:2\d:\d\dZ")
        self.assertIn("kept for a pod of another namespace", far)
        self.assertNotRegex(far, "db-0|default")
