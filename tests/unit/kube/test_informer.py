import unittest
from unittest import mock

from hypothesis import given
from hypothesis import strategies as st

from k8s_neutron.kube.client import KubeError
from k8s_neutron.kube.informer import Informer
from k8s_neutron.kube.pod import PODS_BY_IDENTITY
from k8s_neutron.runtime.outcome import Outage
from tests.fakes.kube import FakeKube

STEPS = st.tuples(
    st.sampled_from(["toggle", "toggle", "finish", "forget", "look"]), st.sampled_from("abcdefg")
)


class InformerTest(unittest.TestCase):
    def setUp(self):
        self.kube, self.changed = FakeKube(), []
        self.informer = Informer(self.kube, PODS_BY_IDENTITY)
        self.informer.add_handler(self.changed.append)

    @given(st.lists(STEPS, min_size=10, max_size=50))
    def test_it_ends_equal_to_the_server_and_has_reported_every_difference(self, steps):
        self.setUp()
        truth, uids, known = {}, {}, {}
        for step, name in [*steps, ("look", "")]:
            if step == "toggle" and name in uids:
                self.kube.delete_pod(name)
                del truth[uids.pop(name)]
            elif step == "toggle":
                uids[name] = self.kube.add_pod(name)
                truth[uids[name]] = False
            elif step == "finish" and name in uids:
                self.kube.change_pod(name, {"status": {"phase": "Failed"}})
                truth[uids[name]] = True
            elif step == "forget":
                self.kube.forget_history()
            elif step == "look":
                self.informer.catch_up()
                self.informer.catch_up()
                seen = {uid: pod.finished for uid, pod in self.informer.snapshot().items()}
                self.assertEqual(truth, seen)
                self.assertLessEqual({k for k, _ in known.items() ^ truth.items()}, {*self.changed})
                known = dict(truth)
                self.changed.clear()

    def test_a_list_that_fails_half_way_changes_nothing(self):
        uids = {self.kube.add_pod(name) for name in "abcde"}
        self.informer.load()
        for error in (Outage("Away", "away"), KubeError(410, "the continue token has expired")):

            def fail(method, path, query, error=error):
                if "continue" in query:
                    raise error

            self.kube.before_request = fail
            self.assertRaises(type(error), self.informer.load)
            self.assertEqual(uids, set(self.informer.snapshot()))

    def test_a_bookmark_saves_a_quiet_watch_from_listing_again(self):
        self.informer.catch_up()
        self.kube.put("/api/v1/nodes/n3", {"metadata": {"name": "n3"}})
        self.informer.catch_up()
        self.kube.forget_history()
        methods = []
        self.kube.before_request = lambda method, path, query: methods.append(method)
        self.informer.catch_up()
        self.informer.catch_up()
        self.assertEqual(["WATCH", "WATCH"], methods)

    def test_changes_that_do_not_matter_enqueue_nothing(self):
        self.kube.add_pod("a")
        self.informer.load()
        self.kube.change_pod("a", {"metadata": {"annotations": {"a": "b"}}})
        self.informer.catch_up()
        self.assertEqual(1, len(self.changed))

    def test_an_unreadable_object_hides_no_other(self):
        self.kube.put("/api/v1/namespaces/default/pods/odd", {"metadata": {"name": "odd"}})
        uid = self.kube.add_pod("a")
        self.informer.load()
        self.assertEqual([uid], list(self.informer.snapshot()))

    def test_a_change_that_cannot_be_noted_hides_no_other(self):
        def note(key):
            self.changed.append(key)
            raise ValueError("a bug")

        uids = [self.kube.add_pod(name) for name in "ab"]
        informer = Informer(self.kube, PODS_BY_IDENTITY)
        informer.add_handler(note)
        with self.assertLogs(level="ERROR"):
            informer.load()
        self.assertEqual(uids, self.changed)

    def test_a_watch_that_ends_for_overload_is_resumed_without_a_list(self):
        self.informer.load()
        status = {"code": 429, "details": {"retryAfterSeconds": 4}}
        ending = [{"type": "ERROR", "object": status}]
        with (
            mock.patch.object(self.kube, "watch", return_value=ending),
            self.assertRaises(Outage) as outage,
        ):
            self.informer.catch_up()
        self.assertEqual(4, outage.exception.retry_after)
        methods = []
        self.kube.before_request = lambda method, path, query: methods.append(method)
        self.informer.catch_up()
        self.assertEqual(["WATCH"], methods)

    def test_a_cluster_restored_from_backup_is_listed_again(self):
        self.kube.add_pod("after-the-backup")
        self.informer.load()
        self.kube.__init__()
        self.informer.last_error = "The server was away."
        self.informer.catch_up()
        self.informer.catch_up()
        self.assertEqual(({}, None), (self.informer.snapshot(), self.informer.last_error))
