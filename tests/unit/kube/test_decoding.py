import json
import unittest

from hypothesis import given
from hypothesis import strategies as st

from k8s_neutron.kube.decoding import decode

TEXTS = st.text('[]{}"\\,:aé\n')
VALUES = st.recursive(
    st.none() | st.integers() | TEXTS, lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner)
)


class DecodingTest(unittest.TestCase):
    @given(VALUES, VALUES, VALUES)
    def test_a_part_that_is_too_deep_changes_nothing_beside_it(self, before, inside, after):
        deep = '[{"]":' * 10_000 + json.dumps(inside) + "}]" * 10_000
        document = f"[{json.dumps(before)},{deep},{json.dumps(after)}]"
        first, _, last = decode(document.encode())
        self.assertEqual((before, after), (first, last))

    def test_a_deep_document_that_is_cut_short_is_no_json(self):
        for end in (b"", b'"', b'"\\'):
            self.assertRaises(ValueError, decode, b"[" * 20_000 + end)
