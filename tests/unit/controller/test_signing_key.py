"""The key's rotation and its loss."""

import unittest

from k8s_neutron.kube.cluster import CONFIG_MAPS, PUBLIC_KEYS, SECRETS, SIGNING_KEY
from k8s_neutron.kube.pod import VIF_ANNOTATION
from k8s_neutron.vif.model import Interface, Vif
from tests.unit.harness import Harness
from tests.unit.harness.pods import interface_of, report_address, run_pods
from tests.unit.harness.port_pools import (
    NODE_MAP,
    ask_for_warm_ports,
    offered_ports,
    stay_idle,
    warm_harness,
    warm_ports,
)

SECRET, PUBLIC = f"{SECRETS}/{SIGNING_KEY}", f"{CONFIG_MAPS}/{PUBLIC_KEYS}"


class SigningKeyTest(unittest.TestCase):
    def setUp(self):
        self.harness = warm_harness()
        self.kube = self.harness.kube
        ask_for_warm_ports(self.harness, "2")

    def published(self):
        return set(self.kube.objects[PUBLIC]["data"])

    def documents(self):
        pod, node = self.kube.pod("web"), self.kube.objects[f"{NODE_MAP}n1"]
        return {pod["metadata"]["annotations"][VIF_ANNOTATION], node["data"]["v1.json"]}

    def test_a_new_one_signs_everything_anew_and_the_old_one_ends_after_two_minutes(self):
        harness = self.harness
        run_pods(harness, "web")
        report_address(harness, "web")
        stay_idle(harness, 1)
        old, documents, offered = self.published(), self.documents(), offered_ports(harness)
        interface = interface_of(harness, "web")
        self.kube.put(SECRET, Harness().kube.objects[SECRET])
        harness.resync()
        self.assertFalse(documents & self.documents())
        self.assertEqual(
            (interface, offered), (interface_of(harness, "web"), offered_ports(harness))
        )
        self.assertLess(old, self.published())
        stay_idle(harness, 120)
        self.assertEqual((1, set()), (len(self.published()), old & self.published()))
        self.assertEqual(
            (len(offered), set()), (len(offered_ports(harness)), offered & offered_ports(harness))
        )

    def test_a_pod_that_has_just_got_a_warm_port_keeps_it_through_a_crash_and_the_keys_loss(self):
        run_pods(self.harness, "web", seconds=1)
        port = interface_of(self.harness, "web")["port"]
        self.assertIn(port, warm_ports(self.harness))
        self.kube.delete(SECRET)
        self.harness.restart()
        self.harness.run(30)
        self.assertEqual(port, interface_of(self.harness, "web")["port"])
        self.assertEqual(port, self.harness.cloud.all("port", name="default/web")[0]["id"])

    def test_what_a_leaked_key_has_signed_does_not_get_the_new_signature(self):
        harness = self.harness
        run_pods(harness, "web")
        genuine, pod = interface_of(harness, "web"), self.kube.pod("web")["metadata"]
        forged = Vif(pod["uid"], "n1", (Interface.from_json(genuine | {"bridge": "br-ex"}),))
        text = harness.context.key.sign(forged)
        self.kube.put(SECRET, Harness().kube.objects[SECRET])
        self.kube.change_pod("web", {"metadata": {"annotations": {VIF_ANNOTATION: text}}})
        harness.resync()
        self.assertEqual(genuine, interface_of(harness, "web"))

    def test_a_port_that_is_deleted_during_a_rotation_comes_back(self):
        harness = self.harness
        run_pods(harness, "web")
        report_address(harness, "web")
        stay_idle(harness, 1)
        before = interface_of(harness, "web")
        harness.cloud.delete("port", harness.cloud.store["port"][before["port"]])
        self.kube.put(SECRET, Harness().kube.objects[SECRET])
        stay_idle(harness, 1)
        (port,) = harness.cloud.all("port", name="default/web")
        self.assertEqual(before | {"port": port["id"]}, interface_of(harness, "web"))

    def test_a_starting_pod_whose_port_is_deleted_during_a_rotation_awaits_kubelets_word(self):
        harness = self.harness
        run_pods(harness, "built", "unbuilt")
        built, unbuilt = before = interface_of(harness, "built"), interface_of(harness, "unbuilt")
        for interface in before:
            harness.cloud.delete("port", harness.cloud.store["port"][interface["port"]])
        self.kube.put(SECRET, Harness().kube.objects[SECRET])
        stay_idle(harness, 1)
        report_address(harness, "built")
        harness.run(10)
        stay_idle(harness, 120)
        ports = [
            harness.cloud.store["port"][interface_of(harness, name)["port"]]
            for name in ("built", "unbuilt")
        ]
        self.assertEqual(built["mac"], ports[0]["mac_address"])
        self.assertNotEqual(unbuilt["mac"], ports[1]["mac_address"])

    def test_a_key_that_someone_publishes_is_withdrawn(self):
        self.harness.resync()
        ours = self.published()
        self.kube.patch(PUBLIC, {"data": Harness().kube.objects[PUBLIC]["data"]})
        self.harness.resync()
        self.assertEqual(ours, self.published())
