"""What can befall a node that has a VM beside its pods."""

import json

from tests.e2e import lab
from tests.e2e.case import LabTest, thorough
from tools.labctl import cgroups, hosts, ovn, seed
from tools.labctl.kubernetes import kubectl
from tools.labctl.rest import neutron

VM, NODE = "e2e-vm", "n2"
PING_UNTIL_ANSWERED = 'for n in $(seq 60); do ping -c 1 -W 1 "$0" && exit; sleep 0.2; done; exit 1'


class NodeFaultsTest(LabTest):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.addClassCleanup(lab.command, "vm", VM, "--delete")
        cls.vm_ip = lab.command("vm", VM, "--network", seed.POD_NETWORK, "--node", NODE)
        cls.vm_port = lab.ports_named(VM)[0]["id"]
        cls.vm_tap = f"tap{cls.vm_port[:11]}"

    def setUp(self):
        super().setUp()
        self.near, self.far = self.pod("near", NODE), self.pod("far", "n1")
        self.assert_all_reached()

    def assert_all_reached(self):
        for address in (self.near.ready().ip, self.vm_ip):
            self.far.ready().run("sh", "-c", PING_UNTIL_ANSWERED, address)
        hosts.on(NODE, "busybox", "sh", "-c", PING_UNTIL_ANSWERED, self.near.ip)

    def vm_row(self):
        return hosts.on(
            NODE, "ovs-vsctl", "get", "Interface", self.vm_tap, "_uuid", "external_ids:iface-id"
        )

    def test_after_the_loss_of_ovs_database_ours_are_plugged_again_and_the_vm_is_left_to_nova(self):
        ours = {row for row in lab.rows(NODE) if row.startswith("tap")} - {self.vm_tap}
        ovn.wipe_chassis(NODE)
        lab.eventually("our rows", lambda: ours <= lab.rows(NODE))
        self.assertNotIn(self.vm_tap, lab.rows(NODE))
        row = ("--", "set", "Interface", self.vm_tap, f"external_ids:iface-id={self.vm_port}")
        hosts.on(NODE, "ovs-vsctl", "add-port", "br-int", self.vm_tap, *row)
        self.assert_all_reached()

    @thorough
    def test_the_vm_keeps_its_row_through_a_restart_of_ovs_a_reboot_and_the_nodes_deletion(self):
        row, doomed = self.vm_row(), self.pod("doomed", NODE).ready()
        self.restart(f"ovs-{NODE}", "kill")
        self.assert_all_reached()

        address, stale = self.near.ip, f"tap{doomed.port()['id'][:11]}"
        restarts = self.near.read()["status"]["containerStatuses"][0]["restartCount"]
        programs = [f"{program}-{NODE}" for program in ("daemon", "containerd", "kubelet")]
        for name in reversed(programs):
            self.stop(name, "kill")
        cgroups.kill(f"pods-{NODE}")
        hosts.on(NODE, "ip", "-all", "netns", "delete")
        for device in json.loads(hosts.on(NODE, "ip", "-json", "link", "show", "type", "veth")):
            if device["ifname"].startswith(("k8s-neutron0", "k8sw")):
                hosts.on(NODE, "ip", "link", "del", device["ifname"])
        doomed.delete("--force")
        self.assertIn(stale, lab.rows(NODE))
        for name in programs:
            lab.start(name)
        lab.eventually(
            "a new sandbox",
            lambda: self.near.read()["status"]["containerStatuses"][0]["restartCount"] > restarts,
        )
        self.assert_all_reached()
        self.assertEqual(address, self.near.ip)
        self.assertNotIn(stale, lab.rows(NODE))

        self.near.delete()
        port = lab.node_port(NODE)["id"]
        lab.stop(f"kubelet-{NODE}")
        kubectl("delete", "node", NODE)
        lab.eventually("its port to go", lambda: not neutron.find("port", id=port))
        lab.eventually("its row to go", lambda: f"tap{port[:11]}" not in lab.rows(NODE))
        self.assert_reaches(self.far, self.vm_ip)
        self.assertEqual(row, self.vm_row())
