import socket
import struct
import tempfile
import threading
import unittest
from pathlib import Path

from k8s_neutron.vif import openflow

HELLO = bytes.fromhex("0600000800000001")
OUTPUT = bytes.fromhex("00000010 00000001 0000 000000000000")
CHECK_PKT_LARGER = bytes.fromhex("ffff0018 00002320 0031 05b4 0001 80010808 000000000000")


def count_of(flows):
    return HELLO + struct.pack("!BBHIHH4xQQI4x", 4, 19, 40, 0, 2, 0, 7, 700, flows)


def part_with(action, is_last):
    return struct.pack("!BBHIHH4x", 4, 19, 16 + len(action), 0, 1, not is_last) + action


class BridgeCase(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.requests = []

    def answer_with(self, *replies):
        """Play ovs-vswitchd for one connection after another."""
        listener = self.enterContext(socket.socket(socket.AF_UNIX))
        listener.bind(str(self.folder / "br-int.mgmt"))
        listener.listen()

        def serve():
            for reply in replies:
                with listener.accept()[0] as connection:
                    self.requests.append(connection.recv(1000))
                    connection.sendall(reply)

        threading.Thread(target=serve, daemon=True).start()


class PacketSizeTest(BridgeCase):
    def test_each_part_of_a_long_reply_counts_and_a_cut_one_is_an_error(self):
        first = HELLO + part_with(OUTPUT, is_last=False)
        lasts = (part_with(action, is_last=True) for action in (CHECK_PKT_LARGER, OUTPUT))
        self.answer_with(*(first + last for last in lasts), first)
        path = openflow.socket_of(f"unix:{self.folder}/db.sock", "br-int")
        self.assertTrue(openflow.checks_packet_size(path, 8))
        self.assertFalse(openflow.checks_packet_size(path, 8))
        self.assertRaisesRegex(OSError, "hung up", openflow.checks_packet_size, path, 8)
