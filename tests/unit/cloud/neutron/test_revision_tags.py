import random
import unittest
from functools import partial
from unittest import mock

from k8s_neutron.cloud.neutron import project_listing
from k8s_neutron.cloud.neutron.revision_tags import is_tagged, tag_for
from k8s_neutron.cloud.session import CloudError
from tests.fakes.metered_neutron import MeteredNeutron
from tests.fakes.neutron import PROJECT


class TaggedProjectTest(unittest.TestCase):
    def setUp(self):
        self.enterContext(mock.patch.object(project_listing, "_FEWEST_TO_KEEP", 10))
        self.enterContext(mock.patch.object(project_listing, "_READ_IN_ROTATION", 0))
        self.cloud = MeteredNeutron()
        self.neutron = self.cloud.client

    def fill(self, count=60, revisions=(4, 5, 6), kind="port"):
        for number in range(count):
            revision = revisions[number % len(revisions)]
            # The fake raises the revision when it first sees the resource.
            tagged = {"tags": [tag_for(revision)], "revision_number": revision - 1}
            self.cloud.add(kind, network_id=self.cloud.network["id"], **tagged)
        self.assert_current(kind)
        return self.cloud.all(kind)

    def is_current(self, kind="port"):
        self.cloud.loaded = 0
        self.cloud.requests.clear()
        return {raw["id"]: raw for raw in self.neutron.list_project(kind)} == self.cloud.store[kind]

    def assert_current(self, kind="port"):
        """Return how many resources Neutron has had to load."""
        self.assertTrue(self.is_current(kind))
        return self.cloud.loaded

    def test_the_load_at_rest_is_the_same_at_any_size(self):
        loads = []
        for more in (30, 600):
            self.fill(more)
            loads.append((self.assert_current(), len(self.cloud.requests)))
        self.assertEqual([(0, 5), (0, 5)], loads)

    def test_many_different_revisions_take_a_bounded_number_of_requests(self):
        self.fill(100, revisions=range(1, 101))
        self.assertEqual((84, 18), (self.assert_current(), len(self.cloud.requests)))

    def test_an_edit_shows_although_other_ports_rest_at_its_new_revision(self):
        self.fill()[0]["name"] = "edited"
        self.assertEqual(2, self.assert_current())

    def test_a_new_port_at_the_same_revision_does_not_hide_a_deletion(self):
        gone = self.fill()[0]
        self.cloud.delete("port", gone)
        self.cloud.add("port", revision_number=gone["revision_number"] - 1)
        self.assert_current()

    def test_what_the_client_deletes_or_tags_needs_no_full_list(self):
        untagged, deleted, *_ = self.fill()
        untagged["tags"] = []
        self.assert_current()
        self.neutron.delete_if_exists("port", deleted["id"])
        self.neutron.tag_with_revision("port", untagged)
        self.assertEqual(2, self.assert_current())

    def test_a_port_that_comes_between_the_list_and_the_count_needs_no_full_list(self):
        self.fill()

        def add_one(method, path):
            if path.startswith("quotas/"):
                self.cloud.before_request = lambda method, path: None
                self.cloud.add("port")

        self.cloud.before_request = add_one
        self.assertEqual(2, self.assert_current())

    def test_the_rotation_finds_what_the_tags_cannot_show(self):
        port, subnet = self.fill()[-1], self.fill(kind="subnet")[-1]
        port.update(name="edited", revision_number=port["revision_number"] + 500)
        subnet["host_routes"] = [{"destination": "10.9.0.0/16", "nexthop": "10.0.0.9"}]
        subnet["revision_number"] -= 1  # The fake is about to raise it.
        for kind in ("port", "subnet"):
            with mock.patch.object(project_listing, "_READ_IN_ROTATION", 25):
                self.assertEqual([False, False, True], [self.is_current(kind) for _ in range(3)])

    def test_a_tenant_cannot_hide_an_edit_behind_a_tag(self):
        self.neutron = self.neutron.for_project(self.cloud, PROJECT, "tenant")
        self.fill()[0].update(name="edited", tags=[tag_for(5)])
        self.assert_current()

    def test_a_cloud_that_hides_its_counts_is_listed(self):
        def hide_counts(method, path):
            if path.startswith("quotas/"):
                raise CloudError(403, "PolicyNotAuthorized", "hidden")

        self.cloud.delete("port", self.fill()[0])
        self.cloud.before_request = hide_counts
        with self.assertLogs(level="WARNING"):
            self.assert_current()

    def test_random_changes_and_outages_leave_no_difference(self):
        self.fill(revisions=(1, 2, 3, 3, 3, 7))
        dice, cloud, neutron = random.Random(1), self.cloud, self.neutron

        def tag(_):
            """It works from a listing that other changes have outdated."""
            if untagged := [raw for raw in listed if not is_tagged(raw)]:
                neutron.tag_with_revision("port", dice.choice(untagged))

        changes = [
            *[partial(cloud.edit_at_random, dice)] * 3,
            *[tag] * 4,
            lambda port: port.update(tags=[]),
            lambda port: cloud.delete("port", port),
            lambda port: cloud.add("port", revision_number=dice.randrange(8)),
            lambda port: neutron.create("port"),
            lambda port: neutron.delete_if_exists("port", port["id"]),
            lambda port: neutron.list_project("port"),
        ]
        for _ in range(150):
            listed = neutron.last_listed("port")
            cloud.change_amid_outages(dice, changes)
            self.assert_current()
