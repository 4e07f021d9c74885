"""The key's rotation and its loss."""

import unittest

from k8s_neutron.kube.cluster import CONFIG_MAPS, PUBLIC_KEYS, SECRETS, SIGNING_KEY
from k8s_neutron.kube.pod import VIF_ANNOTATION
from k8s_neutron.vif.model import Interface, Vif
from tests.unit.handlers.port_pool.world import MAP, WarmWorld
from tests.unit.handlers.world import World

SECRET, PUBLIC = f"{SECRETS}/{SIGNING_KEY}", f"{CONFIG_MAPS}/{PUBLIC_KEYS}"


class SigningKeyTest(unittest.TestCase):
    def setUp(self):
        self.world = WarmWorld()
        self.kube = self.world.kube
        self.world.ask("2")

    def published(self):
        return set(self.kube.objects[PUBLIC]["data"])

    def documents(self):
        pod, node = self.kube.pod("web"), self.kube.objects[f"{MAP}n1"]
        return {pod["metadata"]["annotations"][VIF_ANNOTATION], node["data"]["v1.json"]}

    def test_a_new_one_signs_everything_anew_and_the_old_one_ends_after_two_minutes(self):
        world = self.world
        world.start("web")
        world.report_address("web")
        world.idle(1)
        old, documents, offered = self.published(), self.documents(), world.offered()
        interface = world.interface("web")
        self.kube.put(SECRET, World().kube.objects[SECRET])
        world.resync()
        self.assertFalse(documents & self.documents())
        self.assertEqual((interface, offered), (world.interface("web"), world.offered()))
        self.assertLess(old, self.published())
        world.idle(120)
        self.assertEqual((1, set()), (len(self.published()), old & self.published()))
        self.assertEqual((len(offered), set()), (len(world.offered()), offered & world.offered()))

    def test_a_pod_that_has_just_got_a_warm_port_keeps_it_through_a_crash_and_the_keys_loss(self):
        self.world.start("web", seconds=1)
        port = self.world.interface("web")["port"]
        self.assertIn(port, self.world.warm())
        self.kube.delete(SECRET)
        self.world.restart()
        self.world.run(30)
        self.assertEqual(port, self.world.interface("web")["port"])
        self.assertEqual(port, self.world.cloud.all("port", name="default/web")[0]["id"])

    def test_what_a_leaked_key_has_signed_does_not_get_the_new_signature(self):
        world = self.world
        world.start("web")
        genuine, pod = world.interface("web"), self.kube.pod("web")["metadata"]
        forged = Vif(pod["uid"], "n1", (Interface.from_json(genuine | {"bridge": "br-ex"}),))
        text = world.controller.context.key.sign(forged)
        self.kube.put(SECRET, World().kube.objects[SECRET])
        self.kube.change_pod("web", {"metadata": {"annotations": {VIF_ANNOTATION: text}}})
        world.resync()
        self.assertEqual(genuine, world.interface("web"))

    def test_a_port_that_is_deleted_during_a_rotation_comes_back(self):
        world = self.world
        world.start("web")
        world.report_address("web")
        world.idle(1)
        before = world.interface("web")
        world.cloud.delete("port", world.cloud.store["port"][before["port"]])
        self.kube.put(SECRET, World().kube.objects[SECRET])
        world.idle(1)
        (port,) = world.cloud.all("port", name="default/web")
        self.assertEqual(before | {"port": port["id"]}, world.interface("web"))

    def test_a_starting_pod_whose_port_is_deleted_during_a_rotation_awaits_kubelets_word(self):
        world = self.world
        world.start("built", "unbuilt")
        built, unbuilt = before = world.interface("built"), world.interface("unbuilt")
        for each in before:
            world.cloud.delete("port", world.cloud.store["port"][each["port"]])
        self.kube.put(SECRET, World().kube.objects[SECRET])
        world.idle(1)
        world.report_address("built")
        world.run(10)
        world.idle(120)
        ports = [
            world.cloud.store["port"][world.interface(e)["port"]] for e in ("built", "unbuilt")
        ]
        self.assertEqual(built["mac"], ports[0]["mac_address"])
        self.assertNotEqual(unbuilt["mac"], ports[1]["mac_address"])

    def test_a_key_that_someone_publishes_is_withdrawn(self):
        self.world.resync()
        ours = self.published()
        self.kube.patch(PUBLIC, {"data": World().kube.objects[PUBLIC]["data"]})
        self.world.resync()
        self.assertEqual(ours, self.published())
