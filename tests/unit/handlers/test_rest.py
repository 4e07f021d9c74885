"""A sweep leaves out the pods that are at rest, and remembers nothing past its cause."""

import unittest

from k8s_neutron.kube.cluster import SECRETS, SIGNING_KEY
from k8s_neutron.kube.pod import VIF_ANNOTATION
from tests.unit.handlers.policies.world import PolicyWorld, admitting
from tests.unit.handlers.warm.world import MAP, WarmWorld
from tests.unit.handlers.world import World


def running():
    world = PolicyWorld()
    world.start("web")
    status = {"podIPs": [{"ip": each} for each in world.addresses("web")]}
    world.kube.change_pod("web", {"status": status})
    world.run(5)
    world.sweep()
    return world


def replace_key(world):
    path = f"{SECRETS}/{SIGNING_KEY}"
    world.kube.put(path, World().kube.objects[path])
    world.sweep()


class RestTest(unittest.TestCase):
    def test_a_sweep_queues_just_the_pod_that_does_not_run_yet(self):
        world = running()
        world.start("new")
        world.controller.sweep()
        self.assertEqual(1, len(world.controller.queues["pod"]))

    def test_lost_tags_come_back(self):
        world = running()
        world.port("web")["tags"] = []
        world.sweep()
        self.assertIn("k8s-neutron", world.port("web")["tags"])

    def test_a_second_port_is_deleted_and_a_lost_one_is_told_of(self):
        world = running()
        port = world.port("web")
        world.cloud.add("port", **{e: port[e] for e in ("name", "network_id", "description")})
        world.sweep()
        self.assertEqual([port], world.cloud.all("port", name=port["name"]))

        world.cloud.delete("port", port)
        world.sweep()
        self.assertIn("PortLost", world.reasons())

    def test_groups_that_someone_has_put_back_as_they_were_are_taken_away_again(self):
        world = running()
        plain = list(world.port("web")["security_groups"])
        world.put_policy("guard", **admitting("web"))
        world.run(10)
        guarded = world.group_names("web")
        world.port("web")["security_groups"] = plain
        self.assertNotEqual(guarded, world.group_names("web"))
        world.sweep()
        world.run(10)
        self.assertEqual(guarded, world.group_names("web"))

    def test_a_new_key_signs_pods_and_nodes_anew(self):
        def documents():
            pod, node = world.kube.pod("web"), world.kube.objects[f"{MAP}n1"]
            return {pod["metadata"]["annotations"][VIF_ANNOTATION], node["data"]["v1.json"]}

        world = running()
        before = documents()
        replace_key(world)
        self.assertFalse(before & documents())

    def test_a_new_key_ends_the_offers_of_the_old_one(self):
        world = WarmWorld()
        world.ask("2")
        before = world.offered()
        replace_key(world)
        world.run(10)
        self.assertEqual((len(before), set()), (len(world.offered()), before & world.offered()))
