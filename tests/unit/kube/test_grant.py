import unittest

import yaml
from hypothesis import given
from hypothesis import strategies as st

from k8s_neutron.config.extra_interfaces import OvsOffer
from k8s_neutron.config.shares import GRANT_FIELDS
from k8s_neutron.kube.grant import FIELDS, GrantSpec, InvalidGrant
from k8s_neutron.runtime import shipped

SPANS = st.tuples(st.integers(0, 12), st.integers(0, 3)).map(lambda p: range(p[0], sum(p) + 1))


class GrantTest(unittest.TestCase):
    def test_the_schema_has_the_fields_that_the_controller_reads(self):
        definition, *_ = yaml.safe_load_all(shipped.read("network-grants.yaml"))
        schema = definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
        fields = schema["properties"]["spec"]["properties"]
        self.assertEqual(FIELDS, list(fields))
        self.assertEqual(list(GRANT_FIELDS.values()), list(fields["shares"]["properties"]))

    def test_each_mistake_names_its_field_and_the_fix(self):
        for spec, words in (
            ({"namespaces": []}, "spec.namespaces: names none"),
            ({"namespaces": ["Shop"]}, "name of a namespace"),
            ({"namespaceSelector": {}}, "is empty"),
            ({"subnet": ["db"]}, "Did you mean subnets"),
            ({"subnets": "db"}, "write a list"),
            ({"addresses": ["10.0.0.1/24"]}, "without host bits"),
            ({"floatingIPs": ["fd00::1"]}, "IPv4 alone"),
            ({"macAddresses": ["2:0"]}, "first octets"),
            ({"egressIPs": ["203.0.113.0/28"]}, "auto, or an IPv4 address"),
            ({"bridges": [{"name": "br-int", "vlans": [1]}]}, "ports of VMs"),
            ({"bridges": [{"name": "br1", "vlans": ["9-5"]}]}, "from 0 to 4095"),
            ({"bridges": [{"name": "a b", "vlans": [1]}]}, "name of a bridge"),
            ({"shares": {"ports": "101%"}}, "spec.shares.ports: .*1% to 100%"),
            ({"shares": {"port": 1}}, "Did you mean ports"),
        ):
            with self.assertRaisesRegex(InvalidGrant, words):
                GrantSpec.parse("team", {"namespaces": ["shop"]} | spec)

    def test_unknown_labels_match_not_even_a_negative_selector(self):
        absent = {"matchExpressions": [{"key": "guest", "operator": "DoesNotExist"}]}
        grant = GrantSpec.parse("team", {"namespaces": ["shop"], "namespaceSelector": absent})
        asked = [("shop", None), ("new", None), ("new", {}), ("new", {"guest": ""})]
        self.assertEqual([True, False, True, False], [grant.selects(*each) for each in asked])

    @given(
        st.lists(st.tuples(st.sampled_from([None, "a", "b"]), SPANS), max_size=3),
        st.lists(st.tuples(st.sampled_from("bc"), SPANS), max_size=3),
    )
    def test_a_pod_gets_just_the_vlans_of_the_node_and_those_granted(self, own, granted):
        entries = [f"{bridge}:{span[0]}-{span[-1]}" for bridge, span in granted]
        offer = OvsOffer(["a", "b"], own).with_granted(entries)
        expected = {
            (bridge, vlan)
            for where, span in (*own, *granted)
            for bridge in where or "ab"
            for vlan in span
        }
        found = {(bridge, vlan) for bridge in offer.bridges for vlan in offer.vlans_on(bridge)}
        self.assertEqual(expected, found)
