import contextlib
import math
import unittest

from hypothesis import given
from hypothesis import strategies as st
from kubernetes.utils import parse_quantity

from k8s_neutron.controller import annotation_values, security_group_choice
from k8s_neutron.handlers.pod.annotations import bandwidth, floating_ip, ip, keep_address
from k8s_neutron.kube.pod import Pod
from tests.unit.harness.pod_annotations import FLOATING, GROUPS, INWARDS, IP, KEEP
from tests.unit.samples import ODD_TEXT

READERS = {
    IP: ip.parse,
    KEEP: keep_address.parse,
    FLOATING: floating_ip.parse,
    GROUPS: security_group_choice.group_names,
    INWARDS: bandwidth.parse,
}
QUANTITIES = st.from_regex(r"[0-9]{1,4}(\.[0-9]{1,3})?([kMGTP]|[KMGTP]i|e[0-9])?", fullmatch=True)


def read(key, text):
    return READERS[key](
        Pod("default", "a", "uid", "n1", annotations={key: text}, stateful_set="uid")
    )


class ValuesTest(unittest.TestCase):
    @given(QUANTITIES)
    def test_a_rate_is_what_kubernetes_own_client_reads(self, text):
        bits = math.ceil(parse_quantity(text))
        if 10**3 <= bits <= 10**15:
            self.assertEqual((min(bits // 1000, 2**31 - 1), 0), read(INWARDS, text))
        else:
            self.assertRaisesRegex(annotation_values.Refusal, "from 1k to 1P", read, INWARDS, text)

    def test_values_as_people_type_them(self):
        for key, text, value in (
            (IP, "10.0.0.5 , FD00:0::5,", ("10.0.0.5", "fd00::5")),
            (KEEP, "True", True),
            (FLOATING, "Auto", None),
            (GROUPS, "db clients,\n b, b,", ("db clients", "b")),
        ):
            self.assertEqual(value, read(key, text))

    @given(st.sampled_from(sorted(READERS)), ODD_TEXT)
    def test_any_text_is_read_or_refused(self, key, text):
        with contextlib.suppress(annotation_values.Refusal):
            self.assertLess(len(repr(read(key, text))), 200)
