import json
import unittest

from hypothesis import given
from hypothesis import strategies as st

from k8s_neutron.kube import network_selection

NAMES = st.from_regex(r"[a-z][a-z0-9-]{0,5}[a-z0-9]", fullmatch=True)
SELECTIONS = st.lists(st.tuples(st.none() | NAMES, NAMES, st.none() | NAMES), max_size=5)


class NetworkSelectionTest(unittest.TestCase):
    @given(SELECTIONS, st.sampled_from([",", ", ", " ,\n"]))
    def test_both_forms_say_the_same(self, selections, comma):
        expected = [
            (namespace or "own", name, interface or f"net{place + 1}")
            for place, (namespace, name, interface) in enumerate(selections)
        ]
        words = (f"{a or ''}/{b}@{c or ''}".strip("/@") for a, b, c in selections)
        keys = "namespace", "name", "interface"
        objects = [
            {k: value for k, value in zip(keys, values, strict=True) if value}
            for values in selections
        ]
        for text in (comma.join(words), json.dumps(objects, indent=1)):
            parsed = network_selection.parse(f" {text}\n", "own")
            self.assertEqual(
                expected,
                [
                    (selection.namespace, selection.name, selection.interface)
                    for selection in parsed
                ],
            )

    def test_what_is_wrong_is_named(self):
        for text, words in (
            ("a/b/c", "not a namespace's name"),
            ("a@", "NAME[@INTERFACE]"),
            ("a@sixteen-letters1", "not an interface's name"),
            ("a@..", "not an interface's name"),
            ("../secrets", "not a namespace's name"),
            ('{"name": "a"}', "no list of objects"),
            ('[{"name": "a", "mac": "01:00:5e:00:00:01"}]', "unicast"),
            ('[{"name": "a", "ips": "10.0.0.1"}]', "not a list of addresses"),
            (json.dumps([{"name": "a", "default-route": []}] * 2), "more than once"),
            ("[" * 16000, "not JSON"),
            ("a," * 9000, "over 16 KiB"),
        ):
            with self.assertRaises(network_selection.InvalidError) as raised:
                network_selection.parse(text, "own")
            self.assertIn(words, str(raised.exception))
