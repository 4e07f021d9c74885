import unittest

from k8s_neutron.cli import status
from tests.unit.cli.views import plug_all, snapshot_of
from tests.unit.handlers.world import RoutedWorld


class UnknownKeyTest(unittest.TestCase):
    def setUp(self):
        self.world = world = RoutedWorld()
        world.run(5)
        world.kube.add_pod("a", annotations={"k8s-neutron.io/keep-adress": "true"})
        world.kube.add("namespaces", "shop", annotations={"k8s-neutron.io/subnets": "pods"})
        world.kube.add("nodes", "n3", labels={"k8s-neutron.io/vif_driver": "nested-vlan"})
        world.run(5)

    def test_each_object_is_served_and_status_shows_the_nearest_real_key(self):
        plug_all(self.world)
        self.assertTrue(self.world.announced("a"))
        warnings = status.report(snapshot_of(self.world), "ctl").sections["warnings"]
        meant = {row["object"]: row["message"].rpartition("/")[2] for row in warnings}
        expected = {"pod/default/a": "keep-address?", "namespace/shop": "subnet?"}
        self.assertEqual(expected | {"node/n3": "vif-driver?"}, meant)

    def test_an_event_that_has_expired_returns_unless_the_key_was_corrected(self):
        world = self.world
        world.kube.change_pod(
            "a", {"metadata": {"annotations": {"k8s-neutron.io/keep-adress": None}}}
        )
        world.run()
        for path in [path for path in world.kube.objects if "/events/" in path]:
            world.kube.delete(path)
        world.clock.now += 3600
        world.resync()
        warned = {event["involvedObject"]["name"] for event in world.events()}
        self.assertEqual({"shop", "n3"}, warned)
