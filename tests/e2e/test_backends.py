"""The default profile has OVN. Here Neutron's answers are edited to be those of other backends."""

import json
from concurrent.futures import ThreadPoolExecutor

from tests.e2e import lab, traffic
from tests.e2e.case import LabTest, thorough
from tests.e2e.cni import Sandbox
from tests.e2e.neutron_proxy import NeutronProxy
from tools.labctl import hosts


class BackendsTest(LabTest):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.proxy = NeutronProxy(cls)

    def setUp(self):
        super().setUp()
        self.proxy.reset()

    def bind_with(self, **details):
        self.proxy.edit_port = lambda port: port["binding:vif_details"].update(details)

    @thorough
    def test_hybrid_plug_passes_packets_once_the_port_is_reported_active(self):
        self.bind_with(ovs_hybrid_plug=True, bound_drivers={"0": "openvswitch"})
        self.at_the_end(lambda: lab.configure("controller", self.proxy.config + lab.NO_WARM_PORTS))
        lab.configure("controller", self.proxy.config)
        peer = self.pod("cold").ready()
        lab.await_rest()
        (warm,) = lab.warm_ports()
        pod = self.pod("warm").ready()
        interface = pod.interface()
        self.assertEqual(warm["id"], interface["port"])
        described = (interface["kind"], interface["liveness"], interface["active"])
        self.assertEqual(("hybrid", "active", True), described)

        short = interface["port"][:11]
        members = json.loads(hosts.on("n1", "ip", "-json", "link", "show", "master", f"qbr{short}"))
        self.assertCountEqual([f"tap{short}", f"qvb{short}"], [m["ifname"] for m in members])
        self.assertEqual({f"qvo{short}"}, {row for row in lab.rows("n1") if short in row})
        payload = bytes(range(256)) * 2000
        for source, target in ((pod, peer), (peer, pod)):
            arrived, _ = traffic.send_over_tcp(source.netns, target.netns, target.ip, payload)
            self.assertTrue(arrived == payload)
            with traffic.udp_pair(source.netns, target.netns, target.ip) as pair:
                largest = payload[: lab.MTU - 28]
                self.assertEqual(largest, traffic.echo(*pair, largest))

    def test_without_ovn_a_port_that_stays_down_is_never_handed_out(self):
        self.configure("daemon-n1", "[cni_daemon]\nvif_annotation_timeout = 2\n")
        self.proxy.edit_port = lambda port: (
            port["binding:vif_details"].pop("bound_drivers", None),
            port.update(status="DOWN"),
        )
        pod = self.held_pod("pod")
        pod.interface()
        sandbox = Sandbox(self, pod)
        refusal = sandbox.call("ADD")
        self.assertEqual(11, refusal["code"])
        self.assertIn("not reported ACTIVE", refusal["msg"])
        self.assertEqual(set(), sandbox.devices())

    def test_without_ovn_a_second_sandbox_is_isolated_until_the_agent_has_wired_it(self):
        self.bind_with(bound_drivers={"0": "openvswitch"})
        pod = self.held_pod("pod", namespace="default")  # There, no gateway need answer.
        tap = f"tap{pod.interface()['port'][:11]}"
        first, second = Sandbox(self, pod, "first"), Sandbox(self, pod, "second")
        first.add()
        first.call("DEL")
        self.stop("ovn-controller-n1", "kill")
        with ThreadPoolExecutor(1) as thread:
            adding = thread.submit(second.add)
            lab.eventually("the row", lambda: tap in lab.rows("n1"))
            self.assertEqual("4095\n", hosts.on("n1", "ovs-vsctl", "get", "Port", tap, "tag"))
            self.assertRaises(TimeoutError, adding.result, 1)
            hosts.on("n1", "ovs-vsctl", "set", "Port", tap, "tag=1")  # As the agent would.
            adding.result()

    def test_the_binding_names_the_bridge_but_cannot_create_or_alter_one(self):
        self.configure("daemon-n1", "[cni_daemon]\nvif_annotation_timeout = 1\n")
        bridges = ("ovs-vsctl", "--columns=name,datapath_type", "list", "Bridge")
        before = hosts.on("n1", *bridges)
        for name, details, words in (
            ("a", {"bridge_name": "br-other"}, "br-other does not exist"),
            ("b", {"datapath_type": "system"}, "expects the system datapath"),
        ):
            self.bind_with(**details)
            pod = self.held_pod(name)
            pod.interface()
            self.assertIn(words, Sandbox(self, pod, name).call("ADD")["msg"])
        self.assertCountEqual(before.split(), hosts.on("n1", *bridges).split())

    def test_a_lost_reply_makes_no_second_port(self):
        to_lose = {"POST", "PUT", "DELETE"}
        self.proxy.loses_reply = lambda method, path: (
            method in to_lose and not to_lose.remove(method)
        )
        pod = self.pod("pod").ready()
        self.assertEqual(pod.port()["id"], pod.interface()["port"])
        pod.delete()
        lab.eventually("all three losses", lambda: not to_lose)
