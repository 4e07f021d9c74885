import unittest

from k8s_neutron.config import loader
from k8s_neutron.config.namespaces import NamespaceSettings
from k8s_neutron.runtime.outcome import BadSetting
from tests.unit import samples


class EgressIpOffersTest(unittest.TestCase):
    def read(self, offers):
        samples.environment(self)
        path = samples.folder(self) / "a.conf"
        path.write_text(f"[namespaces]\negress_ips = {offers}\n")
        return NamespaceSettings.read(loader.load([path])).egress_ips

    def test_an_offer_is_a_namespace_with_auto_or_an_address(self):
        offers = self.read("*:auto, shop: 192.0.2.8")
        self.assertEqual((("*", "auto"), ("shop", "192.0.2.8")), offers)

    def test_a_malformed_offer_is_refused_with_an_example(self):
        for text in ("auto", "192.0.2.1", "Shop:auto", "a:Auto", "a:2001:db8::1", "a:192.0.2.0/24"):
            with self.assertRaisesRegex(BadSetting, "egress_ips.*shop:203"):
                self.read(text)
