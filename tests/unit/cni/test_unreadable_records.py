"""A record that this release cannot read costs neither the file nor a running pod's devices."""

import json
import shutil
import unittest
from pathlib import Path

from k8s_neutron.cni.extras import ExtrasRecord
from k8s_neutron.cni.folder import Folder
from k8s_neutron.cni.ovs import plugin
from k8s_neutron.cni.records import Records
from k8s_neutron.kube.pod import NETWORKS_ANNOTATION
from tests.unit import samples
from tests.unit.cni.node import Node
from tests.unit.harness import Harness
from tests.unit.harness.pods import offer_storage

RELEASED = Path(__file__).parents[1] / "released/1"
READERS = {
    "attachments": lambda folder: Records(folder).all(),
    "extras": lambda folder: Folder(folder, ExtrasRecord.parse).all(),
    "ovs": lambda folder: Folder(folder, plugin.OvsRecord.parse).all(),
}


def spoilt(text):
    """The record without each field in turn, with each mistyped, and as other things."""
    document = json.loads(text)
    for field in document:
        yield json.dumps({key: value for key, value in document.items() if key != field})
        yield json.dumps({**document, field: 7})
    yield from (json.dumps({**document, "version": 2}), text[:-9], "[]", "[" * 5000)


class UnreadableRecordsTest(unittest.TestCase):
    def setUp(self):
        self.logs = self.enterContext(self.assertLogs("k8s_neutron.cni", "WARNING"))

    def start(self):
        harness = Harness()
        offer_storage(harness)
        harness.restart()
        harness.kube.define("storage", {"type": "k8s-neutron-cni", "subnet": "storage"})
        harness.kube.define("vlan", {"type": "ovs", "bridge": "br1", "vlan": 100})
        annotations = {NETWORKS_ANNOTATION: "storage,vlan"}
        node = Node(samples.folder(self), harness=harness, annotations=annotations)
        node.call("ADD")
        return node

    def test_reading_keeps_a_file_of_any_kind(self):
        for kind, read in READERS.items():
            (file,) = shutil.copytree(RELEASED / kind, samples.folder(self) / kind).iterdir()
            for text in spoilt(file.read_text()):
                file.write_text(text)
                read(file.parent)
                self.assertTrue(file.exists(), text[:500])

    def test_a_running_pod_keeps_all_its_interfaces(self):
        node = self.start()
        files = sorted(node.folder.rglob("*.json"))
        for file in files:
            usual = file.read_text()
            for text in spoilt(usual):
                file.write_text(text)
                node.restart()
                node.commands.resync()
                left = len(node.drivers.devices), len(node.ovs.attached)
                self.assertEqual((2, 1), left, text[:500])
                self.assertEqual(files, sorted(node.folder.rglob("*.json")))
            file.write_text(usual)

    def test_check_passes(self):
        node = Node(samples.folder(self))
        node.call("ADD")
        next((node.folder / "records").iterdir()).write_text('{"version": 2}')
        node.restart()
        node.call("CHECK", prevResult={})

    def test_del_removes_everything(self):
        node = self.start()
        for file in (node.folder / "records").iterdir():
            file.write_text('{"version": 2}')
        node.restart()
        node.call("DEL")
        left = node.drivers.devices, node.ovs.attached, list(node.folder.rglob("*.json"))
        self.assertEqual(({}, {}, []), left)

    def test_a_file_is_named_once_and_only_one_without_content_is_removed(self):
        directory = samples.folder(self)
        for name, content in (("empty", b""), ("zeros", bytes(99)), ("lacking", b"{}")):
            (directory / f"{name}.json").write_bytes(content)
        folder = Folder(directory, ExtrasRecord.parse)
        self.assertEqual([{}, {}], [folder.all(), folder.all()])
        self.assertEqual(["lacking.json"], [file.name for file in directory.iterdir()])
        self.assertEqual(1, sum("lacking.json" in line for line in self.logs.output))
