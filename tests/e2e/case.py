"""Every test starts on a healthy lab, and must leave it so: no leak, no traceback, no death."""

import atexit
import contextlib
import functools
import os
import re
import unittest
import uuid

from tests.e2e import footprint, lab, policy, service, traffic
from tests.e2e.namespace import Namespace
from tests.e2e.pod import LABEL, Pod, manifest
from tools.labctl import (
    kube_api,
    layout,
    lifecycle,
    openstack,
    process,
    product,
    seed,
    shell,
    suite,
)
from tools.labctl.rest import neutron

ADDRESS_GROUPS = "[neutron_defaults]\nuse_address_groups = true\n"
OURS = ("controller", "daemon-n1", "daemon-n2")
_LOGS = (*OURS, "neutron")


def _delete_pods(namespace):
    pods = f"namespaces/{namespace}/pods"
    kube_api.call("DELETE", pods, labelSelector=LABEL, gracePeriodSeconds="0")


def thorough(test):
    """For a slow test. Only tools/test --thorough runs it."""
    return test if os.environ.get(suite.THOROUGH) else None


def only_if(applies):
    """For a test or a class that needs something of the lab's profile."""
    return lambda test: test if applies else None


with_octavia = only_if(layout.PROFILE.has_octavia)


class _Fixture:
    """What classes share for as long as they follow each other."""

    def __init__(self):
        self._undo = contextlib.ExitStack()
        self._start = self._value = None

    def close(self):
        self._undo.close()

    def use(self, start):
        if start is not self._start:
            self._start = None
            self._undo.close()
            self._value, self._start = start and start(self._undo), start
        return self._value


_FIXTURE = _Fixture()


@functools.cache
def _restore_the_lab_at_exit():
    """Only a run that has begun a test does this, since an import must not touch the lab."""
    atexit.register(lab.keep_pools_small, False)
    atexit.register(_FIXTURE.close)


class LabTest(unittest.TestCase):
    maxDiff = None
    fixture = None  # It gets an ExitStack, and what it returns becomes "shared".
    has_small_pools = True
    _last_footprint = None  # What the class's last test has left, if it has passed the checks.

    @classmethod
    def setUpClass(cls):
        _restore_the_lab_at_exit()
        LabTest._last_footprint = None
        cls.project = seed.project_id(seed.PROJECT)
        lab.keep_pools_small(cls.has_small_pools)
        if not lab.get(f"namespaces/{lab.NAMESPACE}"):
            Namespace(lab.NAMESPACE)
        product.await_networks()
        cls.shared = _FIXTURE.use(cls.fixture)

    def setUp(self):
        self._require_all_running()
        self._suffix = uuid.uuid4().hex[:6]
        self._log_sizes = {name: process.log_file(name).stat().st_size for name in _LOGS}
        self._undo_last = []
        self._namespaces = set()
        self._services = []
        self.addCleanup(self._check_and_restore, LabTest._last_footprint or footprint.take())

    def unique(self, name):
        return f"{name}-{self._suffix}"

    def pod(self, name, node="n1", **more):
        """Does not wait."""
        return Pod.create(manifest(self.unique(name), node, **more))

    def service(self, name, ports=(80,), **more):
        """Does not wait."""
        self._services.append(service.Service(self.unique(name), ports, **more))
        return self._services[-1]

    def namespace(self, name, subnet=None, annotations=None):
        self._namespaces.add(self.unique(name))
        return Namespace(self.unique(name), subnet, annotations)

    def change(self, kind, resource_id, **fields):
        """Changes a Neutron resource for this test."""
        path = f"{kind}s/{resource_id}"
        usual = neutron.call("GET", path)[kind]
        # Since 2025.1, Neutron refuses a quota below what is in use, unless it is forced.
        force = {"force": True} if kind == "quota" else {}
        restored = {key: usual[key] for key in fields}
        self.addCleanup(neutron.call, "PUT", path, {kind: restored | force})
        neutron.call("PUT", path, {kind: fields | force})

    def held_pod(self, name, node="n1", **more):
        """A pod for which kubelet makes no sandbox, since a volume is missing."""
        wanted = manifest(self.unique(name), node, **more)
        wanted["spec"]["volumes"] = [{"name": "v", "secret": {"secretName": "missing"}}]
        wanted["spec"]["containers"][0]["volumeMounts"] = [{"name": "v", "mountPath": "/v"}]
        return Pod.create(wanted)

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

    def allow_qos(self):
        """Neutron has our QoS policy file until the test's pods and QoS policies have gone."""
        undo = contextlib.ExitStack()
        self.at_the_end(undo.close)
        undo.enter_context(openstack.with_qos_policy())

    def put_in_zone(self, node, zone):
        def label(value):
            labels = {"topology.kubernetes.io/zone": value}
            kube_api.call("PATCH", f"nodes/{node}", {"metadata": {"labels": labels}})

        self.addCleanup(label, None)
        label(zone)

    def stop(self, name, how="stop"):
        self.addCleanup(lab.start, name)
        lab.stop(name, how)

    def restart(self, name, how="stop"):
        self.stop(name, how)
        lab.start(name)

    def configure(self, name, text):
        if name == "controller":
            self.at_the_end(lab.await_rest)  # Warm ports would keep the test's network or group.
        self.at_the_end(lambda: lab.configure(name, None))
        lab.configure(name, text)

    def log(self, name):
        """What a service of ours, or Neutron, has logged during this test."""
        return process.log_file(name).read_bytes()[self._log_sizes[name] :].decode()

    def assert_reaches(self, pod, address):
        self.assertIn(" 0% packet loss", pod.run("ping", "-c", "1", "-W", "20", address))

    def assert_tcp(self, source, target, address, sender=None):
        """Between two network namespaces, with more than a packet holds."""
        arrived, seen = traffic.send_over_tcp(source, target, address, b"x" * 99_999)
        self.assertEqual((99_999, sender or seen), (len(arrived), seen))

    def _check_and_restore(self, before):
        LabTest._last_footprint = None
        try:
            policy.delete_all()
            for created in self._services:
                created.delete()
            for name in self._namespaces:
                _delete_pods(name)  # Kubernetes would wait 5 s before it does.
                with contextlib.suppress(shell.LabError):  # It may be on its way already.
                    kube_api.call("DELETE", f"namespaces/{name}")
            for name in (lab.NAMESPACE, "default"):
                _delete_pods(name)
            now = footprint.await_no_more_than(before)
        finally:
            for action in reversed(self._undo_last):
                action()
        if self._undo_last or now != before:
            now = footprint.await_no_less_than(before)
        for name in OURS:
            self.assertNotIn("Traceback", self.log(name))
            self.assertNotIn(layout.PASSWORD, self.log(name))
        # Neutron has answered 200, and that port takes no change any more.
        self.assertEqual([], re.findall("Port group .* does not exist", self.log("neutron")))
        self._require_all_running()
        LabTest._last_footprint = now

    def _require_all_running(self):
        dead = [service.name for service in lifecycle.services() if not service.pid()]
        self.assertEqual([], dead, "these do not run; see tools/lab logs")
