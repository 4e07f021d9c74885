import unittest
from unittest import mock

from oslo_privsep import capabilities
from vif_plug_ovs import linux_net
from vif_plug_ovs.privsep import vif_plug

from k8s_neutron.vif.privileged import CONTEXT, os_vif_calls


class OsVifCallsTest(unittest.TestCase):
    def setUp(self):
        self.enterContext(mock.patch.object(CONTEXT, "client_mode", False))
        self.enterContext(mock.patch.object(vif_plug, "client_mode", True))

    def test_nothing_but_an_entrypoint_of_os_vif_is_run(self):
        for name in ("os.getpid", "k8s_neutron.vif.privileged.service_tables.check"):
            with self.assertRaisesRegex(NameError, "none of os-vif's"):
                os_vif_calls.call(name, (), {})

    def test_os_vif_has_only_its_own_capability_and_the_caller_loses_none(self):
        before, seen = capabilities.get_caps(), []
        if capabilities.CAP_NET_ADMIN not in before[1]:
            self.skipTest("This needs CAP_NET_ADMIN.")

        def exists(_device):
            seen.append(capabilities.get_caps())
            return False

        with mock.patch.object(linux_net.ip_lib, "exists", exists):
            os_vif_calls.call("vif_plug_ovs.linux_net.set_device_mtu", ("tap0", 1400), {})
        only = [capabilities.CAP_NET_ADMIN]
        self.assertEqual(([(only, only, [])], before), (seen, capabilities.get_caps()))
