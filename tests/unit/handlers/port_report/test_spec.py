import unittest

from k8s_neutron.handlers.port_report.spec import UnreadPorts
from k8s_neutron.kube.port_report import ReportedPort


def unread(**port_ids_by_host):
    queue = UnreadPorts()
    for host, port_ids in port_ids_by_host.items():
        for port_id in port_ids:
            queue.add(host, ReportedPort("pod", port_id))
    return queue


def take(queue, limit):
    return "".join(port.port_id for port in queue.take(limit))


class UnreadPortsTest(unittest.TestCase):
    def test_hosts_take_turns_even_across_calls(self):
        queue = unread(n1="abcd", n2="xy")
        self.assertEqual("axb", take(queue, 3))
        self.assertEqual("ycd", take(queue, 10))
        self.assertFalse(queue)

    def test_a_port_that_is_reported_again_is_read_once_and_keeps_its_place(self):
        self.assertEqual("ab", take(unread(n1="aba"), 10))
