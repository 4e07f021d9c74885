"""Every test starts on a healthy lab, and must leave it so: no leak, no traceback, no death."""

import json
import unittest
import uuid

from tests.e2e import lab
from tests.e2e.pod import Pod, manifest
from tools.labctl import layout, lifecycle, process, seed, shell
from tools.labctl.kubernetes import kubectl
from tools.labctl.rest import neutron

OURS = ("controller", "daemon-n1", "daemon-n2")
_DROP_IN = "/etc/k8s-neutron/k8s-neutron.conf.d/e2e.conf"


class LabTest(unittest.TestCase):
    maxDiff = None

    @classmethod
    def setUpClass(cls):
        if not lab.get("-n", lab.NAMESPACE, "serviceaccount", "default"):
            kubectl("create", "namespace", lab.NAMESPACE)
            account = ("-n", lab.NAMESPACE, "serviceaccount", "default")
            lab.eventually("the namespace's account", lambda: lab.get(*account))

    def setUp(self):
        self._require_all_running()
        self._suffix = uuid.uuid4().hex[:6]
        self._log_sizes = {name: process.log_file(name).stat().st_size for name in OURS}
        self._undo_last = []
        self.addCleanup(self._check_and_restore, self._footprint())

    def unique(self, name):
        return f"{name}-{self._suffix}"

    def pod(self, name, node="n1", **more):
        """Does not wait."""
        name = self.unique(name)
        kubectl("create", "-f", "-", stdin=json.dumps(manifest(name, node, **more)))
        return Pod(name, node)

    def held_pod(self, name, node="n1", **more):
        """A pod for which kubelet makes no sandbox, since a volume is missing."""
        wanted = manifest(self.unique(name), node, **more)
        wanted["spec"]["volumes"] = [{"name": "v", "secret": {"secretName": "missing"}}]
        wanted["spec"]["containers"][0]["volumeMounts"] = [{"name": "v", "mountPath": "/v"}]
        kubectl("create", "-f", "-", stdin=json.dumps(wanted))
        return Pod(self.unique(name), node)

    def create(self, kind, project=seed.PROJECT, **fields):
        """A Neutron resource that lasts until the test's pods and ports have gone."""
        made = neutron.create(kind, project_id=seed.project_id(project), **fields)

        def delete():
            if neutron.find(kind, id=made["id"]):
                neutron.call("DELETE", f"{kind.replace('_', '-')}s/{made['id']}")

        self.at_the_end(delete)
        return made

    def at_the_end(self, action):
        self._undo_last.append(action)

    def stop(self, name, how="stop"):
        self.addCleanup(lab.command, "start", name)
        lab.command(how, name)

    def restart(self, name, how="stop"):
        self.stop(name, how)
        lab.command("start", name)

    def configure(self, name, text):
        """Restarts one of our services with more configuration, for this test."""
        file = layout.on_disk(lifecycle.named(name)[0].host, _DROP_IN)

        def restore():
            if file.exists():
                file.unlink()
                lab.command("stop", name)
                lab.command("start", name)

        self.at_the_end(restore)
        shell.write(file, text)
        self.restart(name)

    def log(self, name):
        """What a service of ours has logged during this test."""
        return process.log_file(name).read_bytes()[self._log_sizes[name] :].decode()

    def assert_reaches(self, pod, address):
        self.assertIn(" 0% packet loss", pod.run("ping", "-c", "1", "-W", "20", address))

    def _footprint(self):
        ports = neutron.find("port", device_owner="compute:k8s-neutron")
        on_nodes = (
            f"{look.__name__} {node} {name}"
            for node in layout.NODES
            for look in (lab.devices, lab.rows, lab.records)
            for name in look(node)
        )
        return {f"port {port['name']} {port['id']}" for port in ports}.union(on_nodes)

    def _check_and_restore(self, before):
        try:
            kubectl("delete", "-n", lab.NAMESPACE, "pods", "--all", "--timeout=120s")
            try:
                lab.eventually("the cleanup", lambda: self._footprint() <= before, 60)
            except shell.LabError:
                self.assertEqual(set(), self._footprint() - before, "left behind")
        finally:
            for action in reversed(self._undo_last):
                action()
        for name in OURS:
            self.assertNotIn("Traceback", self.log(name))
            self.assertNotIn(layout.PASSWORD, self.log(name))
        self._require_all_running()

    def _require_all_running(self):
        dead = [each.name for each in lifecycle.services() if not process.pid(each.name)]
        self.assertEqual([], dead, "these do not run; see tools/lab logs")
