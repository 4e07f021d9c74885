import unittest

from k8s_neutron.config import loader
from k8s_neutron.config.shares import ShareSettings
from k8s_neutron.runtime.outcome import BadSetting
from tests.unit import samples


class SharesTest(unittest.TestCase):
    def read(self, text):
        samples.environment(self)
        (file := samples.folder(self) / "a.conf").write_text(f"[shares]\n{text}\n")
        shares = ShareSettings.read(loader.load([file])).by_resource
        return {resource: str(share) for resource, share in shares.items()}

    def test_an_option_replaces_only_its_own_default(self):
        self.assertEqual(
            {"ports": "0", "load_balancers": "90%", "floating_ips": "90%", "security_groups": "5%"},
            self.read("ports = 0\nsecurity_groups = 5 %"),
        )

    def test_a_malformed_share_names_its_option(self):
        for value in ("-1", "0%", "101%", "1,000", "half"):
            with self.assertRaisesRegex(BadSetting, r"\[shares\] ports: .*200 or 25%"):
                self.read(f"ports = {value}")
