"""The manual's examples and links. Those that need a cloud also run in the end-to-end tests."""

import json
import re
import shlex
import unittest

import yaml

from k8s_neutron.cmd import flags, kubectl
from k8s_neutron.config import loader
from k8s_neutron.config.controller import ControllerSettings
from k8s_neutron.config.node import NodeSettings
from k8s_neutron.vif.model import Interface
from tests.manual import PAGES, ROOT, blocks, example
from tests.unit import samples


def anchors(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    titles = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


class ManualTest(unittest.TestCase):
    def test_every_link_and_every_named_file_is_there(self):
        for page in (*PAGES, ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md"):
            text = page.read_text()
            for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", text):
                with self.subTest(page=page.name, path=path, anchor=anchor):
                    target = page.parent / path if path else page
                    self.assertTrue(target.exists())
                    self.assertTrue(not anchor or anchor in anchors(target))
            for path in re.findall(r"(?<![\w/-])(?:etc|tests|tools)/[\w./-]*\w", text):
                self.assertTrue((ROOT / path).exists(), f"{page.name}: {path}")

    def test_the_readme_lists_every_page(self):
        listed = re.findall(r"^\| \[.*\]\(docs/(.*)\) \|", PAGES[0].read_text(), re.MULTILINE)
        self.assertCountEqual([page.name for page in PAGES[1:]], listed)

    def test_every_command_line_is_understood(self):
        for parser in (flags.parser(), kubectl.parser()):
            (commands,) = (action.choices for action in parser._actions if action.dest == "command")
            text = "\n".join([*blocks("sh"), *(command.epilog for command in commands.values())])
            lines = re.findall(rf"(?:^ *|bin/|-- ){parser.prog} ([^>\n]*)", text, re.MULTILINE)
            used = {parser.parse_args(shlex.split(line, comments=True)).command for line in lines}
            self.assertEqual(set(commands), used)

    def test_every_configuration_is_read_without_a_warning(self):
        samples.environment(self)
        file = samples.folder(self) / "example.conf"
        self.assertGreater(len(blocks("ini")), 5)
        for text in blocks("ini"):
            with self.subTest(text):
                file.write_text(text)
                config = loader.load([file])
                ControllerSettings.read(config)
                NodeSettings.read(config)
                self.assertEqual([], list(config.warnings))
                sample = (ROOT / "etc/k8s-neutron.conf.sample").read_text()
                for key in re.findall(r"^(\w+) =", text, re.MULTILINE):
                    self.assertIn(f"#{key} =", sample)

    def test_every_document_parses(self):
        for text in blocks("yaml"):
            self.assertEqual({dict}, set(map(type, yaml.safe_load_all(text))))
        (shown,) = json.loads(example("formats.md", "json", "interfaces"))["interfaces"]
        self.assertEqual(shown["port"], Interface.from_json(shown).port)
