"""A run removes what it has created, however it ends, and nothing else."""

import os
import signal
import unittest

from k8s_neutron.cli.doctor.connectivity.namespace import LIFETIME_ANNOTATION, MARK_LABEL, PREFIX
from k8s_neutron.kube.client import KubeError
from k8s_neutron.runtime.outcome import Outage
from tests.unit.cli.doctor.connectivity.cluster import Cluster, troubles


def outage():
    raise Outage("KubernetesUnavailable", "Kubernetes does not answer.")


class CleanupTest(unittest.TestCase):
    def at_request(self, cluster, number, action):
        """Acts before the run's request of this number, and returns the list of its requests."""
        requests = []

        def count(method, path, query):
            requests.append((method, path))
            if len(requests) == number:
                action()

        cluster.before_request = count
        return requests

    def every_request(self):
        requests = self.at_request(cluster := Cluster(), 0, None)
        cluster.doctor()
        return enumerate(requests, 1)

    def test_a_signal_at_any_moment_leaves_nothing(self):
        signals = signal.SIGINT, signal.SIGTERM, signal.SIGHUP
        for each in signals:  # A shell starts a background job with some of them ignored.
            self.addCleanup(signal.signal, each, signal.signal(each, signal.default_int_handler))
        for number, _ in self.every_request():
            cluster, sent = Cluster(), signals[number % 3]
            self.at_request(cluster, number, lambda sent=sent: os.kill(os.getpid(), sent))
            with self.assertRaises(SystemExit) as caught:
                cluster.doctor()
            self.assertEqual((128 + sent, []), (caught.exception.code, cluster.left()))
            self.assertIs(signal.default_int_handler, signal.getsignal(sent))

    def test_a_lost_request_at_any_moment_leaves_nothing_or_says_so(self):
        for number, (method, path) in self.every_request():
            self.at_request(cluster := Cluster(), number, outage)
            found = troubles(cluster.doctor())
            if method == "DELETE" and "networkpolicies" not in path:
                self.assertIn(
                    f"kubectl delete namespace {cluster.left()[0]}", found["cleanup fail"]
                )
            else:
                self.assertEqual([], cluster.left())

    def test_a_namespace_whose_answer_was_lost_is_deleted(self):
        cluster = Cluster()
        cluster.after_write = lambda method, path: outage()
        self.assertIn("pods fail", troubles(cluster.doctor()))
        self.assertEqual((1, []), (len(cluster.created), cluster.left()))

    def test_a_namespace_of_the_same_name_is_not_deleted(self):
        def refuse(method, path, query):
            self.assertNotEqual("DELETE", method)
            if method == "POST":
                raise KubeError(409, "exists")

        cluster = Cluster()
        cluster.before_request = refuse
        self.assertIn("pods fail", troubles(cluster.doctor()))

    def test_a_deletion_that_hangs_is_not_ok(self):
        cluster = Cluster()
        cluster.is_deleting = False
        self.assertEqual(["cleanup warn"], list(troubles(cluster.doctor())))

    def test_only_an_expired_namespace_of_another_run_is_deleted(self):
        cluster = Cluster()
        for name, label, seconds in (
            (PREFIX + "killed", PREFIX + "killed", "360"),
            (PREFIX + "running", PREFIX + "running", "3600"),
            (PREFIX + "copy", PREFIX + "killed", "360"),
            (PREFIX + "odd", PREFIX + "odd", "-1"),
            (PREFIX + "unmarked", None, "360"),
            ("my-doctor", "my-doctor", "360"),
        ):
            marks = {"labels": {MARK_LABEL: label}, "annotations": {LIFETIME_ANNOTATION: seconds}}
            cluster.create("/api/v1/namespaces", {"metadata": {"name": name, **marks}})
        before = set(cluster.left())
        cluster.clock.now += 361
        self.assertEqual({}, troubles(cluster.doctor()))
        self.assertEqual(before - {PREFIX + "killed"}, set(cluster.left()))

    def test_a_whole_run_in_the_midst_of_another_disturbs_neither(self):
        cluster, inner = Cluster(), []

        def run_once():
            if cluster.created[-1][0] == "networkpolicies":
                cluster.on_tick = lambda: None
                inner.append(troubles(cluster.doctor()))

        cluster.on_tick = run_once
        self.assertEqual(({}, [{}], []), (troubles(cluster.doctor()), inner, cluster.left()))
