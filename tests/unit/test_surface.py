"""The docs and the packaging keep up with the code."""

import ast
import re
import sys
import tomllib
import unittest
from collections import Counter
from importlib import metadata
from pathlib import Path

from prometheus_client import REGISTRY

from k8s_neutron.cmd import flags, frame, kubectl
from k8s_neutron.runtime import metrics
from k8s_neutron.runtime.reasons import Reason

ROOT = Path(__file__).parents[2]


def source(*packages):
    files = (
        file for package in packages for file in (ROOT / "k8s_neutron" / package).rglob("*.py")
    )
    texts = [file.read_text() for file in files]
    assert all((ROOT / "k8s_neutron" / package).is_dir() for package in packages), packages
    return texts


def missing_from(page, names):
    text = (ROOT / "docs" / page).read_text()
    assert names, page
    return {name for name in names if f"`{name}`" not in text}


def flags_of(parser):
    for action in parser._actions:
        yield from (flag for flag in action.option_strings if flag.startswith("--"))
        for subparser in action.choices.values() if action.dest in ("command", "role") else ():
            yield from flags_of(subparser)


def literal_reasons(text):
    """Yield each reason that a Problem or an Event is given as a string, and not as a Reason."""
    places = {"Problem": 0, "Refusal": 0, "Outage": 0, "__init__": 0, "warn": 1}
    for call in (node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Call)):
        place = places.get(ast.unparse(call.func).rpartition(".")[2])
        if place is not None and len(call.args) > place + 1:
            reason = call.args[place]
            if isinstance(reason, ast.Constant):
                yield reason.value


def plain(name):
    return re.sub(r"[-_.]", "-", re.split(r"[<>=]", name)[0]).lower()


class SurfaceTest(unittest.TestCase):
    def test_every_flag_is_in_the_reference(self):
        parsers = flags.parser(), kubectl.parser(), frame.service_parser("name", "description")
        names = {flag for parser in parsers for flag in flags_of(parser)} - {"--help"}
        self.assertEqual(set(), missing_from("reference.md", names))

    def test_every_metric_is_in_the_reference(self):
        names = {
            family.name + ("_total" if family.type == "counter" else "")
            for family in REGISTRY.collect()
            if family.name.startswith("k8s_neutron_") and not family.name.endswith("_created")
        }
        self.assertIn(metrics.LEADER.describe()[0].name, names)
        self.assertEqual(set(), missing_from("reference.md", names))

    def test_every_reason_of_an_event_is_explained(self):
        self.assertEqual(set(), missing_from("events.md", set(Reason)))

    def test_the_controller_has_no_reason_that_the_enum_lacks(self):
        texts = source("handlers", "controller", "policy", "cloud", "kube")
        literals = {reason for text in texts for reason in literal_reasons(text)}
        self.assertEqual({"BadSigningKey"}, literals)  # It ends the start, and is no Event.

    def test_every_class_has_a_docstring_and_a_name_of_its_own(self):
        nodes = (node for text in source(".") for node in ast.parse(text).body)
        classes = [node for node in nodes if isinstance(node, ast.ClassDef)]
        self.assertEqual([], [node.name for node in classes if not ast.get_docstring(node)])
        names = Counter(node.name for node in classes if not node.name.startswith("_"))
        self.assertEqual([], [name for name, count in names.items() if count > 1])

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
