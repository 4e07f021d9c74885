"""An isolated pod does not start where Neutron's OVS agent filters nothing."""

import unittest

from k8s_neutron.cni.executable import CniError
from tests.unit import samples
from tests.unit.cni.node import Node
from tests.unit.harness import Harness
from tests.unit.harness.pods import interface_of, set_labels
from tests.unit.harness.policies import admitting, delete_policy, put_policy


class FirewallTest(unittest.TestCase):
    def node(self, driver):
        """The pod a is isolated, and b is not."""
        harness = Harness(policies=True)
        harness.cloud.details = {"bound_drivers": {"0": driver}}
        put_policy(harness, "guard", **admitting("a"))
        node = Node(samples.folder(self), harness=harness)
        set_labels(harness, "/api/v1/namespaces/default/pods/a", {"app": "a"})
        for port in harness.cloud.ports:
            port["status"] = "ACTIVE"
        self.settle(node)
        node.drivers.filters = False
        return node

    def settle(self, node):
        node.harness.wait(2)
        node.restart()

    def test_only_the_isolated_pod_waits_and_it_starts_once_the_agent_filters(self):
        node = self.node("openvswitch")
        self.assertRaisesRegex(CniError, "does not filter", node.call, "ADD", "c1", "a")
        node.call("ADD", "c2", "b")
        self.assertEqual({"c2"}, node.holders())
        node.drivers.filters = True
        node.call("ADD", "c1", "a")

    def test_the_pod_starts_when_its_policy_has_gone(self):
        node = self.node("openvswitch")
        delete_policy(node.harness, "guard")
        self.settle(node)
        node.call("ADD", "c1", "a")

    def test_ovn_always_filters(self):
        node = self.node("ovn")
        self.assertNotIn("needs_firewall", interface_of(node.harness, "a"))
        node.call("ADD", "c1", "a")
