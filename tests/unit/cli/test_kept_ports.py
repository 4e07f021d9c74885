import unittest
from datetime import UTC, datetime

from k8s_neutron.cli import show, status
from k8s_neutron.runtime.outcome import NotFound
from tests.unit.cli.views import snapshot_of
from tests.unit.handlers.pod.annotations.world import FLOATING, IP, WishWorld


class KeptPortTest(unittest.TestCase):
    def setUp(self):
        self.world = world = WishWorld()
        world.add_replica(annotations={IP: "10.0.9.9", FLOATING: "auto"})
        world.run(5)
        self.floating = world.floating("db-0")
        world.kube.delete_pod("db-0")
        world.run(5)

    def scale_down_at_noon(self):
        self.world.clock.now = datetime(2030, 1, 2, 11, 59, 59, tzinfo=UTC).timestamp()
        self.world.scale(0)
        self.world.resync()

    def summaries(self):
        scene = snapshot_of(self.world)
        by_address = [show.of_text(scene, address) for address in ("10.0.9.9", self.floating)]
        by_name = [show.of_name(scene, "pod", name, "default") for name in ("db-0", "default/db-0")]
        return [report.summary for report in by_address + by_name]

    def test_show_says_for_whom_and_until_when(self):
        for said in self.summaries():
            self.assertIn("kept for the pod default/db-0 for as long as its StatefulSet", said)
        self.scale_down_at_noon()
        for said in self.summaries():
            self.assertIn("kept for the pod default/db-0 until 2030-01-02T12:10:00Z.", said)
        self.assertIn("k8s-neutron-unneeded.v1=20300102T120000Z", self.world.port("db-0")["tags"])
        self.assertRaises(NotFound, show.of_name, snapshot_of(self.world), "pod", "db-1", "default")

    def test_status_lists_it(self):
        def rows():
            return status.report(snapshot_of(self.world), "ctl").sections["kept_ports"]

        row = {"pod": "default/db-0", "port": self.world.port("db-0")["id"]}
        row["addresses"] = ["10.0.9.9"]
        self.assertEqual([row | {"until": None}], rows())
        self.scale_down_at_noon()
        self.assertEqual([row | {"until": "2030-01-02T12:10:00Z"}], rows())

    def test_an_unknown_key_does_not_hide_why_a_pod_waits(self):
        self.world.ask("late", {IP: "10.0.9.9", "k8s-neutron.io/keep": "true"})
        for event in self.world.events():
            if event["reason"] == "AnnotationUnknown":
                event["lastTimestamp"] = "9999-01-01T00:00:00Z"
        waiting = status.report(snapshot_of(self.world), "ctl").sections["waiting"]
        (why,) = (row["why"] for row in waiting if row["object"] == "pod/default/late")
        self.assertIn("AddressUnavailable", why)

    def test_show_namespace_lists_it(self):
        report = show.of_name(snapshot_of(self.world), "namespace", "default", "")
        details = {row["name"]: row["details"] for row in report.sections["resources"]}
        self.assertIn("kept", details["default/db-0"])

    def test_show_pod_says_why_a_pod_waits(self):
        self.world.ask("late", {IP: "10.0.9.9"})
        said = show.of_name(snapshot_of(self.world), "pod", "late", "default").summary
        self.assertIn("AddressUnavailable: k8s-neutron.io/ip: 10.0.9.9 is kept for", said)
