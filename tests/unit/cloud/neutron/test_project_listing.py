import random
import unittest
from functools import partial

from k8s_neutron.cloud.neutron import ports
from tests.fakes.metered_neutron import MeteredNeutron

TAGS = ["k8s-neutron"]


class ProjectListingTest(unittest.TestCase):
    def setUp(self):
        self.cloud = MeteredNeutron()
        self.neutron = self.cloud.client

    def fill(self, kind="port", count=400, revisions=(1, 3, 4)):
        for number in range(count):
            self.cloud.add(kind, tags=TAGS, revision_number=revisions[number % len(revisions)])
        self.assert_current(kind)
        return self.cloud.all(kind)

    def assert_current(self, kind="port"):
        """Return how many resources Neutron has had to send whole."""
        self.cloud.listed = 0
        listed = self.neutron.list_project(kind)
        self.assertEqual(len(listed), len(self.cloud.store[kind]))
        self.assertTrue({raw["id"]: raw for raw in listed} == self.cloud.store[kind])
        return self.cloud.listed

    def test_a_large_project_at_rest_sends_only_ids_and_revisions(self):
        for kind in ("port", "address_group"):
            self.fill(kind)
            self.assertEqual(self.assert_current(kind), 0)

    def test_a_small_project_costs_one_request(self):
        self.fill(count=50)
        self.cloud.requests.clear()
        self.assert_current()
        self.assertEqual(self.cloud.requests, [("GET", "ports")])

    def test_any_number_of_edits_is_found_at_once(self):
        for port, edits in zip(self.fill(), (1, 33, 100_000), strict=False):
            port["name"] = "edited"
            port["revision_number"] += edits
        self.assertEqual(self.assert_current(), 3)

    def test_an_edit_of_every_resource_fits_in_the_urls(self):
        for port in self.fill():
            port["name"] = "edited"
        self.assertEqual(self.assert_current(), 400)

    def test_a_look_alike_does_not_hide_a_deletion(self):
        gone = self.fill()[0]
        self.cloud.delete("port", gone)
        self.cloud.add("port", tags=TAGS, revision_number=gone["revision_number"] - 1)
        self.assertEqual(self.assert_current(), 1)

    def test_a_rule_goes_with_its_remote_group_and_raises_no_revision(self):
        group, remote, *_ = self.fill("security_group")
        fields = {"security_group_id": group["id"], "remote_group_id": remote["id"]}
        self.cloud.add("security_group_rule", **fields)
        self.assert_current("security_group")
        self.cloud.delete("security_group", remote)
        group["revision_number"] -= 1  # The fake is about to raise it.
        self.assertEqual(self.assert_current("security_group"), 1)

    def test_a_subnet_gets_other_host_routes_and_no_other_revision(self):
        network = self.cloud.add("network")["id"]
        for number in range(300):
            subnet = self.cloud.add("subnet", network_id=network, cidr=f"fd00:{number}::/64")
        self.assert_current("subnet")
        subnet["host_routes"] = [{"destination": "fd01::/64", "nexthop": "fd00:299::9"}]
        subnet["revision_number"] -= 1  # The fake is about to raise it.
        self.assert_current("subnet")

    def test_a_limited_port_shows_a_new_qos_policy_of_its_network(self):
        port = self.fill(revisions=[4])[0]
        port.update(qos_policy_id="ours", qos_network_policy_id=None)
        ports.list_ports(self.neutron)
        port["qos_network_policy_id"] = "the operator's"
        self.assertIn(port, ports.list_ports(self.neutron).raws)

    def test_everything_is_listed_if_neutron_has_no_revisions(self):
        self.cloud.has_revisions = False
        for _ in range(400):
            self.cloud.add("port")
        self.assertEqual([self.assert_current(), self.assert_current()], [400, 400])

    def test_random_changes_and_outages_leave_no_difference(self):
        self.fill(revisions=(1, 2, 3, 3, 3, 7))
        dice = random.Random(1)

        changes = [
            *[partial(self.cloud.edit_at_random, dice)] * 5,
            lambda port: self.cloud.delete("port", port),
            lambda port: self.cloud.add("port", revision_number=dice.randrange(8)),
            lambda port: self.neutron.create("port", revision_number=dice.randrange(8)),
            lambda port: self.neutron.update("port", port["id"], name="own", revision_number=99),
            lambda port: self.neutron.delete_if_exists("port", port["id"]),
            lambda port: self.neutron.list_project("port"),
        ]
        for _ in range(25):
            self.cloud.change_amid_outages(dice, changes)
            self.assert_current()
