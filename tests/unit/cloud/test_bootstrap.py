import itertools
import unittest
from ipaddress import ip_network

from k8s_neutron.cloud import bootstrap
from k8s_neutron.cloud.mark import Owned
from k8s_neutron.config.settings import PodSettings
from k8s_neutron.runtime.outcome import Outage
from tests.unit.fakes.neutron import FakeNeutron

DUAL_STACK = bootstrap.Wishes(ranges=[ip_network("10.1.0.0/16"), ip_network("fd01::/64")])


def run(cloud, wishes=DUAL_STACK, cluster="one", **configured):
    return bootstrap.ensure(Owned(cloud.client, cluster), wishes, PodSettings(**configured))


def census(cloud):
    return {
        kind: sorted((each["name"], each["tags"]) for each in resources.values())
        for kind, resources in cloud.store.items()
    }


class BootstrapTest(unittest.TestCase):
    def test_a_rerun_finishes_the_job_whichever_reply_was_lost(self):
        undisturbed = FakeNeutron()
        run(undisturbed)
        for lost in range(len(undisturbed.requests)):
            cloud, count = FakeNeutron(), itertools.count()

            def lose(method, path, count=count, lost=lost):
                if next(count) == lost:
                    raise Outage("Lost", "lost")

            cloud.after_request = lose
            self.assertRaises(Outage, run, cloud)
            printed = run(cloud)
            self.assertEqual(census(undisturbed), census(cloud))
            cloud.requests.clear()
            self.assertEqual(printed, run(cloud))
            self.assertEqual({"GET"}, {method for method, _ in cloud.requests})

    def test_two_clusters_in_one_project_share_nothing(self):
        cloud = FakeNeutron()
        one, other = (set(run(cloud, cluster=name).splitlines()[3:]) for name in ("one", "other"))
        self.assertEqual(set(), one & other)

    def test_the_operators_own_subnet_and_group_are_left_as_they_are(self):
        cloud = FakeNeutron()
        group = cloud.add("security_group", name="theirs")
        printed = run(cloud, bootstrap.Wishes(), subnets=["pods"], security_groups=["theirs"])
        self.assertIn(
            f"pod_subnet = {cloud.subnet['id']}\npod_security_groups = {group['id']}", printed
        )
        self.assertEqual({"GET"}, {method for method, _ in cloud.requests})
