import unittest
from unittest import mock

from k8s_neutron.cloud.neutron import project_listing, revision_tags
from k8s_neutron.cloud.session import CloudError
from k8s_neutron.handlers.revision_tag import reconciler
from tests.unit.harness import Harness
from tests.unit.harness.pods import port_of, run_pods
from tests.unit.harness.requests import neutron_writes
from tests.unit.harness.services import add_service, service_groups, vip_ports
from tests.unit.simulation.ownership import is_owned


class RevisionTagTest(unittest.TestCase):
    def setUp(self):
        self.enterContext(mock.patch.object(project_listing, "_FEWEST_TO_KEEP", 2))
        self.enterContext(mock.patch.object(project_listing, "_READ_IN_ROTATION", 0))
        self.enterContext(mock.patch.object(reconciler, "_FEWEST_TO_TAG", 2))
        self.harness = Harness(services=True)
        self.cloud = self.harness.cloud
        self.cloud.has_revisions, self.cloud.page = True, 500
        run_pods(self.harness, "a", "b")

    def tagged(self):
        self.cloud.raise_revisions()
        found = (raw for kind in self.cloud.store.copy() for raw in self.cloud.all(kind))
        return {raw["id"] for raw in found if revision_tags.tags_on(raw)}

    def assert_at_rest(self, port):
        self.cloud.raise_revisions()
        expected = revision_tags.tag_for(port["revision_number"])
        self.assertEqual([expected], revision_tags.tags_on(port))

    def test_only_what_the_cluster_owns_gets_a_tag(self):
        add_service(self.harness)
        network = self.harness.service_network
        self.cloud.add("port", network_id=network, name="of another load balancer")
        self.cloud.add("port", name="vm")
        taken = port_of(self.harness, "b")
        taken["device_owner"] = "compute:nova"
        self.harness.wait(4)
        listed = (raw for kind in revision_tags.KINDS for raw in self.cloud.all(kind))
        expected = {raw["id"] for raw in (*filter(is_owned, listed), *vip_ports(self.harness))}
        self.assertEqual(expected - {taken["id"]}, self.tagged())

    def test_a_tag_is_written_once_even_across_a_restart(self):
        self.harness.wait(3)
        self.assert_at_rest(port_of(self.harness, "a"))
        self.cloud.requests.clear()
        self.harness.wait(2)
        self.harness.restart()
        self.harness.wait(3)
        self.assertEqual([], neutron_writes(self.harness))

    def test_a_small_project_gets_no_tags(self):
        with mock.patch.object(reconciler, "_FEWEST_TO_TAG", 1000):
            self.harness.wait(3)
        self.assertEqual(set(), self.tagged())

    def test_a_port_that_keeps_changing_gets_no_tag(self):
        port = port_of(self.harness, "a")
        for minute in range(4):
            port["allowed_address_pairs"] = [{"ip_address": f"192.0.2.{minute}"}]
            self.harness.wait(1)
        self.assertEqual([], revision_tags.tags_on(port))

    def test_drift_is_repaired_by_the_next_resync_and_the_tag_is_renewed(self):
        self.harness.wait(3)
        port, deleted = port_of(self.harness, "a"), port_of(self.harness, "b")
        port.update({"binding:host_id": "elsewhere", "tags": [*port["tags"], "theirs"]})
        self.cloud.delete("port", deleted)
        self.harness.resync()
        self.assertEqual("n1", port["binding:host_id"])
        self.assertEqual(deleted["fixed_ips"], port_of(self.harness, "b")["fixed_ips"])
        self.harness.wait(3)
        self.assert_at_rest(port)
        self.assertIn("theirs", port["tags"])

    def test_a_resync_lists_the_security_groups_once_and_still_repairs_those_of_services(self):
        self.cloud.add("security_group", name="a second one makes the project large")
        add_service(self.harness, type="LoadBalancer")
        self.harness.wait(2)
        (group,) = service_groups(self.harness)
        self.cloud.delete("security_group", group)
        with mock.patch.object(self.cloud, "_page", wraps=self.cloud._page) as page:
            self.harness.resync()
        queries = (call.args[1] for call in page.call_args_list if call.args[0] == "security_group")
        self.assertEqual(
            1, sum(query.keys() == {"project_id", "fields", "limit"} for query in queries)
        )
        self.assertEqual(1, len(service_groups(self.harness)))

    def test_a_refused_tag_holds_up_no_other(self):
        refused = port_of(self.harness, "a")

        def refuse(method, path):
            if path.startswith(f"ports/{refused['id']}/tags/"):
                raise CloudError(400, "InvalidInput", "It has too many tags.")

        self.cloud.before_request = refuse
        with self.assertLogs(level="WARNING"):
            self.harness.wait(3)
        self.assert_at_rest(port_of(self.harness, "b"))

    def test_nothing_is_tagged_while_a_pod_is_starting(self):
        self.harness.wait(1)
        self.harness.run(5)
        self.harness.kube.add_pod("starting")
        self.harness.run(1)
        self.harness.resync()
        self.assertEqual(set(), self.tagged())
        self.harness.run(10)
        self.assert_at_rest(port_of(self.harness, "a"))
