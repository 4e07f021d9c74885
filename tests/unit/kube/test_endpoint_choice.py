import unittest

from hypothesis import given
from hypothesis import strategies as st

from k8s_neutron.kube.endpoint_choice import choose_members
from k8s_neutron.kube.endpoints import EndpointSlice
from k8s_neutron.kube.service import ServicePort
from tests.unit.harness.services import endpoint_slice

TRUTHS = st.none() | st.booleans()
CONDITIONS = st.fixed_dictionaries(
    {}, optional=dict.fromkeys(("ready", "serving", "terminating"), TRUTHS)
)
PORTS = st.tuples(
    st.sampled_from(["", "web"]), st.sampled_from(["TCP", "UDP"]), st.sampled_from([None, 1, 2])
)


def slices_of(addresses):
    endpoints = st.lists(st.tuples(st.sampled_from(addresses), CONDITIONS), max_size=3)
    ports = st.lists(PORTS, max_size=3, unique_by=lambda endpoint: endpoint[0])
    return st.lists(st.builds(endpoint_slice, st.just("s"), endpoints, ports), max_size=3)


def as_kube_proxy_does(raws, name):
    rows = [
        (endpoint["addresses"][0], port["port"], endpoint["conditions"].get)
        for raw in raws
        for port in raw["ports"]
        for endpoint in raw["endpoints"]
        if port["name"] == name and port["protocol"] == "TCP" and port["port"] is not None
    ]
    if ready := {(address, port) for address, port, has in rows if has("ready") in (None, True)}:
        return ready
    return {(a, p) for a, p, has in rows if has("serving") in (None, True) and has("terminating")}


class EndpointChoiceTest(unittest.TestCase):
    @given(
        slices_of(["10.0.0.1", "10.0.0.2", "10.0.0.3"]),
        slices_of(["fd00::1", "fd00::2"]),
        st.sampled_from(["", "web"]),
        st.sampled_from([(4,), (6,), (4, 6)]),
    )
    def test_each_family_gets_what_kube_proxy_would_use(self, v4, v6, name, families):
        expected = set().union(*(as_kube_proxy_does({4: v4, 6: v6}[f], name) for f in families))
        slices = list(map(EndpointSlice.parse, v4 + v6))
        chosen = choose_members([ServicePort(name, "TCP", 80)], slices, families)
        self.assertEqual(([expected], False), chosen)

    def test_only_an_endpoints_first_address_counts_and_none_that_is_local_or_a_name(self):
        raw = endpoint_slice("s", ["FD00:0::1", "fe80::1", "::1", "169.254.0.9", "010.0.0.1"])
        raw["endpoints"][0]["addresses"].append("fd00::2")
        self.assertEqual(
            ["fd00::1"], [endpoint.address for endpoint in EndpointSlice.parse(raw).endpoints]
        )
        self.assertEqual((), EndpointSlice.parse({**raw, "addressType": "FQDN"}).endpoints)
