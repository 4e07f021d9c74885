import base64
import json
import unittest

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import given
from hypothesis import strategies as st

from k8s_neutron.vif import annotation, signing
from k8s_neutron.vif.annotation import Untrusted
from k8s_neutron.vif.model import Vif
from tests.unit import samples

KEY = Ed25519PrivateKey.from_private_bytes(bytes(range(32)))
KEYS = {signing.key_id(KEY.public_key()): KEY.public_key()}
VIF = Vif("uid", "n1", (samples.interface(),))
GENUINE = annotation.sign(VIF, KEY)


def verify(text):
    return annotation.verify(text, KEYS, "uid", "n1")


def signed_as_documented(document):
    document = {key: value for key, value in document.items() if key != "signature"}
    canonical = json.dumps(document, sort_keys=True, separators=(",", ":"))
    signature = KEY.sign(f"k8s-neutron.io/vif\n{canonical}".encode())
    return json.dumps({**document, "signature": base64.b64encode(signature).decode()})


class AnnotationTest(unittest.TestCase):
    def test_it_holds_only_for_its_pod_node_and_key(self):
        self.assertEqual(VIF, verify(GENUINE))
        self.assertRaises(Untrusted, annotation.verify, GENUINE, KEYS, "other", "n1")
        self.assertRaises(Untrusted, annotation.verify, GENUINE, KEYS, "uid", "n2")
        self.assertRaises(Untrusted, verify, annotation.sign(VIF, Ed25519PrivateKey.generate()))

    @given(st.data(), samples.ANY_JSON)
    def test_no_field_can_be_changed_or_added(self, data, value):
        document = json.loads(GENUINE)
        part = data.draw(st.sampled_from([document, document["interfaces"][0]]))
        part[data.draw(st.sampled_from([*part, "new"]))] = value
        if json.dumps(document) != GENUINE:
            self.assertRaises(Untrusted, verify, json.dumps(document))

    @given(st.text(max_size=30) | samples.ANY_JSON.map(json.dumps))
    def test_junk_is_untrusted(self, text):
        self.assertRaises(Untrusted, verify, text)

    def test_monsters_are_untrusted(self):
        for text in ("[" * 100_000, "9" * 100_000, GENUINE + " " * 200_000):
            self.assertRaises(Untrusted, verify, text)

    def test_a_later_release_may_add_fields_but_not_change_the_version(self):
        document = json.loads(GENUINE)
        document["later"] = document["interfaces"][0]["later"] = {"é": [1]}
        self.assertEqual(VIF, verify(signed_as_documented(document)))
        with self.assertRaisesRegex(Untrusted, "newer release"):
            verify(signed_as_documented({**document, "version": 2}))

    def test_a_damaged_public_key_spoils_no_other(self):
        data = {"v1.bad": "!", "v2.later": "x", **signing.encode_keys(KEYS)}
        self.assertEqual(KEYS, signing.decode_keys(data))
