import random
import unittest
import urllib.parse
from unittest import mock

from k8s_neutron.cloud.neutron import ports, project_listing
from k8s_neutron.cloud.session import CloudError
from k8s_neutron.runtime.outcome import Outage
from tests.fakes.neutron import FakeNeutron

TAGS = ["k8s-neutron"]


class MeteredNeutron(FakeNeutron):
    """Counts the resources in its answers, and refuses what a real server would."""

    def __init__(self):
        super().__init__()
        self.has_revisions, self.page = True, 500
        self.listed, self.refused_filter = 0, None

    def neutron(self, method, path, body=None, **query):
        if self.refused_filter in query or len(urllib.parse.urlencode(query, doseq=True)) > 3900:
            raise CloudError(400, "HTTPBadRequest", "invalid attribute for filtering")
        answer = super().neutron(method, path, body, **query)
        self.listed += len(answer.get(path.replace("-", "_"), ()))
        return answer

    def _addresses(self, network_id, asked, own=None):
        return []


class ProjectListingTest(unittest.TestCase):
    def setUp(self):
        # Without the rotation, only the probes and the counts can find a change.
        self.enterContext(mock.patch.object(project_listing, "_MOST_IN_ROTATION", 0))
        self.cloud = MeteredNeutron()
        self.neutron = self.cloud.client

    def fill(self, kind="port", count=400, revisions=(1, 3, 4)):
        for number in range(count):
            self.cloud.add(kind, tags=TAGS, revision_number=revisions[number % len(revisions)])
        self.assert_current(kind)
        return self.cloud.all(kind)

    def assert_current(self, kind="port"):
        """Return how many resources Neutron has had to list."""
        self.cloud.listed = 0
        listed = self.neutron.list_project(kind)
        self.assertEqual(len(listed), len(self.cloud.store[kind]))
        self.assertTrue({raw["id"]: raw for raw in listed} == self.cloud.store[kind])
        return self.cloud.listed

    def test_a_large_project_at_rest_is_not_listed(self):
        self.fill()
        self.assertEqual(self.assert_current(), 0)

    def test_requests_do_not_grow_with_resources_of_one_revision(self):
        requests = []
        for _ in range(2):
            self.fill(revisions=[4])
            self.cloud.requests.clear()
            self.assert_current()
            requests.append(len(self.cloud.requests))
        self.assertEqual(requests, [3, 3])

    def test_a_small_project_costs_one_request(self):
        self.fill(count=50)
        self.cloud.requests.clear()
        self.assert_current()
        self.assertEqual(self.cloud.requests, [("GET", "ports")])

    def test_edits_are_found_at_every_revision_without_a_full_listing(self):
        for port in self.fill()[:3]:
            for edit in range(3):
                port["name"] = f"edit {edit}"
                self.assertLess(self.assert_current(), 10)

    def test_own_creates_and_deletions_need_no_full_listing(self):
        self.neutron.delete_if_exists("port", self.fill()[0]["id"])
        self.neutron.create("port", tags=TAGS, revision_number=3)
        self.assertEqual(self.assert_current(), 1)

    def test_a_new_port_of_a_stranger_does_not_hide_a_deletion(self):
        self.cloud.delete("port", self.fill()[0])
        self.cloud.add("port", revision_number=3)
        self.assert_current()

    def test_a_rule_that_goes_without_a_revision_is_missed_in_the_count(self):
        group = self.fill("security_group")[0]
        for other in self.cloud.all("security_group"):
            self.cloud.add("security_group_rule", security_group_id=other["id"])
        self.assert_current("security_group")
        self.cloud.delete("security_group_rule", group["security_group_rules"][0])
        group["revision_number"] -= 1  # The fake is about to raise it.
        self.assert_current("security_group")

    def test_the_rotation_finds_what_no_probe_can(self):
        self.fill()[-1]["revision_number"] += 1000
        with mock.patch.object(project_listing, "_MOST_IN_ROTATION", 240):
            for _ in range(19):
                self.neutron.list_project("port")
            self.assertLess(self.assert_current(), 30)

    def test_a_limited_port_shows_a_new_qos_policy_of_its_network(self):
        port = self.fill(revisions=[4])[0]
        port["qos_policy_id"] = "ours"
        for other in self.cloud.ports[1:]:
            other["name"] = "just as new"
        ports.list_ports(self.neutron)
        port["qos_network_policy_id"] = "the operator's"
        self.assertIn(port, ports.list_ports(self.neutron).raws)

    def test_everything_is_listed_if_a_filter_is_refused(self):
        self.fill()[0]["name"] = "edited"
        self.cloud.refused_filter = "revision_number"
        with self.assertLogs(project_listing.LOG):
            self.assertEqual(self.assert_current(), 400)

    def test_everything_is_listed_if_the_counts_are_hidden(self):
        self.cloud.unlimited_counts = lambda project: {}
        self.fill()
        self.cloud.requests.clear()
        self.assertEqual(self.assert_current(), 400)
        self.assertEqual(len(self.cloud.requests), 2)

    def test_random_changes_and_outages_leave_no_difference(self):
        self.fill(revisions=(1, 2, 3, 3, 3, 7))
        dice = random.Random(1)

        def fail_sometimes(method, path):
            if dice.random() < 0.1:
                raise Outage("NeutronUnavailable", "down")

        def edit(port):
            port.update(name=str(dice.random()))
            port["revision_number"] = port.get("revision_number", 0) + dice.randrange(5)

        changes = [
            *[edit] * 5,
            lambda port: self.cloud.delete("port", port),
            lambda port: self.cloud.add("port", revision_number=dice.randrange(8)),
            lambda port: self.neutron.create("port", revision_number=dice.randrange(8)),
            lambda port: self.neutron.update("port", port["id"], name="own", revision_number=99),
            lambda port: self.neutron.delete_if_exists("port", port["id"]),
            lambda port: self.neutron.list_project("port"),
        ]
        for _ in range(25):
            self.cloud.after_request = fail_sometimes
            for change in dice.choices(changes, k=4):
                try:
                    change(dice.choice(self.cloud.ports))
                except Outage:
                    continue
            self.cloud.after_request = lambda method, path: None
            self.assert_current()
