import unittest
from types import SimpleNamespace

from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.vif.drivers.ovs_bridge import Bridge
from k8s_neutron.vif.drivers.protocol import Plug
from k8s_neutron.vif.ovsdb import InterfaceRow
from tests.unit import samples

INTERFACE = samples.interface()
MARK = "6b38736e-0001-8012-8345-6789abcdef01"


def bridge_with(instance, name=INTERFACE.host_device):
    row = InterfaceRow(name, INTERFACE.port, instance, installed=True, error=None)
    view = SimpleNamespace(rows=lambda: [row], row={name: row}.get, datapath_of=lambda _: "system")
    return Bridge(view, "unix:/missing")


class BridgeTest(unittest.TestCase):
    def test_a_row_with_the_released_mark_is_ours(self):
        plug = Plug("0123456789abcdef01", INTERFACE.port, INTERFACE.host_device, installed=True)
        self.assertEqual([plug], bridge_with(MARK).plugs())

    def test_any_other_row_is_neither_listed_nor_replaced(self):
        self.assertEqual([], bridge_with(MARK, "eth0").plugs())
        for instance in (None, "6b38736e-0001-4012-8345-6789abcdef01"):
            bridge = bridge_with(instance)
            self.assertEqual([], bridge.plugs())
            self.assertRaisesRegex(Problem, "Someone else", bridge.require_pluggable, INTERFACE)
