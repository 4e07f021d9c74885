import contextlib
import unittest

from k8s_neutron.cni.port_replugger import PortReplugger
from tests.fakes.vif_drivers import Crash
from tests.unit import samples
from tests.unit.cni.node import Node
from tests.unit.harness.pods import interface_of


class PortRepluggerTest(unittest.TestCase):
    def start(self):
        node = Node(samples.folder(self))
        node.call("ADD")
        return node

    def replug(self, node):
        node.pods.load()
        replugger = PortReplugger(node.pods, node.records, node.commands.attachments)
        replugger.run_once()
        return replugger.last_error

    def replace_port(self, node):
        harness = node.harness
        harness.cloud.delete(
            "port", harness.cloud.store["port"][interface_of(harness, "a")["port"]]
        )
        harness.resync()
        return interface_of(harness, "a")["port"]

    def assert_on(self, node, port):
        drivers, (record,) = node.drivers, node.records.all()
        self.assertEqual(
            ([port], [port], {port}), ([*drivers.devices], [*drivers.rows], record.ports)
        )
        self.assertEqual(record.attachment, drivers.rows[port].attachment)

    def test_rows_that_ovs_has_lost_come_back_once_it_is_up_and_nothing_else_is_plugged(self):
        node = self.start()
        (port,) = node.drivers.rows
        self.assertEqual((None, 1), (self.replug(node), node.drivers.plugged))
        node.drivers.rows.clear()
        node.drivers.ovs_is_up = False
        self.assertIn("OVSDB", self.replug(node))
        node.drivers.ovs_is_up = True
        self.replug(node)
        self.assert_on(node, port)

    def test_after_a_reboot_nothing_is_plugged(self):
        node = self.start()
        node.drivers.rows.clear()
        node.drivers.devices.clear()
        self.replug(node)
        self.assertEqual({}, node.drivers.rows)

    def test_a_pod_moves_to_its_new_port_or_is_deleted_whole_after_a_crash_at_any_step(self):
        for steps in range(5):
            for is_deleted in (False, True):
                node = self.start()
                port, node.drivers.steps_left = self.replace_port(node), steps
                with contextlib.suppress(Crash):
                    self.replug(node)
                node.drivers.steps_left = None
                node.restart()
                node.commands.resync()
                if is_deleted:
                    node.call("DEL")
                    node.commands.resync()
                    self.assertEqual(({}, {}), (node.drivers.devices, node.drivers.rows))
                else:
                    self.replug(node)
                    self.assert_on(node, port)

    def test_an_old_sandbox_takes_no_port_from_a_newer_one_or_from_a_namesake(self):
        node = self.start()
        port = self.replace_port(node)
        node.pods.load()
        node.call("ADD", "c2")
        self.replug(node)
        self.assertTrue(node.drivers.devices[port].netns.endswith("c2"))

        node = self.start()
        before = dict(node.drivers.devices)
        node.harness.kube.delete_pod("a")
        node.harness.run()
        node.harness.kube.add_pod("a")
        node.harness.run()
        self.replug(node)
        self.assertEqual(before, node.drivers.devices)
