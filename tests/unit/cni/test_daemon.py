"""The daemon's start, with a stand-in for the privileged helper and for OVS."""

import signal
import unittest
from importlib import import_module
from inspect import signature
from types import SimpleNamespace
from unittest import mock

from k8s_neutron.cli.doctor import rights
from k8s_neutron.cni import daemon, relay
from k8s_neutron.config.extra_interfaces import OvsOffer
from k8s_neutron.config.node import NodeSettings
from k8s_neutron.kube.client import KubeError
from k8s_neutron.kube.informer import Informer
from k8s_neutron.runtime.process import Process
from k8s_neutron.vif import privileged
from k8s_neutron.vif.drivers import ovs_bridge
from tests.unit import samples
from tests.unit.harness import Harness

ANSWERS = {"other_addresses": [], "read_table": "", "is_built": False, "check": {}}


class SharedAccount:
    """Lists only what rbac.yaml grants, and has no way to write."""

    def __init__(self, kube):
        self._kube = kube

    def get(self, path, query):
        if path.split("/")[-1] not in {right.resource for right in rights.DAEMON}:
            raise KubeError(403, f"{path} is forbidden")
        return self._kube.get(path, query)


class DaemonTest(unittest.TestCase):
    def setUp(self):
        samples.environment(self)
        for number in (signal.SIGTERM, signal.SIGINT):
            self.addCleanup(signal.signal, number, signal.getsignal(number))
        self.folder, self.calls = samples.folder(self), []
        channel = SimpleNamespace(running=True, remote_call=self.remote_call)
        self.enterContext(
            mock.patch.multiple(privileged.CONTEXT, channel=channel, client_mode=True)
        )
        self.enterContext(mock.patch.object(relay, "SOCKET", str(self.folder / "run/s")))
        self.enterContext(mock.patch.object(daemon, "helpers", autospec=True))
        self.enterContext(mock.patch.object(Informer, "run"))
        self.os_vif = self.enterContext(mock.patch.object(ovs_bridge, "os_vif"))
        self.enterContext(mock.patch.multiple(ovs_bridge, cfg=mock.DEFAULT, objects=mock.DEFAULT))
        self.ovsdb = self.enterContext(mock.patch.object(daemon, "Ovsdb")).return_value
        self.ovsdb.last_error = self.ovsdb.row.return_value = None
        self.ovsdb.rows.return_value, self.ovsdb.datapath_of.return_value = [], "system"

    def remote_call(self, name, args, kwargs, timeout):
        """Find the function as privsep does, and check the arguments without calling it."""
        module, _, function = name.rpartition(".")
        entrypoint = getattr(import_module(module), function)
        signature(entrypoint).bind(*args, **kwargs)
        self.calls.append(name.removeprefix(f"{privileged.__name__}."))
        return ANSWERS.get(function)

    def readiness_after_start(self, is_nested):
        harness = Harness(routed=True)
        harness.run()
        settings = NodeSettings(
            name="n1",
            add_timeout=1,
            ovsdb=f"unix:{self.folder}/db.sock",
            ignored_ovsdb=None,
            is_nested=is_nested,
            trunk_device=None,
            ovs_offer=OvsOffer(),
            state=self.folder / "state",
        )
        started, seen = daemon.Daemon(SharedAccount(harness.kube), harness.kube, settings), []

        def start(process):
            started.start(process)
            process.report_ready("Running")
            seen.append(process.readiness())
            process.finish()
            process.stopping.wait(30)

        Process().run(start)
        return seen[0]

    def test_a_compute_node_connects_its_own_port_and_turns_ready(self):
        self.assertIsNone(self.readiness_after_start(is_nested=False))
        steps = {"forwarding.replace_table", "node.create_veth", "node.configure"}
        self.assertLessEqual(steps, set(self.calls))
        self.assertTrue(self.os_vif.plug.called)
        self.assertTrue((self.folder / "run/last-ready").exists())

    def test_a_nested_daemon_needs_no_ovs_and_refuses_the_port_of_a_compute_node(self):
        self.assertIn("pod_vif_driver = neutron-vif", self.readiness_after_start(is_nested=True))
        self.assertEqual(
            {"node.other_addresses", "service_tables.check"},
            set(self.calls) - {"service_tables.apply"},
        )
        self.assertFalse(self.ovsdb.run.called or self.os_vif.initialize.called)
