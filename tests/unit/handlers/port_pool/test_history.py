import contextlib
import logging
import os
import random
import unittest
import uuid
from dataclasses import replace
from unittest import mock

from k8s_neutron.kube.client import KubeError
from k8s_neutron.runtime.outcome import Outage
from tests.unit.harness.offline import OfflineController
from tests.unit.harness.pods import interface_of, report_address
from tests.unit.harness.port_pools import (
    offered_ports,
    ports_given_twice,
    spare_networks,
    stay_idle,
    warm_harness,
    warm_ports,
)

HISTORIES = int(os.environ.get("K8S_NEUTRON_WARM_HISTORIES", 15))


class Crash(BaseException):
    pass


class History:
    """Any request may be lost, lose its reply, or be the last. Kubernetes may get a write late.

    Half of the restarts fall into an outage of the cloud, which may see further restarts.
    """

    def __init__(self, seed):
        self.harness = warm_harness(total=8)
        self.chance, self.pods, self.late, self.is_calm = random.Random(seed), {}, [], True
        self.harness.kube.add("namespaces", "own")
        self.offline, self.offline_starts = None, 0
        self.harness.cloud.before_request = self.harness.cloud.after_request = (
            self.harness.kube.after_write
        ) = self.fail
        self.patch, self.harness.kube.patch = self.harness.kube.patch, self.patch_now_or_later

    def fail(self, *_):
        if not self.is_calm and self.chance.random() < 0.12:
            raise Crash if self.chance.random() < 0.3 else Outage("Lost", "It is lost.")

    def patch_now_or_later(self, path, change):
        try:
            self.fail()
        except (Outage, Crash):
            if "/configmaps/" in path:
                self.late.append((path, change))
            raise
        return self.patch(path, change)

    def change(self, name):
        chance = self.chance
        if self.late and chance.random() < 0.5:
            with contextlib.suppress(KubeError):
                self.patch(*self.late.pop(chance.randrange(len(self.late))))
        if chance.random() < 0.6:
            self.pods[name] = namespace = chance.choice(("default", "default", "own"))
            self.harness.kube.add_pod(name, chance.choice(("n1", "n2")), namespace=namespace)
        for pod_name, namespace in list(self.pods.items()):
            if chance.random() < 0.1:
                self.harness.kube.delete_pod(pod_name, self.pods.pop(pod_name))
            elif interface_of(self.harness, pod_name, namespace) and chance.random() < 0.7:
                report_address(self.harness, pod_name, namespace)

    def suffer(self):
        self.is_calm = False
        try:
            if self.offline:
                self.suffer_offline()
            else:
                self.suffer_online()
        except Crash:
            self.is_calm = True
            for name in [
                pod_name for pod_name in list(self.pods)[-3:] if self.chance.random() < 0.5
            ]:
                self.harness.kube.delete_pod(name, self.pods.pop(name))
            self.restart()
        self.is_calm = True

    def suffer_online(self):
        if self.chance.random() < 0.2:
            self.harness.work()  # With a watch that lags.
        self.harness.run(self.chance.choice((1, 1, 2, 7)))
        with contextlib.suppress(Outage):
            if self.chance.random() < 0.1:
                self.harness.app.resync()

    def suffer_offline(self):
        if self.chance.random() < 0.6:
            self.run_offline()
            return

        def meanwhile():
            self.is_calm = False
            self.run_offline()
            self.is_calm = True

        self.is_calm = True
        self.offline.come_online(meanwhile)
        self.offline = None
        self.harness.work()

    def run_offline(self):
        before = self.count_started()
        self.offline.run(self.chance.choice((1, 1, 2, 20)))
        self.offline_starts += self.count_started() - before

    def count_started(self):
        return sum(bool(interface_of(self.harness, *pod)) for pod in self.pods.items())

    def restart(self):
        self.offline = OfflineController(self.harness) if self.chance.random() < 0.5 else None
        if self.offline is None:
            self.harness.restart()


class HistoryTest(unittest.TestCase):
    def test_no_fault_gives_a_port_to_two_pods_takes_one_from_its_pod_or_leaves_one_behind(self):
        offline_starts = 0
        for seed in range(HISTORIES):
            ids = random.Random(seed)
            seeded = mock.patch("uuid.uuid4", lambda ids=ids: uuid.UUID(int=ids.getrandbits(128)))
            random.seed(seed)
            with self.subTest(seed), seeded, self.assertLogs(level="WARNING") as logs:
                history = History(seed)
                self.live(history)
                offline_starts += history.offline_starts
                self.assertEqual(
                    [], [record.exc_info for record in logs.records if record.exc_info]
                )
                logging.getLogger().warning("A history may have no warning of its own.")
        self.assertGreater(offline_starts, 0)

    def live(self, history):
        harness, first_ports = history.harness, {}
        for number in range(50):
            history.change(f"p{number}")
            history.suffer()
            for name, namespace in history.pods.items():
                if interface := interface_of(harness, name, namespace):
                    self.assertIn(interface["port"], harness.cloud.store["port"])
                    port = harness.cloud.store["port"][interface["port"]]
                    self.assertEqual(first_ports.setdefault(name, port["id"]), port["id"])
                    is_shared = port["network_id"] == harness.cloud.network["id"]
                    self.assertEqual(namespace == "default", is_shared)
                    node = harness.kube.pod(name, namespace)["spec"]["nodeName"]
                    self.assertEqual(node, port["binding:host_id"])
        if history.offline:
            history.offline.come_online()
        harness.run(70)
        stay_idle(harness, 60)
        self.assertEqual([], ports_given_twice(harness))
        self.assertEqual(set(warm_ports(harness)), offered_ports(harness))
        self.assertLessEqual(len(warm_ports(harness)), 8)
        owned = [
            (port["name"], port["id"])
            for port in harness.cloud.ports
            if port["device_id"][:4] == "pod:"
        ]
        expected = [
            (f"{ns}/{pod_name}", interface_of(harness, pod_name, ns)["port"])
            for pod_name, ns in history.pods.items()
        ]
        self.assertCountEqual(expected, owned)
        harness.pool_settings = replace(harness.pool_settings, total=0, spare_networks=0)
        harness.restart()
        harness.run(20)
        self.assertEqual(
            ({}, set(), []), (warm_ports(harness), offered_ports(harness), spare_networks(harness))
        )
