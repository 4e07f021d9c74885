import unittest
from dataclasses import replace
from ipaddress import ip_address, ip_network

from k8s_neutron.config.address_offers import AddressOffers
from tests.unit.handlers.pod.annotations.world import IP, WishWorld
from tests.unit.handlers.world import RoutedWorld, World


def offer(world, *ranges):
    offers = AddressOffers([(namespace, ip_network(cidr)) for namespace, cidr in ranges])
    wishes = replace(world.settings.annotations, address_offers=offers)
    world.settings = replace(world.settings, annotations=wishes)
    world.restart()


def ask(world, name, address, namespace="default"):
    """Returns the first address that the pod gets, or None."""
    world.kube.add_pod(name, annotations={IP: address}, namespace=namespace)
    world.run(5)
    interface = world.interface(name, namespace)
    return interface and interface["addresses"][0].partition("/")[0]


class GivenAddressTest(unittest.TestCase):
    def test_by_default_no_address_of_a_shared_subnet_can_be_asked_for(self):
        on_offered_subnet = RoutedWorld()
        on_offered_subnet.annotate("default", "pods")
        for world in (World(), on_offered_subnet):
            self.assertIsNone(ask(world, "a", "10.0.0.50"))
            self.assertIn("[pod_annotations] addresses", world.said("Pod", "a", "NotOffered"))

    def test_a_waiting_pod_of_another_namespace_does_not_get_a_recreated_pods_address(self):
        world = World()
        offer(world, ("default", "10.0.0.48/28"), ("kube-system", "10.0.0.64/28"))
        self.assertEqual("10.0.0.50", ask(world, "owner", "10.0.0.50"))
        ask(world, "other", "10.0.0.50", "kube-system")
        world.kube.delete_pod("owner")
        world.wait(minutes=2)
        self.assertIsNone(world.announced("other", "kube-system"))
        self.assertIn("Ask for one in 10.0.0.64/28", world.said("Pod", "other", "NotOffered"))
        self.assertEqual("10.0.0.50", ask(world, "owner", "10.0.0.50"))

    def test_the_namespaces_own_network_needs_no_offer(self):
        world = RoutedWorld()
        world.kube.add_pod("first")
        world.run(10)
        first = world.interface("first")["addresses"][0].partition("/")[0]
        wanted = str(ip_address(first) + 2)
        self.assertEqual(wanted, ask(world, "a", wanted))

    def test_only_a_range_that_lies_outside_the_pools_offers_addresses_there(self):
        world = World()
        world.cloud.subnet["allocation_pools"] = [{"start": "10.0.1.0", "end": "10.0.9.255"}]
        offer(world, ("*", "10.0.0.0/16"), ("default", "10.0.0.0/28"))
        self.assertEqual("10.0.0.5", ask(world, "reserved", "10.0.0.5"))
        for name, address in (("first", "10.0.0.0"), ("gateway", "10.0.0.1"), ("b", "10.0.0.99")):
            self.assertIsNone(ask(world, name, address))
            self.assertIn("10.0.1.0-10.0.9.255", world.said("Pod", name, "NotOffered"))

    def test_a_running_pod_keeps_an_address_that_is_no_longer_offered(self):
        world = WishWorld()
        ask(world, "a", "10.0.9.9")
        world.report_address("a")
        offer(world)
        world.wait(minutes=1)
        self.assertEqual((["10.0.9.9"], ""), (world.addresses("a"), world.told("a", "NotOffered")))

    def test_the_keeper_of_an_address_is_named_only_to_its_own_namespace(self):
        world = WishWorld()
        world.annotate("kube-system", "pods")
        offer(world, ("*", "10.0.9.9"))
        world.add_replica(annotations={IP: "10.0.9.9"})
        world.run(5)
        world.scale_down()
        world.run(5)
        ask(world, "near", "10.0.9.9")
        ask(world, "far", "10.0.9.9", "kube-system")
        near, far = (world.told(name, "AddressUnavailable") for name in ("near", "far"))
        self.assertRegex(near, r"kept for the pod db-0 until 1970-01-01T00:2\d:\d\dZ")
        self.assertIn("kept for a pod of another namespace", far)
        self.assertNotRegex(far, "db-0|default")
