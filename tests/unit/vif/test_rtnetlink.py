"""pyroute2 decodes the requests, as an independent reader."""

import socket
import unittest
from pathlib import Path

from pyroute2.netlink.rtnl.ifaddrmsg import ifaddrmsg
from pyroute2.netlink.rtnl.ifinfmsg import ifinfmsg
from pyroute2.netlink.rtnl.rtmsg import rtmsg

from k8s_neutron.vif.model import Route
from k8s_neutron.vif.rtnetlink import RouteSocket


class RouteSocketTest(unittest.TestCase):
    def setUp(self):
        self.socket = RouteSocket()
        self.addCleanup(self.socket.close)

    def sent(self, kind, method, *arguments):
        requests = []
        self.socket.exchange = requests.append
        method(*arguments)
        message = kind(*requests)
        message.decode()
        return message

    def test_a_link_is_read_from_the_kernel_also_after_a_missing_one(self):
        self.assertIsNone(self.socket.link("no-such-device"))
        link = self.socket.link("lo")
        self.assertEqual((socket.if_nametoindex("lo"), "00:00:00:00:00:00"), (link.index, link.mac))
        self.assertEqual(int(Path("/sys/class/net/lo/mtu").read_text()), link.mtu)

    def test_a_move_renames_the_device_and_changes_no_flag_but_noarp(self):
        sent = self.sent(ifinfmsg, self.socket.move, 7, 33, "eth0")
        self.assertEqual((7, 0, 0x80), (sent["index"], sent["flags"], sent["change"]))
        self.assertEqual("eth0", sent.get_attr("IFLA_IFNAME"))

    def test_only_an_ipv6_address_skips_duplicate_detection(self):
        for address, length, flags in (("10.0.0.5", 24, 0), ("fd00::5", 64, 2)):
            sent = self.sent(ifaddrmsg, self.socket.add_address, 7, f"{address}/{length}")
            self.assertEqual(
                (7, address, length, flags),
                (sent["index"], sent.get_attr("IFA_LOCAL"), sent["prefixlen"], sent["flags"]),
            )

    def test_a_gateway_is_on_the_link_and_a_route_without_one_has_the_links_scope(self):
        for destination, gateway, scope, flags in (
            ("0.0.0.0/0", "10.9.0.1", 0, 4),
            ("::/0", "fd00::1", 0, 4),
            ("fd01::/48", "fe80::1", 0, 0),
            ("10.1.0.0/16", None, 253, 0),
        ):
            sent = self.sent(rtmsg, self.socket.replace_route, 7, Route(destination, gateway))
            self.assertEqual(destination, f"{sent.get_attr('RTA_DST')}/{sent['dst_len']}")
            self.assertEqual((7, gateway), (sent.get_attr("RTA_OIF"), sent.get_attr("RTA_GATEWAY")))
            self.assertEqual((254, scope, flags), (sent["table"], sent["scope"], sent["flags"]))
