"""A resync leaves out the pods that are at rest."""

import unittest

from tests.unit.harness import Harness
from tests.unit.harness.pods import pod_addresses, port_of, start_labelled_pods
from tests.unit.harness.policies import admitting, put_policy
from tests.unit.harness.security_groups import group_names


def running():
    harness = Harness(services=True, policies=True)
    start_labelled_pods(harness, "web")
    status = {"podIPs": [{"ip": address} for address in pod_addresses(harness, "web")]}
    harness.kube.change_pod("web", {"status": status})
    harness.run(5)
    harness.resync()
    return harness


class RestingPodsTest(unittest.TestCase):
    def test_a_resync_queues_just_the_pod_that_does_not_run_yet(self):
        harness = running()
        start_labelled_pods(harness, "new")
        harness.app.resync()
        pods = harness.controllers["pod"]
        pods.process(pods.queue.poll())  # The resync's own key.
        self.assertEqual(1, len(pods.queue))

    def test_lost_tags_come_back(self):
        harness = running()
        port_of(harness, "web")["tags"] = []
        harness.resync()
        self.assertIn("k8s-neutron", port_of(harness, "web")["tags"])

    def test_a_second_port_is_deleted_and_a_lost_one_comes_back(self):
        harness = running()
        port = port_of(harness, "web")
        harness.cloud.add(
            "port", **{field: port[field] for field in ("name", "network_id", "description")}
        )
        harness.resync()
        self.assertEqual([port], harness.cloud.all("port", name=port["name"]))

        harness.cloud.delete("port", port)
        harness.resync()
        self.assertEqual(port["fixed_ips"], port_of(harness, "web")["fixed_ips"])

    def test_groups_that_someone_has_put_back_as_they_were_are_taken_away_again(self):
        harness = running()
        plain = list(port_of(harness, "web")["security_groups"])
        put_policy(harness, "guard", **admitting("web"))
        harness.run(10)
        guarded = group_names(harness, "web")
        port_of(harness, "web")["security_groups"] = plain
        self.assertNotEqual(guarded, group_names(harness, "web"))
        harness.resync()
        harness.run(10)
        self.assertEqual(guarded, group_names(harness, "web"))
