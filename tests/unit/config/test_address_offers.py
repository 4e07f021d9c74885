import unittest

from k8s_neutron.cloud.neutron.offered_resources import OfferedResources
from k8s_neutron.config import loader
from k8s_neutron.config.controller import ControllerSettings
from k8s_neutron.controller.namespace_offers import from_file
from k8s_neutron.runtime.outcome import BadSetting
from tests.unit import samples


class AddressOffersTest(unittest.TestCase):
    def read(self, text):
        samples.environment(self)
        (file := samples.folder(self) / "a.conf").write_text(f"[pod_annotations]\n{text}\n")
        settings = ControllerSettings.read(loader.load([file]))
        return lambda namespace: from_file(namespace, settings, OfferedResources())

    def test_nothing_is_offered_by_default(self):
        offers = self.read("")
        self.assertEqual((), offers("shop").ranges)
        self.assertFalse(offers("shop").has_mac("02:00:00:00:00:01"))

    def test_a_namespace_gets_its_own_offers_and_those_for_all(self):
        offers = self.read(
            "addresses = db:fd00::10/124, shop : 10.0.0.16/28, *:10.0.0.53\n"
            "mac_addresses = shop:02:00:00:AA, voip:*"
        )
        self.assertEqual(["fd00::10/124", "10.0.0.53/32"], list(map(str, offers("db").ranges)))
        allowed = {
            mac: [whose for whose in ("shop", "voip", "db") if offers(whose).has_mac(mac)]
            for mac in ("02:00:00:aa:00:01", "02:00:00:ab:00:01")
        }
        self.assertEqual([["shop", "voip"], ["voip"]], list(allowed.values()))

    def test_a_malformed_offer_names_its_cause(self):
        for line, words in (
            ("addresses = 10.0.0.0/24", "lacks a namespace"),
            ("addresses = shop:10.0.0.1/24", "has host bits set"),
            ("addresses = fd00::5", "NAMESPACE:RANGE"),
            ("mac_addresses = shop:2:0", "NAMESPACE:PREFIX"),
        ):
            self.assertRaisesRegex(BadSetting, words, self.read, line)
