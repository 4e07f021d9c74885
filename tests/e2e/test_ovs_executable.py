"""The executable ovs by itself."""

from tests.e2e import cni, lab
from tests.e2e.case import LabTest
from tests.e2e.extras import host_local, on_br1
from tools.labctl import hosts


class OvsExecutableTest(LabTest):
    def left(self):
        devices = {device for device in lab.devices("n1") if device.startswith("k8sb")}
        return devices | lab.bridged("n1") | lab.leases("n1") | lab.records("n1")

    def test_it_serves_beside_another_cni_with_no_daemon(self):
        self.stop("daemon-n1")
        before, config = self.left(), on_br1(vlan=100, ipam=host_local("10.7.0.0/24"))
        first, second = (cni.Sandbox(self, None, name) for name in ("first", "second"))
        self.addCleanup(lab.attempt, "n1", "ip", "link", "del", "other0")
        first.through_cnitool("add", "eth0", {"type": "bridge", "bridge": "other0", "ipam": {}})
        first.through_cnitool("add", "net1", config)
        asked = {"mac": "02:00:00:00:77:03", "ips": ["10.7.0.77/24"]}
        self.addCleanup(second.call, "DEL", program="ovs", **config)
        second.add(program="ovs", **config, runtimeConfig=asked)
        self.assertEqual("02:00:00:00:77:03", second.ip("link", "show", "eth0")[0]["address"])
        self.assertEqual({"eth0", "net1"}, first.devices())
        self.assertTrue(first.reaches("10.7.0.77"))

        first.through_cnitool("del", "net1", config)
        hosts.on("n1", "ip", "netns", "del", second.id)
        self.assertEqual({}, second.call("DEL", {"CNI_NETNS": ""}, program="ovs", **config))
        self.assertEqual(before, self.left())

    def test_a_refusal_names_its_cause_and_leaves_nothing(self):
        before, sandbox = self.left(), cni.Sandbox(self, None)
        uplink = int(hosts.on("n1", "ovs-vsctl", "get", "Interface", "eth-vlan", "ofport"))
        for said, more in (
            ("This node has no bridge br2", {"bridge": "br2"}),
            ('"vlan" must be a number from 0 to 4094', {"vlan": 5000}),
            ('"ovnPort" is off', {"args": {"cni": {"ovnPort": "a-vm"}}}),
            ("would name a path", {"ipam": host_local("10.7.0.0/24") | {"dataDir": "/etc"}}),
            (f"The OpenFlow port {uplink} of br1 is taken", {"ofport_request": uplink}),
            ("The IPAM plugin host-local says", {"ipam": host_local("10.7.0.0/33")}),
        ):
            with self.subTest(said):
                self.assertIn(said, sandbox.call("ADD", program="ovs", **on_br1(**more))["msg"])
                self.assertEqual((set(), before), (sandbox.devices(), self.left()))
