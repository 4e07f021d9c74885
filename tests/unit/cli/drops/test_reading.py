"""From the bytes of ovn-controller's log to a limited number of rows."""

import os
import random
import tempfile
import unittest
from collections import Counter
from pathlib import Path
from unittest import mock

from k8s_neutron.cli.drops import ovn_log
from k8s_neutron.cli.drops.packets import DroppedPacket
from k8s_neutron.cli.drops.repeats import MOST_KEYS_IN_A_PERIOD, RepeatCounter
from k8s_neutron.cni.host_files import ROOT_VARIABLE
from k8s_neutron.kube.drops_map import LoggedPort
from k8s_neutron.runtime.outcome import Problem
from tests.fakes.clock import Clock
from tests.unit.cli.drops.lines import MAC, OTHER_MAC, line, tcp

A, B, A6, B6 = "10.0.0.1", "10.0.0.2", "fd00::1", "fd00::2"


class PacketTest(unittest.TestCase):
    def test_each_protocol_in_each_direction(self):
        for text, expected in (
            (tcp("from", A, B), ("egress", MAC, A, B, ("tcp", 80))),
            (tcp("to", B6, A6, 443), ("ingress", MAC, B6, A6, ("tcp", 443))),
            (line("to", "udp", B, A, "tp_src=1,tp_dst=53"), ("ingress", MAC, B, A, ("udp", 53))),
            (
                line("from", "icmp6", A6, B6, "icmp_type=128"),
                ("egress", MAC, A6, B6, ("icmp", None)),
            ),
            (
                line("from", "ipv6", A6, B6, "nw_proto=47"),
                ("egress", MAC, A6, B6, ("protocol-47", None)),
            ),
        ):
            self.assertEqual(expected, DroppedPacket.parse(text))

    def test_other_lines_are_no_drops(self):
        dropped = tcp("to", B, A)
        for text in (
            "2027-01-01T04:21:29Z|00001|vlog|INFO|opened log file",
            dropped.replace("verdict=drop", "verdict=allow"),
            dropped.replace(B, "10.0.0.999"),
            line("to", "icmp", B, A, "nw_frag=later"),
            *(dropped[:length] for length in range(dropped.index("tp_dst=") + 8)),
        ):
            self.assertIsNone(DroppedPacket.parse(text), text)

    def test_a_drop_at_another_port_is_not_ours_whatever_it_has_in_common(self):
        ours = LoggedPort("pod", MAC, (A, A6))
        for text, expected in (
            (tcp("to", B, A), ours),
            (tcp("from", A6, B6), ours),
            (tcp("to", B, A, mac=OTHER_MAC), None),
            (tcp("to", A, B), None),
            (tcp("to", A, B, mac=OTHER_MAC), None),
        ):
            self.assertEqual(expected, DroppedPacket.parse(text).port_among([ours]), text)


class RepeatTest(unittest.TestCase):
    def test_every_packet_is_counted_once_and_a_flood_makes_few_rows(self):
        for seed in range(20):
            chance, clock = random.Random(seed), Clock()
            counter, sent, rows = RepeatCounter(clock), Counter(), []
            keys = chance.choice((3, MOST_KEYS_IN_A_PERIOD, 5000))
            for _ in range(3000):
                clock.now += 0.01
                sent[key := chance.randrange(keys)] += 1
                counter.add(key, lambda key=key: key)
                rows += counter.take_due()
            rows += counter.take_all()
            shown = Counter(key for key, count in rows for _ in range(count))
            self.assertLessEqual(shown, sent)
            self.assertEqual(3000, shown.total() + counter.left_out)
            self.assertEqual(keys > MOST_KEYS_IN_A_PERIOD, counter.left_out > 0)
            self.assertLessEqual(len(rows), 4 * 2 * min(keys, MOST_KEYS_IN_A_PERIOD))


class LogTest(unittest.TestCase):
    def setUp(self):
        self.root = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.enterContext(mock.patch.dict(os.environ, {ROOT_VARIABLE: str(self.root)}))
        self.enterContext(mock.patch("time.sleep"))

    def test_the_usual_file_is_followed_from_its_end_through_rotations(self):
        def append(text):
            with path.open("a") as file:
                file.write(text)
            return [each for _ in range(3) for each in log.read_lines()]

        path = self.root / "var/log/kolla/openvswitch/ovn-controller.log"
        path.parent.mkdir(parents=True)
        path.write_text("old\n")
        log = ovn_log.open_log(None)
        self.assertEqual(["one"], append("one\ntw"))
        self.assertEqual(["two"], append("o\n"))
        path.rename(path.with_suffix(".1"))
        self.assertEqual([], log.read_lines())
        self.assertEqual(["a longer third"], append("a longer third\n"))
        path.write_text("")
        self.assertEqual(["four"], append("four\n"))

    def test_a_pipe_is_read_to_its_end(self):
        reading, writing = os.pipe()
        self.addCleanup(os.close, reading)
        os.write(writing, b"one\n\xff\n")
        os.close(writing)
        log = ovn_log.LogReader(reading)
        self.assertEqual([["one", "\ufffd"], None], [log.read_lines(), log.read_lines()])

    def test_a_missing_log_is_explained(self):
        for named, words in (
            (None, "start ovn-controller with --log-file"),
            (str(self.root / "none"), "No such file"),
            (str(self.root), "no regular file"),
        ):
            with self.assertRaisesRegex(Problem, words):
                ovn_log.open_log(named)

    def test_a_datapath_without_meters_is_refused(self):
        self.enterContext(mock.patch.object(ovn_log.Switch, "settings", return_value={}))
        ask = self.enterContext(mock.patch("k8s_neutron.vif.openflow._ask"))
        ovsdb = f"unix:{self.root}/db.sock"
        ask.return_value = [(200000).to_bytes(4) + bytes(12)]
        ovn_log.require_meters(ovsdb)
        ask.return_value = [bytes(16)]
        with self.assertRaisesRegex(Problem, "br-int has no meters"):
            ovn_log.require_meters(ovsdb)
