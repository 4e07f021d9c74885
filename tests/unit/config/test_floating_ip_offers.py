import unittest
from ipaddress import ip_network

from k8s_neutron.config import loader
from k8s_neutron.config.services import ServiceSettings
from k8s_neutron.runtime.outcome import BadSetting
from tests.unit import samples


class FloatingIpOffersTest(unittest.TestCase):
    def read(self, offers):
        samples.environment(self)
        path = samples.folder(self) / "a.conf"
        path.write_text(f"[neutron_defaults]\noffered_floating_ips = {offers}\n")
        return ServiceSettings.read(loader.load([path]))

    def test_an_offer_may_name_a_namespace(self):
        settings = self.read("192.0.2.0/24, shop: 192.0.2.8/31, *:198.51.100.1")
        self.assertEqual(ip_network("192.0.2.8/31"), settings.offered[1])
        addresses = "192.0.2.7", "192.0.2.9", "198.51.100.1"
        self.assertEqual([set(), {"shop"}, set()], [*map(settings.namespaces_offered, addresses)])

    def test_a_malformed_offer_is_refused_with_an_example(self):
        for text in ("Shop:192.0.2.1", ":192.0.2.1", "shop:", "2001:db8::1", "192.0.2.1/24"):
            with self.assertRaisesRegex(BadSetting, "offered_floating_ips.*shop:203"):
                self.read(text)
