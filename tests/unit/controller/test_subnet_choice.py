import unittest

from hypothesis import given
from hypothesis import strategies as st

from k8s_neutron.cloud.neutron.networks import Network, Selection, Subnet
from k8s_neutron.cloud.neutron.topology import Topology
from k8s_neutron.controller.subnet_choice import choose_subnets
from k8s_neutron.runtime.outcome import Problem


def offer(name, is_whole, **cidrs):
    subnets = tuple(
        Subnet(f"{key}-id", cidr, None, name=key.rstrip("_")) for key, cidr in cidrs.items()
    )
    return Selection(Network(f"{name}-id", 1500, subnets, name), is_whole)


SHARED = offer("flat", False, flat4="10.3.0.0/24")
OFFERS = (
    offer("apps", True, a4="10.0.0.0/24", more4="10.0.1.0/24", a6="fd00::/64"),
    offer("db", False, d4="10.1.0.0/24", twin="10.1.1.0/24"),
    offer("web", False, twin_="10.2.0.0/24"),
)
TOPOLOGY = Topology(per_namespace=True, shared=SHARED, offers=OFFERS)
WORDS = st.sampled_from("apps a4 a6 more4 db d4 twin flat4 A4-ID web".split()) | st.text(max_size=4)


def place(text, topology=TOPOLOGY):
    placement = choose_subnets(text, topology, topology.offers).placement(())
    return placement.network_id, set(placement.subnet_ids)


class SubnetChoiceTest(unittest.TestCase):
    def test_subnets_and_networks_go_by_name_or_id(self):
        for text, expected in (
            ("a4", ("apps-id", {"a4-id"})),
            ("A4-ID", ("apps-id", {"a4-id"})),
            (" a6 ,a4,a4,", ("apps-id", {"a4-id", "a6-id"})),
            ("apps", ("apps-id", set())),
            ("web", ("web-id", {"twin_-id"})),
        ):
            self.assertEqual(expected, place(text), text)

    def test_the_shared_subnet_counts_only_in_its_own_mode(self):
        self.assertIsNone(choose_subnets("", TOPOLOGY, OFFERS))
        self.assertRaises(Problem, choose_subnets, "flat4", TOPOLOGY, OFFERS)
        for text in ("", "flat4"):
            self.assertEqual(("flat-id", {"flat4-id"}), place(text, Topology(shared=SHARED)))

    def test_each_refusal_says_why(self):
        for text, words in (
            ("nowhere", "Choose from: a4, more4"),
            (",", "not on offer"),
            ("a4, d4", "several networks"),
            ("a4, more4", "several subnets of one family"),
            ("db", "several subnets of one family"),
            ("twin", "Write the id"),
            ("a4," * 400, "over 1024"),
        ):
            self.assertRaisesRegex(Problem, words, choose_subnets, text, TOPOLOGY, OFFERS)

    @given(st.lists(WORDS, min_size=1, max_size=3).map(",".join).filter(bool))
    def test_no_text_gets_more_than_is_on_offer(self, text):
        try:
            network, subnets = place(text)
        except Problem:
            return
        allowed = {"apps-id": "a4 more4 a6", "db-id": "d4 twin", "web-id": "twin_"}[network]
        self.assertLessEqual(subnets, {f"{name}-id" for name in allowed.split()})
        self.assertTrue(subnets or network == "apps-id")
