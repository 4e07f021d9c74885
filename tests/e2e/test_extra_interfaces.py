import json

from tests.e2e import cni, extras, lab
from tests.e2e.case import LabTest, thorough
from tests.e2e.extras import RESOURCE, Wire, asking, define, host_local, on_br1, on_neutron
from tools.labctl import hosts, layout, seed, shell
from tools.labctl.rest import neutron


def ports_of(pod, name):
    return lab.ports_named(f"{pod.namespace}/{pod.name}/{name}")


class ExtraInterfacesTest(LabTest):
    def test_vlans_and_trunks_carry_their_own_frames_and_no_others(self):
        static = {"ipam": {"type": "static"}, "capabilities": {"ips": True}}
        define(self, "v100", on_br1(vlan=100, **static))
        define(self, "v200", on_br1(vlan=200, **static))
        define(self, "trunk", on_br1(trunk=[{"id": 42}, {"minID": 90, "maxID": 110}]))
        places = (("v100", "n1", 1), ("v100", "n2", 2), ("v200", "n1", 3), ("v200", "n2", 4))
        pods = [
            self.pod(f"p{n}", node, **asking([{"name": name, "ips": [f"192.168.9.{n}/24"]}]))
            for name, node, n in places
        ]
        pods.append(self.pod("trunk", "n2", **asking("trunk")))
        spaces = [started.ready().netns for started in pods]
        a, b, c, d, trunk = wires = [Wire(self, netns) for netns in spaces]
        self.assert_tcp(spaces[0], spaces[1], "192.168.9.2", sender="192.168.9.1")
        self.assert_tcp(spaces[2], spaces[3], "192.168.9.4", sender="192.168.9.3")
        expected = [
            {("b", 0), ("trunk-100", 0)},
            {("a", 0), ("trunk-100", 0)},
            {("d", 0)},
            {("c", 0)},
            {("a", 100), ("b", 100)},
        ]

        def speak_and_listen():
            trunk.say("trunk-200", 200)
            trunk.say("trunk-untagged")
            c.say("c-as-100", 100)
            for wire, word in ((c, "c"), (d, "d"), (a, "a"), (b, "b")):
                wire.say(word)
            trunk.say("trunk-100", 100)
            return all(wire.heard() >= words for wire, words in zip(wires, expected, strict=True))

        lab.eventually("the frames", speak_and_listen)
        self.assertEqual(expected, [wire.heard() for wire in wires])

    def test_a_pod_gets_all_that_it_asks_for_and_its_status_says_so(self):
        (subnet,) = neutron.find("subnet", name="pod-subnet")
        kuryr = {"openstack.org/kuryr-config": json.dumps({"subnetId": subnet["id"]})}
        define(self, "kuryr", annotations=kuryr)
        define(self, "vms", on_neutron(network=seed.POD_NETWORK))
        define(
            self, "br", on_br1(vlan=7, mtu=1400, ofport_request=77, ipam=host_local("10.7.0.0/24"))
        )
        offers = "addresses = e2e:10.10.3.77\nmac_addresses = e2e:02:00:00:00:77"
        self.configure("controller", f"[pod_annotations]\n{offers}\n")
        selections = [
            {"name": "vms", "default-route": ["10.10.0.1"]},
            {
                "name": "vms",
                "interface": "fixed",
                "ips": ["10.10.3.77"],
                "mac": "02:00:00:00:77:01",
            },
            {"name": "br", "mac": "02:00:00:00:77:02"},
            {"name": "kuryr"},
        ]
        pod, peer = (
            self.pod("pod", **asking(selections)),
            self.pod("peer", "n2", namespace="default"),
        )
        status, netns = extras.status(pod), pod.ready().netns
        names = {"eth0": "k8s-neutron", "net1": "e2e/vms", "fixed": "e2e/vms", "net3": "e2e/br"}
        names["net4"] = "e2e/kuryr"
        self.assertEqual(names, {key: entry["name"] for key, entry in status.items()})
        self.assertEqual(["eth0"], [key for key, entry in status.items() if entry["default"]])
        self.assertEqual(pod.ips, status["eth0"]["ips"])
        self.assertEqual(["10.10.3.77"], status["fixed"]["ips"])
        macs = [status[interface]["mac"] for interface in ("fixed", "net3")]
        self.assertEqual(["02:00:00:00:77:01", "02:00:00:00:77:02"], macs)

        seen = json.loads(shell.run("nsenter", f"--net={netns}", "ip", "-json", "addr"))
        for link in (device for device in seen if device["ifname"] in names):
            entry = status[link["ifname"]]
            addresses = [
                address["local"] for address in link["addr_info"] if address["scope"] == "global"
            ]
            self.assertEqual((entry["mac"], entry["ips"]), (link["address"], addresses))
            self.assertEqual(1400 if link["ifname"] == "net3" else lab.MTU, link["mtu"])
        find = ("ovs-vsctl", "--bare", "--columns=name", "find", "Interface", "ofport=77")
        self.assertIn("k8sb", hosts.on("n1", *find))

        other = peer.ready().netns
        for name in ("eth0", "net1", "fixed", "net4"):
            for address in status[name]["ips"]:
                self.assert_tcp(other, netns, address)
        self.assertIn(" dev net1 ", pod.run("ip", "route", "get", "203.0.113.1"))
        self.assert_reaches(pod, "203.0.113.1")
        name = "kubernetes.default.svc.cluster.local"
        self.assertIn("10.96.0.1", pod.run("nslookup", "-type=a", name, layout.CLUSTER_DNS))

    def test_a_failure_of_the_third_interface_rolls_the_others_back(self):
        define(self, "vms", on_neutron(subnet="pod-subnet"))
        define(self, "second", on_br1(vlan=7, ipam=host_local("10.7.0.0/24")))
        define(self, "third", on_br1(vlan=8, ipam={"type": "static"}))
        pod = self.held_pod("pod", **asking("vms, second, third"))
        sandbox = cni.Sandbox(self, pod)
        lab.eventually("its annotation", pod.annotation)
        before = lab.bridged("n1"), lab.leases("n1"), lab.records("n1")
        self.assertIn("net3 on e2e/third: The IPAM plugin static", sandbox.call("ADD")["msg"])
        self.assertEqual(set(), sandbox.devices())
        self.assertEqual(before, (lab.bridged("n1"), lab.leases("n1"), lab.records("n1")))
        taps = {f"tap{port['id'][:11]}" for port in (pod.port(), *ports_of(pod, "net1"))}
        self.assertEqual(2, len(taps))
        self.assertEqual(set(), taps & (lab.rows("n1") | lab.devices("n1")))

        define(self, "third", on_br1(vlan=8))
        lab.eventually("the correction", lambda: "static" not in pod.annotation())
        result = sandbox.add()
        self.assertEqual({"eth0", "net1", "net2", "net3"}, sandbox.devices())
        self.assertEqual({}, sandbox.call("CHECK", prevResult=result))
        sandbox.ip("link", "del", "net2")
        self.assertIn("net2", sandbox.call("CHECK", prevResult=result)["msg"])

    def test_the_scheduler_places_a_pod_by_the_bridge_and_the_offer_ends_with_it(self):
        def offers():
            found = {node["metadata"]["name"]: node["status"] for node in lab.get("nodes")["items"]}
            return {
                key: status["allocatable"].get(f"{RESOURCE}br2") for key, status in found.items()
            }

        define(self, "br2", on_br1(bridge="br2", vlan=5))
        container = {"resources": {"limits": {f"{RESOURCE}br2": "1"}}}
        pod = self.pod("pod", None, container=container, **asking("br2"))
        self.assertIn(f"2 Insufficient {RESOURCE}br2", pod.warning("FailedScheduling"))
        self.addCleanup(hosts.on, "n2", "ovs-vsctl", "--if-exists", "del-br", "br2")
        hosts.on("n2", *"ovs-vsctl add-br br2 -- set Bridge br2 datapath_type=netdev".split())
        self.assertEqual("n2", pod.ready().read()["spec"]["nodeName"])
        self.assertEqual({"n1": None, "n2": "1k"}, offers())
        self.assertIn("k8sb", hosts.on("n2", "ovs-vsctl", "list-ports", "br2"))
        hosts.on("n2", "ovs-vsctl", "del-br", "br2")
        lab.eventually("the withdrawal", lambda: not any(offers().values()))

    def test_a_pod_gets_nothing_that_the_operator_has_not_offered(self):
        define(self, "theirs", on_br1(vlan=7), namespace="default")
        define(self, "inner", on_br1(bridge="br-int"))
        define(self, "public", on_neutron(network="public"))
        words = {
            "default/theirs": "[extra_interfaces] shared",
            "inner": "The bridge 'br-int' is not on offer",
            "public": "[extra_interfaces] subnets",
        }
        pods = [self.pod(f"p{n}", **asking(word)) for n, word in enumerate(words)]
        for pod, said in zip(pods, words.values(), strict=True):
            self.assertIn(said, pod.warning("FailedCreatePodSandBox"))

    def test_as_a_delegate_of_multus_it_attaches_only_what_it_is_called_for(self):
        definitions = {"vms": on_neutron(subnet="pod-subnet"), "br": on_br1(vlan=7)}
        for name, config in definitions.items():
            define(self, name, config)
        pod = self.held_pod("pod", **asking("vms, br"))
        sandbox = cni.Sandbox(self, pod)
        sandbox.args = f"IgnoreUnknown=true;{sandbox.args}"
        calls = {"eth0": on_neutron(), "net1": definitions["vms"], "net2": definitions["br"]}
        attached = set()
        for name, config in calls.items():
            sandbox.through_cnitool("add", name, config)
            attached.add(name)
            self.assertEqual(attached, sandbox.devices())
        (port,) = ports_of(pod, "net1")
        self.assertEqual(port["mac_address"], sandbox.ip("link", "show", "net1")[0]["address"])
        self.assertTrue(sandbox.reaches("10.10.0.1"))
        self.assertEqual(
            ["eth0"], [route["dev"] for route in sandbox.ip("route", "show", "default")]
        )
        self.assertNotIn(extras.STATUS, pod.read()["metadata"]["annotations"])
        for name, config in reversed(calls.items()):
            sandbox.through_cnitool("check", name, config)
            sandbox.through_cnitool("del", name, config)
            attached.remove(name)
            self.assertEqual(attached, sandbox.devices())

    @thorough
    def test_extra_interfaces_come_back_after_a_deleted_port_a_lost_row_and_a_restart(self):
        define(self, "vms", on_neutron(subnet="pod-subnet"))
        define(self, "br", on_br1(vlan=7, ipam=host_local("10.7.0.0/24")))
        pod, peer = (self.pod(name, **asking("vms, br")) for name in ("pod", "peer"))
        status, spaces = extras.status(pod), [started.ready().netns for started in (peer, pod)]
        rows, (port,) = lab.bridged("n1"), ports_of(pod, "net1")
        neutron.call("DELETE", f"ports/{port['id']}")
        self.stop("daemon-n1", "kill")
        for row in rows:
            hosts.on("n1", "ovs-vsctl", "del-port", row)
        lab.start("daemon-n1")
        self.assertIn("net1", pod.warning("PortRestored"))
        lab.eventually("the rows", lambda: lab.bridged("n1") == rows)
        for name in ("net1", "net2"):
            self.assert_tcp(*spaces, status[name]["ips"][0])
