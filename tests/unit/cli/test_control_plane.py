"""The DaemonSet leaves out control-plane nodes, so the commands expect no port there."""

import unittest

import yaml

from k8s_neutron.cli import status
from k8s_neutron.cli.doctor import hosts
from k8s_neutron.cli.doctor.findings import FAIL
from k8s_neutron.kube.node import DRIVER_LABEL
from tests.manual import ROOT
from tests.unit.cli.views import plug_all, snapshot_of
from tests.unit.harness import Harness
from tests.unit.harness.pods import add_labelled_pod, set_labels

ROLE = "node-role.kubernetes.io/control-plane"


class ControlPlaneTest(unittest.TestCase):
    def setUp(self):
        self.harness = harness = Harness(routed=True)
        harness.kube.add("nodes", "cp", labels={ROLE: ""})
        harness.run(10)
        plug_all(harness)
        (self.port,) = harness.cloud.all("port", name="k8s-neutron-node-cp")
        self.port["status"] = "DOWN"  # No daemon plugs it.

    def status(self):
        return status.report(snapshot_of(self.harness), "ctl")

    def waits(self):
        return {row["object"]: row["for"] for row in self.status().sections["waiting"]}

    def doctor_fails(self):
        self.port["binding:vif_type"] = "binding_failed"
        return FAIL in [finding.result for finding in hosts.check(snapshot_of(self.harness))]

    def test_it_does_not_wait_for_a_port_that_is_down_or_missing(self):
        add_labelled_pod(self.harness, "etcd", node="cp", hostNetwork=True)
        self.assertEqual(({}, True), (self.waits(), self.status().is_good))
        self.assertFalse(self.doctor_fails())
        self.harness.cloud.delete("port", self.port)
        self.assertEqual(({}, True), (self.waits(), self.status().is_good))

    def test_it_waits_once_a_pod_on_it_needs_a_port(self):
        add_labelled_pod(self.harness, "dns", node="cp")
        self.assertEqual("its port, which is DOWN", self.waits()["node/cp"])
        self.assertTrue(self.doctor_fails())

    def test_it_waits_wherever_the_daemon_set_runs(self):
        for labels in ({}, {ROLE: "", DRIVER_LABEL: "neutron-vif"}, {ROLE: "", DRIVER_LABEL: ""}):
            with self.subTest(labels):
                set_labels(self.harness, "/api/v1/nodes/cp", labels)
                self.assertEqual({"node/cp": "its port, which is DOWN"}, self.waits())
                self.assertTrue(self.doctor_fails())

    def test_the_daemon_set_goes_by_the_same_labels(self):
        daemon_set = yaml.safe_load((ROOT / "etc/in-cluster/daemon.yaml").read_text())
        affinity = daemon_set["spec"]["template"]["spec"]["affinity"]["nodeAffinity"]
        terms = affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
        self.assertEqual(
            [
                [{"key": ROLE, "operator": "DoesNotExist"}],
                [{"key": DRIVER_LABEL, "operator": "Exists"}],
            ],
            [term["matchExpressions"] for term in terms],
        )
