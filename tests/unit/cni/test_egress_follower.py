import unittest

from k8s_neutron.cni.executable import CniError
from k8s_neutron.kube.pod import VIF_ANNOTATION, pod_path
from tests.unit import samples
from tests.unit.cni.node import Node
from tests.unit.harness import Harness
from tests.unit.harness.egress_ips import annotate_namespace, offer_egress_ips
from tests.unit.harness.pods import report_address, vif_of

SANDBOX = "/run/netns/c1"


class EgressFollowerTest(unittest.TestCase):
    def setUp(self):
        self.harness = Harness(routed=True, start=False)
        offer_egress_ips(self.harness, ("*", "auto"))
        self.harness.restart()
        self.node = Node(samples.folder(self), harness=self.harness)
        self.routed = self.node.drivers.egress

    def ask(self, value):
        annotate_namespace(self.harness, "default", value)
        self.harness.run(3)
        return vif_of(self.harness, "a").get("egress", {}).get("gateway")

    def follow(self):
        self.node.pods.load()
        self.node.egress.run_once()

    def start(self):
        self.follow()
        self.node.call("ADD")
        report_address(self.harness, "a")

    def test_an_ordinary_pod_costs_no_step(self):
        self.start()
        self.follow()
        self.assertEqual({}, self.routed)

    def test_add_routes_the_pod_once_the_router_answers(self):
        gateway = self.ask("auto")
        self.node.drivers.silent = {gateway}
        with self.assertRaisesRegex(CniError, f"{gateway} does not answer"):
            self.start()
        self.node.drivers.silent = set()
        self.start()
        self.assertEqual(gateway, self.routed[SANDBOX].gateway)

    def test_a_running_pod_follows_each_change(self):
        self.start()
        for value in ("atuo", "auto"):
            gateway = self.ask(value)
            self.follow()
            self.assertEqual(gateway, self.routed[SANDBOX].gateway)
        self.ask(None)
        self.follow()
        self.assertIsNone(self.routed[SANDBOX])

    def test_a_removal_while_the_daemon_was_down_is_followed(self):
        self.ask("auto")
        self.start()
        self.ask(None)
        self.node.restart()
        self.follow()
        self.assertIsNone(self.routed[SANDBOX])

    def test_a_forged_annotation_changes_nothing(self):
        gateway = self.ask("auto")
        self.start()
        text = self.harness.kube.pod("a")["metadata"]["annotations"][VIF_ANNOTATION]
        forged = {"annotations": {VIF_ANNOTATION: text.replace('"egress"', '"other"')}}
        self.harness.kube.patch(pod_path("default", "a"), {"metadata": forged})
        self.follow()
        self.assertEqual(gateway, self.routed[SANDBOX].gateway)
