import unittest

from hypothesis import given
from hypothesis import strategies as st

from k8s_neutron.vif import neighbours

MAC = "fa:16:3e:01:02:03"


class NeighboursTest(unittest.TestCase):
    def test_ipv4_is_announced_as_rfc_5227_says(self):
        ethernet = "ffffffffffff fa163e010203 0806"
        arp = "0001 0800 06 04 0001 fa163e010203 0a000005 000000000000 0a000005"
        self.assertEqual(bytes.fromhex(ethernet + arp), neighbours.announcement(MAC, "10.0.0.5"))

    @given(st.ip_addresses(v=6))
    def test_an_advertisement_passes_the_checks_of_rfc_4861(self, address):
        frame = neighbours.announcement(MAC, str(address))
        header, message = frame[14:54], frame[54:]
        self.assertEqual((len(message), 58, 255), (int.from_bytes(header[4:6]), *header[6:8]))
        self.assertEqual((136, 0, 0x20, address.packed), (*message[:2], message[4], message[8:24]))
        # A ones' complement sum is the remainder by 65535.
        covered = int.from_bytes(header[8:] + message) + len(message) + 58
        self.assertEqual(0, covered % 0xFFFF)

    @given(st.ip_addresses(v=6), st.ip_addresses(v=6))
    def test_a_solicitation_goes_to_its_targets_group_as_rfc_4861_says(self, address, target):
        frame = neighbours.solicitation(MAC, str(address), str(target))
        header, message = frame[14:54], frame[54:]
        group = bytes.fromhex("ff02 0000 0000 0000 0000 0001 ff") + target.packed[-3:]
        self.assertEqual((b"\x33\x33" + group[-4:], group), (frame[:6], header[24:]))
        self.assertEqual((135, target.packed), (message[0], message[8:24]))
        self.assertEqual(0, (int.from_bytes(header[8:] + message) + len(message) + 58) % 0xFFFF)

    def test_only_the_neighbours_own_reply_is_an_answer(self):
        reply = bytes.fromhex("00" * 12 + "0806 0001 0800 06 04 0002 fa163e010203 0a000001")
        for frame, neighbour, expected in (
            (reply, "10.0.0.1", True),
            (reply, "10.0.0.2", False),
            (reply[:20], "10.0.0.1", False),
            (neighbours.solicitation(MAC, "10.0.0.1", "10.0.0.1"), "10.0.0.1", False),
            (neighbours.announcement(MAC, "fd00::1"), "fd00::1", True),
            (neighbours.announcement(MAC, "fd00::2"), "fd00::1", False),
            (neighbours.solicitation(MAC, "fd00::2", "fd00::1"), "fd00::1", False),
        ):
            self.assertEqual(expected, neighbours.is_reply(frame, neighbour))
