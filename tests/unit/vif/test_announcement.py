import unittest

from hypothesis import given
from hypothesis import strategies as st

from k8s_neutron.vif import announcement

MAC = "fa:16:3e:01:02:03"


class AnnouncementTest(unittest.TestCase):
    def test_ipv4_is_announced_as_rfc_5227_says(self):
        ethernet = "ffffffffffff fa163e010203 0806"
        arp = "0001 0800 06 04 0001 fa163e010203 0a000005 000000000000 0a000005"
        self.assertEqual(bytes.fromhex(ethernet + arp), announcement.frame(MAC, "10.0.0.5"))

    @given(st.ip_addresses(v=6))
    def test_an_advertisement_passes_the_checks_of_rfc_4861(self, address):
        frame = announcement.frame(MAC, str(address))
        header, message = frame[14:54], frame[54:]
        self.assertEqual((len(message), 58, 255), (int.from_bytes(header[4:6]), *header[6:8]))
        self.assertEqual((136, 0, 0x20, address.packed), (*message[:2], message[4], message[8:24]))
        # A ones' complement sum is the remainder by 65535.
        covered = int.from_bytes(header[8:] + message) + len(message) + 58
        self.assertEqual(0, covered % 0xFFFF)
