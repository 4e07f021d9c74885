import unittest
from datetime import UTC, datetime

from k8s_neutron.cli import show, status
from k8s_neutron.runtime.outcome import NotFound
from tests.unit.cli.views import snapshot_of
from tests.unit.harness import Harness
from tests.unit.harness.events import all_events
from tests.unit.harness.pod_annotations import (
    FLOATING,
    IP,
    add_replica,
    floating_ip_of,
    run_annotated_pod,
    scale_stateful_set,
)
from tests.unit.harness.pods import port_of


class KeptPortTest(unittest.TestCase):
    def setUp(self):
        self.harness = harness = Harness(services=True, policies=True, annotations=True)
        add_replica(harness, annotations={IP: "10.0.9.9", FLOATING: "auto"})
        harness.run(5)
        self.floating = floating_ip_of(harness, "db-0")
        harness.kube.delete_pod("db-0")
        harness.run(5)

    def scale_down_at_noon(self):
        self.harness.clock.now = datetime(2030, 1, 2, 11, 59, 59, tzinfo=UTC).timestamp()
        scale_stateful_set(self.harness, 0)
        self.harness.resync()

    def summaries(self):
        snapshot = snapshot_of(self.harness)
        by_address = [show.of_text(snapshot, address) for address in ("10.0.9.9", self.floating)]
        by_name = [
            show.of_name(snapshot, "pod", name, "default") for name in ("db-0", "default/db-0")
        ]
        return [report.summary for report in by_address + by_name]

    def test_show_says_for_whom_and_until_when(self):
        for message in self.summaries():
            self.assertIn("kept for the pod default/db-0 for as long as its StatefulSet", message)
        self.scale_down_at_noon()
        for message in self.summaries():
            self.assertIn("kept for the pod default/db-0 until 2030-01-02T12:10:00Z.", message)
        self.assertIn(
            "k8s-neutron-unneeded.v1=20300102T120000Z", port_of(self.harness, "db-0")["tags"]
        )
        self.assertRaises(
            NotFound, show.of_name, snapshot_of(self.harness), "pod", "db-1", "default"
        )

    def test_status_lists_it(self):
        def rows():
            return status.report(snapshot_of(self.harness), "ctl").sections["kept_ports"]

        row = {"pod": "default/db-0", "port": port_of(self.harness, "db-0")["id"]}
        row["addresses"] = ["10.0.9.9"]
        self.assertEqual([row | {"until": None}], rows())
        self.scale_down_at_noon()
        self.assertEqual([row | {"until": "2030-01-02T12:10:00Z"}], rows())

    def test_an_unknown_key_does_not_hide_why_a_pod_waits(self):
        run_annotated_pod(self.harness, "late", {IP: "10.0.9.9", "k8s-neutron.io/keep": "true"})
        for event in all_events(self.harness):
            if event["reason"] == "AnnotationUnknown":
                event["lastTimestamp"] = "9999-01-01T00:00:00Z"
        waiting = status.report(snapshot_of(self.harness), "ctl").sections["waiting"]
        (why,) = (row["why"] for row in waiting if row["object"] == "pod/default/late")
        self.assertIn("AddressUnavailable", why)

    def test_show_namespace_lists_it(self):
        report = show.of_name(snapshot_of(self.harness), "namespace", "default", "")
        details = {row["name"]: row["details"] for row in report.sections["resources"]}
        self.assertIn("kept", details["default/db-0"])

    def test_show_pod_says_why_a_pod_waits(self):
        run_annotated_pod(self.harness, "late", {IP: "10.0.9.9"})
        message = show.of_name(snapshot_of(self.harness), "pod", "late", "default").summary
        self.assertIn("AddressUnavailable: k8s-neutron.io/ip: 10.0.9.9 is kept for", message)
