"""What can be said of the Helm chart without Helm. tests/e2e/test_helm_values.py has the rest."""

import json
import re
import unittest

import yaml

from k8s_neutron import __version__
from k8s_neutron.cli import init_controller
from k8s_neutron.cli.init_controller.daemons import DAEMON_SET
from tests.manual import ROOT

CHART = ROOT / "etc/helm/k8s-neutron"


def names_in_values(values, prefix=""):
    for key, value in values.items():
        if value and isinstance(value, dict):
            yield from names_in_values(value, f"{prefix}{key}.")
        else:
            yield prefix + key


class ChartTest(unittest.TestCase):
    def setUp(self):
        self.names = set(names_in_values(yaml.safe_load((CHART / "values.yaml").read_text())))

    def test_the_chart_has_the_version_of_the_package(self):
        chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
        self.assertEqual([__version__] * 2, [chart["version"], chart["appVersion"]])

    def test_the_manual_and_the_changelog_have_the_version_of_the_package(self):
        manual = "".join(page.read_text() for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")))
        tags = re.findall(r"example.org/k8s-neutron(?::|, newTag: )(\d[\w.]*)", manual)
        self.assertEqual({__version__}, set(tags))
        releases = re.findall(r"(?m)^## (.*)", (ROOT / "CHANGELOG.md").read_text())
        self.assertEqual(__version__, releases[0])

    def test_the_chart_has_links_to_the_manifests_and_no_copy(self):
        links = sorted((CHART / "files").iterdir())
        self.assertEqual(3, len(links))
        for link in links:
            self.assertEqual((ROOT / "etc" / link.name).resolve(), link.resolve(strict=True))

    def test_the_schema_has_just_the_values_and_refuses_others(self):
        def names(schema, prefix=""):
            self.assertIs(False, schema["additionalProperties"], prefix)
            for key, inner in schema["properties"].items():
                yield from names(inner, f"{key}.") if "properties" in inner else [prefix + key]

        schema = json.loads((CHART / "values.schema.json").read_text())
        self.assertEqual(self.names | {"global"}, set(names(schema)))

    def test_the_manual_has_every_value(self):
        table = (ROOT / "docs/in-cluster.md").read_text().partition("\n## Values\n")[2]
        self.assertEqual(set(), self.names - set(re.findall(r"`([\w.]+)`", table)))

    def test_the_init_container_may_use_what_it_names(self):
        role, _ = yaml.safe_load_all((CHART / "templates/init-rbac.yaml").read_text())
        granted = [name for rule in role["rules"] for name in rule["resourceNames"]]
        self.assertCountEqual([init_controller.LEASE, DAEMON_SET.rpartition("/")[2]], granted)
