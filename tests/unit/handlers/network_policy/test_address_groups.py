"""Address groups are used only where the operator has said that they are enforced."""

import random
import unittest
from dataclasses import replace

from k8s_neutron.cloud.session import CloudError
from k8s_neutron.config.pods import PodSettings
from tests.unit.handlers.network_policy.history import History
from tests.unit.handlers.network_policy.world import INGRESS, PolicyWorld, admitting


class AddressGroupsTest(unittest.TestCase):
    def test_no_extension_switches_them_on(self):
        world = PolicyWorld(address_groups=PodSettings(subnets=["pods"]).address_groups)
        world.cloud.extensions = ["address-group", "quota-check-limit-default"]
        world.put_policy("p", **admitting("a", "b"))
        world.restart()
        _, address = world.start("a", "b")
        self.assertEqual([], world.ours("address_group"))
        verdicts = [world.passes("a", INGRESS, each) for each in (address, "10.0.0.200")]
        self.assertEqual([True, False], verdicts)

    def test_a_cluster_that_has_had_them_changes_over_without_a_lost_or_forbidden_packet(self):
        for seed in (1, 2, 4, 7):
            with self.subTest(seed):
                random.seed(seed)
                world, breaches = History(seed), []
                while len(world.ours("address_group")) < 2:
                    world.create_policy()
                    world.rest()
                packets = tuple(world.scene.packets())
                expected = world.expectations(packets)
                world.settings = replace(world.settings, address_groups=False)
                world.restart()
                world.look = lambda w=world, p=packets, e=expected, b=breaches: b.extend(
                    set.union(*w.breaches(p, e))
                )
                world.rest()
                self.assertEqual(([], []), (breaches, world.ours("address_group")))

    def test_a_refused_list_of_them_does_not_mean_that_there_are_none(self):
        def forbid(method, path):
            if path == "address-groups":
                raise CloudError(403, "PolicyNotAuthorized", "forbidden")

        world = PolicyWorld()
        world.cloud.before_request = forbid
        world.restart()  # No rule names one yet.
        world.cloud.before_request = lambda *_: None
        world.put_policy("p", **admitting("a", "b"))
        world.start("a", "b")
        world.cloud.before_request = forbid
        self.assertRaisesRegex(CloudError, "forbidden", world.restart)
