import unittest

from k8s_neutron.cli import status
from tests.unit.cli.views import plug_all, snapshot_of
from tests.unit.harness import Harness
from tests.unit.harness.events import all_events
from tests.unit.harness.pods import vif_of


class UnknownKeyTest(unittest.TestCase):
    def setUp(self):
        self.harness = harness = Harness(routed=True)
        harness.run(5)
        harness.kube.add_pod("a", annotations={"k8s-neutron.io/keep-adress": "true"})
        harness.kube.add("namespaces", "shop", annotations={"k8s-neutron.io/subnets": "pods"})
        harness.kube.add("nodes", "n3", labels={"k8s-neutron.io/vif_driver": "nested-vlan"})
        harness.run(5)

    def test_each_object_is_served_and_status_shows_the_nearest_real_key(self):
        plug_all(self.harness)
        self.assertTrue(vif_of(self.harness, "a"))
        warnings = status.report(snapshot_of(self.harness), "ctl").sections["warnings"]
        meant = {row["object"]: row["message"].rpartition("/")[2] for row in warnings}
        expected = {"pod/default/a": "keep-address?", "namespace/shop": "subnet?"}
        self.assertEqual(expected | {"node/n3": "vif-driver?"}, meant)

    def test_an_event_that_has_expired_returns_unless_the_key_was_corrected(self):
        harness = self.harness
        harness.kube.change_pod(
            "a", {"metadata": {"annotations": {"k8s-neutron.io/keep-adress": None}}}
        )
        harness.run()
        for path in [path for path in harness.kube.objects if "/events/" in path]:
            harness.kube.delete(path)
        harness.clock.now += 3600
        harness.resync()
        warned = {event["involvedObject"]["name"] for event in all_events(harness)}
        self.assertEqual({"shop", "n3"}, warned)
