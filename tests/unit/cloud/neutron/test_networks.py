import unittest

from k8s_neutron.cloud.neutron import networks
from k8s_neutron.runtime.outcome import BadSetting
from tests.fakes.neutron import FakeNeutron


class ResolveTest(unittest.TestCase):
    def setUp(self):
        self.cloud = FakeNeutron()

    def resolve(self, *subnets, groups=()):
        group_ids = networks.group_ids(self.cloud.client, groups, "groups")
        return networks.select(self.cloud.client, subnets).placement(group_ids)

    def test_a_subnet_goes_by_name_or_id_and_a_network_stands_for_its_subnets(self):
        subnet = self.cloud.subnet["id"]
        for name in ("pods", subnet, subnet.upper()):
            self.assertEqual((subnet,), self.resolve(name).subnet_ids)
        for name in ("net", self.cloud.network["id"]):
            placement = self.resolve(name)
            self.assertEqual(
                (self.cloud.network["id"], ()), (placement.network_id, placement.subnet_ids)
            )

    def test_our_projects_group_wins_over_its_namesakes_on_any_page(self):
        for _ in range(7):
            self.cloud.add("security_group", name="default", project_id="another")
        ours = self.cloud.add("security_group", name="default")
        self.assertEqual((ours["id"],), self.resolve("pods", groups=["default"]).group_ids)

    def test_our_network_wins_over_a_strangers_subnet_of_that_name(self):
        theirs = self.cloud.add("network", project_id="another")["id"]
        self.cloud.add("subnet", name="net", network_id=theirs, project_id="another")
        self.assertEqual(self.cloud.network["id"], self.resolve("net").network_id)

    def test_each_ambiguity_is_refused(self):
        other = self.cloud.add("network", name="other", port_security_enabled=False)["id"]
        self.cloud.add("network", name="empty")
        self.cloud.add("subnet", name="far", network_id=other, cidr="fd00::/64")
        self.cloud.add("security_group", name="any")
        for name in ("twin", "twin", "second"):
            self.cloud.add("subnet", name=name, network_id=self.cloud.network["id"])
        for subnets, groups, words in (
            (["twin"], [], "2 subnets are called 'twin'"),
            (["pods", "far"], [], "several networks"),
            (["pods", "second"], [], "at most one IPv4"),
            (["pods", "nowhere"], [], "no subnet 'nowhere'"),
            (["empty"], [], "has no subnet"),
            (["far"], ["any"], "port security off"),
        ):
            self.assertRaisesRegex(BadSetting, words, self.resolve, *subnets, groups=groups)
