import unittest

from tests.unit.harness import Harness
from tests.unit.harness.events import event_message, pod_event
from tests.unit.harness.pod_annotations import (
    KEEP,
    KEEP_SECONDS,
    STATEFUL_SET,
    add_owned_pod,
    add_replica,
    pod_resources,
    run_annotated_pod,
    scale_down,
    scale_stateful_set,
)
from tests.unit.harness.pods import port_of, start_labelled_pods


class KeptPortTest(unittest.TestCase):
    def setUp(self):
        self.harness = Harness(services=True, policies=True, annotations=True)

    def kept(self):
        ports = (port for port in self.harness.cloud.ports if "purpose=kept" in port["description"])
        return sorted(port["name"].removeprefix("default/") for port in ports)

    def put_quota(self, hard, name="quota", **spec):
        quota = {"metadata": {"name": name}, "spec": {"hard": hard, **spec}}
        self.harness.kube.put(f"/api/v1/namespaces/default/resourcequotas/{name}", quota)

    def come_and_go(self, name, owner_uid):
        add_owned_pod(self.harness, name, owner_uid)
        self.harness.run(3)
        self.harness.kube.delete_pod(name)
        self.harness.run(3)

    def pass_time(self, seconds):
        self.harness.clock.now += seconds
        self.harness.resync()


class OwnerTest(KeptPortTest):
    def test_an_owner_that_is_no_statefulset_of_that_name_keeps_nothing(self):
        real = scale_stateful_set(self.harness, 9)
        for name, uid in (("web-0", "made-up"), ("db-0", "made-up"), ("web-1", real), ("db", real)):
            self.come_and_go(name, uid)
            self.assertIn("no StatefulSet", pod_event(self.harness, name, "AnnotationInvalid"))
        self.assertEqual([], pod_resources(self.harness))

    def test_a_pod_beyond_the_replicas_of_its_statefulset_keeps_nothing(self):
        uid = scale_stateful_set(self.harness, 2)
        for name in ("db-1", "db-2", "db-01"):
            self.come_and_go(name, uid)
        self.assertEqual(["db-1"], self.kept())

    def test_a_bare_pod_is_not_told_that_its_value_is_wrong(self):
        run_annotated_pod(self.harness, "a", {KEEP: "true"})
        message = pod_event(self.harness, "a", "AnnotationInvalid")
        self.assertIn("no StatefulSet", message)
        self.assertNotIn("is not valid", message)


class QuotaTest(KeptPortTest):
    def test_statefulsets_that_come_and_go_leave_no_more_ports_than_the_quota(self):
        self.put_quota({"pods": "1k"}, "wide")
        self.put_quota({"count/pods": "3", "services": "1"})
        self.put_quota({"pods": "0"}, "scoped", scopes=["BestEffort"])
        start_labelled_pods(self.harness, "web")
        for name in "hgfedcba":
            self.come_and_go(f"{name}-0", scale_stateful_set(self.harness, 1, name))
            self.harness.kube.delete(STATEFUL_SET.removesuffix("db") + name)
            self.harness.resync()
        self.assertEqual(["a-0", "b-0"], self.kept())
        self.assertIn("c-0", event_message(self.harness, "Namespace", "default", "KeptPortDeleted"))

    def test_more_replicas_than_the_quota_allows_do_not_keep_more_ports(self):
        self.put_quota({"pods": "2"})
        uid = scale_stateful_set(self.harness, 1000)
        for ordinal in range(6):
            self.come_and_go(f"db-{ordinal}", uid)
        self.assertEqual(["db-0", "db-1"], self.kept())

    def test_a_wanted_replica_keeps_its_port_while_another_pod_has_its_place(self):
        self.put_quota({"pods": "1"})
        self.come_and_go("db-0", scale_stateful_set(self.harness, 1))
        start_labelled_pods(self.harness, "web")
        self.harness.resync()
        self.assertEqual(["db-0"], self.kept())

    def test_a_scale_down_within_the_quota_loses_nothing(self):
        self.put_quota({"pods": "3"})
        uid = scale_stateful_set(self.harness, 3)
        for ordinal in range(3):
            add_owned_pod(self.harness, f"db-{ordinal}", uid)
        self.harness.run(5)
        scale_stateful_set(self.harness, 1)
        for name in ("db-2", "db-1"):
            self.harness.kube.delete_pod(name)
        self.harness.run(5)
        self.harness.resync()
        self.assertEqual(["db-1", "db-2"], self.kept())


class TimerTest(KeptPortTest):
    def scale_up_and_down(self):
        add_replica(self.harness)
        self.harness.run(5)
        scale_down(self.harness)
        self.harness.run(5)

    def test_a_restart_does_not_begin_the_time_anew(self):
        self.scale_up_and_down()
        self.pass_time(KEEP_SECONDS - 60)
        self.harness.restart()
        self.harness.resync()
        self.assertEqual(["db-0"], self.kept())
        self.pass_time(60)
        self.assertEqual([], self.kept())

    def test_the_time_begins_anew_after_the_replica_was_wanted_again(self):
        def want_without_a_pod():
            for replicas in (1, 0):
                scale_stateful_set(self.harness, replicas)
                self.harness.resync()

        self.scale_up_and_down()
        for want_again in (self.scale_up_and_down, want_without_a_pod):
            self.pass_time(KEEP_SECONDS - 60)
            want_again()
        self.pass_time(KEEP_SECONDS - 60)
        self.assertEqual(["db-0"], self.kept())

    def test_a_stored_time_that_is_unreadable_or_in_the_future_is_replaced(self):
        for text in ("soon", "99991231T235959Z"):
            self.scale_up_and_down()
            port = port_of(self.harness, "db-0")
            others = [tag for tag in port["tags"] if "unneeded" not in tag]
            port["tags"] = [*others, f"k8s-neutron-unneeded.v1={text}"]
            self.harness.resync()
            self.assertEqual(["db-0"], self.kept())
            self.pass_time(KEEP_SECONDS)
            self.assertEqual([], self.kept())
