"""What CHECK and STATUS tell the runtime while the daemon or OVS is away."""

import json
import os
import socket
import time
import unittest
from dataclasses import replace
from functools import partial

from k8s_neutron.cni import executable
from k8s_neutron.cni.executable import CniError
from k8s_neutron.vif.vswitchd import Vswitchd
from tests.unit import samples
from tests.unit.cni.node import Node, variables

CONFIG = {"cniVersion": "1.1.0", "name": "net", "prevResult": {}}


class CheckTest(unittest.TestCase):
    def setUp(self):
        self.node = Node(samples.folder(self))
        self.node.call("ADD")
        self.check = partial(self.node.call, "CHECK", prevResult={})

    def test_it_passes_without_a_daemon(self):
        path = str(self.node.folder / "no.sock")
        self.assertEqual((0, None), executable.forward(variables("CHECK"), CONFIG, path))

    def test_it_passes_at_each_stage_of_a_restart_of_ovs(self):
        drivers = self.node.drivers
        drivers.ovs_is_up = False
        self.check()
        drivers.ovs_is_up, drivers.installs = True, False
        self.check()
        drivers.rows.clear()
        self.check()

    def test_it_fails_for_what_only_a_new_sandbox_mends(self):
        drivers = self.node.drivers
        ((port, row),) = drivers.rows.items()
        drivers.rows[port] = replace(row, error="could not open network device")
        self.assertRaisesRegex(CniError, "not on br-int", self.check)
        drivers.ovs_is_up = False
        drivers.devices.clear()
        self.assertRaisesRegex(CniError, "eth0 is missing", self.check)

    def test_it_passes_for_a_pod_that_kuryr_has_started(self):
        (record,) = self.node.records.all()
        self.node.records.remove(record.attachment)
        self.assertRaisesRegex(CniError, "no eth0 from this plugin", self.check)
        self.node.records.put(replace(record, container=f"kuryr-{record.port}", network=""))
        self.node.call("CHECK")


class StatusTest(unittest.TestCase):
    def setUp(self):
        self.node = Node(samples.folder(self))
        self.path = str(self.node.folder / "no.sock")

    def status_code(self):
        answer = partial(executable.answer_runtime, path=self.path)
        _, error = executable.call(variables("STATUS"), json.dumps(CONFIG).encode(), answer)
        return error and error["code"]

    def test_a_node_takes_pods_through_a_restart_but_not_before_or_long_after(self):
        self.assertEqual(50, self.status_code())
        executable.note_ready(self.path)
        self.assertIsNone(self.status_code())
        for offset in (-61, 3600):  # The second is a clock that was set back.
            os.utime(executable.last_ready(self.path), (time.time() + offset,) * 2)
            self.assertEqual(50, self.status_code())

    def test_the_daemon_needs_ovs_and_a_first_list_but_outlasts_an_outage_of_kubernetes(self):
        self.node.pods.pods.last_error = "Kubernetes does not answer."
        self.node.call("STATUS")
        self.node.pods.is_loaded = False
        self.assertRaisesRegex(CniError, "Kubernetes", self.node.call, "STATUS")
        self.node.drivers.ovs_is_up = False
        self.assertRaisesRegex(CniError, "OVSDB", self.node.call, "STATUS")

    def test_a_dead_vswitchd_is_told_from_one_whose_sockets_are_elsewhere(self):
        vswitchd, file = Vswitchd(f"unix:{self.node.folder}/db.sock"), self.node.folder / "b.mgmt"
        self.assertFalse(vswitchd.is_dead())
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(file))
            listener.listen()
            self.assertFalse(vswitchd.is_dead())
        self.assertTrue(vswitchd.is_dead())
        file.unlink()
        self.assertTrue(vswitchd.is_dead())
