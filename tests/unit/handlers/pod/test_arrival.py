"""The queue of new pods serves those that need only a warm port, and never calls Neutron."""

import unittest

from tests.unit.harness.events import pod_event
from tests.unit.harness.pod_annotations import FLOATING, GROUPS, INWARDS, IP, KEEP
from tests.unit.harness.pods import interface_of, run_pods
from tests.unit.harness.port_pools import warm_harness, warm_ports


class ArrivalTest(unittest.TestCase):
    def arrive(self, annotations):
        """Add a pod while only the queue of new pods works, and return its interface."""
        self.harness = harness = warm_harness()
        run_pods(harness, "first")  # A node has a port pool once it has a pod.
        for name in set(harness.controllers) - {"arrival"}:
            del harness.controllers[name]
        requests_before = len(harness.cloud.requests)
        harness.kube.add_pod("a", annotations=annotations)
        harness.run(1)
        self.assertEqual([], harness.cloud.requests[requests_before:])
        return interface_of(harness, "a")

    def test_a_pod_that_asks_for_nothing_gets_a_warm_port(self):
        for annotations in ({}, {KEEP: "false", FLOATING: " False"}, {IP: " ", GROUPS: ""}):
            with self.subTest(annotations):
                self.assertIn(self.arrive(annotations)["port"], warm_ports(self.harness))
                self.assertEqual("", pod_event(self.harness, "a", "AnnotationUnknown"))

    def test_a_pod_with_a_misspelt_key_gets_a_warm_port_and_a_hint(self):
        interface = self.arrive({"k8s-neutron.io/floatingip": "auto"})
        self.assertIn(interface["port"], warm_ports(self.harness))
        self.assertIn(
            f"Did you mean {FLOATING}?", pod_event(self.harness, "a", "AnnotationUnknown")
        )

    def test_a_pod_that_asks_for_something_is_left_to_the_main_queue(self):
        asked = {IP: "10.0.0.9", KEEP: "true", FLOATING: "auto", GROUPS: "open", INWARDS: "1M"}
        for key, value in asked.items():
            with self.subTest(key):
                self.assertIsNone(self.arrive({key: value}))
