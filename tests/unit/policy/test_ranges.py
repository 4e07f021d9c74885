import unittest
from ipaddress import ip_address, ip_network

from hypothesis import given
from hypothesis import strategies as st

from k8s_neutron.policy.ranges import Ranges
from tests.policies.definition import lies_in

# Both ends of both families, where one line of numbers could go wrong.
CORNERS = [
    ip_network(cidr)
    for cidr in ("0.0.0.0/29", "255.255.255.248/29", "::/125", "ffff:" * 7 + "fff8/125")
]
ADDRESSES = [str(address) for corner in CORNERS for address in corner]
CIDRS = st.lists(
    st.builds(
        lambda address, spare: str(
            ip_network((address, ip_address(address).max_prefixlen - spare), False)
        ),
        st.sampled_from(ADDRESSES),
        st.sampled_from([0, 1, 2, 3, 31, 32]),
    ),
    max_size=5,
)


def covered(cidrs):
    return {address for address in ADDRESSES if any(lies_in(address, cidr) for cidr in cidrs)}


class RangesTest(unittest.TestCase):
    @given(CIDRS, CIDRS)
    def test_what_is_left_is_the_difference_both_by_test_and_as_cidrs(self, blocks, holes):
        left, expected = (
            Ranges.of(blocks).without(Ranges.of(holes)),
            covered(blocks) - covered(holes),
        )
        self.assertEqual(expected, set(filter(left.has, ADDRESSES)))
        self.assertEqual(expected, covered([*left.cidrs(4), *left.cidrs(6)]))

    @given(CIDRS, CIDRS)
    def test_cidrs_are_counted_without_being_listed(self, blocks, holes):
        left = Ranges.of(blocks).without(Ranges.of(holes))
        for version in (4, 6):
            self.assertEqual(len(list(left.cidrs(version))), left.count_cidrs(version))
