import contextlib
import unittest

from k8s_neutron.cni.node_port import NodePort
from k8s_neutron.cni.pod_watch import NodePods
from k8s_neutron.kube.cluster import CONFIG_MAPS
from k8s_neutron.kube.informer import Informer
from k8s_neutron.kube.node_access import NODE_ACCESS
from k8s_neutron.vif.node_link import NodeOpenings, first_overlap
from tests.unit.harness import Harness

MAP = f"{CONFIG_MAPS}/k8s-neutron-node-"


class FakeLink:
    vif, is_served = None, True

    def ensure(self, vif, openings):
        self.vif, self.openings = vif, openings

    def is_wired(self):
        return self.is_served

    def remove(self):
        self.vif = None


class NodePortTest(unittest.TestCase):
    def setUp(self):
        harness, self.link = Harness(routed=True), FakeLink()
        harness.run()
        self.kube = harness.kube
        pods = NodePods(self.kube, self.kube, "n1", lambda: None)
        pods.load()
        self.access = Informer(self.kube, NODE_ACCESS)
        self.port = NodePort(
            self.kube, "n1", pods.public_keys, self.access, self.link, contextlib.nullcontext
        )
        self.genuine = self.look()

    def look(self):
        self.port.maps.load()
        self.port.run_once()
        return self.link.vif

    def test_what_is_not_signed_for_this_node_changes_nothing(self):
        texts = [self.kube.objects[MAP + node]["data"]["v1.json"] for node in ("n1", "n2")]
        for text, words in (
            (texts[0].replace("10.96.0.0/16", "0.0.0.0/1"), "is not signed"),
            (texts[1], "for another node"),
        ):
            self.kube.patch(MAP + "n1", {"data": {"v1.json": text}})
            self.assertEqual(("n1", self.genuine), (self.genuine.node, self.look()))
            self.assertIn(words, self.port.last_error)

    def test_without_its_config_map_the_port_stays_only_while_it_works(self):
        self.kube.delete(MAP + "n1")
        self.assertEqual(self.genuine, self.look())
        self.link.is_served = False
        self.assertIsNone(self.look())

    def test_an_opening_never_leads_to_an_address_that_the_node_lacks(self):
        wanted = NodeOpenings(["10.5.0.9", "10.5.0.7"], [("TCP", 10250)], ["169.254.20.10"])
        kept = wanted.among([("eth0", "10.5.0.7/24")])
        self.assertEqual((("10.5.0.7",), [("TCP", 10250)], ()), kept)

    def test_no_route_may_overlap_a_network_of_the_nodes_own(self):
        own = [("eth0", "10.5.0.7/24"), ("kube-ipvs0", "10.96.0.1/32"), ("eth0", "fd05::7/64")]
        for destination, clashes in (
            ("10.0.0.0/8", True),
            ("10.5.0.128/25", True),
            ("fd05::/48", True),
            ("10.96.0.0/16", False),
            ("10.5.1.0/24", False),
        ):
            self.assertEqual(clashes, first_overlap([destination], own) is not None, destination)
