"""A sweep leaves out the pods that are at rest."""

import unittest

from tests.unit.handlers.network_policy.world import PolicyWorld, admitting


def running():
    world = PolicyWorld()
    world.start("web")
    status = {"podIPs": [{"ip": each} for each in world.addresses("web")]}
    world.kube.change_pod("web", {"status": status})
    world.run(5)
    world.resync()
    return world


class RestTest(unittest.TestCase):
    def test_a_sweep_queues_just_the_pod_that_does_not_run_yet(self):
        world = running()
        world.start("new")
        world.controller.resync()
        pods = world.controller.manager.controllers["pod"]
        pods.process(pods.queue.poll())  # The resync's own key.
        self.assertEqual(1, len(pods.queue))

    def test_lost_tags_come_back(self):
        world = running()
        world.port("web")["tags"] = []
        world.resync()
        self.assertIn("k8s-neutron", world.port("web")["tags"])

    def test_a_second_port_is_deleted_and_a_lost_one_comes_back(self):
        world = running()
        port = world.port("web")
        world.cloud.add("port", **{e: port[e] for e in ("name", "network_id", "description")})
        world.resync()
        self.assertEqual([port], world.cloud.all("port", name=port["name"]))

        world.cloud.delete("port", port)
        world.resync()
        self.assertEqual(port["fixed_ips"], world.port("web")["fixed_ips"])

    def test_groups_that_someone_has_put_back_as_they_were_are_taken_away_again(self):
        world = running()
        plain = list(world.port("web")["security_groups"])
        world.put_policy("guard", **admitting("web"))
        world.run(10)
        guarded = world.group_names("web")
        world.port("web")["security_groups"] = plain
        self.assertNotEqual(guarded, world.group_names("web"))
        world.resync()
        world.run(10)
        self.assertEqual(guarded, world.group_names("web"))
