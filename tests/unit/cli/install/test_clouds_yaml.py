import unittest

import yaml

from k8s_neutron.cli.install.clouds_yaml import CloudEntry
from k8s_neutron.cli.install.host import Host
from k8s_neutron.runtime.outcome import BadSetting
from tests.unit import samples

TWO = """
clouds:
  admin: {auth: {password: other}}
  2024: {auth: {username: u}, cacert: /on/the/laptop/ca.pem}
"""


class CloudsYamlTest(unittest.TestCase):
    def setUp(self):
        self.folder = samples.folder(self)
        self.file = self.folder / "clouds.yaml"

    def test_one_cloud_is_copied_with_its_certificate_and_its_secret(self):
        self.file.write_text(TWO, "utf-16")
        (self.folder / "ca.pem").write_text("PEM")
        (self.folder / "secure.yaml").write_text("clouds: {2024: {auth: {password: hunter2}}}")
        host = Host(root=self.folder)
        CloudEntry.read(self.file, "2024").install(host)
        entry = {"auth": {"username": "u", "password": "hunter2"}}
        entry["cacert"] = str(host.directory / "cloud-ca.crt")
        copy = yaml.safe_load((host.directory / "clouds.yaml").read_text())
        self.assertEqual({"clouds": {"k8s-neutron": entry}}, copy)
        self.assertEqual("PEM", (host.directory / "cloud-ca.crt").read_text())

    def test_a_wrong_file_is_explained_and_not_quoted(self):
        for text, name, words in (
            (TWO, None, "--cloud: .*admin, 2024"),
            (TWO, "2024", "Put ca.pem beside clouds.yaml"),
            ("clouds:\n  a: b: hunter2\n", None, "line 2 is not valid YAML"),
            ("export OS_PASSWORD=hunter2", None, "no entries"),
            ("clouds: {a: hunter2}", None, "no entries"),
            ("", None, "no entries"),
        ):
            self.file.write_text(text)
            with self.assertRaisesRegex(BadSetting, words) as refusal:
                CloudEntry.read(self.file, name)
            self.assertNotIn("hunter2", str(refusal.exception))
