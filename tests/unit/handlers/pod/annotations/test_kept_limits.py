import unittest

from tests.unit.handlers.pod.annotations.world import KEEP, KEEP_SECONDS, STATEFUL_SET, WishWorld


class KeptPortTest(unittest.TestCase):
    def setUp(self):
        self.world = WishWorld()

    def kept(self):
        ports = (port for port in self.world.cloud.ports if "purpose=kept" in port["description"])
        return sorted(port["name"].removeprefix("default/") for port in ports)

    def put_quota(self, hard, name="quota", **spec):
        quota = {"metadata": {"name": name}, "spec": {"hard": hard, **spec}}
        self.world.kube.put(f"/api/v1/namespaces/default/resourcequotas/{name}", quota)

    def come_and_go(self, name, owner_uid):
        self.world.add_owned_pod(name, owner_uid)
        self.world.run(3)
        self.world.kube.delete_pod(name)
        self.world.run(3)

    def pass_time(self, seconds):
        self.world.clock.now += seconds
        self.world.resync()


class OwnerTest(KeptPortTest):
    def test_an_owner_that_is_no_statefulset_of_that_name_keeps_nothing(self):
        real = self.world.scale(9)
        for name, uid in (("web-0", "made-up"), ("db-0", "made-up"), ("web-1", real), ("db", real)):
            self.come_and_go(name, uid)
            self.assertIn("no StatefulSet", self.world.told(name, "AnnotationInvalid"))
        self.assertEqual([], self.world.leavings())

    def test_a_pod_beyond_the_replicas_of_its_statefulset_keeps_nothing(self):
        uid = self.world.scale(2)
        for name in ("db-1", "db-2", "db-01"):
            self.come_and_go(name, uid)
        self.assertEqual(["db-1"], self.kept())

    def test_a_bare_pod_is_not_told_that_its_value_is_wrong(self):
        self.world.ask("a", {KEEP: "true"})
        said = self.world.told("a", "AnnotationInvalid")
        self.assertIn("no StatefulSet", said)
        self.assertNotIn("is not valid", said)


class QuotaTest(KeptPortTest):
    def test_statefulsets_that_come_and_go_leave_no_more_ports_than_the_quota(self):
        self.put_quota({"pods": "1k"}, "wide")
        self.put_quota({"count/pods": "3", "services": "1"})
        self.put_quota({"pods": "0"}, "scoped", scopes=["BestEffort"])
        self.world.start("web")
        for name in "hgfedcba":
            self.come_and_go(f"{name}-0", self.world.scale(1, name))
            self.world.kube.delete(STATEFUL_SET.removesuffix("db") + name)
            self.world.resync()
        self.assertEqual(["a-0", "b-0"], self.kept())
        self.assertIn("c-0", self.world.said("Namespace", "default", "KeptPortDeleted"))

    def test_more_replicas_than_the_quota_allows_do_not_keep_more_ports(self):
        self.put_quota({"pods": "2"})
        uid = self.world.scale(1000)
        for ordinal in range(6):
            self.come_and_go(f"db-{ordinal}", uid)
        self.assertEqual(["db-0", "db-1"], self.kept())

    def test_a_wanted_replica_keeps_its_port_while_another_pod_has_its_place(self):
        self.put_quota({"pods": "1"})
        self.come_and_go("db-0", self.world.scale(1))
        self.world.start("web")
        self.world.resync()
        self.assertEqual(["db-0"], self.kept())

    def test_a_scale_down_within_the_quota_loses_nothing(self):
        self.put_quota({"pods": "3"})
        uid = self.world.scale(3)
        for ordinal in range(3):
            self.world.add_owned_pod(f"db-{ordinal}", uid)
        self.world.run(5)
        self.world.scale(1)
        for name in ("db-2", "db-1"):
            self.world.kube.delete_pod(name)
        self.world.run(5)
        self.world.resync()
        self.assertEqual(["db-1", "db-2"], self.kept())


class TimerTest(KeptPortTest):
    def scale_up_and_down(self):
        self.world.add_replica()
        self.world.run(5)
        self.world.scale_down()
        self.world.run(5)

    def test_a_restart_does_not_begin_the_time_anew(self):
        self.scale_up_and_down()
        self.pass_time(KEEP_SECONDS - 60)
        self.world.restart()
        self.world.resync()
        self.assertEqual(["db-0"], self.kept())
        self.pass_time(60)
        self.assertEqual([], self.kept())

    def test_the_time_begins_anew_after_the_replica_was_wanted_again(self):
        def want_without_a_pod():
            for replicas in (1, 0):
                self.world.scale(replicas)
                self.world.resync()

        self.scale_up_and_down()
        for want_again in (self.scale_up_and_down, want_without_a_pod):
            self.pass_time(KEEP_SECONDS - 60)
            want_again()
        self.pass_time(KEEP_SECONDS - 60)
        self.assertEqual(["db-0"], self.kept())

    def test_a_stored_time_that_is_unreadable_or_in_the_future_is_replaced(self):
        for text in ("soon", "99991231T235959Z"):
            self.scale_up_and_down()
            port = self.world.port("db-0")
            others = [tag for tag in port["tags"] if "unneeded" not in tag]
            port["tags"] = [*others, f"k8s-neutron-unneeded.v1={text}"]
            self.world.resync()
            self.assertEqual(["db-0"], self.kept())
            self.pass_time(KEEP_SECONDS)
            self.assertEqual([], self.kept())
