import json
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tests.e2e import cni, lab
from tests.e2e.case import LabTest, thorough
from tests.e2e.cni import Sandbox
from tests.e2e.pod import Pod, manifest
from tools.labctl import cgroups, hosts, layout, openstack, shell
from tools.labctl.rest import neutron


class CniTest(LabTest):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        lasting = manifest("cni-peer", "n2")
        lasting["metadata"]["labels"] = {}
        peer = Pod.create(lasting)
        cls.addClassCleanup(lab.eventually, "its port to go", lambda: not peer.ports())
        cls.addClassCleanup(peer.delete)
        cls.peer = peer.ready().ip

    def setUp(self):
        super().setUp()
        self.held = self.held_pod("pod")
        self.interface = self.held.interface()
        self.tap = f"tap{self.interface['port'][:11]}"
        self.sandbox = Sandbox(self, self.held)

    def use_up_the_parked_veth(self):
        self.sandbox.add()
        self.sandbox.call("DEL")
        self.assert_unplugged()

    def assert_unplugged(self):
        self.assertNotIn(self.tap, lab.devices("n1") | lab.rows("n1"))

    def test_each_version_gets_its_own_result_and_a_live_port(self):
        for version in cni.call("VERSION")["supportedVersions"]:
            result = self.sandbox.add(cniVersion=version)
            row = hosts.on("n1", "ovs-vsctl", "get", "Interface", self.tap, "external_ids")
            self.assertIn('ovn-installed="true"', row)
            self.assertTrue(self.sandbox.reaches(self.peer))
            address, _ = result["ips"]
            inside = result["interfaces"][address["interface"]]
            self.assertEqual(version, result["cniVersion"])
            self.assertEqual(version < "1", "version" in address)
            self.assertEqual(
                self.interface["addresses"], [entry["address"] for entry in result["ips"]]
            )
            self.assertEqual(("eth0", self.sandbox.netns), (inside["name"], inside["sandbox"]))
            checked = self.sandbox.call("CHECK", cniVersion=version, prevResult=result)
            self.assertEqual(1 if version == "0.3.1" else None, checked.get("code"))
            self.assertEqual({}, self.sandbox.call("DEL", cniVersion=version))
            self.assert_unplugged()

    def test_late_and_repeated_dels_leave_the_newest_sandbox_alone(self):
        newer = Sandbox(self, self.held, "newer")
        self.sandbox.add()
        newer.add()
        self.assertEqual(set(), self.sandbox.devices())
        for restart in (False, False, True):
            if restart:
                self.restart("daemon-n1", "kill")
            self.assertEqual({}, self.sandbox.call("DEL"))
            self.assertTrue(newer.reaches(self.peer))
        for _ in range(2):
            self.assertEqual({}, newer.call("DEL"))
            self.assert_unplugged()

    def test_no_call_can_touch_the_nodes_own_eth0(self):
        before = hosts.on("n1", "ip", "address", "show", "eth0")
        own = f"/proc/{hosts.holder('n1')}/ns/net"
        self.assertEqual(8, self.sandbox.call("ADD", {"CNI_NETNS": own})["code"])
        for path in ("/run/netns/missing", "/etc/hosts", "/proc/self/ns/mnt"):
            self.assertEqual(4, self.sandbox.call("ADD", {"CNI_NETNS": path})["code"])
        for netns in ("", own, "/run/netns/missing"):
            self.sandbox.add()
            for _ in range(2):
                self.assertEqual({}, self.sandbox.call("DEL", {"CNI_NETNS": netns, "CNI_ARGS": ""}))
            self.assert_unplugged()
        self.assertEqual(before, hosts.on("n1", "ip", "address", "show", "eth0"))

    def test_a_repeated_add_fails_and_undoes_nothing(self):
        self.sandbox.add()
        self.assertIn("exists already", self.sandbox.call("ADD")["msg"])
        self.assertIn("one interface", self.sandbox.call("ADD", {"CNI_IFNAME": "eth1"})["msg"])
        self.assertEqual({}, self.sandbox.call("DEL", {"CNI_IFNAME": "eth1"}))
        self.assertTrue(self.sandbox.reaches(self.peer))

    def test_check_names_what_is_broken(self):
        self.assertEqual(3, self.sandbox.call("CHECK", prevResult={})["code"])
        inside = ("ip", "-netns", self.sandbox.id)
        for damage, words in (
            ((*inside, "route", "del", "default"), "route to 0.0.0.0/0"),
            ((*inside, "address", "flush", "eth0"), "lost the address"),
            # The second, if the daemon's own cleanup gets there first.
            ((*inside, "link", "del", "eth0"), "eth0 is missing|has no eth0"),
            # A missing row would be put back too soon.
            (("ovs-vsctl", "set", "Interface", self.tap, "type=unknown"), "not on br-int"),
        ):
            result = self.sandbox.add()
            hosts.on("n1", *damage)
            self.assertRegex(self.sandbox.call("CHECK", prevResult=result)["msg"], words)
            self.sandbox.call("DEL")

    def test_gc_removes_only_what_the_runtime_has_forgotten_on_its_network(self):
        bystander = self.pod("bystander").ready()
        self.sandbox.add()
        valid = [{"containerID": self.sandbox.id, "ifname": "eth0"}]
        for listed in ({}, {"cni.dev/valid-attachments": valid}):
            self.assertEqual({}, cni.call("GC", cniVersion="1.1.0", **listed))
            self.assertTrue(self.sandbox.reaches(self.peer))
        self.assertEqual(
            {}, cni.call("GC", cniVersion="1.1.0", **{"cni.dev/valid-attachments": []})
        )
        self.assert_unplugged()
        self.assert_reaches(bystander, self.peer)

    def test_it_works_in_a_chain_of_reference_plugins(self):
        plugins = [
            {"type": "k8s-neutron-cni"},
            {"type": "tuning", "sysctl": {"net.core.somaxconn": "777"}},
            {"type": "portmap", "capabilities": {"portMappings": True}},
        ]
        folder = layout.on_disk("n1", "/etc/k8s-neutron/chain")
        self.addCleanup(shutil.rmtree, folder)
        chain = {"cniVersion": "1.0.0", "name": "chain", "plugins": plugins}
        shell.write(folder / "chain.conflist", json.dumps(chain))
        env = {
            "NETCONFPATH": str(folder),
            "CNI_PATH": "/opt/cni/bin",
            "CNI_ARGS": self.sandbox.args,
        }
        for verb in ("add", "check", "del"):
            done = lab.attempt("n1", "cnitool", verb, "chain", self.sandbox.netns, env=env)
            self.assertEqual((0, ""), (done.returncode, done.stderr))
            if verb == "add":
                self.assertTrue(self.sandbox.reaches(self.peer))
                setting = ("ip", "netns", "exec", self.sandbox.id, "sysctl", "net.core.somaxconn")
                self.assertIn("777", hosts.on("n1", *setting))
        self.assert_unplugged()

    def test_it_answers_as_kuryr_cni(self):
        kuryr = {"cniVersion": "0.3.1", "name": "kuryr", "kuryr_conf": "/etc/kuryr/kuryr.conf"}
        without_uid = {
            "CNI_ARGS": f"K8S_POD_NAMESPACE={lab.NAMESPACE};K8S_POD_NAME={self.held.name}"
        }
        self.sandbox.add(without_uid, program="kuryr-cni", debug=True, **kuryr)
        self.assertTrue(self.sandbox.reaches(self.peer))
        self.assertEqual({}, self.sandbox.call("DEL", program="kuryr-cni", **kuryr))
        self.assert_unplugged()

    def test_without_a_daemon_del_succeeds_and_add_waits(self):
        self.assertEqual({}, cni.call("STATUS", cniVersion="1.1.0"))
        result = self.sandbox.add()
        cni.await_fresh_readiness()
        self.stop("daemon-n1")
        self.assertEqual({}, self.sandbox.call("CHECK", prevResult=result))
        self.assertEqual({}, cni.call("STATUS", cniVersion="1.1.0"))
        self.assertEqual(50, cni.status_a_minute_later()["code"])
        self.assertEqual({}, self.sandbox.call("DEL"))
        lab.start("daemon-n1")
        self.assert_unplugged()

        lab.command("kill", "daemon-n1")
        with ThreadPoolExecutor(1) as thread:
            adding = thread.submit(self.sandbox.add)
            lab.start("daemon-n1")
            adding.result()
        self.assertTrue(self.sandbox.reaches(self.peer))

    def test_add_waits_for_ovn_even_across_a_killed_daemon(self):
        self.use_up_the_parked_veth()
        self.stop("ovn-controller-n1", "kill")
        with ThreadPoolExecutor(1) as thread:
            adding = thread.submit(self.sandbox.add)
            lab.eventually("the row", lambda: self.tap in lab.rows("n1"))
            self.restart("daemon-n1", "kill")
            lab.eventually("the second try", lambda: self.tap in lab.rows("n1"))
            self.assertFalse(adding.done())
            lab.start("ovn-controller-n1")
            adding.result()
        self.assertTrue(self.sandbox.reaches(self.peer))

    def test_add_waits_until_the_gateway_answers(self):
        (port,) = neutron.find("port", id=self.interface["port"])
        on_network = {"network_id": port["network_id"], "name": "k8s-neutron-router"}
        (gateway,) = neutron.find("port", **on_network)
        # What Neutron's race does to a new interface. Neutron is paused, or it would repair it.
        row = ("Logical_Switch_Port", gateway["id"])
        nbctl = partial(hosts.on, "ctl", "ovn-nbctl", "--wait=hv")
        repair = partial(nbctl, "set", *row, f"options:router-port=lrp-{gateway['id']}")
        for service in openstack.NEUTRON_SERVICES:
            for pid in cgroups.members(service.name):
                self.addCleanup(os.kill, pid, signal.SIGCONT)
                os.kill(pid, signal.SIGSTOP)
        self.addCleanup(repair)
        nbctl("remove", *row, "options", "router-port")

        def is_installed():
            ids = ("ovs-vsctl", "--if-exists", "get", "Interface", self.tap, "external_ids")
            return "ovn-installed" in hosts.on("n1", *ids)

        with ThreadPoolExecutor(1) as thread:
            adding = thread.submit(self.sandbox.add)
            lab.eventually("the port to be installed", is_installed)
            self.assertRaises(TimeoutError, adding.result, 1)
            repair()
            adding.result()
        self.assertTrue(self.sandbox.reaches("203.0.113.1"))

    def test_a_del_ends_an_add_that_waits(self):
        self.use_up_the_parked_veth()
        self.stop("ovn-controller-n1", "kill")
        with ThreadPoolExecutor(1) as thread:
            adding = thread.submit(self.sandbox.call, "ADD")
            lab.eventually("the row", lambda: self.tap in lab.rows("n1"))
            self.assertEqual({}, self.sandbox.call("DEL"))
            self.assertIn("a DEL has come", adding.result()["msg"])
        lab.eventually("the row to go", lambda: self.tap not in lab.rows("n1"))
        self.assert_unplugged()

    @thorough
    def test_status_fails_without_vswitchd_although_ovsdb_answers(self):
        self.stop("vswitchd-n1")
        self.assertIn("ovs-vswitchd", lab.eventually("a failure", cni.status_a_minute_later)["msg"])
        lab.start("vswitchd-n1")
        lab.eventually("a success", lambda: not cni.status_a_minute_later())

    def test_del_needs_no_ovs_and_the_row_goes_later(self):
        result = self.sandbox.add()
        self.stop("ovs-n1")
        lab.eventually("STATUS 51", lambda: cni.status_a_minute_later().get("code") == 51)
        self.assertEqual({}, self.sandbox.call("CHECK", prevResult=result))
        self.assertEqual({}, self.sandbox.call("DEL"))
        self.assertEqual(set(), self.sandbox.devices())
        lab.start("ovs-n1")
        lab.eventually("the row to go", lambda: self.tap not in lab.rows("n1"))
        self.sandbox.add()
        self.assertTrue(self.sandbox.reaches(self.peer))

    def test_a_daemon_that_has_lost_its_records_still_cleans_up(self):
        self.sandbox.add()
        cni.call("GC", cniVersion="1.1.0")  # The cleanup marks a row that was parked.
        mark = ("ovs-vsctl", "get", "Interface", self.tap, "external_ids:vm-uuid")
        lab.eventually("the mark", lambda: "-ffffffffffff" not in hosts.on("n1", *mark))
        self.stop("daemon-n1")
        for file in layout.on_disk("n1", "/var/lib/k8s-neutron").rglob("*.json"):
            if self.sandbox.id in file.read_text():
                file.write_text("{")
        lab.start("daemon-n1")
        self.assertTrue(self.sandbox.reaches(self.peer))
        self.assertEqual({}, self.sandbox.call("DEL"))
        self.assert_unplugged()
