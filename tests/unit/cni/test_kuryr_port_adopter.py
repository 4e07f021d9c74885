import unittest
from dataclasses import replace
from types import SimpleNamespace

from k8s_neutron.cni.kuryr_port_adopter import KuryrPortAdopter
from k8s_neutron.vif.drivers.ovs_bridge import Bridge
from k8s_neutron.vif.ovsdb import InterfaceRow
from tests.unit import samples
from tests.unit.cni.node import Node
from tests.unit.harness.pods import interface_of


class KuryrPortAdopterTest(unittest.TestCase):
    def test_only_kuryrs_row_on_a_port_that_is_signed_for_a_pod_becomes_ours(self):
        for is_hybrid in (False, True):
            with self.subTest(is_hybrid=is_hybrid):
                node = Node(samples.folder(self))
                self.check(node, node.uids["a"] if is_hybrid else "kuryr")

    def check(self, node, kuryrs):
        first, second = (interface_of(node.harness, name)["port"] for name in "ab")
        instances = {first: kuryrs, second: "a-vm", samples.interface().port: "kuryr"}
        rows = {
            f"tap{port[:11]}": InterfaceRow(f"tap{port[:11]}", port, its, True, None)
            for port, its in instances.items()
        }

        def replace_instance(name, old, new):
            if rows[name].instance == old:
                rows[name] = replace(rows[name], instance=new)

        view = SimpleNamespace(rows=rows.values, row=rows.get, replace_instance=replace_instance)
        bridge = Bridge(view, "unix:/missing")
        for _ in range(2):  # A restart between the mark and the record loses nothing.
            node.restart()
            adopter = KuryrPortAdopter(node.pods, node.records, node.commands.attachments, bridge)
            adopter.run_once()
            self.assertIsNone(adopter.last_error)
        (plug,), (record,) = bridge.plugs(), node.records.all()
        self.assertEqual((first, plug.attachment), (plug.port, record.attachment))
        self.assertEqual((f"kuryr-{first}", "default/a"), (record.container, record.pod))
