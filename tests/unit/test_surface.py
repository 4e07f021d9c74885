"""The docs and the packaging keep up with the code."""

import ast
import re
import sys
import tomllib
import unittest
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).parents[2]


def source(*packages):
    files = (file for each in packages for file in (ROOT / "k8s_neutron" / each).rglob("*.py"))
    return [file.read_text() for file in files]


def missing_from(page, pattern, *packages):
    names = set(re.findall(pattern, "".join(source(*packages))))
    assert names, pattern
    return {name for name in names if f"`{name}`" not in (ROOT / "docs" / page).read_text()}


def plain(name):
    return re.sub(r"[-_.]", "-", re.split(r"[<>=]", name)[0]).lower()


class SurfaceTest(unittest.TestCase):
    def test_every_flag_and_metric_is_in_the_reference(self):
        self.assertEqual(set(), missing_from("reference.md", r'"(--[a-z-]+)"', "cmd"))
        self.assertEqual(set(), missing_from("reference.md", r'"(k8s_neutron_\w+)"', "runtime"))

    def test_every_reason_of_an_event_is_explained(self):
        reasons = r'(?:(?:Problem|Refusal|Outage|__init__)\(|\.subject,)\s*"(\w+)"'
        unexplained = missing_from("events.md", reasons, "handlers", "cloud", "kube")
        # These end the start or bootstrap, and are no Events.
        self.assertEqual({"BadSigningKey", "GroupStateless"}, unexplained)

    def test_every_import_is_a_declared_dependency(self):
        imported = {
            name.split(".")[0]
            for text in source(".")
            for node in ast.walk(ast.parse(text))
            if isinstance(node, ast.Import | ast.ImportFrom)
            for name in ([node.module] if hasattr(node, "module") else [a.name for a in node.names])
        }
        providers = metadata.packages_distributions()
        foreign = imported - sys.stdlib_module_names - {"k8s_neutron"}
        declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
        self.assertEqual({plain(providers[name][0]) for name in foreign}, set(map(plain, declared)))
