import unittest

from k8s_neutron.cloud.mark import OwnedResources
from k8s_neutron.cloud.neutron import ports
from k8s_neutron.cloud.neutron.namespace_networks import NamespaceNetworks
from k8s_neutron.cloud.neutron.networks import Placement
from k8s_neutron.cloud.neutron.port_binder import PortBinder
from k8s_neutron.cloud.neutron.routers import KnownInterfaces
from k8s_neutron.cloud.neutron.trunks import Trunks
from k8s_neutron.cloud.neutron.warm_ports import WarmPorts
from k8s_neutron.runtime.outcome import Outage
from tests.fakes.neutron import FakeNeutron


def lose_answer(method, path):
    raise Outage("NeutronUnavailable", "no answer")


class CacheTest(unittest.TestCase):
    def setUp(self):
        self.cloud = FakeNeutron()
        self.neutron = self.cloud.client
        self.owned = OwnedResources(self.neutron, "cluster")
        self.binder = PortBinder(self.neutron, Trunks(self.neutron, lambda: 0))
        self.ports = ports.OwnedPorts(self.owned, self.binder, ports.NODE)

    def create(self, cache, owner):
        return cache.create(owner, "name", "n1", Placement(self.cloud.network["id"]))

    def create_without_answer(self, cache, owner):
        self.cloud.after_request = lose_answer
        with self.assertRaises(Outage):
            self.create(cache, owner)
        self.cloud.after_request = lambda method, path: None

    def test_a_write_after_the_listings_request_wins(self):
        deleted = self.create(self.ports, "deleted")
        listing = ports.list_ports(self.neutron)
        self.ports.delete(deleted)
        created = self.create(self.ports, "created")
        self.ports.resync(listing)
        self.assertEqual([created], self.ports.all())

    def test_a_listing_wins_over_an_earlier_write(self):
        self.neutron.delete_if_exists("port", self.create(self.ports, "a").id)
        self.ports.resync(ports.list_ports(self.neutron))
        self.assertTrue(self.ports.is_absent("a"))

    def test_a_failed_listing_changes_nothing(self):
        networks = NamespaceNetworks(self.owned, KnownInterfaces())
        networks.create("a", "default")
        before = networks.fetch("a")
        listing = ports.list_ports(self.neutron)
        self.cloud.after_request = lose_answer
        with self.assertRaises(Outage):
            networks.resync(listing)
        self.assertEqual((before, False), (networks.cached("a"), networks.is_listed))

    def test_an_owner_may_have_a_port_after_a_create_without_answer(self):
        self.create_without_answer(self.ports, "a")
        self.assertEqual((True, ()), (self.ports.may_exist("a"), self.ports.cached("a")))
        self.assertEqual(1, len(self.ports.fetch("a")))

    def test_a_pods_other_extra_ports_stay_cached_through_a_create(self):
        extra = ports.OwnedPorts(self.owned, self.binder, ports.EXTRA, several_per_owner=True)
        created = self.create(extra, "a"), self.create(extra, "a")
        self.create_without_answer(extra, "a")
        self.assertEqual(created, extra.cached("a"))

    def test_a_fetch_of_the_pool_finds_a_warm_port_whose_create_got_no_answer(self):
        warm = WarmPorts(self.owned, self.binder)
        first = self.create(warm, "pool")
        self.create_without_answer(warm, "pool")
        self.assertEqual([first.id], warm.owners())
        warm.fetch("pool")
        self.assertCountEqual([port["id"] for port in self.cloud.ports], warm.owners())
